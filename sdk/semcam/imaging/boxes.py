"""Geometry of boxes (x0, y0, x1, y1). They are tuples because numpy is slow on four numbers."""

import numpy as np

from semcam.types import Array

Box = tuple[float, float, float, float]


def compute_area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def expand_box(box: Box, fraction: float) -> Box:
    """Return `box` with a margin of `fraction` times its width and height on each side."""
    x0, y0, x1, y1 = box
    margin_x = fraction * (x1 - x0)
    margin_y = fraction * (y1 - y0)
    return x0 - margin_x, y0 - margin_y, x1 + margin_x, y1 + margin_y


def compute_intersection(first: Box, second: Box) -> float:
    """Return the area that both boxes cover."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    return width * height if width > 0 and height > 0 else 0.0


def compute_iou(first: Box, second: Box) -> float:
    """Return the intersection over union of two boxes."""
    intersection = compute_intersection(first, second)
    if not intersection:
        return 0.0
    return intersection / (compute_area(first) + compute_area(second) - intersection)


def compute_intersections(first: list[Box], second: list[Box]) -> Array:
    """Return the intersection area of every pair, as a (len(first), len(second)) matrix."""
    rows = np.array(first, float).reshape(-1, 1, 4)
    columns = np.array(second, float).reshape(-1, 4)
    sizes: Array = np.minimum(rows[..., 2:], columns[:, 2:])
    sizes -= np.maximum(rows[..., :2], columns[:, :2])
    np.maximum(sizes, 0, out=sizes)
    return np.asarray(sizes[..., 0] * sizes[..., 1])


def is_inside_frame(box: Box) -> bool:
    """Return whether a normalized `box` lies within the frame and touches no border."""
    return box[0] > 0 and box[1] > 0 and box[2] < 1 and box[3] < 1
