"""Renders a pedestrian, modeled as tapered capsules, at several phases of the gait cycle."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from semcam.types import Array
from semcam_export.data.augmentation.weather import generate_smooth_noise
from semcam_export.data.synthetic.camera import (
    OrthographicCamera,
    RenderedFigure,
    sample_paint_color,
)

_IMAGE_SIZE = (120, 168)
_IMAGE_SHAPE = _IMAGE_SIZE[::-1]
_PIXELS_PER_M = 62
_ORIGIN_PIXELS = np.array([60, 136, 0], np.float32)  # The point on the ground between the feet.
_LIGHT_SKIN_BGR = np.array([0.62, 0.7, 0.9])
_DARK_SKIN_BGR = np.array([0.16, 0.22, 0.36])
_HAIR_BGR = np.array([[0.06, 0.06, 0.07], [0.1, 0.15, 0.24], [0.3, 0.48, 0.62], [0.6, 0.6, 0.62]])
_HAIR_PROBABILITIES = (0.5, 0.3, 0.12, 0.08)
_WAIST_HEIGHT_M = 0.98
# The side that carries a bag is -1 or 1, or 0 for a backpack. None means no bag.
_BAG_SIDES = (0, -1, 1, None, None, None, None, None)


class _Capsule(NamedTuple):
    start_m: Array
    end_m: Array
    radii_m: tuple[float, float]
    """At the start and at the end."""
    color: Array


@dataclass(frozen=True)
class _Appearance:
    skin_color: Array
    hair_color: Array
    jacket_color: Array
    shirt_color: Array
    forearm_color: Array
    thigh_color: Array
    shin_color: Array
    shoe_color: Array
    bag_color: Array
    width_scale: float
    hem_height_m: float
    hair_length_m: float
    bag_side: int | None


def render_pedestrian(rng: np.random.Generator, view_count: int) -> Iterator[RenderedFigure]:
    """Yield `view_count` successive poses of one random pedestrian."""
    appearance = _sample_appearance(rng)
    phase_rad = rng.uniform(0, math.tau)
    is_side_view = rng.random() >= 0.6
    yaw_rad = rng.normal(math.pi / 2, 0.3) if is_side_view else rng.uniform(0, math.tau)
    camera = OrthographicCamera.with_random_lighting(
        rng, yaw_rad=yaw_rad, pitch_rad=0.7 * rng.random() ** 1.5
    )
    is_walking = rng.random() < 0.88
    max_swing_rad = rng.uniform(0.28, 0.48) if is_walking else 0.05
    for _ in range(view_count):
        phase_rad += rng.uniform(0.7, 2)
        yield _render_capsules(_build_pose(appearance, phase_rad, max_swing_rad), camera, rng)


def _sample_appearance(rng: np.random.Generator) -> _Appearance:
    skin_color = _LIGHT_SKIN_BGR + rng.random() ** 2 * (_DARK_SKIN_BGR - _LIGHT_SKIN_BGR)
    jacket_color = sample_paint_color(rng, saturated_probability=0.5)
    trouser_color = sample_paint_color(rng, saturated_probability=0.3) * rng.uniform(0.4, 1)
    hair_color = _HAIR_BGR[rng.choice(len(_HAIR_BGR), p=_HAIR_PROBABILITIES)]
    is_jacket_open = rng.random() < 0.3
    shirt_color = jacket_color
    if is_jacket_open:
        shirt_color = sample_paint_color(rng, saturated_probability=0.3)
    has_short_sleeves = rng.random() < 0.25
    has_shorts = rng.random() < 0.15
    return _Appearance(
        skin_color=skin_color,
        hair_color=hair_color,
        jacket_color=jacket_color,
        shirt_color=shirt_color,
        forearm_color=skin_color if has_short_sleeves else jacket_color,
        thigh_color=trouser_color,
        shin_color=skin_color if has_shorts else trouser_color,
        shoe_color=sample_paint_color(rng, saturated_probability=0.1) ** 2,
        bag_color=sample_paint_color(rng, saturated_probability=0.4) * 0.7,
        width_scale=rng.uniform(0.88, 1.25),
        hem_height_m=rng.choice([_WAIST_HEIGHT_M, 0.92, 0.85, 0.68]),
        hair_length_m=rng.choice([0, 0, 0.05, 0.2]),
        bag_side=_BAG_SIDES[rng.integers(len(_BAG_SIDES))],
    )


def _build_pose(appearance: _Appearance, phase_rad: float, max_swing_rad: float) -> list[_Capsule]:
    body = list(_build_neck_and_shirt(appearance))
    for side, limb_phase_rad in ((-1, phase_rad), (1, phase_rad + math.pi)):
        swing_rad = max_swing_rad * math.sin(limb_phase_rad) + 0.08
        knee_bend_rad = 0.08 + 2.3 * max_swing_rad * max(math.cos(limb_phase_rad + 0.5), 0) ** 2
        body += _build_jacket_half(appearance, side)
        body += _build_leg(appearance, side, swing_rad, knee_bend_rad)
        body += _build_arm(appearance, side, swing_rad)
    body += _build_bag(appearance)
    scaled_body = [_scale_radii(capsule, appearance.width_scale) for capsule in body]
    return [*_build_head(appearance), *scaled_body]


def _build_head(appearance: _Appearance) -> Iterator[_Capsule]:
    forehead = _create_point(0.06, 1.65)
    chin = _create_point(0.07, 1.59)
    yield _Capsule(forehead, chin, radii_m=(0.095, 0.072), color=appearance.skin_color)
    crown = _create_point(0.04, 1.67)
    hair_end = _create_point(0, 1.64 - appearance.hair_length_m)
    yield _Capsule(crown, hair_end, radii_m=(0.1, 0.084), color=appearance.hair_color)


def _build_neck_and_shirt(appearance: _Appearance) -> Iterator[_Capsule]:
    neck_top = _create_point(0.04, 1.58)
    neck_base = _create_point(0.02, 1.45)
    yield _Capsule(neck_top, neck_base, radii_m=(0.048, 0.055), color=appearance.skin_color)
    chest = _create_point(0.09, 1.38)
    abdomen = _create_point(0.07, 1.02)
    yield _Capsule(chest, abdomen, radii_m=(0.06, 0.06), color=appearance.shirt_color)


def _build_jacket_half(appearance: _Appearance, side: int) -> Iterator[_Capsule]:
    chest = _create_point(0.02, 1.36, 0.07 * side)
    lower_waist = _create_point(0, 1.08, 0.05 * side)
    yield _Capsule(chest, lower_waist, radii_m=(0.12, 0.11), color=appearance.jacket_color)
    upper_waist = _create_point(0, 1.1, 0.05 * side)
    hem = _create_point(0, appearance.hem_height_m, 0.06 * side)
    hem_radius_m = 0.115 + 0.13 * (_WAIST_HEIGHT_M - appearance.hem_height_m)
    yield _Capsule(upper_waist, hem, radii_m=(0.11, hem_radius_m), color=appearance.jacket_color)


def _build_leg(
    appearance: _Appearance, side: int, swing_rad: float, knee_bend_rad: float
) -> Iterator[_Capsule]:
    shin_angle_rad = swing_rad - knee_bend_rad
    hip = _create_point(0, 0.92, 0.085 * side)
    knee = _extend_limb(hip, length_m=0.44, angle_rad=swing_rad)
    ankle = _extend_limb(knee, length_m=0.42, angle_rad=shin_angle_rad)
    toe = _extend_limb(ankle, length_m=0.17, angle_rad=1.3 + 0.8 * shin_angle_rad)
    yield _Capsule(hip, knee, radii_m=(0.098, 0.066), color=appearance.thigh_color)
    yield _Capsule(knee, ankle, radii_m=(0.064, 0.046), color=appearance.shin_color)
    yield _Capsule(ankle, toe, radii_m=(0.048, 0.036), color=appearance.shoe_color)


def _build_arm(appearance: _Appearance, side: int, leg_swing_rad: float) -> Iterator[_Capsule]:
    forearm_angle_rad = 0.4 - leg_swing_rad
    shoulder = _create_point(0.01, 1.375, 0.17 * side * appearance.width_scale)
    elbow = _extend_limb(shoulder, length_m=0.29, angle_rad=-0.8 * leg_swing_rad)
    elbow += _create_point(0, 0, 0.035 * side)
    wrist = _extend_limb(elbow, length_m=0.25, angle_rad=forearm_angle_rad)
    fingers = _extend_limb(wrist, length_m=0.08, angle_rad=forearm_angle_rad)
    yield _Capsule(shoulder, elbow, radii_m=(0.06, 0.048), color=appearance.jacket_color * 0.93)
    yield _Capsule(elbow, wrist, radii_m=(0.047, 0.036), color=appearance.forearm_color)
    yield _Capsule(wrist, fingers, radii_m=(0.032, 0.033), color=appearance.skin_color)


def _build_bag(appearance: _Appearance) -> Iterator[_Capsule]:
    if appearance.bag_side == 0:
        top = _create_point(-0.15, 1.3)
        bottom = _create_point(-0.17, 1.1)
        yield _Capsule(top, bottom, radii_m=(0.11, 0.13), color=appearance.bag_color)
    elif appearance.bag_side is not None:
        back = _create_point(-0.1, 0.9, 0.24 * appearance.bag_side)
        front = _create_point(0.06, 0.88, 0.24 * appearance.bag_side)
        yield _Capsule(back, front, radii_m=(0.1, 0.1), color=appearance.bag_color)


def _create_point(forward_m: float, up_m: float, sideways_m: float = 0) -> Array:
    return np.array([forward_m, up_m, sideways_m])


def _extend_limb(joint: Array, length_m: float, angle_rad: float) -> Array:
    """Return the end of a limb that hangs from `joint`, rotated forward by `angle_rad`."""
    return np.asarray(joint + length_m * _create_point(math.sin(angle_rad), -math.cos(angle_rad)))


def _scale_radii(capsule: _Capsule, scale: float) -> _Capsule:
    start_radius_m, end_radius_m = capsule.radii_m
    return capsule._replace(radii_m=(start_radius_m * scale, end_radius_m * scale))


def _render_capsules(
    capsules: Iterable[_Capsule], camera: OrthographicCamera, rng: np.random.Generator
) -> RenderedFigure:
    albedo, normals, is_covered = _rasterize_capsules(capsules, camera)
    # Noise in the normals imitates the folds of clothing.
    noise = generate_smooth_noise(_IMAGE_SIZE, int(rng.integers(14, 40)), rng, channels=3)
    shading = camera.compute_shading(normals + noise * rng.uniform(0.05, 0.18))
    shadow = np.zeros(_IMAGE_SHAPE, np.float32)
    shadow_center = _ORIGIN_PIXELS[:2].astype(int).tolist()
    cv2.ellipse(shadow, shadow_center, (20, 4), 0, 0, 360, color=(0.25,), thickness=cv2.FILLED)
    return RenderedFigure(
        color=((albedo + 0.03) * (shading + 0.1)).astype(np.float32),
        alpha=is_covered.astype(np.float32),
        shadow=cv2.GaussianBlur(shadow, (0, 0), 3) * np.float32(rng.random()),
        heading=camera.heading,
    )


def _rasterize_capsules(
    capsules: Iterable[_Capsule], camera: OrthographicCamera
) -> tuple[Array, Array, Array]:
    """Return each pixel's albedo, normal and coverage, resolved with a depth buffer."""
    rows, columns = np.indices(_IMAGE_SHAPE, np.float32)
    pixel_positions = np.dstack([columns, rows])
    projection = _PIXELS_PER_M * camera.rotation
    depth_buffer = np.full(_IMAGE_SHAPE, np.inf, np.float32)
    albedo = np.zeros((*_IMAGE_SHAPE, 3), np.float32)
    normals = np.zeros_like(albedo)
    for capsule in capsules:
        start = _ORIGIN_PIXELS + projection @ capsule.start_m
        end = _ORIGIN_PIXELS + projection @ capsule.end_m
        margin = _PIXELS_PER_M * max(capsule.radii_m) + 1
        x0, y0, _ = (np.minimum(start, end) - margin).clip(min=0).astype(int)
        x1, y1, _ = (np.maximum(start, end) + margin + 1).astype(int)
        window = np.s_[y0:y1, x0:x1]
        # Each pixel sees the sphere around its nearest point on the capsule's axis.
        axis = (end - start)[:2]
        from_start = pixel_positions[window] - start[:2]
        axis_fraction = (from_start @ axis / (axis @ axis + 1e-3)).clip(0, 1)
        radius = _PIXELS_PER_M * np.interp(axis_fraction, (0, 1), capsule.radii_m)
        normal_xy = (from_start - axis_fraction[..., None] * axis) / radius[..., None]
        normal_z = -np.sqrt((1 - np.square(normal_xy).sum(axis=-1)).clip(min=0))
        depth = start[2] + axis_fraction * (end[2] - start[2]) + radius * normal_z
        is_visible = (normal_z < 0) & (depth < depth_buffer[window])
        depth_buffer[window][is_visible] = depth[is_visible]
        albedo[window][is_visible] = capsule.color
        normals[window][is_visible] = np.dstack([normal_xy, normal_z])[is_visible]
    return albedo, normals, np.isfinite(depth_buffer)
