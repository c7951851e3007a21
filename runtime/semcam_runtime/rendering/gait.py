"""Animates a pedestrian's legs between shape updates, by shearing each leg about the hip.

People take about two steps per second, so horizontal speed gives the step length. The latest shape
update gives the phase: the distance between the shins, and whether it was increasing.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from semcam.imaging.boxes import is_inside_frame
from semcam.imaging.transforms import get_size
from semcam.stream.object_history import PredictedObject
from semcam.types import Array, Size
from semcam_runtime.rendering.conditioning import get_canvas


@dataclass(frozen=True)
class GaitConfig:
    """The gait model. Lengths are in body heights, and `_y` values are fractions of the canvas."""

    step_duration_s: float = 0.54
    max_step_heights: float = 0.43
    """Above the speed that gives this step length, the step rate increases instead."""
    min_speed_heights_per_s: float = 0.22
    """At a lower speed, the legs' motion is not visible."""
    max_speed_heights_per_s: float = 1.4
    """A faster person is not on foot."""
    leg_width_heights: float = 0.09
    max_body_width_heights: float = 0.75
    padding_heights: float = 0.2
    """The layer is widened by this on each side, so that a swinging leg is not clipped."""
    shin_spread_fraction: float = 0.7
    """The largest distance between the shins, as a fraction of the step length."""
    hip_y: float = 0.52
    shin_top_y: float = 0.78
    shin_bottom_y: float = 0.88
    min_column_alpha: float = 100
    """A column belongs to the legs if its mean alpha, from 0 to 255, is above this."""


_GAIT = GaitConfig()


def is_walking(item: PredictedObject, frame_size: Size) -> bool:
    """Return whether `item` is a fully visible, upright person moving sideways at walking speed."""
    if item.kind != "person" or not is_inside_frame(tuple(item.box)):
        return False
    height = _compute_height_in_frame_widths(item, frame_size)
    aspect_ratio = (item.box[2] - item.box[0]) / height
    speed = abs(item.velocity[0]) / height
    return bool(
        _GAIT.leg_width_heights < aspect_ratio < _GAIT.max_body_width_heights
        and _GAIT.min_speed_heights_per_s < speed < _GAIT.max_speed_heights_per_s
    )


def get_object_mask(item: PredictedObject, frame_size: Size) -> tuple[Array, Array]:
    """Return the box and soft mask of `item` for `draw_semantic_map`, with its gait applied."""
    if not is_walking(item, frame_size):
        return item.box, item.shape.to_mask()
    canvas = get_canvas(item.kind)
    soft_mask = canvas.add_margin(item.shape.to_mask(canvas.inner_size))
    layer = cv2.merge([soft_mask] * 4)
    layer, box = apply_gait(layer, canvas.expand_box(item.box), item, frame_size)
    return box, cv2.extractChannel(layer, 3)


def apply_gait(
    layer: Array, box: Array, item: PredictedObject, frame_size: Size
) -> tuple[Array, Array]:
    """Return a padded copy of a BGRA `layer` with the legs at their current phase, and its box."""
    # A `_px` value is in columns of the layer.
    px_per_frame_width = layer.shape[1] / (box[2] - box[0])
    height_px = _compute_height_in_frame_widths(item, frame_size) * px_per_frame_width
    speed_px_per_s = abs(item.velocity[0]) * px_per_frame_width
    leg_width_px = _GAIT.leg_width_heights * height_px
    padding_px = round(_GAIT.padding_heights * height_px)
    layer = cv2.copyMakeBorder(layer, 0, 0, padding_px, padding_px, cv2.BORDER_CONSTANT)

    hip_row = round(_GAIT.hip_y * len(layer))
    legs = layer[hip_row:]
    shin_top_row = round(_GAIT.shin_top_y * len(layer)) - hip_row
    shin_bottom_row = round(_GAIT.shin_bottom_y * len(layer)) - hip_row
    hip_left, hip_right = _find_opaque_columns(legs[: shin_top_row // 3])
    shin_left, shin_right = _find_opaque_columns(legs[shin_top_row:shin_bottom_row])
    spread_px = max(shin_right - shin_left - leg_width_px, 0)
    new_spread_px = _predict_shin_spread(item, spread_px, height_px, speed_px_per_s)
    shear = (new_spread_px - spread_px) / (shin_top_row + shin_bottom_row)

    # The legs are separated along the line from the hip center to the shin center.
    hip_to_shin = np.arange(len(legs))[:, None] / ((shin_top_row + shin_bottom_row) / 2)
    center_px = (
        (1 - hip_to_shin) * (hip_left + hip_right) + hip_to_shin * (shin_left + shin_right)
    ) / 2
    offset_px = np.arange(legs.shape[1]) + 0.5 - center_px
    overlap_px = ((leg_width_px - spread_px * hip_to_shin) / 2).clip(0)  # This is in both legs.
    left_leg = _shear_leg(legs, leg_mask=offset_px <= overlap_px, shear=-shear)
    right_leg = _shear_leg(legs, leg_mask=offset_px >= -overlap_px, shear=shear)
    is_right_on_top = right_leg[..., 3] > left_leg[..., 3]
    legs[:] = cv2.copyTo(right_leg, is_right_on_top.view(np.uint8), left_leg)
    return layer, box + np.array([-padding_px, 0, padding_px, 0]) / px_per_frame_width


def _predict_shin_spread(
    item: PredictedObject, spread_px: float, height_px: float, speed_px_per_s: float
) -> float:
    """Advance the shin distance from `spread_px` at the shape update, as a rectified sine."""
    step_px = min(speed_px_per_s * _GAIT.step_duration_s, _GAIT.max_step_heights * height_px)
    amplitude_px = max(_GAIT.shin_spread_fraction * step_px, spread_px)
    phase = math.asin(spread_px / amplitude_px)
    if not item.widening:
        phase = -phase
    phase += math.pi * speed_px_per_s * item.shape_age_s / step_px
    return amplitude_px * abs(math.sin(phase))


def _compute_height_in_frame_widths(item: PredictedObject, frame_size: Size) -> float:
    frame_width, frame_height = frame_size
    return float(item.box[3] - item.box[1]) * frame_height / frame_width


def _find_opaque_columns(rows: Array) -> tuple[int, int]:
    """Return the start and stop of the opaque columns of BGRA `rows`, or the center if none."""
    is_opaque = rows[..., 3].mean(0, keepdims=True) > _GAIT.min_column_alpha
    left, _, width, _ = cv2.boundingRect(is_opaque.view(np.uint8))
    if not width:
        center = rows.shape[1] // 2
        return center, center
    return left, left + width


def _shear_leg(legs: Array, leg_mask: Array, shear: float) -> Array:
    leg = cv2.bitwise_and(legs, legs, mask=leg_mask.view(np.uint8))
    return cv2.warpAffine(leg, np.array([[1, shear, 0], [0, 1, 0]]), get_size(legs))
