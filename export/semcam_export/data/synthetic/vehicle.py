"""Renders a car, van, bus or truck by ray marching its signed distance field."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from semcam.types import Array
from semcam_export.data.synthetic.camera import OrthographicCamera, RenderedFigure
from semcam_export.data.synthetic.vehicle_model import (
    VehicleDimensions,
    compute_part_distances,
    intersect_shapes,
    sample_dimensions,
    sample_material,
)

_IMAGE_SIDE = 150
_IMAGE_SHAPE = (_IMAGE_SIDE, _IMAGE_SIDE)
_FIELD_OF_VIEW_RATIO = 1.5  # The image's side, over the longer side of the vehicle's box.
_MARCH_STEP_COUNT = 22
_MAX_STEP_M = 3
_HIT_DISTANCE_M = 0.03
_GRADIENT_STEPS_M = np.eye(3, dtype=np.float32) / 50
_REFLECTION_TINT_BGR = (1, 0.93, 0.85)
_GAMMA = 0.8


class _SurfaceHits(NamedTuple):
    """The rays that hit the vehicle. `points` and `normals` have shape (3, count)."""

    pixel_indices: Array
    points: Array
    normals: Array
    part_indices: Array


def render_vehicle(rng: np.random.Generator, view_count: int) -> Iterator[RenderedFigure]:
    """Yield `view_count` slightly different views of one random vehicle."""
    dimensions = sample_dimensions(rng)
    yaw_rad: float = rng.choice([0, math.pi]) + rng.normal(0, 0.4)  # From the front or the rear.
    if rng.random() >= 0.5:
        yaw_rad = rng.uniform(0, math.tau)
    camera = OrthographicCamera.with_random_lighting(
        rng, yaw_rad=yaw_rad, pitch_rad=rng.uniform(0.08, 0.7)
    )
    material_seed = rng.integers(1 << 30)
    for _ in range(view_count):
        camera = replace(
            camera,
            yaw_rad=camera.yaw_rad + rng.normal(0, 0.1),
            pitch_rad=camera.pitch_rad * rng.uniform(0.85, 1.15),
        )
        yield _render_view(dimensions, camera, np.random.default_rng(material_seed))


def _render_view(
    dimensions: VehicleDimensions, camera: OrthographicCamera, rng: np.random.Generator
) -> RenderedFigure:
    ray_direction = camera.rotation[2][:, None]
    ray_origins, box_pixel_indices = _create_rays(dimensions, camera)
    hits = _march_rays(dimensions, ray_origins, ray_direction, box_pixel_indices)
    color = np.zeros((_IMAGE_SIDE**2, 3), np.float32)
    color[hits.pixel_indices] = _shade_surface(dimensions, hits, camera, rng)
    alpha = np.zeros(_IMAGE_SIDE**2, np.float32)
    alpha[hits.pixel_indices] = 1
    shadow = _render_shadow(dimensions, ray_origins, ray_direction, rng)
    return RenderedFigure(
        color=color.reshape(*_IMAGE_SHAPE, 3),
        alpha=alpha.reshape(_IMAGE_SHAPE),
        shadow=shadow.reshape(_IMAGE_SHAPE),
        heading=camera.heading,
    )


def _create_rays(dimensions: VehicleDimensions, camera: OrthographicCamera) -> tuple[Array, Array]:
    """Return each pixel's ray origin (3, count), and the pixels within the vehicle's box."""
    rotation = camera.rotation
    height_m = max(dimensions.height_m, dimensions.cargo_height_m)
    size_m = np.array([dimensions.length_m, height_m, dimensions.width_m], np.float32)
    half_extent_m = abs(rotation) @ size_m / 2  # In the camera's axes.
    pixel_positions = np.indices(_IMAGE_SHAPE, np.float32)[::-1].reshape(2, -1)
    image_plane_m = pixel_positions / (_IMAGE_SIDE - 1) * 2 - 1
    image_plane_m *= _FIELD_OF_VIEW_RATIO * half_extent_m[:2].max()
    center_m = np.array([[0], [height_m / 2], [0]], np.float32)
    origins = rotation[:2].T @ image_plane_m - rotation[2:].T * half_extent_m[2] + center_m
    is_in_box = (abs(image_plane_m) < half_extent_m[:2, None]).all(axis=0)
    return origins, np.flatnonzero(is_in_box)


def _march_rays(
    dimensions: VehicleDimensions, origins: Array, direction: Array, pixel_indices: Array
) -> _SurfaceHits:
    def compute_distances(points: Array) -> Array:
        return np.asarray(compute_part_distances(dimensions, points).min(axis=0))

    points = origins[:, pixel_indices]
    for _ in range(_MARCH_STEP_COUNT):
        points += direction * compute_distances(points).clip(max=_MAX_STEP_M)
    part_distances = compute_part_distances(dimensions, points)
    is_hit = part_distances.min(axis=0) < _HIT_DISTANCE_M
    points = points[:, is_hit]
    part_distances = part_distances[:, is_hit]
    stepped_distances = [compute_distances(points + step[:, None]) for step in _GRADIENT_STEPS_M]
    gradients = np.array(stepped_distances) - part_distances.min(axis=0)
    return _SurfaceHits(
        pixel_indices=pixel_indices[is_hit],
        points=points,
        normals=gradients / (np.linalg.norm(gradients, axis=0) + 1e-6),
        part_indices=part_distances.argmin(axis=0),
    )


def _shade_surface(
    dimensions: VehicleDimensions,
    hits: _SurfaceHits,
    camera: OrthographicCamera,
    rng: np.random.Generator,
) -> Array:
    """Return the color of each hit: diffuse light, the sky's reflection and a highlight."""
    albedo, gloss = sample_material(dimensions, hits.points, hits.normals, hits.part_indices, rng)
    rotation = camera.rotation
    camera_normals = (rotation @ hits.normals).T
    reflected_rays = rotation[2:].T - 2 * camera_normals[:, 2] * hits.normals
    fresnel_factor = 0.3 + 0.7 * (1 + camera_normals[:, 2]) ** 2
    sky_reflection = np.tanh(4 * reflected_rays[1]).clip(min=0) * fresnel_factor
    highlight = (camera.light_direction @ rotation @ reflected_rays).clip(min=0) ** 24
    specular = gloss * (rng.uniform(0.1, 0.5) * sky_reflection + rng.uniform(0, 0.7) * highlight)
    diffuse = albedo * camera.compute_shading(camera_normals)
    return np.asarray((diffuse + specular[:, None] * _REFLECTION_TINT_BGR) ** _GAMMA)


def _render_shadow(
    dimensions: VehicleDimensions, origins: Array, direction: Array, rng: np.random.Generator
) -> Array:
    """Return the opacity of a soft, randomly shifted rectangle on the ground, for each ray."""
    ground_points = origins - direction * origins[1] / direction[1, 0]
    x, _, z = ground_points + rng.normal(0, 0.15, (3, 1))
    distances_m = intersect_shapes(
        abs(x) - dimensions.length_m / 2, abs(z) - dimensions.width_m / 2, corner_radius_m=0.3
    )
    penumbra_m = rng.uniform(0.15, 0.6)
    return np.asarray(0.85 * (0.75 - distances_m / penumbra_m).clip(0, 1).astype(np.float32))
