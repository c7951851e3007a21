"""Composites objects over the background. A sprite is generated once per shape and appearance."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from semcam.imaging.transforms import (
    MAX_IMAGE_PIXELS,
    compute_downscaled_size,
    get_size,
    warp_to_box,
)
from semcam.stream.object_history import PredictedObject
from semcam.stream.prediction import to_box
from semcam.types import Array
from semcam_runtime.rendering import gait
from semcam_runtime.rendering.conditioning import get_canvas
from semcam_runtime.rendering.sprite_generator import Sprite, SpriteGenerator


@dataclass(frozen=True)
class CrossFadeConfig:
    """The transition from an object's previous sprite after a shape update."""

    duration_s: float = 0.15
    max_size_ratio: float = 1.3
    """If a side of the box changes by this factor, the previous sprite shows something else."""


_CROSS_FADE = CrossFadeConfig()


class _CacheEntry(NamedTuple):
    background: Array
    background_crop: Array
    sprite: Sprite


class Renderer:
    """Draws frames, and caches the sprites of the last one."""

    def __init__(self, sprite_generator: SpriteGenerator) -> None:
        self._sprite_generator = sprite_generator
        # A hit requires all of a sprite's inputs to match, so caching never changes an image.
        self._cache: dict[Hashable, _CacheEntry] = {}
        self._previous_frame_cache: dict[Hashable, _CacheEntry] = {}

    def draw(
        self,
        background: Array,
        objects: Sequence[PredictedObject],
        get_previous: Callable[[PredictedObject], PredictedObject | None],
    ) -> Array:
        """Return a copy of `background` with `objects` composited from back to front.

        Args:
            get_previous: Returns an object as it was before its latest shape update.
        """
        image = background.copy()
        frame_size = get_size(background)
        self._previous_frame_cache = self._cache
        self._cache = {}
        for item in objects:
            box = get_canvas(item.kind).expand_box(item.box)
            size_px = (box[2:] - box[:2]) * frame_size
            layer = self._get_sprite(item, background).get_layer(size_px)
            if gait.is_walking(item, frame_size):
                layer, box = gait.apply_gait(layer, box, item, frame_size)
            elif item.shape_age_s < _CROSS_FADE.duration_s:
                previous = get_previous(item)
                if previous and _can_cross_fade(previous, item):
                    previous_layer = self._get_sprite(previous, background).get_layer(size_px)
                    weight = item.shape_age_s / _CROSS_FADE.duration_s
                    layer = cv2.addWeighted(layer, weight, previous_layer, 1 - weight, 0)
            _composite_layer(image, layer, box)
        return image

    def _get_sprite(self, item: PredictedObject, background: Array) -> Sprite:
        anchor = item.anchor
        key = (item.id, item.kind, item.shape, item.appearance, anchor.tobytes(), background.shape)
        entry = self._cache.get(key) or self._previous_frame_cache.get(key)
        if entry is None or entry.background is not background:
            crop = get_canvas(item.kind).crop(background, to_box(anchor).clip(-1, 2))
            if entry and np.array_equal(entry.background_crop, crop):
                sprite = entry.sprite
            else:
                image_size = compute_downscaled_size(get_size(background), MAX_IMAGE_PIXELS)
                sprite = self._sprite_generator.generate_sprite(item, crop, image_size)
            entry = _CacheEntry(background=background, background_crop=crop, sprite=sprite)
        self._cache[key] = entry
        return entry.sprite


def _can_cross_fade(previous: PredictedObject, current: PredictedObject) -> bool:
    # A person would have four legs during the fade.
    if previous.kind != current.kind or current.kind == "person":
        return False
    size_ratios = (current.box[2:] - current.box[:2]) / (previous.box[2:] - previous.box[:2])
    return bool(max(*size_ratios, *(1 / size_ratios)) < _CROSS_FADE.max_size_ratio)


def _composite_layer(image: Array, layer: Array, box: Array) -> None:
    """Blend a premultiplied BGRA `layer` over a normalized `box` of `image`, in place."""
    warped = warp_to_box(layer, box, get_size(image))
    if warped is None:
        return
    region, pixels = warped
    transparency = cv2.cvtColor(cv2.bitwise_not(cv2.extractChannel(pixels, 3)), cv2.COLOR_GRAY2BGR)
    backdrop = cv2.multiply(image[region], transparency, scale=1 / 255)
    image[region] = cv2.add(backdrop, cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR))
