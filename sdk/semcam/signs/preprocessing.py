"""Converts a crop of any size to the input image of the sign models."""

import cv2

from semcam.imaging.transforms import downscale_fast, get_size, resize, to_bgr
from semcam.signs.code import IMAGE_SIZE
from semcam.types import Array


def preprocess_crop(crop: object) -> Array:
    """Return a gray, BGR or BGRA crop as 34x34 BGR, in a time nearly independent of its size."""
    image = to_bgr(crop, any_size=True)
    if max(get_size(image)) > 3 * IMAGE_SIZE:
        # Averaging 16 samples per output pixel is much faster than averaging every input pixel.
        supersampled = cv2.resize(image, (4 * IMAGE_SIZE, 4 * IMAGE_SIZE))
        return downscale_fast(supersampled, (IMAGE_SIZE, IMAGE_SIZE))
    return resize(image, (IMAGE_SIZE, IMAGE_SIZE), cv2.INTER_CUBIC)
