"""Pastes object cutouts onto square images, with their shadows and reflections."""

from typing import NamedTuple

import cv2
import numpy as np

from semcam.imaging.transforms import get_size
from semcam.types import Array
from semcam.wire.records import KINDS


class PlacedCutout(NamedTuple):
    """A cutout with its position in an image."""

    pixels: Array
    """BGRA."""
    top_left: Array
    kind_index: int | None


class ShadowRenderer:
    """Draws the shadows and floor reflections of one image, from one random light source."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._darkness = rng.uniform(0.1, 0.75) if rng.random() < 0.7 else 0.0
        self._channel_gains = 1 + rng.normal(0.04, 0.04) * np.array([-1, 0, 1])
        self._shear = rng.normal(0, 0.8)
        self._vertical_scale = rng.normal(0.05, 0.3)
        if abs(self._vertical_scale) <= 0.12:
            self._vertical_scale = 0.12
        self._blur_size = 1 + 2 * int(12 * rng.random() ** 3)
        self._reflectance = rng.uniform(0.05, 0.45) if rng.random() < 0.15 else 0.0

    def draw(self, image: Array, cutout: PlacedCutout) -> None:
        """Draw the reflection and the shadow of `cutout` onto `image`, in place."""
        if self._reflectance:
            self._draw_reflection(image, cutout)
        if self._darkness:
            self._draw_shadow(image, cutout)

    def _draw_reflection(self, image: Array, cutout: PlacedCutout) -> None:
        height = len(cutout.pixels)
        reflection = cv2.blur(cutout.pixels[::-1], (3, 5))
        reflection[..., 3] = reflection[..., 3] * np.linspace(self._reflectance, 0, height)[:, None]
        paste_pixels(image, reflection, cutout.top_left + np.array([0, height]))

    def _draw_shadow(self, image: Array, cutout: PlacedCutout) -> None:
        height = len(cutout.pixels)
        shear = self._shear
        scale = self._vertical_scale
        if cutout.kind_index == KINDS.index("vehicle") and abs(shear) < 1:
            # A vehicle is long, so its shadow lies along its whole side.
            warp = np.array(
                [[1, -shear / 3, shear * height / 2], [0, 0.8, (0.3 - scale / 3) * height]]
            )
        else:
            warp = np.array([[1, -shear, shear * height], [0, scale, (1 - scale) * height]])
        warp[:, 2] += cutout.top_left
        mask = np.ascontiguousarray(cutout.pixels[..., 3])
        shadow = cv2.warpAffine(mask, warp, get_size(image))
        shadow = cv2.blur(shadow, (self._blur_size, self._blur_size))
        x, y, shadow_width, shadow_height = cv2.boundingRect(shadow)
        if shadow_width:
            window = np.s_[y : y + shadow_height, x : x + shadow_width]
            attenuation = (self._darkness * self._channel_gains / 255).astype(np.float32)
            image[window] = image[window] * (1 - shadow[window][..., None] * attenuation)


def paste_pixels(
    image: Array,
    pixels: Array,
    top_left: Array,
    instance_codes: Array | None = None,
    code: int = 0,
) -> None:
    """Alpha-blend BGRA `pixels` onto `image`, and write `code` to `instance_codes` under them."""
    x0, y0 = top_left.clip(0, len(image))
    x1, y1 = (top_left + get_size(pixels)).clip(0, len(image))
    if x0 >= x1 or y0 >= y1:
        return
    left, top = top_left
    visible = pixels[y0 - top : y1 - top, x0 - left : x1 - left]
    alpha = visible[..., 3].astype(np.float32) / 255
    colors = cv2.cvtColor(visible, cv2.COLOR_BGRA2BGR)
    image[y0:y1, x0:x1] = cv2.blendLinear(colors, image[y0:y1, x0:x1], alpha, 1 - alpha)
    if instance_codes is not None:
        instance_codes[y0:y1, x0:x1][alpha > 0.5] = code
