"""Synthetic traffic: vehicles and pedestrians on a ground plane, seen by a random camera.

World coordinates are in meters: x is to the camera's right, y is away from it, and z is up. The
origin is the point on the ground at the center of the image.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from semcam.types import Array

FRAME_SIZE = (320, 240)
_SUBPIXEL_BITS = 3  # Fractional bits in the coordinates of OpenCV's drawing functions.
_FIRST_LABEL = 2
_LABEL_COUNT = 250
_UNIT_CUBE = np.array(list(itertools.product((-0.5, 0.5), (-0.5, 0.5), (0, 1))))
_UP = (0, 0, 1)
_HALF_LIFETIME_S = 16  # An object is simulated for this long before and after its waypoint.
_MIN_VISIBLE_PIXELS = 5
_NEAR_PLANE_M = 1.0


@dataclass(frozen=True)
class _PinholeCamera:
    distance_m: float
    """To the origin."""
    pitch_rad: float
    focal_length_pixels: float

    @property
    def view_width_m(self) -> float:
        """The width of the view at the origin."""
        return FRAME_SIZE[0] * self.distance_m / self.focal_length_pixels

    def project_points(self, points: Array) -> Array:
        """Return the pixel coordinates of `points` (..., 3), or NaN behind the near plane."""
        x, y, z = np.moveaxis(points, -1, 0)
        sin_pitch = math.sin(self.pitch_rad)
        cos_pitch = math.cos(self.pitch_rad)
        depth_m = self.distance_m + y * cos_pitch - z * sin_pitch
        pixels_per_m = self.focal_length_pixels / np.where(depth_m > _NEAR_PLANE_M, depth_m, np.nan)
        image_x = FRAME_SIZE[0] / 2 + x * pixels_per_m
        image_y = FRAME_SIZE[1] / 2 - (y * sin_pitch + z * cos_pitch) * pixels_per_m
        return np.stack([image_x, image_y], axis=-1)


@dataclass(frozen=True)
class _MotionConfig:
    """How the objects of one class vary from their route. Deviations are standard deviations."""

    headway_scale: float
    log_speed_drift_deviation: float
    heading_drift_deviation_rad: float
    heading_offset_deviation_rad: float
    braking_range_s: tuple[float, float]
    turn_length_m: float


_PEDESTRIAN_MOTION = _MotionConfig(
    headway_scale=2,
    log_speed_drift_deviation=0.1,
    heading_drift_deviation_rad=0.15,
    heading_offset_deviation_rad=0.3,
    braking_range_s=(0.5, 1.5),
    turn_length_m=1.5,
)
_VEHICLE_MOTION = _MotionConfig(
    headway_scale=1,
    log_speed_drift_deviation=0.04,
    heading_drift_deviation_rad=0.01,
    heading_offset_deviation_rad=0,
    braking_range_s=(1.5, 4),
    turn_length_m=6,
)


@dataclass(frozen=True)
class _Route:
    """A path through `waypoint_m`, where its objects turn by `turn_rad` and may stop."""

    is_pedestrian: bool
    waypoint_m: Array
    heading_rad: float
    speed_m_per_s: float
    turn_rad: float
    stop_probability: float

    @property
    def motion(self) -> _MotionConfig:
        return _PEDESTRIAN_MOTION if self.is_pedestrian else _VEHICLE_MOTION


class _ProjectedObject(NamedTuple):
    label: int
    corners: Array
    """The pixel coordinates of each cuboid's corners, with shape (cuboid, 8, 2)."""


def render_traffic_maps(rng: np.random.Generator, duration_s: float, fps: float) -> Iterator[Array]:
    """Return the instance label maps of one random scene, with occlusions. The background is 0."""
    is_pedestrian_scene = rng.random() < 0.4
    camera = _sample_camera(rng, is_pedestrian_scene)
    jitter_pixels = _sample_log_uniform(rng, 0.15, 0.9)
    frames: list[list[_ProjectedObject]] = [[] for _ in range(round(duration_s * fps))]
    object_ids = itertools.count(_FIRST_LABEL)
    route_count = rng.integers(1, 4)
    for _ in range(route_count):
        is_other_class = rng.random() < 0.1
        route = _sample_route(rng, camera, is_pedestrian=is_pedestrian_scene != is_other_class)
        headway_s = _sample_log_uniform(rng, 3, 12) * route.motion.headway_scale
        for scheduled_s in np.arange(rng.uniform(-4, 2), duration_s + 4, headway_s):
            corners = camera.project_points(_simulate_object(rng, route, fps))
            corners += rng.normal(0, jitter_pixels, corners.shape)
            waypoint_s = scheduled_s + rng.uniform(0, 0.6) * headway_s
            first_frame_index = round(waypoint_s * fps) - len(corners) // 2
            label = _FIRST_LABEL + next(object_ids) % _LABEL_COUNT
            for step in _find_visible_steps(corners):
                if 0 <= first_frame_index + step < len(frames):
                    frames[first_frame_index + step].append(_ProjectedObject(label, corners[step]))
    return map(_rasterize_objects, frames)


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _sample_camera(rng: np.random.Generator, is_pedestrian_scene: bool) -> _PinholeCamera:
    view_width_range_m = (4, 25) if is_pedestrian_scene else (9, 45)
    view_width_m = _sample_log_uniform(rng, *view_width_range_m)
    focal_length_pixels = FRAME_SIZE[0] * _sample_log_uniform(rng, 0.8, 3)
    return _PinholeCamera(
        distance_m=view_width_m * focal_length_pixels / FRAME_SIZE[0],
        pitch_rad=math.radians(_sample_log_uniform(rng, 7, 55)),
        focal_length_pixels=focal_length_pixels,
    )


def _sample_route(rng: np.random.Generator, camera: _PinholeCamera, is_pedestrian: bool) -> _Route:
    along_view_heading_rad = rng.choice([-1, 1]) * math.pi / 2 + rng.normal(0, 0.35)
    is_slow = is_pedestrian or rng.random() < 0.35
    waypoint_m = rng.normal(0, 0.17 * camera.view_width_m, 2)
    is_along_view = not is_pedestrian and rng.random() < 0.6
    heading_rad = along_view_heading_rad if is_along_view else rng.uniform(0, math.tau)
    if is_pedestrian:
        speed_m_per_s = 1.3
    elif is_slow:
        speed_m_per_s = _sample_log_uniform(rng, 3, 10)
    else:
        speed_m_per_s = _sample_log_uniform(rng, 7, 28)
    turn_rad = rng.normal(0, 0.9 if is_slow else 0.08)
    is_straight = rng.random() >= 0.6
    stop_probability = rng.uniform(0, 0.7)
    return _Route(
        is_pedestrian=is_pedestrian,
        waypoint_m=waypoint_m,
        heading_rad=heading_rad,
        speed_m_per_s=speed_m_per_s,
        turn_rad=0 if is_straight else turn_rad,
        stop_probability=stop_probability if is_slow else 0,
    )


def _simulate_object(rng: np.random.Generator, route: _Route, fps: float) -> Array:
    """Return one object's cuboids (step, cuboid, 8, 3). The middle step is at the waypoint."""
    motion = route.motion
    half_step_count = round(_HALF_LIFETIME_S * fps)
    times_s = np.arange(-half_step_count, half_step_count) / fps

    def sample_drift(deviation: float, period_s: float) -> Array:
        knots_s = np.arange(-_HALF_LIFETIME_S, _HALF_LIFETIME_S + period_s, period_s)
        return np.asarray(np.interp(times_s, knots_s, rng.normal(0, deviation, len(knots_s))))

    def integrate_from_waypoint(rates: Array) -> Array:
        integrals = np.cumsum(rates, axis=0) / fps
        return np.asarray(integrals - integrals[half_step_count])

    log_speeds = rng.normal(0, 0.15) + sample_drift(motion.log_speed_drift_deviation, period_s=3)
    speeds_m_per_s = route.speed_m_per_s * np.exp(log_speeds)
    if rng.random() < route.stop_probability:
        braking_s = rng.uniform(*motion.braking_range_s)
        half_stop_s = rng.uniform(0, 2.5)
        speeds_m_per_s *= ((np.abs(times_s) - half_stop_s) / braking_s).clip(0, 1)
    distances_m = integrate_from_waypoint(speeds_m_per_s)

    turns_rad = route.turn_rad * np.tanh(distances_m / motion.turn_length_m) / 2
    drift_rad = sample_drift(motion.heading_drift_deviation_rad, period_s=2.5)
    drift_rad += rng.normal(0, motion.heading_offset_deviation_rad)
    headings_rad = route.heading_rad + turns_rad + drift_rad
    forward = np.column_stack([np.cos(headings_rad), np.sin(headings_rad), np.zeros_like(times_s)])
    waypoint_m = np.append(route.waypoint_m + rng.normal(0, 0.8, 2), 0)
    positions_m = waypoint_m + integrate_from_waypoint(forward * speeds_m_per_s[:, None])

    if route.is_pedestrian:
        cuboids = _build_pedestrian(rng, distances_m, speeds_m_per_s)
    else:
        cuboids = _build_vehicle(rng)[None]
    rotations = np.stack([forward, np.cross(_UP, forward), np.tile(_UP, (len(times_s), 1))], axis=1)
    return np.asarray(cuboids @ rotations[:, None] + positions_m[:, None, None])


def _build_cuboid(size_m: tuple[float, float, float], base_m: tuple[float, float, float]) -> Array:
    """Return the 8 corners of a cuboid whose bottom face is centered at `base_m`."""
    return np.asarray(_UNIT_CUBE * size_m + base_m)


def _build_vehicle(rng: np.random.Generator) -> Array:
    """Return a body and a cabin, in the axes forward, left and up."""
    length_m, width_m, height_m = rng.normal(1, 0.08, 3) * (4.4, 1.8, 1.5)
    is_large = rng.random() < 0.15
    if is_large:
        length_m, width_m, height_m = rng.uniform((5, 2, 2), (11, 2.5, 3.4))
    body = _build_cuboid(size_m=(length_m, width_m, 0.6 * height_m), base_m=(0, 0, 0))
    cabin = _build_cuboid(
        size_m=(rng.uniform(0.35, 0.75) * length_m, 0.75 * width_m, height_m),
        base_m=(-0.08 * length_m, 0, 0),
    )
    return np.array([body, cabin])


def _build_pedestrian(rng: np.random.Generator, distances_m: Array, speeds_m_per_s: Array) -> Array:
    """Return a torso, a head and four swinging limbs for each step."""
    stride_m = rng.uniform(1.2, 1.6)
    phases_rad = distances_m * math.tau / stride_m + rng.uniform(0, math.tau)
    swings_m = 0.36 * np.sin(phases_rad) * np.minimum(speeds_m_per_s, 1)
    # A swing shears a limb: its bottom corners move forward, and its top corners stay.
    shears_m = swings_m[:, None, None] * np.outer(1 - _UNIT_CUBE[:, 2], (1, 0, 0))
    cuboids = [
        _build_cuboid(size_m=(0.24, 0.38, 0.68), base_m=(0, 0, 0.8)),
        _build_cuboid(size_m=(0.16, 0.14, 0.3), base_m=(0, 0, 1.45)),
    ]
    for side in (-1, 1):
        leg = _build_cuboid(size_m=(0.16, 0.14, 0.85), base_m=(0, 0.1 * side, 0))
        cuboids.append(leg + side * shears_m)
    for side in (-1, 1):
        arm = _build_cuboid(size_m=(0.08, 0.08, 0.6), base_m=(0, 0.24 * side, 0.82))
        cuboids.append(arm - 0.6 * side * shears_m)
    return np.asarray(np.stack(np.broadcast_arrays(*cuboids), axis=1) * rng.normal(1, 0.06))


def _find_visible_steps(corners: Array) -> list[int]:
    top_left = corners.min(axis=(1, 2))
    bottom_right = corners.max(axis=(1, 2))
    is_in_frame = (bottom_right > 0).all(axis=1) & (top_left < FRAME_SIZE).all(axis=1)
    is_large_enough = (bottom_right - top_left).max(axis=1) > _MIN_VISIBLE_PIXELS
    return list(np.flatnonzero(is_in_frame & is_large_enough).tolist())


def _rasterize_objects(objects: list[_ProjectedObject]) -> Array:
    """Draw from far to near. An object that ends lower in the image is nearer."""
    labels = np.zeros(FRAME_SIZE[::-1], np.uint8)
    for label, corners in sorted(objects, key=lambda item: item.corners[..., 1].max()):
        for cuboid in (corners * (1 << _SUBPIXEL_BITS)).astype(np.int32):
            cv2.fillConvexPoly(labels, cv2.convexHull(cuboid), (label,), shift=_SUBPIXEL_BITS)
    return labels
