"""An object's shape mask: a small bitmap that is stretched over its box."""

import functools
from dataclasses import dataclass

import cv2
import numpy as np

from semcam.imaging.transforms import resize
from semcam.types import Array, Size

BITMAP_SIZES = (4, 8, 12, 16, 24)
"""The bitmap sizes that the format can carry."""


@dataclass(frozen=True, slots=True)
class Shape:
    """A bitmap of `side` x `side` cells in row-major order: 1 inside the object, 0 outside."""

    side: int
    cells: bytes

    @classmethod
    def from_mask(cls, mask: Array, side: int) -> "Shape":
        """Resample and binarize a uint8 `mask` that is cropped to the object's box."""
        soft_mask = resize(mask, (side, side))
        return cls(side=side, cells=(soft_mask > soft_mask.max() // 2).tobytes())

    @functools.lru_cache(maxsize=256)  # noqa: B019 (the cache retains only small values)
    def to_mask(self, size: Size = (48, 48)) -> Array:
        """Return a read-only soft mask of `size`: 255 inside, 0 outside, 128 on the contour."""
        cells = np.frombuffer(self.cells, np.uint8).reshape(self.side, self.side)
        soft_mask = resize(cells * np.uint8(255), size, upscale_interpolation=cv2.INTER_CUBIC)
        soft_mask.flags.writeable = False
        return soft_mask


DEFAULT_SHAPE = Shape(side=4, cells=bytes([0, 1, 1, 0, *[1] * 8, 0, 1, 1, 0]))
"""The rounded rectangle that an object has until its first shape update arrives."""
