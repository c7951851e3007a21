"""The geometry and materials of a synthetic vehicle.

Points have shape (3, count). Their x is forward, y is up and z is sideways, in meters, from the
point on the ground below the vehicle's center.
"""

import math
from typing import NamedTuple

import numpy as np

from semcam.types import Array
from semcam_export.data.synthetic.camera import sample_paint_color

_BODY, _CABIN, _WHEELS, _CARGO_BOX = range(4)  # The rows of `compute_part_distances`.
_BLACK_BGR = np.full(3, 0.04, np.float32)
_WHITE_BGR = np.full(3, 0.9, np.float32)
_RED_BGR = np.array([0.08, 0.06, 0.6], np.float32)


class VehicleDimensions(NamedTuple):
    """The shape of a vehicle.

    Attributes:
        beltline_m: The height of the windows' lower edge.
        hood_m: The distance from the vehicle's front to the cabin.
        trunk_m: The distance from the vehicle's rear to the cabin.
        front_slope: The horizontal run of the windshield for each meter that it rises.
        cargo_height_m: 0 for a vehicle without a cargo box.
    """

    length_m: float
    width_m: float
    beltline_m: float
    height_m: float
    hood_m: float
    trunk_m: float
    front_slope: float
    rear_slope: float
    wheel_radius_m: float
    cargo_height_m: float


# Each row has a type's probability, and then the fields of `VehicleDimensions`.
_VEHICLE_TYPES = np.array(
    [
        [0.24, 4.6, 1.80, 0.95, 1.44, 1.05, 0.55, 1.70, 1.60, 0.33, 0.0],  # sedan
        [0.20, 4.0, 1.75, 0.95, 1.50, 0.80, 0.05, 1.60, 0.80, 0.31, 0.0],  # hatchback
        [0.18, 4.6, 1.88, 1.10, 1.72, 1.05, 0.03, 1.30, 0.50, 0.38, 0.0],  # wagon or SUV
        [0.07, 5.4, 1.95, 1.20, 1.85, 1.30, 1.80, 1.10, 0.15, 0.41, 0.0],  # pickup
        [0.13, 5.2, 2.00, 1.25, 2.20, 0.60, 0.00, 0.90, 0.05, 0.35, 0.0],  # van
        [0.06, 11.0, 2.50, 1.40, 3.10, 0.00, 0.00, 0.08, 0.03, 0.50, 0.0],  # bus
        [0.12, 8.0, 2.35, 1.60, 2.70, 0.00, 6.20, 0.20, 0.00, 0.50, 3.5],  # box truck
    ]
)


def sample_dimensions(rng: np.random.Generator) -> VehicleDimensions:
    """Return the dimensions of a random vehicle type, each perturbed by a few percent."""
    type_index = rng.choice(len(_VEHICLE_TYPES), p=_VEHICLE_TYPES[:, 0])
    nominal = _VEHICLE_TYPES[type_index, 1:]
    return VehicleDimensions(*(nominal * rng.normal(1, 0.04, len(nominal))).tolist())


def intersect_shapes(*distances: Array, corner_radius_m: float) -> Array:
    """Return the signed distance to the rounded intersection of several shapes."""
    radius = np.float32(corner_radius_m)
    inset_distances = np.array(distances) + radius
    outside_distance = np.sqrt(np.square(inset_distances.clip(min=0)).sum(axis=0))
    inside_distance = inset_distances.max(axis=0).clip(max=0)
    return np.asarray(outside_distance + inside_distance - radius)


def compute_part_distances(dimensions: VehicleDimensions, points: Array) -> Array:
    """Return the signed distances (4, count) to the body, cabin, wheels and cargo box."""
    x = points[0]
    y = points[1]
    z = abs(points[2])
    half_length = dimensions.length_m / 2
    above_beltline = y - dimensions.beltline_m
    side = z - dimensions.width_m / 2
    beyond_cabin = x - half_length + dimensions.hood_m

    bumpers = abs(x) - half_length + 0.22 * z * z
    top = above_beltline + 0.16 * beyond_cabin.clip(min=0) ** 1.5
    underside = 0.6 * dimensions.wheel_radius_m - y
    body = intersect_shapes(bumpers, top, underside, side, corner_radius_m=0.2)

    windshield = beyond_cabin + dimensions.front_slope * above_beltline + 0.25 * z * z
    rear_window = dimensions.trunk_m - half_length - x + dimensions.rear_slope * above_beltline
    side_inset = 0.03 + 0.18 * above_beltline / (dimensions.height_m - dimensions.beltline_m)
    cabin = intersect_shapes(
        windshield / math.hypot(1, dimensions.front_slope),
        rear_window / math.hypot(1, dimensions.rear_slope),
        y - dimensions.height_m,
        -above_beltline - 0.3,
        side + side_inset,
        corner_radius_m=0.13,
    )

    tread = _compute_axle_distance(dimensions, points) - dimensions.wheel_radius_m
    wheels = intersect_shapes(tread, side - 0.015, -side - 0.3, corner_radius_m=0.04)

    if dimensions.cargo_height_m:
        cargo_front = x + half_length - dimensions.trunk_m + 0.15
        cargo_rear = -x - half_length
        cargo_top = y - dimensions.cargo_height_m
        cargo_box = intersect_shapes(
            cargo_front, cargo_rear, cargo_top, 1 - y, side, corner_radius_m=0.04
        )
    else:
        cargo_box = body + 1  # It is never the nearest part.
    return np.array([body, cabin, wheels, cargo_box])


def sample_material(
    dimensions: VehicleDimensions,
    points: Array,
    normals: Array,
    part_indices: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return the BGR albedo and the gloss at surface `points`.

    The random numbers do not depend on `points`, so equal seeds give equal vehicles in any view.
    """
    x = points[0]
    y = points[1]
    half_length = dimensions.length_m / 2
    lateral_fraction = abs(points[2]) / (dimensions.width_m / 2)
    lateral_normal = abs(normals[2])
    is_body = part_indices == _BODY
    is_wheel = part_indices == _WHEELS
    is_cargo_box = part_indices == _CARGO_BOX
    is_front = is_body & (x > half_length - 0.45)
    is_rear = is_body & (-x > half_length - 0.45)

    above_lamps = y - (min(dimensions.beltline_m, 1.15) - rng.uniform(0.2, 0.3))
    is_lamp_height = abs(above_lamps) < rng.uniform(0.05, 0.1)
    is_lamp = is_lamp_height & (lateral_fraction > rng.uniform(0.5, 0.65))
    is_glass = (part_indices == _CABIN) & _sample_windows(dimensions, points, lateral_normal, rng)
    is_grille = (abs(above_lamps + 0.03) < rng.uniform(0.05, 0.16)) & (lateral_fraction < 0.45)
    is_plate = (abs(above_lamps + 0.24) < 0.06) & (lateral_fraction < 0.27)
    axle_distance_ratio = _compute_axle_distance(dimensions, points) / dimensions.wheel_radius_m
    is_wheel_arch = is_body & (axle_distance_ratio < 1.18) & (lateral_normal > 0.5)
    is_hub = is_wheel & (axle_distance_ratio < 0.62) & (lateral_normal > 0.7)

    albedo = np.tile(sample_paint_color(rng, saturated_probability=0.4), (len(x), 1))
    gloss = np.where(is_glass, rng.uniform(0.5, 1.6), np.where(is_wheel | is_cargo_box, 0, 1))
    albedo[is_cargo_box] = sample_paint_color(rng, saturated_probability=0.4) ** 0.5
    albedo[is_glass] = _BLACK_BGR + 0.12 * rng.random()
    is_pickup = dimensions.trunk_m > 1.5 and not dimensions.cargo_height_m
    if is_pickup:
        is_bed = is_body & (x < dimensions.trunk_m - half_length) & (normals[1] > 0.95)
        albedo[is_bed] = 3 * _BLACK_BGR
    is_sill = is_body & (y < 0.6 * dimensions.wheel_radius_m + rng.uniform(0.05, 0.25))
    albedo[is_sill | (is_front & is_grille)] = 2 * _BLACK_BGR
    albedo[is_front & is_lamp] = _WHITE_BGR
    albedo[is_rear & is_lamp] = _RED_BGR
    plate_color = sample_paint_color(rng, saturated_probability=0.3) ** 0.3
    albedo[(is_front | is_rear) & is_plate] = plate_color
    albedo[is_wheel | is_wheel_arch] = _BLACK_BGR
    albedo[is_hub] = _WHITE_BGR * rng.uniform(0.3, 0.9)
    return albedo, gloss


def _sample_windows(
    dimensions: VehicleDimensions, points: Array, lateral_normal: Array, rng: np.random.Generator
) -> Array:
    """Return which of `points` are windows, if they are on the cabin."""
    x = points[0]
    cabin_height_m = dimensions.height_m - dimensions.beltline_m
    height_fraction = (points[1] - dimensions.beltline_m) / cabin_height_m
    is_corner_pillar = abs(lateral_normal - 0.52) <= 0.25
    is_side_pillar = (abs((x + 0.25) % 1.25 - 0.62) > 0.56) & (lateral_normal > 0.7)
    is_window: Array = (abs(height_fraction - 0.46) < 0.38) & ~is_corner_pillar & ~is_side_pillar
    is_van = dimensions.height_m > 2 and dimensions.length_m < 7
    if is_van and rng.random() < 0.7:
        is_window &= x >= 0.6  # A panel van has windows only at the front.
    return is_window


def _compute_axle_distance(dimensions: VehicleDimensions, points: Array) -> Array:
    x_offset = abs(points[0]) - 0.3 * dimensions.length_m
    return np.asarray(np.hypot(x_offset, points[1] - dimensions.wheel_radius_m))
