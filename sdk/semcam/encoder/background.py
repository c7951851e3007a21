"""Selects and encodes background blocks: unsent ones, changed ones, and periodic repeats."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from semcam.encoder.packetizer import Packetizer
from semcam.encoder.state import SavedBackground, SavedBlock
from semcam.imaging.cells import compute_cell_means
from semcam.link.token_bucket import TokenBucket
from semcam.types import Array, Size
from semcam.wire.background_layers import Layer, get_layers
from semcam.wire.dct_patch import Patch, find_quantizer_index, to_spectrum
from semcam.wire.records import Block

_CELL_VALUES_PER_BLOCK = 4 * 4 * 3
_REFERENCE_BLOCK_COUNT = 300  # The blocks of a 320x240 frame.

_PackBlock = Callable[[Block], int | None]
"""Adds a block to the packetizer, and returns its size in bytes, or None if it does not fit."""


@dataclass(frozen=True)
class BackgroundEncoderConfig:
    """Errors are RMS gray levels over a block's 4x4 cell means."""

    # Quantization.
    max_mean_levels_per_block: int = 22
    nominal_block_bytes: int = 22
    """The size of a block with that many nonzero coefficients."""
    max_sampled_blocks: int = 500
    """A layer's quantizer is chosen from about this many of its blocks."""
    min_quantizer_index: int = 3
    flat_block_levels: int = 5
    """A flat block gets a finer quantizer until it has this many, to hide the block edges."""
    flat_min_quantizer_index: int = 1

    # The first transmission of a view.
    view_burst_count: int = 3
    """This many new views are sent at full rate, and then one per `view_burst_interval_s`."""
    view_burst_interval_s: float = 60
    enhancement_start_s: float = 2.0
    """Until this age, the estimate still contains the objects of the first frame."""
    warm_up_s: float = 5.0
    """Until this age, only stable enhancement blocks are sent, and base corrections are free."""
    enhancement_duration_s: float = 3.0
    """The minimum time over which the enhancement layer is spread."""
    pacing_burst_fraction: float = 1 / 8
    """The fraction of all blocks that may be sent at once."""

    # Changes.
    change_threshold: float = 8.0
    stable_threshold: float = 4.0
    """A block is stable if two consecutive estimates differ by less than this."""
    view_change_threshold: float = 20.0
    """The view is outdated if most base layer blocks have a larger error."""
    min_change_count: int = 3
    """The consecutive estimates in which a block must differ from the one that was sent."""
    min_change_evidence: float = 110
    """The minimum of error times change count, which foliage and shadows seldom reach."""
    change_bytes_per_s: float = 16
    """The rate of corrections at 320x240. It scales with the frame's side."""
    change_burst_divisor: float = 5
    """A burst of corrections is at most the size of all blocks divided by this."""

    # Repeats.
    active_base_cycle_s: float = 50
    """The time to repeat the base layer once, while the scene is active."""
    idle_base_cycle_s: float = 400
    active_enhancement_bytes_per_s: float = 4
    idle_enhancement_bytes_per_s: float = 1
    max_enhancement_repeat_blocks: int = 8
    nominal_heartbeat_s: float = 10
    """With a longer heartbeat, the repeats of an idle scene slow down in proportion."""

    # Packets that hold only background.
    own_packet_blocks: int = 8
    """Corrections trigger a packet once their tokens cover this many blocks, or all of them."""
    own_packet_fill_ratio: float = 0.9
    """The fill ratio that such a packet requires, unless the background's reserve is full."""


class BackgroundEncoder:
    """Encodes the background of one view.

    Args:
        is_burst_allowed: If False, the first enhancement blocks are limited to the change rate.
    """

    def __init__(
        self,
        frame_size: Size,
        config: BackgroundEncoderConfig,
        *,
        is_burst_allowed: bool,
        heartbeat_s: float,
    ) -> None:
        self.frame_size = frame_size
        self._config = config
        self._is_burst_allowed = is_burst_allowed
        self._idle_rate_factor = min(config.nominal_heartbeat_s / heartbeat_s, 1)
        self._base_layer, self._enhancement_layer = get_layers(frame_size)
        self._age_s = 0.0
        self._is_outdated = False
        self._estimate: Array | None = None
        self._layer_images: dict[Layer, Array] = {}
        self._quantizer_indices: dict[Layer, int] = {}

        block_count = self._enhancement_layer.stop
        self._cell_means = np.zeros((block_count, _CELL_VALUES_PER_BLOCK), np.float32)
        self._sent_cell_means = self._cell_means.copy()
        self._sent_blocks: dict[int, Block] = {}
        self._is_unsent = np.ones(block_count, bool)
        self._is_stable = np.zeros(block_count, bool)
        self._change_counts = np.zeros(block_count, int)
        self._repeat_keys_s = np.zeros(block_count)  # The lowest in a layer is repeated next.

        total_bytes = block_count * config.nominal_block_bytes
        self._change_bucket = TokenBucket(
            rate_per_s=config.change_bytes_per_s * math.sqrt(block_count / _REFERENCE_BLOCK_COUNT),
            capacity=total_bytes / config.change_burst_divisor,
        )
        if not is_burst_allowed:
            self._change_bucket.set_tokens(0.0)
        self._pacing_bucket = TokenBucket(
            rate_per_s=total_bytes / config.enhancement_duration_s,
            capacity=total_bytes * config.pacing_burst_fraction,
        )
        self._base_repeat_blocks = 0.0
        self._enhancement_repeat_bytes = 0.0
        self._is_base_repeat_first = False

    @classmethod
    def from_state(
        cls, saved: SavedBackground, config: BackgroundEncoderConfig, *, heartbeat_s: float
    ) -> "BackgroundEncoder":
        encoder = cls(
            saved.frame_size,
            config,
            is_burst_allowed=saved.is_burst_allowed,
            heartbeat_s=heartbeat_s,
        )
        encoder._age_s = saved.age_s
        encoder._sent_blocks = {block.index: block.to_block() for block in saved.sent_blocks}
        encoder._is_unsent[:] = saved.is_unsent
        encoder._repeat_keys_s[:] = saved.repeat_keys_s
        encoder._change_counts[:] = saved.change_counts
        shape = encoder._cell_means.shape
        encoder._cell_means[:] = np.frombuffer(saved.cell_means, np.uint8).reshape(shape)
        encoder._sent_cell_means[:] = np.frombuffer(saved.sent_cell_means, np.uint8).reshape(shape)
        encoder._base_repeat_blocks, encoder._enhancement_repeat_bytes, change_bytes = saved.tokens
        encoder._change_bucket.set_tokens(change_bytes)
        return encoder

    def save_state(self, packetizer: Packetizer | None) -> SavedBackground:
        """Return the state, in which the blocks that `packetizer` still buffers count as unsent."""
        is_unsent = self._is_unsent.copy()
        for encoded in packetizer.finish() if packetizer else ():
            for _, record in encoded.records:
                if isinstance(record, Block):
                    is_unsent[record.index] = True
        return SavedBackground(
            frame_size=self.frame_size,
            is_burst_allowed=self._is_burst_allowed,
            age_s=self._age_s,
            sent_blocks=[SavedBlock.from_block(block) for block in self._sent_blocks.values()],
            is_unsent=is_unsent.tolist(),
            repeat_keys_s=self._repeat_keys_s.tolist(),
            change_counts=self._change_counts.tolist(),
            cell_means=self._cell_means.astype(np.uint8).tobytes(),
            sent_cell_means=self._sent_cell_means.astype(np.uint8).tobytes(),
            tokens=(
                self._base_repeat_blocks,
                self._enhancement_repeat_bytes,
                self._change_bucket.tokens,
            ),
        )

    @property
    def is_new(self) -> bool:
        """Whether no block has been sent."""
        return not self._sent_blocks

    @property
    def is_outdated(self) -> bool:
        """Whether so much has changed that a new view is cheaper than corrections."""
        return self._is_outdated

    @property
    def triggers_packet(self) -> bool:
        """Whether enough blocks are due, and covered by tokens, to justify a packet."""
        indices = self._find_due_blocks()
        if not indices:
            return False
        block_count = min(len(indices), self._config.own_packet_blocks)
        required_bytes = block_count * self._config.nominal_block_bytes
        return self._is_free(indices[0]) or self._change_bucket.tokens >= required_bytes

    def advance(self, elapsed_s: float, *, awake_s: float, is_scene_active: bool) -> None:
        """Refill the tokens. Repeats accrue only while awake, or each wake would send them all."""
        config = self._config
        self._age_s += elapsed_s
        self._change_bucket.refill(elapsed_s)
        self._pacing_bucket.refill(elapsed_s)
        if is_scene_active:
            accrual_s = awake_s
            base_cycle_s = config.active_base_cycle_s
            enhancement_bytes_per_s = config.active_enhancement_bytes_per_s
        else:
            accrual_s = awake_s * self._idle_rate_factor
            base_cycle_s = config.idle_base_cycle_s
            enhancement_bytes_per_s = config.idle_enhancement_bytes_per_s
        base_count = self._base_layer.stop
        self._base_repeat_blocks = min(
            self._base_repeat_blocks + accrual_s * base_count / base_cycle_s, base_count
        )
        self._enhancement_repeat_bytes = min(
            self._enhancement_repeat_bytes + accrual_s * enhancement_bytes_per_s,
            config.max_enhancement_repeat_blocks * config.nominal_block_bytes,
        )

    def update(self, estimate: Array) -> None:
        """Compare a new background estimate with the blocks that were sent."""
        if estimate is self._estimate:
            return
        config = self._config
        self._estimate = estimate
        layer_cell_means = []
        for layer in (self._base_layer, self._enhancement_layer):
            self._layer_images[layer] = layer.resize_and_pad(estimate)
            tiles = layer.view_tiles(compute_cell_means(self._layer_images[layer]))
            layer_cell_means.append(tiles.reshape(-1, _CELL_VALUES_PER_BLOCK))
        cell_means = np.concatenate(layer_cell_means, dtype=np.float32)
        self._is_stable = _compute_rms(cell_means - self._cell_means) < config.stable_threshold
        self._cell_means = cell_means
        errors = np.where(self._is_unsent, 0, _compute_rms(cell_means - self._sent_cell_means))
        self._change_counts = np.where(errors > config.change_threshold, self._change_counts + 1, 0)
        base_errors = errors[: self._base_layer.stop]
        self._is_outdated = bool(np.mean(base_errors > config.view_change_threshold) > 0.5)

    def mark_unsent(self, start: int, stop: int) -> None:
        """Send the blocks with indices from `start` to `stop` (exclusive) again."""
        self._is_unsent[start:stop] = True

    def write(self, packetizer: Packetizer, max_bytes: float, degrade_to_fit: bool = False) -> int:
        """Add blocks until they reach `max_bytes`, and return their size in bytes.

        Args:
            degrade_to_fit: Lower the quality of the first block if it does not fit otherwise.
        """
        initial_size = packetizer.size

        def pack_block(block: Block) -> int | None:
            previous_size = packetizer.size
            if previous_size - initial_size >= max_bytes:
                return None
            packed = packetizer.add(block, degrade_to_fit and previous_size == initial_size)
            if packed is None:
                return None
            self._sent_blocks[block.index] = packed
            self._repeat_keys_s[block.index] = self._age_s
            return packetizer.size - previous_size

        # On a slow link the enhancement layer takes minutes, and must not starve the base layer
        # repeats that a late receiver needs.
        self._is_base_repeat_first = not self._is_base_repeat_first
        if self._is_base_repeat_first:
            self._repeat_base_blocks(pack_block)
        self._write_due_blocks(pack_block)
        self._repeat_base_blocks(pack_block)
        self._repeat_enhancement_blocks(pack_block)
        return packetizer.size - initial_size

    def _write_due_blocks(self, pack_block: _PackBlock) -> None:
        for index in self._find_due_blocks():
            is_free = self._is_free(index)
            is_enhancement = index >= self._enhancement_layer.start
            if is_enhancement and self._pacing_bucket.tokens <= 0:
                return
            if not is_free and self._change_bucket.tokens <= 0:
                return
            size = pack_block(self._encode_block(index))
            if size is None:
                return
            self._pacing_bucket.consume(size)
            if not is_free:
                self._change_bucket.consume(size)
            # A lost correction leaves stale content on screen, so it is repeated first. The base
            # layer keeps its order, which bounds the wait of a late receiver.
            if is_enhancement and not self._is_unsent[index]:
                self._repeat_keys_s[index] = -self._age_s
            self._sent_cell_means[index] = self._cell_means[index]
            self._is_unsent[index] = False
            self._change_counts[index] = 0

    def _repeat_base_blocks(self, pack_block: _PackBlock) -> None:
        while self._base_repeat_blocks >= 1:
            block = self._find_next_repeat(self._base_layer)
            if block is None or pack_block(block) is None:
                return
            self._base_repeat_blocks -= 1

    def _repeat_enhancement_blocks(self, pack_block: _PackBlock) -> None:
        while self._enhancement_repeat_bytes > 0:
            block = self._find_next_repeat(self._enhancement_layer)
            size = None if block is None else pack_block(block)
            if size is None:
                return
            self._enhancement_repeat_bytes -= max(size, 1)

    def _is_free(self, index: int) -> bool:
        """Return whether a block is exempt from the change rate limit."""
        if index < self._base_layer.stop:
            return bool(self._is_unsent[index] or self._age_s < self._config.warm_up_s)
        return bool(self._is_unsent[index] and self._is_burst_allowed)

    def _find_due_blocks(self) -> list[int]:
        """Return block indices by layer: first the unsent, then the changed by descending error."""
        if self._estimate is None:  # Perception is warming up, or no frame followed a restore.
            return []
        config = self._config
        start = self._enhancement_layer.start
        is_warming_up = self._age_s < config.warm_up_s
        is_unsent = self._is_unsent.copy()
        if self._age_s < config.enhancement_start_s:
            is_unsent[start:] = False
        elif is_warming_up:
            is_unsent[start:] &= self._is_stable[start:]
        changed = np.flatnonzero((self._change_counts >= config.min_change_count) & self._is_stable)
        errors = _compute_rms(self._cell_means[changed] - self._sent_cell_means[changed])
        evidence = errors * self._change_counts[changed]
        order = np.argsort(-evidence, kind="stable")
        if not is_warming_up:
            order = order[evidence[order] >= config.min_change_evidence]
        indices = np.concatenate([np.flatnonzero(is_unsent), changed[order]])
        return list(indices[np.argsort(indices >= start, kind="stable")].tolist())

    def _find_next_repeat(self, layer: Layer) -> Block | None:
        offset = int(self._repeat_keys_s[layer.start : layer.stop].argmin())
        return self._sent_blocks.get(layer.start + offset)

    def _encode_block(self, index: int) -> Block:
        config = self._config
        layer = self._base_layer if index < self._base_layer.stop else self._enhancement_layer
        tiles = layer.view_tiles(self._layer_images[layer])
        if layer not in self._quantizer_indices:
            self._quantizer_indices[layer] = _select_layer_quantizer(tiles, config)
        row, column = divmod(index - layer.start, layer.grid[0])
        spectrum = to_spectrum(tiles[row, column])
        flat_index = find_quantizer_index(
            spectrum, config.flat_block_levels, config.flat_min_quantizer_index
        )
        quantizer_index = min(self._quantizer_indices[layer], flat_index)
        return Block(index, Patch.from_spectrum(spectrum, quantizer_index))


def _select_layer_quantizer(tiles: Array, config: BackgroundEncoderConfig) -> int:
    """Return the finest quantizer index that keeps a layer within its coefficient budget."""
    stride = math.ceil(math.sqrt(math.prod(tiles.shape[:2]) / config.max_sampled_blocks))
    spectra = to_spectrum(tiles[::stride, ::stride])
    max_levels = math.prod(spectra.shape[:2]) * config.max_mean_levels_per_block
    return find_quantizer_index(spectra, max_levels, config.min_quantizer_index)


def _compute_rms(differences: Array) -> Array:
    return np.asarray(np.sqrt(np.square(differences).mean(axis=1)))
