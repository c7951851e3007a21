"""The diffusion generator's conditioning for one object. Training and rendering share it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from semcam.imaging.transforms import crop_and_resize, get_size, resize
from semcam.types import Array, Size
from semcam.wire.dct_patch import STEPS, Patch, to_pixels
from semcam.wire.shape import Shape

# The generator was trained with these values, so changing one requires retraining.
CONDITION_VECTOR_SIZE = 8
CONDITIONED_FLAG_INDEX = 2
"""The index of the vector element that is 1 when conditioned, and 0 in the null condition."""
_MARGIN_PX = 4
_NOMINAL_SIDE_PX = 40
_PERSON_SIZE_PX = (32, 64)
# The heading of an object slower than this many of its own sizes per second is unreliable.
_FULL_HEADING_SPEED = 0.3


class Canvas(NamedTuple):
    """The generator's image: an object's box stretched to `inner`, plus a margin for its shadow."""

    inner_size: Size

    @property
    def size(self) -> Size:
        """The size including the margin."""
        width, height = self.inner_size
        return width + 2 * _MARGIN_PX, height + 2 * _MARGIN_PX

    def expand_box(self, box: Array) -> Array:
        """Return the region of the frame that the canvas of an object in `box` covers."""
        margin = (box[2:] - box[:2]) * _MARGIN_PX / self.inner_size
        return np.concatenate([box[:2] - margin, box[2:] + margin])

    def add_margin(self, image: Array, border: int = cv2.BORDER_CONSTANT) -> Array:
        """Pad an `image` of the inner size to the canvas size."""
        return cv2.copyMakeBorder(image, _MARGIN_PX, _MARGIN_PX, _MARGIN_PX, _MARGIN_PX, border)

    def crop(self, image: Array, box: Array) -> Array:
        """Resample the region of `image` around a normalized `box` to the canvas."""
        return crop_and_resize(image, self.expand_box(box), self.size)


def get_canvas(kind: str) -> Canvas:
    """Return the canvas of the object class `kind`."""
    if kind == "person":
        return Canvas(_PERSON_SIZE_PX)
    return Canvas((_NOMINAL_SIDE_PX, _NOMINAL_SIDE_PX))


class Condition(NamedTuple):
    """The generator's conditioning, as channels-first float32. A batch adds a leading axis."""

    background: Array
    """The background, with shape (3, height, width) and values from -1 to 1."""
    layout: Array
    """The soft mask, then the appearance: (4, height, width). All zero is the null condition."""
    traits: Array
    """The conditioning vector: box size, conditioned flag, quantizer step, class and heading."""


def build_condition(
    background: Array,
    box_size: Size,
    kind: str,
    heading: tuple[float, float],
    shape: Shape,
    appearance: Patch,
) -> Condition:
    """Build one object's condition.

    Args:
        background: The background, cropped to the object's canvas.
        box_size: The size of the object's box, in frame pixels.
        heading: The result of `compute_heading`.
    """
    width, height = get_size(background)
    canvas = Canvas((width - 2 * _MARGIN_PX, height - 2 * _MARGIN_PX))
    colors = resize(to_pixels([appearance])[0], canvas.inner_size, cv2.INTER_CUBIC)
    layout = np.empty((4, height, width), np.float32)
    layout[0] = canvas.add_margin(shape.to_mask(canvas.inner_size)) / 255
    layout[1:] = to_signal(canvas.add_margin(colors, cv2.BORDER_REPLICATE))
    log_size = [math.log2(min(max(side / _NOMINAL_SIDE_PX, 0.1), 4)) for side in box_size]
    conditioned_flag = 1
    log_quantizer_step = math.log2(min(STEPS[appearance.quantizer_index], 1024) / 128)
    class_flags = [kind == "person", kind == "vehicle"]
    vector = [*log_size, conditioned_flag, log_quantizer_step, *class_flags, *heading]
    return Condition(to_signal(background), layout, np.array(vector, np.float32))


def compute_heading(velocity: Array, box_size: Size) -> tuple[float, float]:
    """Normalize a `velocity` in pixels per second to length 1, or less if the object is slow."""
    speed = float(np.hypot(*velocity))
    full_heading_speed = _FULL_HEADING_SPEED * math.sqrt(math.prod(box_size))
    norm = max(speed, full_heading_speed, 1e-6)
    return float(velocity[0] / norm), float(velocity[1] / norm)


def stack_conditions(conditions: Iterable[Condition]) -> Condition:
    """Stack `conditions` of one canvas size into a batch."""
    return Condition(*map(np.stack, zip(*conditions, strict=True)))


def to_signal(pixels: Array) -> Array:
    """Convert channels-last uint8 `pixels` to channels-first float32 from -1 to 1."""
    return np.moveaxis(pixels, -1, 0).astype(np.float32) / 127.5 - 1
