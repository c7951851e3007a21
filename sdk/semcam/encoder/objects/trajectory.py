"""An object's recent states, from which the sensor estimates its velocity.

A pedestrian's bounding box oscillates with each stride, so a trajectory follows the *moment box*:
the rectangle with the mask's centroid, area and vertical variance. A mask's *alignment* is the
offset and size of its moment box, in units of its bounding box.
"""

import math
from collections import deque

import cv2
import numpy as np

from semcam.imaging.boxes import Box
from semcam.imaging.transforms import get_size
from semcam.perception.segmentation.regions import Region
from semcam.types import Array

HISTORY_LENGTH = 7
_MAX_EXTRAPOLATION_RATIO = 4  # Of an extrapolated side to its visible part.


def align_boxes(moment_boxes: Array, alignment: Array) -> Array:
    """Return the states of the bounding boxes that put a mask with `alignment` on the boxes."""
    states = moment_boxes.copy()
    for center, size in (np.s_[..., 0:2], np.s_[..., 2:4]), (np.s_[..., 4:6], np.s_[..., 6:8]):
        states[size] /= alignment[..., 2:]
        states[center] -= alignment[..., :2] * states[size]
    return states


class Trajectory:
    """The box of a leaving object is extrapolated past the border, so that its shape still fits.

    >>> trajectory = Trajectory()
    >>> mask = np.full((2, 2), 255, np.uint8)
    >>> trajectory.add(0.0, Region.from_mask(mask, 4, 2, (8, 8)), (0.375, 0, 0.375, 0))
    >>> trajectory.add(1.0, Region.from_mask(mask[:, :1], 7, 2, (8, 8)), (0.375, 0, 0.375, 0))
    >>> trajectory.box
    (0.875, 0.25, 1.125, 0.5)
    """

    def __init__(self) -> None:
        self.box: Box = (0, 0, 0, 0)
        self.alignment: Array = np.zeros(4)
        self._history: deque[list[float]] = deque(maxlen=HISTORY_LENGTH)
        # By axis: whether the box lies inside the frame now, and whether it ever did.
        self._is_inside = [False, False]
        self._was_ever_inside = [False, False]

    @property
    def moment_box(self) -> Array:
        """The latest state, in the layout of `semcam.stream.prediction`."""
        return np.array(self._history[-1][:8])

    def add(self, now_s: float, region: Region, velocity: Box) -> None:
        self.box = self._extrapolate_box(region.box)
        if self.box == region.box:
            self.alignment = _compute_alignment(region.mask)
        offset_x, offset_y, scale_x, scale_y = self.alignment.tolist()
        state = []
        for x0, y0, x1, y1 in self.box, velocity:
            width = x1 - x0
            height = y1 - y0
            center_x = (x0 + x1) / 2 + offset_x * width
            center_y = (y0 + y1) / 2 + offset_y * height
            state += [center_x, center_y, scale_x * width, scale_y * height]
        self._history.append([*state, now_s])

    def get_history(self) -> Array:
        """Return `HISTORY_LENGTH` states with their ages, newest first, padded with the oldest."""
        padding = [self._history[0]] * (HISTORY_LENGTH - len(self._history))
        history = np.array([*reversed(self._history), *padding])
        history[:, 8] = history[0, 8] - history[:, 8]
        return history

    def _extrapolate_box(self, box: Box) -> Box:
        """Extend a box that one border clips to the size that it had inside the frame."""
        previous = self.box
        was_inside = self._is_inside
        self._is_inside = [box[axis] > 0 and box[axis + 2] < 1 for axis in (0, 1)]
        edges = list(box)
        for axis, other_axis in (0, 1), (1, 0):
            self._was_ever_inside[axis] |= self._is_inside[axis]
            low, high = box[axis::2]
            touches_one_border = (low > 0) != (high < 1)
            if not (self._was_ever_inside[axis] and touches_one_border):
                continue
            length = _get_length(previous, axis)
            if self._is_inside[other_axis] and was_inside[other_axis]:
                length *= _get_length(box, other_axis) / _get_length(previous, other_axis)
            length = min(length, _MAX_EXTRAPOLATION_RATIO * (high - low), 1)
            if length > high - low:
                edges[axis::2] = (low, low + length) if low > 0 else (high - length, high)
        x0, y0, x1, y1 = edges
        return x0, y0, x1, y1


def _get_length(box: Box, axis: int) -> float:
    return box[axis + 2] - box[axis]


def _compute_alignment(mask: Array) -> Array:
    width, height = get_size(mask)
    moments = cv2.moments(mask, binaryImage=True)
    area = moments["m00"]
    center_x = moments["m10"] / area + 0.5
    center_y = moments["m01"] / area + 0.5
    moment_height = math.sqrt(12 * moments["mu02"] / area + 1)
    moment_width = area / moment_height
    offset = [center_x / width - 0.5, center_y / height - 0.5]
    return np.array([*offset, moment_width / width, moment_height / height])
