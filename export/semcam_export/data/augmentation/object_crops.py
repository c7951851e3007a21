"""Flips, shears and recolors the diffusion decoder's training crops."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from semcam.imaging.transforms import get_size
from semcam.types import Array
from semcam_export.data.augmentation.photometric import sample_color_transform
from semcam_export.data.object_crops import Crop
from semcam_export.data.synthetic.camera import sample_paint_color

_FOG_GRAY_LEVEL = 205
# Heights are fractions of the object's box, from its top.
_NECK_HEIGHT = 0.14
_WAIST_HEIGHT = 0.5
_TRANSITION_SLOPE = 25


@dataclass(frozen=True)
class CropAugmentationConfig:
    """The probabilities and strengths of the augmentations. Fog excludes an exposure change."""

    x_shear_deviation: float = 0.06
    y_shear_deviation: float = 0.07
    channel_swap_probability: float = 0.15
    fog_probability: float = 0.1
    fog_opacity_range: tuple[float, float] = (0.2, 0.6)
    exposure_probability: float = 0.2
    exposure_range_stops: tuple[float, float] = (-1.2, 0.8)
    recolor_probability: float = 0.35


_CONFIG = CropAugmentationConfig()


class AugmentedCrop(NamedTuple):
    """A BGR image, the object's normalized box in it, and the mask within that box."""

    image: Array
    box: Array
    mask: Array


@dataclass(frozen=True)
class CropAugmentation:
    """A transform that applies equally to several views of one object.

    Attributes:
        warp: The (2, 2) matrix of the flip and the shear, about the image's center.
        color_transform: The (3, 4) affine color transform of the whole image.
        object_gains: The (2, 3) BGR gains of the object's upper and lower half.
    """

    warp: Array
    color_transform: Array
    object_gains: Array

    def transform_background(self, background: Array) -> Array:
        """Return the augmented `background`."""
        return cv2.transform(self._warp_image(background), self.color_transform)

    def transform_crop(self, crop: Crop, box_padding: Array) -> AugmentedCrop:
        """Return the augmented `crop`.

        Args:
            box_padding: Widens the box to the left and to the right, in box widths.
        """
        warped = self._warp_image(crop.image)
        mask = np.ascontiguousarray(warped[..., 3])
        image = cv2.cvtColor(warped, cv2.COLOR_BGRA2BGR)
        x, y, width, height = cv2.boundingRect((mask > mask.max() // 2).view(np.uint8))
        if (self.object_gains != 1).any():
            row_heights = (np.arange(len(mask), dtype=np.float32)[:, None, None] - y) / height
            image = self._recolor_object(image, mask, row_heights, keep_head=crop.kind == "person")
        left = max(x - round(box_padding[0] * width), 0)
        right = min(x + width + round(box_padding[1] * width), mask.shape[1])
        return AugmentedCrop(
            image=cv2.transform(image, self.color_transform),
            box=np.array([left, y, right, y + height]) / np.tile(get_size(mask), 2),
            mask=mask[y : y + height, left:right],
        )

    def _warp_image(self, image: Array) -> Array:
        center = (np.array(get_size(image)) - 1) / 2
        matrix = np.column_stack([self.warp, center - self.warp @ center])
        return cv2.warpAffine(
            image, matrix, get_size(image), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
        )

    def _recolor_object(
        self, image: Array, mask: Array, row_heights: Array, keep_head: bool
    ) -> Array:
        upper_gains, lower_gains = self.object_gains.astype(np.float32)
        lower_weights = ((row_heights - _WAIST_HEIGHT) * _TRANSITION_SLOPE).clip(0, 1)
        gains = upper_gains + (lower_gains - upper_gains) * lower_weights
        interior = cv2.blur(cv2.erode(mask, np.ones((3, 3), np.uint8)), (3, 3))
        weights = interior[..., None] / np.float32(255)
        if keep_head:
            weights = weights * ((row_heights - _NECK_HEIGHT) * _TRANSITION_SLOPE).clip(0, 1)
        return np.asarray(cv2.convertScaleAbs(image * (1 + weights * (gains - 1))))


IDENTITY_AUGMENTATION = CropAugmentation(
    warp=np.eye(2), color_transform=np.eye(3, 4), object_gains=np.ones((2, 3))
)


def sample_crop_augmentation(kind: str, rng: np.random.Generator) -> CropAugmentation:
    """Return a random augmentation for an object of the class `kind`."""
    x_sign = rng.choice([-1, 1])
    x_shear = rng.normal(0, _CONFIG.x_shear_deviation)
    y_shear = rng.normal(0, _CONFIG.y_shear_deviation)
    return CropAugmentation(
        warp=np.array([[x_sign, x_shear], [y_shear, 1]]),
        color_transform=_sample_lighting(rng),
        object_gains=_sample_object_gains(kind, rng),
    )


def _sample_lighting(rng: np.random.Generator) -> Array:
    transform = sample_color_transform(
        rng, channel_swap_probability=_CONFIG.channel_swap_probability
    )
    selector = rng.random()
    if selector < _CONFIG.fog_probability:
        opacity = rng.uniform(*_CONFIG.fog_opacity_range)
        transform = transform * (1 - opacity) + np.array([0, 0, 0, _FOG_GRAY_LEVEL * opacity])
    elif selector < _CONFIG.fog_probability + _CONFIG.exposure_probability:
        transform = transform * 2 ** rng.uniform(*_CONFIG.exposure_range_stops)
    return transform


def _sample_object_gains(kind: str, rng: np.random.Generator) -> Array:
    if rng.random() >= _CONFIG.recolor_probability:
        return IDENTITY_AUGMENTATION.object_gains
    colors = np.array([sample_paint_color(rng, saturated_probability=0.85) for _ in range(2)])
    colors += 0.05  # No channel's gain may be 0.
    gains: Array = colors / colors.max(axis=1, keepdims=True) * rng.uniform(0.6, 1.3, (2, 1))
    if kind != "person":
        gains[1] = gains[0]
    return gains
