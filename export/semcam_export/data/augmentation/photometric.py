"""Lighting, weather and camera augmentations for a frame and its background model."""

import cv2
import numpy as np

from semcam.imaging.transforms import get_size, resize
from semcam.types import Array
from semcam_export.data.augmentation.weather import (
    add_fog,
    add_insects,
    add_rain,
    add_snow,
    generate_smooth_noise,
)


def sample_color_transform(
    rng: np.random.Generator, channel_swap_probability: float = 0.5
) -> Array:
    """Return a 3x4 affine map of hue, saturation, white balance, contrast and brightness."""
    grayscale = np.full((3, 3), 1 / 3)
    channel_order = np.eye(3)
    if rng.random() < channel_swap_probability:
        channel_order = channel_order[rng.permutation(3)]
    color_matrix = grayscale + (channel_order - grayscale) * rng.uniform(0.5, 1.4)
    gain = rng.uniform(0.7, 1.4) * rng.normal(1, 0.03, (3, 1))
    offset = 110 * (1 - gain) + rng.normal(0, 18)
    return np.column_stack([gain * color_matrix, offset])


def augment_image_pair(
    frame: Array, background: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return a square frame and its background, augmented and downscaled to half their size."""
    size = (len(frame) // 2, len(frame) // 2)
    background = _displace_background(background, rng)
    frame, background = _add_weather(frame, background, rng)
    frame_transform, background_transform = _sample_exposure_transforms(rng)
    frame = cv2.transform(resize(frame, size), frame_transform)
    background = cv2.transform(resize(background, size), background_transform)
    if rng.random() < 0.35:
        frame = _add_uneven_illumination(frame, rng)
    if rng.random() < 0.2:
        background = cv2.GaussianBlur(background, (3, 3), rng.uniform(0.3, 0.8))
    if rng.random() < 0.12:
        _, jpeg = cv2.imencode(".jpg", frame, (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 95))))
        frame = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
    noise_sigma = 0.3 + 9 * rng.random() ** 4
    frame = _add_gaussian_noise(frame, noise_sigma, rng)
    background = _add_gaussian_noise(background, noise_sigma * rng.random() ** 2, rng)
    return frame, background


def _displace_background(background: Array, rng: np.random.Generator) -> Array:
    """Simulate camera shake with a rigid warp, or wind with a local one."""
    size = get_size(background)
    selector = rng.random()
    if selector < 0.2:
        center = rng.uniform(0, size).tolist()
        warp: Array = cv2.getRotationMatrix2D(center, angle=rng.normal(0, 0.3), scale=1)
        warp[:, 2] += rng.normal(0, 2.5 * rng.random(), 2)
        return cv2.warpAffine(background, warp, size, borderMode=cv2.BORDER_REPLICATE)
    if selector < 0.32:
        flow = generate_smooth_noise(size, int(rng.integers(3, 20)), rng, channels=2)
        flow *= np.float32(rng.uniform(1, 4))
        flow *= generate_smooth_noise(size, 3, rng).clip(0, 1)[..., None]
        rows, columns = np.indices(size, np.float32)
        map_x = columns + flow[..., 0]
        map_y = rows + flow[..., 1]
        return cv2.remap(
            background, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
    return background


def _add_weather(frame: Array, background: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    selector = rng.random()
    strength = rng.uniform(0.1, 1)
    if selector < 0.16:
        add_precipitation = add_rain if selector < 0.08 else add_snow
        # A background model has the weather's lighting, and during warm-up its particles too.
        samples = [add_precipitation(background, rng, strength) for _ in range(rng.choice([1, 2]))]
        return add_precipitation(frame, rng, strength), cv2.min(samples[0], samples[-1])
    if selector < 0.24:
        return add_fog(frame, rng, strength), add_fog(
            background, rng, strength * rng.uniform(0.85, 1.1)
        )
    if selector < 0.28:
        return add_insects(frame, rng, strength), background
    return frame, background


def _sample_exposure_transforms(rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the color transforms of the frame and of the background."""
    background_transform = sample_color_transform(rng) if rng.random() < 0.7 else np.eye(3, 4)
    if rng.random() < 0.12:  # Dusk.
        background_transform = background_transform * rng.uniform(0.2, 0.6)
    frame_transform = background_transform
    if rng.random() < 0.12:  # Infrared.
        channel_weights = rng.dirichlet((2, 2, 2))
        # Just after the switch to infrared, the background model only approximates it.
        mismatch = rng.normal(0, 0.2, 3)
        background_weights = channel_weights + mismatch if rng.random() < 0.3 else channel_weights
        frame_transform = np.tile(channel_weights @ background_transform, (3, 1))
        background_transform = np.tile(background_weights @ background_transform, (3, 1))
    if rng.random() < 0.35:  # An exposure step.
        frame_transform = frame_transform * 2 ** rng.normal(0, 0.22) * rng.normal(1, 0.025, (3, 1))
        frame_transform[:, 3] += rng.normal(0, 6)
    return frame_transform, background_transform


def _add_uneven_illumination(frame: Array, rng: np.random.Generator) -> Array:
    """Multiply by a smooth gain field, like that of a lamp or a cloud's edge."""
    field = generate_smooth_noise(get_size(frame), int(rng.integers(2, 6)), rng)
    if rng.random() < 0.4:
        field = np.tanh(field * np.float32(rng.uniform(1, 5)))
    gain = np.exp(field * np.float32(0.45 * rng.random() ** 1.5))
    return cv2.multiply(frame, cv2.merge([gain] * 3), dtype=cv2.CV_8U)


def _add_gaussian_noise(image: Array, sigma: float, rng: np.random.Generator) -> Array:
    if sigma < 0.5:
        return image
    channel_count = 3 if rng.random() < 0.5 else 1
    noise = rng.standard_normal((*image.shape[:2], channel_count), np.float32)
    noise = noise * np.float32(sigma) + np.float32(0.5)
    return np.asarray((image + noise).clip(0, 255).astype(np.uint8))
