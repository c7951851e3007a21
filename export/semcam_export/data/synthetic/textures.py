"""Procedural textures and shapes, which add the variety that a few cameras' footage lacks."""

import cv2
import numpy as np

from semcam.imaging.transforms import get_size
from semcam.types import Array
from semcam_export.data.augmentation.weather import generate_smooth_noise


def sample_color(rng: np.random.Generator) -> tuple[float, ...]:
    """Return a BGR color of uniform brightness and mostly low saturation."""
    brightness = rng.uniform(0, 255)
    chroma = rng.normal(0, 70 * rng.random() ** 2, 3)
    return tuple((brightness + chroma).clip(0, 255))


def generate_texture(size: int, rng: np.random.Generator) -> Array:
    """Return a square image of one color, flat or with smooth noise."""
    if rng.random() < 0.3:
        return np.full((size, size, 3), sample_color(rng), np.uint8)
    cell_count = min(size, int(2 ** rng.uniform(1, 7)))
    noise = generate_smooth_noise(
        (size, size), cell_count, rng, channels=int(rng.choice([1, 1, 3]))
    )
    noise = noise.reshape(size, size, -1) * np.float32(50 * rng.random() ** 2)
    return np.asarray(
        (noise + np.array(sample_color(rng), np.float32)).clip(0, 255).astype(np.uint8)
    )


def draw_random_shapes(image: Array, count: int, rng: np.random.Generator) -> Array:
    """Return a copy of `image` with `count` random lines, rectangles and triangles."""
    canvas = image.copy()
    width, _ = get_size(image)
    for _ in range(count):
        extent = width * 0.6 * rng.random() ** 2
        points: Array = rng.uniform(0, width, 2) + rng.normal(0, 2 + extent, (3, 2))
        points = points.astype(np.int32)
        first, second, _ = points.tolist()
        match rng.integers(3):
            case 0:
                cv2.line(
                    canvas, first, second, sample_color(rng), thickness=int(rng.integers(1, 6))
                )
            case 1:
                cv2.rectangle(canvas, first, second, sample_color(rng), cv2.FILLED)
            case _:
                cv2.fillPoly(canvas, [points], sample_color(rng))
    opacity = min(rng.uniform(0.3, 1.5), 1)
    return cv2.addWeighted(canvas, opacity, image, 1 - opacity, 0)


def cut_random_shape(surface: Array, rng: np.random.Generator) -> Array:
    """Return a rectangle, ellipse or irregular polygon of the square image `surface`, as BGRA."""
    size = len(surface)
    mask = np.full((size, size), 255, np.uint8)
    if rng.random() < 0.6:
        angles = np.linspace(0, 2 * np.pi, int(rng.choice([5, 8, 24])), endpoint=False)
        radii = 1 - rng.choice([0, 0.3, 0.5]) * rng.random(len(angles))
        vertices = (1 + radii * np.array([np.cos(angles), np.sin(angles)])).T * size / 2
        mask[:] = 0
        cv2.fillPoly(mask, [vertices.astype(np.int32)], (255,))
    x, y, width, height = cv2.boundingRect(mask)
    pixels = np.dstack([surface, mask])[y : y + height, x : x + width]
    stretch = 2 ** rng.uniform(-0.7, 0.7)
    return cv2.resize(pixels, None, fx=stretch, fy=1 / stretch)
