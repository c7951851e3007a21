"""Divides an image into square cells, on which change detection runs."""

import cv2

from semcam.imaging.transforms import get_size, resize
from semcam.types import Array

CELL_SIZE = 4
"""The side of a cell in pixels. It is also the stride of the segmenter's detection head."""


def compute_cell_means(image: Array) -> Array:
    """Return the mean color of each cell, which has a quarter of a pixel's noise."""
    width, height = get_size(image)
    if width % CELL_SIZE or height % CELL_SIZE:
        image = cv2.copyMakeBorder(
            image, 0, -height % CELL_SIZE, 0, -width % CELL_SIZE, cv2.BORDER_REPLICATE
        )
        width, height = get_size(image)
    half_size_image = resize(image, (width // 2, height // 2))
    return resize(half_size_image, (width // CELL_SIZE, height // CELL_SIZE))
