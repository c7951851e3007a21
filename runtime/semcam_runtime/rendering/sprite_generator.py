"""Generates an object's sprite, which can then be drawn at any position and size.

A *layer* is an image of an object's canvas in premultiplied BGRA.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from semcam.imaging.transforms import get_size, resize
from semcam.inference.base import Engine
from semcam.inference.loader import EngineLoader
from semcam.stream.object_history import PredictedObject
from semcam.types import Array, Size
from semcam.wire.dct_patch import STEPS, Patch
from semcam_runtime.rendering.conditioning import build_condition, compute_heading, stack_conditions
from semcam_runtime.rendering.sampler import Sampler, sample_batch


@dataclass(frozen=True)
class SpriteConfig:
    """The resolutions at which sprites are generated and stored."""

    min_side_px: float = 36
    """A smaller object is generated as one of this size and downscaled, which is sharper."""
    downscale_threshold: float = 0.6
    """A sprite drawn at less than this scale is stored at half size, to avoid aliasing."""
    upsample_threshold: float = 1.35
    """A sprite drawn at more than this scale is doubled in size by the upsampler."""
    max_upsample_count: int = 2


_CONFIG = SpriteConfig()
_HALF_SIZE_LEVEL = -1
# An object that has no appearance record gets one of these gray patches, chosen by its ID.
_DEFAULT_APPEARANCES = [
    Patch(quantizer_index=len(STEPS) - 1, dc_levels=(luma, 0, 0), ac_levels=((), (), ()))
    for luma in (-22, -14, -6, 2, 10)
]


class Sprite:
    """A generated object, as a pyramid of layers whose levels are computed on demand."""

    def __init__(self, upsampler: Engine, layer: Array, image: Array) -> None:
        """`layer` is float from 0 to 1. `image` is the object on its background, from -1 to 1."""
        self._upsampler = upsampler
        self._canvas_area_px = math.prod(get_size(layer))
        self._pyramid = [(layer, image)]
        self._layers_by_level: dict[int, Array] = {}

    def get_layer(self, size_px: Array) -> Array:
        """Return the uint8 layer whose resolution best suits drawing at `size_px`."""
        level = _select_pyramid_level(scale=math.sqrt(size_px.prod() / self._canvas_area_px))
        if level not in self._layers_by_level:
            self._layers_by_level[level] = self._build_layer(level)
        return self._layers_by_level[level]

    def _build_layer(self, level: int) -> Array:
        while len(self._pyramid) <= level:
            self._pyramid.append(self._upsample_layer(*self._pyramid[-1]))
        layer, _ = self._pyramid[max(level, 0)]
        pixels = cv2.convertScaleAbs(layer.clip(0), alpha=255)
        width, height = get_size(pixels)
        if level == _HALF_SIZE_LEVEL:
            return resize(pixels, (width // 2, height // 2))
        # After one bicubic doubling, the layer stays sharp under the much faster bilinear warp.
        return resize(pixels, (2 * width, 2 * height), upscale_interpolation=cv2.INTER_CUBIC)

    def _upsample_layer(self, layer: Array, image: Array) -> tuple[Array, Array]:
        """Return `layer` and `image` at twice the size, with the upsampler's residual added."""
        outputs = self._upsampler.run({"picture": np.moveaxis(image, -1, 0)[None]})
        residual = _to_channels_last(outputs["detail"][0])
        layer = resize(layer, get_size(residual), upscale_interpolation=cv2.INTER_CUBIC)
        image = resize(image, get_size(residual), upscale_interpolation=cv2.INTER_CUBIC)
        alpha = layer[..., 3:].clip(0, 1)
        layer *= alpha * (3 - 2 * alpha)  # Smoothstep sharpens the interpolated edge.
        layer[..., :3] += layer[..., 3:] * residual / 2
        return layer, image + residual


class SpriteGenerator:
    """Runs the diffusion generator for one object at a time."""

    def __init__(self, loader: EngineLoader, sampler: Sampler) -> None:
        self._generator = loader.load_engine("generator")
        self._upsampler = loader.load_engine("enlarger")
        self._sampler = sampler

    def generate_sprite(
        self, item: PredictedObject, background_crop: Array, image_size: Size
    ) -> Sprite:
        """Generate the sprite of `item`.

        Args:
            background_crop: The background on the object's canvas, at its anchor.
            image_size: The resolution at which the sensor took the object's appearance.
        """
        anchor = item.anchor
        size_px = anchor[2:4] * image_size
        velocity_px_per_s = anchor[4:6] * image_size
        scale = max(_CONFIG.min_side_px / math.sqrt(size_px.prod()), 1)
        width, height = (size_px * scale).round().tolist()
        condition = build_condition(
            background=background_crop,
            box_size=(width, height),
            kind=item.kind,
            heading=compute_heading(velocity_px_per_s, tuple(size_px.tolist())),
            shape=item.shape,
            appearance=item.appearance or _DEFAULT_APPEARANCES[item.id % len(_DEFAULT_APPEARANCES)],
        )
        # A track keeps the same noise, so that generated details do not flicker.
        rng = np.random.default_rng(item.id)
        sample = sample_batch(self._generator, stack_conditions([condition]), self._sampler, rng)
        image = sample.clean[0]
        alpha = sample.opacity[0]
        # Solve image = color + (1 - alpha) * background for the premultiplied color, from 0 to 1.
        color = ((image + 1 - (1 - alpha) * (condition.background + 1)) / 2).clip(0, alpha)
        layer = np.concatenate([color, alpha]) * _create_border_taper(*alpha.shape[1:])
        return Sprite(self._upsampler, _to_channels_last(layer), _to_channels_last(image))


def _select_pyramid_level(scale: float) -> int:
    """Return how many times to double a sprite that is drawn at `scale`, or -1 to halve it."""
    if scale < _CONFIG.downscale_threshold:
        return _HALF_SIZE_LEVEL
    level = math.ceil(math.log2(max(scale / _CONFIG.upsample_threshold, 1)))
    return min(level, _CONFIG.max_upsample_count)


def _create_border_taper(height: int, width: int) -> Array:
    """Return weights that rise from 0 at the border to 1 at two pixels inside it."""

    def create_ramp(length: int) -> Array:
        indices = np.arange(length)
        return np.asarray(np.minimum(indices, indices[::-1]).clip(0, 2) / 2)

    return np.asarray(np.outer(create_ramp(height), create_ramp(width)), np.float32)


def _to_channels_last(planes: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(planes, 0, -1))
