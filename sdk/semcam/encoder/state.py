"""The encoder's part of the sensor's saved state. Its stored names and field order are fixed."""

import msgspec

from semcam.types import Size
from semcam.wire.dct_patch import Patch
from semcam.wire.records import Block


class SavedPatch(msgspec.Struct):
    """A `Patch` under its stored field names."""

    quantizer_index: int = msgspec.field(name="coarseness")
    dc_levels: tuple[int, ...] = msgspec.field(name="means")
    ac_levels: tuple[tuple[int, ...], ...] = msgspec.field(name="details")


class SavedBlock(msgspec.Struct):
    """A `Block`, kept apart from the wire class so that a rename there cannot change the format."""

    index: int
    patch: SavedPatch

    @classmethod
    def from_block(cls, block: Block) -> "SavedBlock":
        patch = block.patch
        return cls(block.index, SavedPatch(patch.quantizer_index, patch.dc_levels, patch.ac_levels))

    def to_block(self) -> Block:
        patch = self.patch
        return Block(self.index, Patch(patch.quantizer_index, patch.dc_levels, patch.ac_levels))


class SavedBackground(msgspec.Struct, array_like=True):
    """A `BackgroundEncoder`. It is stored as an array, so the field order is the format."""

    frame_size: Size
    is_burst_allowed: bool
    age_s: float
    sent_blocks: list[SavedBlock]
    is_unsent: list[bool]
    repeat_keys_s: list[float]
    change_counts: list[int]
    cell_means: bytes
    """The 4x4 mean colors of each block in the latest estimate."""
    sent_cell_means: bytes
    """The same, when each block was last sent."""
    tokens: tuple[float, float, float]
    """The tokens for base layer repeats, enhancement layer repeats and changes."""


class SavedEncoder(msgspec.Struct):
    """An `Encoder`. It is stored as a map, whose keys are the field names or their `name`."""

    epoch: int
    view: int
    rate_limit_tokens: dict[str, float] = msgspec.field(name="caps")
    view_burst_tokens: float = msgspec.field(name="bursts")
    background: SavedBackground | None
