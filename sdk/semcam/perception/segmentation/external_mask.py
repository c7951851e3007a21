"""Validates the caller's own segmentation mask, and converts it to regions."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from semcam.errors import InputError
from semcam.imaging.transforms import get_size
from semcam.perception.segmentation.base import Segmentation
from semcam.perception.segmentation.regions import MAX_OBJECTS, Region
from semcam.types import Array, Size
from semcam.wire.records import KINDS

_MIN_OBJECT_PIXELS = 4


class ExternalMaskSegmenter:
    """The `FrameSegmenter` for one frame that comes with a mask.

    Args:
        ignore_mask: Nonzero where objects are removed from `mask`.
    """

    def __init__(
        self, mask: Array, kinds: Mapping[int, str] | None, ignore_mask: Array | None
    ) -> None:
        self._mask = mask
        self._kinds = kinds
        self._ignore_mask = ignore_mask
        self._grid = get_size(mask)

    def stabilize_frame(self, image: Array, elapsed_s: float) -> None:
        """Adopt the resolution of `image`. Frames with external masks are not stabilized."""
        self._grid = get_size(image)

    def segment_frame(self, tracked_regions: Sequence[Region]) -> Segmentation:
        """Return the regions of the mask, which do not depend on `tracked_regions`."""
        labels = resample_labels(self._mask, self._grid)
        if self._ignore_mask is not None:
            labels = labels * (self._ignore_mask == 0)
        return Segmentation(find_regions(labels, self._kinds), self._grid, is_external=True)


def validate_mask(mask: object, kinds: object, frame_size: Size) -> None:
    """Raise `InputError` unless `mask` and `kinds` are valid for `frame_size`, or None."""
    if kinds is not None:
        if mask is None:
            raise InputError("kinds maps the instance ids of mask, but no mask was given")
        _validate_kinds(kinds)
    if mask is None:
        return
    if not isinstance(mask, np.ndarray):
        raise InputError(f"mask must be a numpy array, not {type(mask).__name__}")
    if mask.dtype.kind not in "biu":
        raise InputError(f"mask must be bool or integer instance ids, not {mask.dtype}")
    width, height = frame_size
    if mask.shape not in ((height, width), (height, width, 1)):
        raise InputError(f"mask must have its frame's shape {height, width}, not {mask.shape}")


def _validate_kinds(kinds: object) -> None:
    if not isinstance(kinds, Mapping):
        raise InputError(f"kinds must be a dict by instance id, not {type(kinds).__name__}")
    for label, kind in kinds.items():
        if not isinstance(label, int | np.integer):
            raise InputError(f"the keys of kinds must be instance ids, not {label!r}")
        if not isinstance(kind, str) or kind not in KINDS:
            raise InputError(f"kinds[{label}] must be one of {', '.join(KINDS)}, not {kind!r}")


def resample_labels(mask: Array, size: Size) -> Array:
    """Resize `mask` to `size` by nearest-neighbor sampling, for any integer dtype."""
    labels = mask.reshape(mask.shape[:2])
    width, height = get_size(labels)
    if size == (width, height):
        return labels
    rows = (np.arange(size[1]) * 2 + 1) * height // (2 * size[1])
    columns = (np.arange(size[0]) * 2 + 1) * width // (2 * size[0])
    return labels.take(rows, 0).take(columns, 1)


def find_regions(labels: Array, kinds: Mapping[int, str] | None = None) -> list[Region]:
    """Return the objects in a label image, largest first. Labels of 0 or less are background.

    Each label is one object. Without `kinds`, a binary mask (0 and 1, or 0 and 255) is split into
    its connected components.
    """
    is_foreground = labels > 0
    values = labels[is_foreground]
    if not values.size:
        return []
    if kinds is None and values.min() == values.max() and values[0] in (1, 255):
        _, labels = cv2.connectedComponents(is_foreground.view(np.uint8))
        values = labels[is_foreground]
    order = np.argsort(values, kind="stable")
    ids, starts, areas = np.unique(values[order], return_index=True, return_counts=True)
    grid = get_size(labels)
    rows, columns = np.divmod(np.flatnonzero(is_foreground)[order], grid[0])
    points = np.column_stack([columns, rows])
    top_lefts = np.minimum.reduceat(points, starts)
    bottom_rights = np.maximum.reduceat(points, starts) + 1
    region_count = min(MAX_OBJECTS, (areas >= _MIN_OBJECT_PIXELS).sum())
    regions = []
    for index in np.argsort(-areas, kind="stable")[:region_count]:
        x0, y0 = top_lefts[index].tolist()
        x1, y1 = bottom_rights[index].tolist()
        mask = (labels[y0:y1, x0:x1] == ids[index]) * np.uint8(255)
        region = Region.from_mask(mask, x0, y0, grid)
        region.kind = (kinds or {}).get(int(ids[index]), KINDS[0])
        regions.append(region)
    return regions
