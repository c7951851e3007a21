"""Samples the augmented examples that the sign models are trained on."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from semcam.inference.bundle import Bundle
from semcam.types import Array
from semcam_export.data.augmentation import sign_editing, sign_negatives
from semcam_export.data.augmentation.signs import augment_exposure, augment_geometry, degrade_image
from semcam_export.data.sign_dataset import LabelledImages, SignDataset
from semcam_export.data.synthetic import signs as drawing

Sample = tuple[Array, int]
"""A 34x34 BGR image and its label."""

_BACKGROUND_COUNT = 20_000
_LEGIBLE_FRACTION = 0.6
_MAX_ALIGNED_SIGNS = 8_000
_MAX_ALIGNMENT_ATTEMPTS = 20


class BalancedSampler:
    """Samples each class in proportion to the square root of its size, which favors rare ones."""

    def __init__(self, examples: LabelledImages, rng: np.random.Generator) -> None:
        self._examples = examples
        self._rng = rng
        self._cumulative_weights = np.cumsum(np.bincount(examples.labels)[examples.labels] ** -0.5)

    def sample(self) -> Sample:
        threshold = self._rng.random() * self._cumulative_weights[-1]
        index = self._cumulative_weights.searchsorted(threshold)
        return self._examples.images[index], self._examples.labels[index]


class ReconstructionSampler:
    """Samples lightly augmented photographs, for the models that must reconstruct them."""

    def __init__(
        self, examples: LabelledImages, rng: np.random.Generator, unaugmented_fraction: float = 0
    ) -> None:
        self._photos = BalancedSampler(examples, rng)
        self._rng = rng
        self._unaugmented_fraction = unaugmented_fraction

    def sample(self) -> Sample:
        image, label = self._photos.sample()
        if self._rng.random() < self._unaugmented_fraction:
            return image, label
        if self._rng.random() < 0.6:
            image = augment_geometry(image, self._rng)
        return augment_exposure(image, self._rng, strength=0.5), label


class ClassifierSampler:
    """Samples augmented signs of the dataset's classes, and negatives labelled unknown.

    Drawn and edited signs are used only for GTSRB's classes. In any other dataset, a sign that the
    catalog calls unknown could be one of the classes. Each kind of drawn or edited sign is sampled
    with known and unknown symbols alike, so that its look does not predict the label.
    """

    def __init__(
        self,
        dataset: SignDataset,
        rng: np.random.Generator,
        background_footage: Sequence[Path] = (),
        other_signs: LabelledImages | None = None,
    ) -> None:
        """`other_signs` are photographs from a second dataset, with this one's labels."""
        self._rng = rng
        self._train = dataset.train
        self._unknown_label = len(dataset.classes)
        self._photos = BalancedSampler(dataset.train, rng)
        self._aligned_signs: list[sign_editing.AlignedSign] = []
        self._backgrounds = sign_negatives.sample_backgrounds(
            background_footage, _BACKGROUND_COUNT, rng
        )
        weights: dict[Callable[[], Sample], float] = {
            self._photos.sample: 90,
            self._sample_background: 5,
            self._sample_corrupted: 5,
        }
        if has_gtsrb_classes(dataset):
            weights |= {
                self._photos.sample: 40,
                self._sample_background: 4,
                self._sample_corrupted: 1.5,
                self._sample_drawn_known: 9,
                self._sample_drawn_unknown: 19,
                self._sample_edited: 20,
                self._sample_reoriented: 4,
            }
        if other_signs is not None:
            weights[BalancedSampler(other_signs, rng).sample] = 2.5
        self._sources = list(weights)
        self._cumulative_weights = np.cumsum(list(weights.values()))

    def sample(self) -> Sample:
        threshold = self._rng.random() * self._cumulative_weights[-1]
        image, label = self._sources[self._cumulative_weights.searchsorted(threshold)]()
        image = augment_geometry(image, self._rng, self._choose_background())
        # Degradation can make a symbol illegible, and similar symbols need legible examples.
        if self._rng.random() < _LEGIBLE_FRACTION:
            return augment_exposure(image, self._rng, strength=0.5), label
        return degrade_image(augment_exposure(image, self._rng), self._rng), label

    def sample_negatives(self, count: int) -> Array:
        """Return `count` new images that are labelled unknown."""
        images: list[Array] = []
        while len(images) < count:
            image, label = self.sample()
            if label == self._unknown_label:
                images.append(image)
        return np.array(images)

    def _choose_background(self) -> Array:
        background: Array = self._backgrounds[self._rng.integers(len(self._backgrounds))]
        return background

    def _sample_background(self) -> Sample:
        return self._choose_background(), self._unknown_label

    def _sample_corrupted(self) -> Sample:
        return sign_negatives.corrupt_sign(self._train.images, self._rng), self._unknown_label

    def _sample_drawn_known(self) -> Sample:
        _, label = self._photos.sample()
        design = drawing.sample_known_design(label, self._rng)
        return drawing.render_photo(design, self._choose_background(), self._rng), label

    def _sample_drawn_unknown(self) -> Sample:
        design = drawing.sample_unknown_design(self._rng)
        image = drawing.render_photo(design, self._choose_background(), self._rng)
        return image, self._unknown_label

    def _sample_edited(self) -> Sample:
        """Return a photograph whose symbol was replaced, by a known one a third of the time."""
        sign = self._choose_aligned_sign()
        if sign is None:
            return self._sample_drawn_unknown()
        if self._rng.random() < 1 / 3:
            label = int(self._rng.choice(drawing.get_known_labels(sign.plate_name)))
            design = drawing.sample_known_design(label, self._rng)
        else:
            label = self._unknown_label
            design = drawing.sample_unknown_design(self._rng, sign.plate_name)
        return sign.replace_symbol(design, self._rng), label

    def _choose_aligned_sign(self) -> sign_editing.AlignedSign | None:
        """Align new photographs until there are enough to reuse: alignment is slow."""
        if len(self._aligned_signs) == _MAX_ALIGNED_SIGNS:
            return self._aligned_signs[self._rng.integers(_MAX_ALIGNED_SIGNS)]
        for _ in range(_MAX_ALIGNMENT_ATTEMPTS):
            image, label = self._photos.sample()
            sign = sign_editing.align_sign(image, label, self._rng)
            if sign is not None:
                self._aligned_signs.append(sign)
                return sign
        return None

    def _sample_reoriented(self) -> Sample:
        label = self._rng.choice(sign_editing.REORIENTABLE_LABELS)
        indices = np.flatnonzero(self._train.labels == label)
        if len(indices) == 0:  # all of the class's images were duplicates
            return self._photos.sample()
        image = self._train.images[self._rng.choice(indices)]
        return sign_editing.reorient_sign(image, int(label), self._unknown_label, self._rng)


def has_gtsrb_classes(dataset: SignDataset) -> bool:
    """Return whether `dataset` has the class names of the shipped classifier, in its order."""
    return dataset.classes == Bundle().get_model("sign_classifier").classes
