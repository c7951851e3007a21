"""Draws rain, snow, fog and insects over a frame. `strength` ranges from 0 to 1."""

import cv2
import numpy as np

from semcam.imaging.transforms import get_size, resize
from semcam.types import Array, Size

_SUBPIXEL_BITS = 3  # Fractional bits in the coordinates of OpenCV's drawing functions.
_SUBPIXEL_SCALE = 1 << _SUBPIXEL_BITS


def add_rain(image: Array, rng: np.random.Generator, strength: float = 0.5) -> Array:
    """Darken `image` and draw slanted streaks."""
    streaks = np.zeros(image.shape[:2], np.uint8)
    centers = _sample_points(image, rng, density=strength / 90)
    extents = np.array([rng.normal(0, 0.25), 1]) * rng.uniform(6, 20, (len(centers), 1))
    endpoints = np.stack([centers - extents / 2, centers + extents / 2], axis=1)
    for lines in np.array_split((endpoints * _SUBPIXEL_SCALE).astype(np.int32), 3):
        opacity = (rng.uniform(90, 230),)
        cv2.polylines(
            streaks, list(lines), False, opacity, lineType=cv2.LINE_AA, shift=_SUBPIXEL_BITS
        )
    darkened = cv2.convertScaleAbs(image, alpha=1 - 0.3 * strength)
    return _blend_gray(darkened, streaks, gray_level=215)


def add_snow(image: Array, rng: np.random.Generator, strength: float = 0.5) -> Array:
    """Brighten `image` and draw flakes, a few of them large."""
    flakes = np.zeros(image.shape[:2], np.uint8)
    centers = _sample_points(image, rng, density=strength / 110)
    radii = 0.5 + 2.5 * rng.random(len(centers)) ** 4
    for (x, y), radius in zip(centers * _SUBPIXEL_SCALE, radii * _SUBPIXEL_SCALE, strict=True):
        center = (int(x), int(y))
        cv2.circle(flakes, center, int(radius), (245,), cv2.FILLED, cv2.LINE_AA, _SUBPIXEL_BITS)
    brightened = cv2.convertScaleAbs(image, alpha=1 - 0.2 * strength, beta=60 * strength)
    return _blend_gray(brightened, flakes, gray_level=255)


def add_fog(image: Array, rng: np.random.Generator, strength: float = 0.5) -> Array:
    """Blur `image` and blend it with gray, more strongly towards the top."""
    depth = np.linspace(1.3, 0.7, 4)[:, None] * rng.normal(1, 0.03, (4, 4))
    opacity = resize((1 - np.exp(-1.6 * strength * depth)).astype(np.float32), get_size(image))
    blurred = cv2.GaussianBlur(image, (3, 3), 0.3 + strength)
    return _blend_gray(blurred, cv2.convertScaleAbs(opacity, alpha=255), gray_level=205)


def add_insects(image: Array, rng: np.random.Generator, strength: float = 0.5) -> Array:
    """Draw bright defocused ellipses, like insects near the camera's illuminator."""
    opacity = np.zeros(image.shape[:2], np.uint8)
    insect_count = rng.poisson(4 * strength)
    for x, y in rng.uniform(0, get_size(image), (insect_count, 2)):
        axes = (int(rng.uniform(3, 18)), int(rng.uniform(2, 6)))
        angle_deg = rng.uniform(0, 180)
        cv2.ellipse(opacity, (int(x), int(y)), axes, angle_deg, 0, 360, (230,), cv2.FILLED)
    blurred = cv2.GaussianBlur(opacity, (0, 0), rng.uniform(1.5, 3))
    return _blend_gray(image, blurred, gray_level=250)


WEATHER_AUGMENTATIONS = {"rain": add_rain, "snow": add_snow, "fog": add_fog}


def generate_smooth_noise(
    size: Size, cells: int, rng: np.random.Generator, channels: int = 1
) -> Array:
    """Return float32 noise of about unit variance, interpolated from a `cells` x `cells` grid."""
    grid = rng.standard_normal((cells, cells, channels), np.float32)
    return resize(grid, size, cv2.INTER_CUBIC)


def _sample_points(image: Array, rng: np.random.Generator, density: float) -> Array:
    """Return uniformly distributed (x, y) points, `density` of them per pixel."""
    width, height = get_size(image)
    return rng.uniform(0, (width, height), (round(width * height * density), 2))


def _blend_gray(image: Array, opacity: Array, gray_level: int) -> Array:
    alpha = opacity.astype(np.float32) / 255
    return cv2.blendLinear(np.full_like(image, gray_level), image, alpha, 1 - alpha)
