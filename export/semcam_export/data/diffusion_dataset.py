"""The diffusion decoder's training samples: augmented crops, encoded as a sensor would."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semcam.encoder.objects.appearance import encode_appearance, extract_thumbnail
from semcam.imaging.transforms import get_size, resize
from semcam.types import Array
from semcam.wire.dct_patch import Patch
from semcam.wire.shape import DEFAULT_SHAPE, Shape
from semcam_export.data.augmentation.object_crops import (
    IDENTITY_AUGMENTATION,
    AugmentedCrop,
    sample_crop_augmentation,
)
from semcam_export.data.object_crops import Crop
from semcam_runtime.rendering.conditioning import (
    Condition,
    build_condition,
    get_canvas,
    stack_conditions,
    to_signal,
)


@dataclass(frozen=True)
class DiffusionDatasetConfig:
    """The sampling weights, and the simulated imperfections of what a receiver knows.

    Attributes:
        recording_size_exponent: A crop's weight is divided by its recording's total weight to
            this power, so a recording's weight grows sublinearly with its length.
        padding_probability: The probability that a person's box is wider than the mask, as it is
            between two strides.
        stale_appearance_probability: The probability that the appearance is from an earlier crop,
            at most `max_stale_crop_count` crops before the shape mask.
        distant_appearance_probability: The probability that the appearance was sent while the
            object was smaller, with a size in `distant_side_range_pixels`.
        log2_coefficient_range: The range of the logarithm of the appearance's coefficient count.
    """

    recording_size_exponent: float = 0.33
    vehicle_weight: float = 2
    padding_probability: float = 0.5
    max_padding_fraction: float = 0.25
    shape_grid_sizes: tuple[int, ...] = (8, 12, 12, 16, 16, 16, 24)
    known_shape_probability: float = 0.98
    known_heading_probability: float = 0.8
    known_class_probability: float = 0.95
    stale_appearance_probability: float = 0.5
    max_stale_crop_count: int = 12
    distant_appearance_probability: float = 0.3
    distant_side_range_pixels: tuple[float, float] = (16, 40)
    no_appearance_probability: float = 0.1
    log2_coefficient_range: tuple[float, float] = (1.5, 6.5)


_CONFIG = DiffusionDatasetConfig()


class DiffusionDataset:
    """Samples batches of clean images and their conditions.

    Args:
        augmentation_probability: The probability that a sample is flipped, sheared and
            recolored. A general model needs 1, and a model for one camera less.
    """

    def __init__(
        self,
        recordings: Sequence[Sequence[Crop]],
        rng: np.random.Generator,
        augmentation_probability: float = 1,
    ) -> None:
        self._crops = [crop for recording in recordings for crop in recording]
        self._rng = rng
        self._augmentation_probability = augmentation_probability
        weights = np.concatenate([_compute_weights(crops) for crops in recordings if crops])
        self._probabilities = weights / weights.sum()
        self._canvas_ids = np.array([hash(get_canvas(crop.kind)) for crop in self._crops])

    def sample_batch(self, batch_size: int) -> tuple[Array, Condition]:
        """Return a batch of random crops that have the same canvas."""
        canvas_id = self._rng.choice(self._canvas_ids, p=self._probabilities)
        weights = np.where(self._canvas_ids == canvas_id, self._probabilities, 0)
        indices = self._rng.choice(len(self._crops), batch_size, p=weights / weights.sum())
        return self.build_batch([self._crops[index] for index in indices])

    def build_batch(self, crops: Sequence[Crop]) -> tuple[Array, Condition]:
        """Return the clean images of `crops`, and what a receiver would know of each."""
        images, conditions = zip(*map(self._create_sample, crops), strict=True)
        return np.stack(images), stack_conditions(conditions)

    def _create_sample(self, crop: Crop) -> tuple[Array, Condition]:
        rng = self._rng
        augmentation = IDENTITY_AUGMENTATION
        if rng.random() < self._augmentation_probability:
            augmentation = sample_crop_augmentation(crop.kind, rng)
        box_padding = self._sample_box_padding(crop.kind)
        target = augmentation.transform_crop(crop, box_padding)
        appearance_source = target
        if rng.random() < _CONFIG.stale_appearance_probability:
            earlier_crop = self._sample_earlier_crop(crop)
            appearance_source = augmentation.transform_crop(earlier_crop, box_padding)

        shape = Shape.from_mask(target.mask, int(rng.choice(_CONFIG.shape_grid_sizes)))
        heading = (0.0, 0.0)
        if rng.random() < _CONFIG.known_heading_probability:
            heading = tuple((augmentation.warp @ crop.heading).tolist())
        kind = crop.kind
        # A person keeps the class, because it selects the canvas.
        if rng.random() >= _CONFIG.known_class_probability and kind != "person":
            kind = "other"
        if rng.random() >= _CONFIG.known_shape_probability:
            shape = DEFAULT_SHAPE
        appearance = self._encode_appearance(appearance_source)

        canvas = get_canvas(crop.kind)
        background = canvas.crop(augmentation.transform_background(crop.background), target.box)
        width, height = crop.box_size
        box_size = (round(width * (1 + box_padding.sum())), height)
        condition = build_condition(background, box_size, kind, heading, shape, appearance)
        return to_signal(canvas.crop(target.image, target.box)), condition

    def _sample_box_padding(self, kind: str) -> Array:
        padding = self._rng.uniform(0, _CONFIG.max_padding_fraction, 2)
        if kind == "person" and self._rng.random() < _CONFIG.padding_probability:
            return padding
        return np.zeros(2)

    def _sample_earlier_crop(self, crop: Crop) -> Crop:
        for _ in range(self._rng.integers(1, _CONFIG.max_stale_crop_count + 1)):
            crop = crop.previous or crop
        return crop

    def _encode_appearance(self, source: AugmentedCrop) -> Patch:
        rng = self._rng
        image = source.image
        if rng.random() < _CONFIG.distant_appearance_probability * self._augmentation_probability:
            scale = min(rng.uniform(*_CONFIG.distant_side_range_pixels) / max(image.shape), 1)
            width, height = (np.array(get_size(image)) * scale).clip(min=2).astype(int).tolist()
            image = resize(resize(image, (width, height)), get_size(image))
        coefficient_count = 0.0
        if rng.random() >= _CONFIG.no_appearance_probability:
            coefficient_count = 2 ** rng.uniform(*_CONFIG.log2_coefficient_range)
        thumbnail = extract_thumbnail(image, source.box, source.mask)
        return encode_appearance(thumbnail, coefficient_count)


def _compute_weights(recording: Sequence[Crop]) -> Array:
    """Return each crop's sampling weight. A crop with fewer pixels than its canvas has less."""
    crop_weights = []
    for crop in recording:
        fill_fraction = np.minimum(
            np.divide(crop.box_size, get_canvas(crop.kind).inner_size), 1
        ).prod()
        class_weight = _CONFIG.vehicle_weight if crop.kind == "vehicle" else 1
        crop_weights.append(fill_fraction * class_weight)
    weights = np.array(crop_weights)
    return np.asarray(weights / weights.sum() ** _CONFIG.recording_size_exponent)
