"""Decodes the background image from the newest copy of each block."""

from dataclasses import dataclass

import cv2
import numpy as np

from semcam.imaging.transforms import inpaint_image, resize
from semcam.types import Array, Size
from semcam.wire.background_layers import get_layers
from semcam.wire.dct_patch import SIDE, Patch, to_pixels
from semcam.wire.records import Block


@dataclass(frozen=True)
class DeblockingConfig:
    """The settings of the filter that smooths block edges."""

    weights: tuple[float, ...] = (0.42, 0.25, 0.08)
    """The fraction of an edge's step that each pixel absorbs, by distance from the edge."""
    base_threshold_levels: float = 60
    """Steps up to this are smoothed fully. From twice this, they are kept as real edges."""
    enhancement_threshold_levels: float = 10


_DEBLOCKING = DeblockingConfig()


class BackgroundDecoder:
    """Stores the blocks of one view, and decodes them only when the image is requested."""

    def __init__(self, size: Size) -> None:
        self.revision = 0
        """A counter that increases whenever a block is added or changes."""
        self._size = size
        self._base_layer, self._enhancement_layer = get_layers(size)
        self._block_count = self._enhancement_layer.stop
        self._blocks: dict[int, tuple[tuple[int, int], Patch]] = {}
        self._dirty_indices: set[int] = set()
        self._block_pixels: Array | None = None
        self._image: Array | None = None

    def add(self, block: Block, order: tuple[int, int]) -> None:
        """Store `block`, unless the stored copy has a greater (timeline serial, tick) `order`."""
        stored_order, stored_patch = self._blocks.get(block.index, (order, None))
        if order < stored_order:
            return
        self._blocks[block.index] = (order, block.patch)
        if block.patch != stored_patch:
            self._dirty_indices.add(block.index)
            self.revision += 1

    @property
    def received_mask(self) -> Array:
        """A bool for each block index, which is True if that block has arrived."""
        mask = np.zeros(self._block_count, bool)
        mask[list(self._blocks)] = True
        return mask

    @property
    def received_fraction(self) -> float:
        return len(self._blocks) / self._block_count

    def list_blocks(self) -> list[Block]:
        """Return the stored blocks in index order."""
        return [Block(index, patch) for index, (_, patch) in sorted(self._blocks.items())]

    def release_image(self) -> None:
        """Free the decoded pixels. The next `get_image` decodes them again."""
        self._block_pixels = None
        self._image = None
        self._dirty_indices = set(self._blocks)

    def get_image(self) -> Array:
        """Return the read-only background at the camera's size.

        Missing enhancement blocks are upscaled from the base layer, and missing base blocks are
        inpainted.
        """
        if self._image is None or self._dirty_indices:
            self._image = resize(self._decode_image(), self._size, cv2.INTER_CUBIC)
            self._image.flags.writeable = False
        return self._image

    def _decode_image(self) -> Array:
        layer = self._enhancement_layer
        block_pixels = self._decode_dirty_blocks()
        is_received = self.received_mask
        is_missing = ~is_received[layer.start :]
        blocks = block_pixels[layer.start :]
        if is_missing.any():
            base_image = self._decode_base_layer(block_pixels, is_received)
            upscaled = resize(base_image, layer.size, cv2.INTER_CUBIC)
            blocks[is_missing] = layer.split(upscaled)[is_missing]
        image = layer.join(blocks).copy()
        _deblock_in_place(image, _DEBLOCKING.enhancement_threshold_levels)
        return image

    def _decode_dirty_blocks(self) -> Array:
        """Update and return the cached pixels of all blocks."""
        if self._block_pixels is None:
            self._block_pixels = np.zeros((self._block_count, SIDE, SIDE, 3), np.uint8)
        if self._dirty_indices:
            indices = list(self._dirty_indices)
            self._block_pixels[indices] = to_pixels([self._blocks[index][1] for index in indices])
            self._dirty_indices.clear()
        return self._block_pixels

    def _decode_base_layer(self, block_pixels: Array, is_received: Array) -> Array:
        layer = self._base_layer
        weight = layer.join(is_received[: layer.stop].repeat(SIDE * SIDE))[..., 0]
        image = inpaint_image(layer.join(block_pixels[: layer.stop]), weight).astype(np.uint8)
        _deblock_in_place(image, _DEBLOCKING.base_threshold_levels)
        return image


def _deblock_in_place(image: Array, threshold_levels: float) -> None:
    """Spread each small step at a block edge over the pixels on both sides."""
    for view in (image, image.swapaxes(0, 1)):
        edges = np.arange(SIDE, len(view) - len(_DEBLOCKING.weights), SIDE)
        samples = view[edges[:, None] + np.arange(-2, 2)].astype(np.float32)
        # This is the part of the step that the gradients on either side do not explain.
        step = 1.5 * (samples[:, 2] - samples[:, 1]) - 0.5 * (samples[:, 3] - samples[:, 0])
        step *= (2 - np.abs(step) / threshold_levels).clip(0, 1)
        for distance, weight in enumerate(_DEBLOCKING.weights):
            for rows, sign in ((edges - 1 - distance, 1), (edges + distance, -1)):
                view[rows] = (view[rows] + (sign * weight * step + 0.5)).clip(0, 255)
