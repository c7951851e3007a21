"""Negative examples that suit any list of classes: backgrounds, fragments and defaced signs."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from semcam.imaging.transforms import get_size
from semcam.signs.code import IMAGE_SIZE
from semcam.signs.preprocessing import preprocess_crop
from semcam.sources.synthetic import Street
from semcam.types import Array
from semcam_export.data.synthetic import textures
from semcam_export.data.video import read_footage, subsample_evenly

_FRAMES_PER_VIDEO = 12
_LETTERS_UNLIKE_DIGITS = list("ACEFHJKLMNPRUVWXY")


def sample_random_crops(images: list[Array], count: int, rng: np.random.Generator) -> Array:
    """Return `count` nearly square crops, from 16 pixels to half of a side, resized to 34x34."""
    crops = []
    for index in rng.integers(len(images), size=count):
        image_size = np.array(get_size(images[index]))
        side = 16 * max(image_size.min() / 32, 1) ** rng.random()
        crop_size = np.minimum(side * rng.uniform(0.85, 1.15, 2), image_size).astype(int)
        width, height = crop_size
        x, y = rng.integers(image_size - crop_size + 1)
        crops.append(preprocess_crop(images[index][y : y + height, x : x + width]))
    return np.array(crops)


def sample_backgrounds(footage: Iterable[Path], count: int, rng: np.random.Generator) -> Array:
    """Return `count` crops of `footage`, the built-in street, procedural textures and noise."""
    images = [
        frame.image
        for path in footage
        for frame in subsample_evenly(read_footage(path), _FRAMES_PER_VIDEO)
    ]
    images += [Street(seed=seed).render_frame(9.0).image for seed in range(4)]
    images += [
        textures.draw_random_shapes(textures.generate_texture(200, rng), 80, rng) for _ in range(40)
    ]
    images += [_generate_noise(rng) for _ in range(8)]
    return sample_random_crops(images, count, rng)


def corrupt_sign(images: Array, rng: np.random.Generator) -> Array:
    """Return a corner of one of `images`, a mosaic of four, or one with its symbol painted over."""
    image = images[rng.integers(len(images))]
    selector = rng.random()
    if selector < 0.2:
        side = rng.integers(8, 15)
        return preprocess_crop(np.rot90(image, int(rng.integers(4)))[:side, :side])
    if selector < 0.35:
        tiles = list(images[rng.integers(len(images), size=4)])
        mosaic = np.hstack([np.vstack(tiles[:2]), np.vstack(tiles[2:])])
        x, y = rng.integers(13, 22, 2)
        return np.ascontiguousarray(mosaic[y : y + IMAGE_SIZE, x : x + IMAGE_SIZE])
    return _deface_sign(image, rng)


def _generate_noise(rng: np.random.Generator) -> Array:
    mean = rng.uniform(10, 200)
    sigma = rng.uniform(5, 120)
    return np.asarray(rng.normal(mean, sigma, (100, 100, 3)).clip(0, 255), np.uint8)


def _deface_sign(image: Array, rng: np.random.Generator) -> Array:
    """Fill the center with its median color, and draw letters or strokes in a contrasting one."""
    face_pixels = image[11:25, 10:24].reshape(-1, 3)
    face_color = np.median(face_pixels, axis=0)
    ink_color = face_pixels[np.abs(face_pixels - face_color).sum(1).argsort()[-5]].tolist()
    canvas = cv2.resize(image, (3 * IMAGE_SIZE, 3 * IMAGE_SIZE), interpolation=cv2.INTER_CUBIC)
    cv2.circle(canvas, (51, 53), int(rng.integers(22, 28)), face_color.tolist(), cv2.FILLED)
    if rng.random() < 0.4:
        text = "".join(rng.choice(_LETTERS_UNLIKE_DIGITS, rng.integers(1, 3)))
        font = cv2.FONT_HERSHEY_SIMPLEX
        font_scale = rng.uniform(1, 1.5) / len(text) ** 0.4
        (width, height), _ = cv2.getTextSize(text, font, font_scale, 3)
        origin = (51 - width // 2, 53 + height // 2)
        cv2.putText(canvas, text, origin, font, font_scale, ink_color, 3)
    else:
        for _ in range(rng.integers(2, 4)):
            points = rng.integers(32, 72, (rng.integers(2, 5), 2), np.int32)
            cv2.polylines(canvas, [points], False, ink_color, int(rng.integers(3, 8)))
    return cv2.resize(canvas, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA)
