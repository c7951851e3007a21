"""Where each model runs, and on what input shapes. The table is JSON, as CMake reads it too."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

Shape = tuple[int, ...]
_NOMINAL_BATCH_SIZE = 4


class ShapeRange(NamedTuple):
    minimum: Shape
    nominal: Shape
    maximum: Shape


class ModelSpec(msgspec.Struct, frozen=True):
    targets: tuple[Literal["device", "server"], ...] = ()
    """The deployment targets that need the model."""
    gpu: Literal["faster", "possible", "never"] = "never"
    """A tiny model finishes on the CPU before a GPU starts, and the predictor must give the same
    result on both targets, so these are "never"."""
    max_batch_size: int = 16
    """The largest batch of an engine with fixed buffers."""
    side_range_px: tuple[int, int, int] = (1, 1, 1)
    """The minimum, nominal and maximum of a dynamic height or width."""

    def get_shape_range(self, shape: Sequence[object]) -> ShapeRange:
        """Return the range of an input's `shape`, in which a dynamic axis is a name or -1.

        >>> list(MODEL_SPECS["generator"].get_shape_range([-1, 3, "height", "width"]))
        [(1, 3, 40, 40), (4, 3, 48, 48), (64, 3, 72, 72)]
        """

        def resolve_shape(batch_size: int, side_px: int) -> Shape:
            sizes = (size if isinstance(size, int) and size > 0 else side_px for size in shape[1:])
            return (batch_size, *sizes)

        min_side_px, nominal_side_px, max_side_px = self.side_range_px
        return ShapeRange(
            minimum=resolve_shape(1, min_side_px),
            nominal=resolve_shape(min(self.max_batch_size, _NOMINAL_BATCH_SIZE), nominal_side_px),
            maximum=resolve_shape(self.max_batch_size, max_side_px),
        )


MODEL_SPECS = defaultdict(
    ModelSpec,
    msgspec.json.decode(
        Path(__file__).with_suffix(".json").read_bytes(), type=dict[str, ModelSpec]
    ),
)
