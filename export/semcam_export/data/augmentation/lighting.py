"""Scene lighting that is not an object: night, vehicle lamps, pools of light and cast shadows."""

from collections.abc import Iterable

import cv2
import numpy as np

from semcam.imaging.transforms import get_size, resize
from semcam.types import Array
from semcam_export.data.augmentation.weather import generate_smooth_noise

_GLOW_STRIDE = 4  # Glow is smooth, so it is drawn at a quarter of the size.
_FRACTION_BITS = 3
_HEADLIGHT_BGR = (235, 245, 255)
_TAILLIGHT_BGR = (60, 70, 255)


def sample_night_gain(size: int, rng: np.random.Generator) -> Array:
    """Return a float32 BGR gain image of dim, tinted, uneven street lighting."""
    cell_count = int(rng.integers(2, 5))
    field = np.exp(
        generate_smooth_noise((size // 8, size // 8), cell_count, rng) * rng.uniform(0.1, 0.6)
    )
    tint = np.array([-1, 0, 0.6]) * rng.normal(0.1, 0.2) + 1
    gain = field[..., None] * tint.clip(0.3) * rng.uniform(0.15, 0.7)
    return resize(gain.astype(np.float32), (size, size))


def draw_vehicle_lamps(image: Array, boxes: Iterable[Array], rng: np.random.Generator) -> Array:
    """Return `image` with two lamps on each box, their bloom, and their light on the road."""
    image = image.copy()
    glow = _create_glow_canvas(image)
    beam_slope = rng.normal(0, 0.6)
    is_wet = rng.random() < 0.25
    for x0, y0, x1, y1 in boxes:
        width = x1 - x0
        height = y1 - y0
        is_oncoming = rng.random() < 0.6
        color = np.array(_HEADLIGHT_BGR if is_oncoming else _TAILLIGHT_BGR) * rng.uniform(0.8, 1)
        radius = min(width, height) * rng.uniform(0.05, 0.13 if is_oncoming else 0.08)
        center_x = x0 + width * np.clip(0.5 + 0.15 * beam_slope, 0.3, 0.7)
        lamp_y = y0 + height * rng.uniform(0.6, 0.82)
        for lamp_x in center_x + np.array([-1, 1]) * width * rng.uniform(0.18, 0.32):
            _draw_ellipse(image, (lamp_x, lamp_y), (1.3 * radius, radius), color)
            bloom_radius = radius * rng.uniform(1.5, 3)
            _add_glow(glow, (lamp_x, lamp_y), (bloom_radius, bloom_radius), 0.6 * color)
            if is_wet:
                length = height * rng.uniform(0.3, 1)
                _add_glow(glow, (lamp_x, y1 + length), (1.5 * radius, length), 0.6 * color)
        if rng.random() < 0.7:
            length = height * rng.uniform(0.3, 1)
            center_y = y1 + 0.8 * length if is_oncoming else y0 - 0.8 * length
            brightness = np.array(_HEADLIGHT_BGR) * rng.uniform(0.1, 0.8 if is_oncoming else 0.3)
            center = (center_x + beam_slope * length, center_y)
            _add_glow(glow, center, (width * rng.uniform(0.4, 0.9), length), brightness)
    return _apply_glow(image, glow, rng)


def draw_light_pools(image: Array, rng: np.random.Generator) -> Array:
    """Return `image` with glare from lamps that are out of view."""
    glow = _create_glow_canvas(image)
    for _ in range(rng.integers(1, 4)):
        axes = 2 ** rng.uniform(2.5, 6) * rng.uniform(0.4, 1, 2)
        color = rng.uniform(30, 230) * rng.uniform(0.6, 1, 3)
        _add_glow(glow, tuple(rng.uniform(0, get_size(image))), tuple(axes), color)
    return _apply_glow(image, glow, rng)


def draw_cast_shadows(image: Array, rng: np.random.Generator) -> Array:
    """Return `image` with the hard shadows of buildings, poles or trees."""
    size = get_size(image)
    shadow: Array
    if rng.random() < 0.4:
        shadow = (generate_smooth_noise(size, int(rng.integers(4, 24)), rng) > 0.4) * np.uint8(255)
    else:
        shadow = np.zeros(image.shape[:2], np.uint8)
        for _ in range(rng.integers(1, 4)):
            corners = rng.uniform(0, size) + rng.normal(0, 2 ** rng.uniform(3, 7), (4, 2))
            cv2.fillConvexPoly(shadow, cv2.convexHull(corners.astype(np.int32)), (255,))
    blur_size = int(rng.integers(1, 8))
    shadow = cv2.blur(shadow, (blur_size, blur_size))
    attenuation = rng.uniform(0.2, 0.7) * np.array([0.9, 1, 1.05])
    gain = cv2.transform(shadow, np.column_stack([-attenuation, np.full(3, 255)]))
    return cv2.multiply(image, gain, scale=1 / 255)


def match_illumination(background: Array, frame: Array, object_mask: Array) -> Array:
    """Return `background` with the low-frequency lighting that `frame` has around its objects."""
    coarse_size = (len(frame) // 16, len(frame) // 16)
    is_free = cv2.dilate(object_mask.view(np.uint8), np.ones((9, 9), np.uint8)) == 0
    means = []
    for image in frame, background:
        visible = resize(cv2.copyTo(image, is_free.view(np.uint8)), coarse_size)
        means.append(cv2.GaussianBlur(visible.astype(np.float32), (7, 7), 0) + 2)
    gain = resize(means[0] / means[1], get_size(frame))
    return cv2.multiply(background, gain, dtype=cv2.CV_8U)


def _create_glow_canvas(image: Array) -> Array:
    return np.zeros((len(image) // _GLOW_STRIDE, image.shape[1] // _GLOW_STRIDE, 3), np.float32)


def _add_glow(
    glow: Array, center: tuple[float, ...], axes: tuple[float, ...], color: Array
) -> None:
    """Add a Gaussian spot. `center` and `axes` are in pixels of the full-size image."""
    profiles = []
    for length, mean, axis in zip(get_size(glow), center, axes, strict=True):
        positions = (np.arange(length, dtype=np.float32) + 0.5) * _GLOW_STRIDE
        profiles.append(np.exp(-np.square((positions - mean) / max(axis, 1))))
    glow += np.outer(profiles[1], profiles[0])[..., None] * color


def _apply_glow(image: Array, glow: Array, rng: np.random.Generator) -> Array:
    """Light a surface in proportion to its color, and add the rest as veiling glare."""
    glow = resize(glow, get_size(image))
    lit_fraction = rng.uniform(0.2, 0.9)
    gain = 1 + glow * np.float32(lit_fraction / (cv2.mean(image)[1] + 10))
    lit = cv2.multiply(image, gain, dtype=cv2.CV_32F)
    return cv2.addWeighted(lit, 1, glow, 1 - lit_fraction, 0, dtype=cv2.CV_8U)


def _draw_ellipse(
    image: Array, center: tuple[float, float], axes: tuple[float, float], color: Array
) -> None:
    fixed_center, fixed_axes = (np.array([center, axes]) * (1 << _FRACTION_BITS)).astype(int)
    cv2.ellipse(
        image,
        fixed_center.tolist(),
        fixed_axes.tolist(),
        angle=0,
        startAngle=0,
        endAngle=360,
        color=color.tolist(),
        thickness=cv2.FILLED,
        lineType=cv2.LINE_AA,
        shift=_FRACTION_BITS,
    )
