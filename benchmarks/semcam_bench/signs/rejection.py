"""Measures how often the sign classifier accepts signs that are outside its classes."""

from pathlib import Path

import numpy as np

from semcam import SignEncoder
from semcam.signs.code import MIN_BYTES
from semcam.types import Array
from semcam_bench.harness.command import Results
from semcam_export.data.augmentation.sign_negatives import sample_backgrounds
from semcam_export.data.sign_dataset import HELD_OUT_PREFIX, SignDataset, read_sign_dataset
from semcam_export.data.synthetic.sign_symbols import load_catalog
from semcam_export.data.synthetic.signs import render_photo
from semcam_runtime import SignDecoder

_DRAWINGS_PER_DESIGN = 100


def evaluate_rejection(directory: Path, names: Path, models: Path | None) -> Results:
    """Return acceptance rates on a second dataset, and on drawn designs that were held out.

    Held-out classes are scored on every split, and the other classes on the test split only.
    """
    dataset = read_sign_dataset(directory, names)
    encoder = SignEncoder(MIN_BYTES, models=models)
    decoder = SignDecoder(models=models)

    def predict_names(images: Array | list[Array]) -> list[str | None]:
        signs = (decoder.decode(encoder.encode(image)) for image in images)
        return [sign.name if sign.known else None for sign in signs]

    held_out: dict[str, list[bool]] = {}
    trained: dict[str, list[bool]] = {}
    equivalent: dict[str, list[bool]] = {}
    for label, name in enumerate(dataset.classes):
        predictions = predict_names(_get_unseen_images(dataset, label))
        if name in decoder.classes:
            equivalent.setdefault(name, []).extend(x == name for x in predictions)
        else:
            group = held_out if name.startswith(HELD_OUT_PREFIX) else trained
            group.setdefault(name, []).extend(x is not None for x in predictions)

    rng = np.random.default_rng(0)
    backgrounds = sample_backgrounds([], _DRAWINGS_PER_DESIGN, rng)
    drawn = {}
    for design in load_catalog().held_out:
        images = [render_photo(design, background, rng) for background in backgrounds]
        drawn[design] = [x is not None for x in predict_names(images)]
    return {
        "held_out_classes_accepted": _summarize(held_out),
        "trained_unknown_classes_accepted": _summarize(trained),
        "held_out_drawings_accepted": _summarize(drawn),
        "equivalent_classes_correct": _summarize(equivalent),
    }


def _get_unseen_images(dataset: SignDataset, label: int) -> Array:
    splits = [dataset.test]
    if dataset.classes[label].startswith(HELD_OUT_PREFIX):
        splits += [dataset.train, dataset.val]
    return np.concatenate([images[labels == label] for images, labels in splits])


def _summarize(outcomes: dict[str, list[bool]]) -> Results:
    """Return the fraction of true outcomes, overall and by class."""
    pooled = [outcome for values in outcomes.values() for outcome in values]
    if not pooled:
        return {"image_count": 0}
    return {
        "image_count": len(pooled),
        "fraction": np.mean(pooled),
        "by_class": {name: np.mean(values) for name, values in outcomes.items() if values},
    }
