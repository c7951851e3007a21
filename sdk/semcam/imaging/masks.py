"""Semantic maps, which are binary foreground masks, and the distance between two of them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from semcam.imaging.transforms import warp_to_box
from semcam.types import Array, Size


def draw_semantic_map(object_masks: Iterable[tuple[Array, Array]], size: Size) -> Array:
    """Return the bool union of `object_masks`, each a normalized box and a uint8 soft mask."""
    width, height = size
    semantic_map = np.zeros((height, width), bool)
    for box, soft_mask in object_masks:
        if warped := warp_to_box(soft_mask, box, size):
            region, pixels = warped
            semantic_map[region] |= pixels > 127
    return semantic_map


def compute_change_degree(first: Array, second: Array) -> float:
    """Return 1 - Dice, which is Eq. 12 of the surveillance paper: 0 if equal, 1 if disjoint.

    Two empty maps, for which the equation is 0/0, count as equal.

    >>> compute_change_degree(np.array([True, True, False]), np.array([False, True, True]))
    0.5
    """
    return float(
        compute_change_degrees(first.ravel().astype(np.int8), second.ravel().astype(np.int8))
    )


def compute_change_degrees(first: Any, second: Any) -> Any:
    """Return 1 - Dice along the last axis of two numpy arrays or torch tensors of 0 and 1.

    The sensor's `change` model is this function, exported to ONNX.
    """
    return abs(first - second).sum(-1) / (first + second).sum(-1).clip(1)
