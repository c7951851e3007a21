"""Augmentations of sign images: viewpoint, cropping, exposure and image degradation."""

import math

import cv2
import numpy as np

from semcam.signs.code import IMAGE_SIZE
from semcam.types import Array
from semcam_export.data.augmentation.weather import generate_smooth_noise
from semcam_export.data.synthetic.textures import sample_color

_OUTPUT_SIZE = (IMAGE_SIZE, IMAGE_SIZE)
_CENTER = (IMAGE_SIZE - 1) / 2
_INTENSITIES = np.arange(256, dtype=np.float32)[:, None, None] / 255


def augment_geometry(
    image: Array, rng: np.random.Generator, background: Array | None = None
) -> Array:
    """Rotate, shear, translate and scale `image` at random.

    A loose crop is padded with `background` or, without one, with the image's reflection.
    """
    scale = _sample_scale(rng)
    angle = rng.normal(0, 0.1)
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    linear = scale * rotation @ (np.eye(2) + rng.normal(0, 0.055, (2, 2)))
    translation = rng.normal(0, 1.1 + 4 * max(1 - scale, 0), 2) + _CENTER - linear.sum(1) * _CENTER
    warp = np.column_stack([linear, translation])
    if scale < 0.8:
        image = cv2.GaussianBlur(image, (3, 3), 0.35 / scale)  # against aliasing
    if background is not None and scale < 0.9:
        return cv2.warpAffine(
            image, warp, _OUTPUT_SIZE, dst=background.copy(), borderMode=cv2.BORDER_TRANSPARENT
        )
    return cv2.warpAffine(
        image, warp, _OUTPUT_SIZE, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )


def augment_exposure(image: Array, rng: np.random.Generator, strength: float = 1) -> Array:
    """Change the exposure, gamma, haze, white balance and saturation of `image` at random."""
    gain, gamma, haze, *white_balance = rng.standard_normal(6) * strength
    channel_gains = np.exp(0.4 * gain + 0.06 * np.array(white_balance))
    tone_curve = _INTENSITIES ** math.exp(0.22 * gamma) * channel_gains
    lookup_table = cv2.convertScaleAbs(tone_curve, alpha=255, beta=10 * haze**2 * rng.random() ** 2)
    image = cv2.LUT(image, lookup_table)
    selector = rng.random()
    if selector < 0.25 * strength:
        gray = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
        saturation = 0 if selector < 0.1 * strength else rng.uniform(0.2, 1.4)
        image = cv2.addWeighted(image, saturation, gray, 1 - saturation, 0)
    return image


def degrade_image(image: Array, rng: np.random.Generator) -> Array:
    """Apply a random subset of: shadow or glare, occlusion, low resolution, motion blur, noise."""
    if rng.random() < 0.3:
        image = _add_shadow(image, rng)
    if rng.random() < 0.3:
        image = _add_occlusion(image.copy(), rng)
    blur_selector = rng.random()
    if blur_selector < 0.2:
        side = int(rng.integers(15, 28))
        small = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
        image = cv2.resize(small, _OUTPUT_SIZE, interpolation=cv2.INTER_CUBIC)
    elif blur_selector < 0.35:
        image = _add_motion_blur(image, rng)
    if rng.random() < 0.3:
        sigma = float(image.std() * rng.uniform(0, 0.21))
        noise = rng.standard_normal(image.shape, np.float32) * sigma
        image = cv2.add(image, noise, dtype=cv2.CV_8U)
    return image


def _sample_scale(rng: np.random.Generator) -> float:
    selector = rng.random()
    if selector < 0.14:
        return rng.uniform(0.5, 0.9)  # a loose crop
    if selector < 0.26:
        return rng.uniform(1.1, 1.45)  # a tight crop
    return rng.normal(1.02, 0.06)


def _add_shadow(image: Array, rng: np.random.Generator) -> Array:
    field = np.tanh(
        generate_smooth_noise(_OUTPUT_SIZE, int(rng.integers(2, 7)), rng) * rng.uniform(1, 5)
    )
    gain = np.exp(field * rng.uniform(0.1, 0.7)).astype(np.float32)
    return cv2.multiply(image, cv2.merge([gain] * 3), dtype=cv2.CV_8U)


def _add_occlusion(image: Array, rng: np.random.Generator) -> Array:
    """Draw a sticker or a branch on `image`, in place, usually in one of its own colors."""
    if rng.random() < 0.7:
        color = image[rng.integers(IMAGE_SIZE), rng.integers(IMAGE_SIZE)].tolist()
    else:
        color = sample_color(rng)
    start = rng.integers(2, IMAGE_SIZE - 2, 2)
    if rng.random() < 0.6:
        corner = start + rng.integers(-8, 9, 2)
        return cv2.rectangle(image, start.tolist(), corner.tolist(), color, cv2.FILLED)
    end = rng.integers(-10, IMAGE_SIZE + 10, 2)
    thickness = int(rng.integers(1, 3))
    return cv2.line(image, start.tolist(), end.tolist(), color, thickness, cv2.LINE_AA)


def _add_motion_blur(image: Array, rng: np.random.Generator) -> Array:
    kernel = np.zeros((5, 5), np.float32)
    x, y = rng.integers(0, 5, 2).tolist()
    cv2.line(kernel, (x, y), (4 - x, 4 - y), (1,))
    return cv2.filter2D(image, -1, kernel / kernel.sum())
