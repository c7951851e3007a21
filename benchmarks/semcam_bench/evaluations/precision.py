"""Segmentation F-measure and sign accuracy of an exported bundle, for comparing precisions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from semcam.errors import InputError
from semcam.inference.loader import EngineLoader
from semcam_bench.evaluations.segmentation import score_segmenter, summarize_f_measures
from semcam_bench.harness.command import Results
from semcam_export.data.sign_dataset import read_sign_dataset


def evaluate_bundle(loader: EngineLoader, signs_directory: Path, scenes: Sequence[Path]) -> Results:
    """Score the models on the test split of `signs_directory` and on the labelled `scenes`."""
    sign_accuracy = _compute_sign_accuracy(loader, signs_directory)
    f_measures = {scene: score_segmenter(scene, bundle=loader.bundle) for scene in scenes}
    return {"sign_accuracy": sign_accuracy, **summarize_f_measures(f_measures)}


def _compute_sign_accuracy(loader: EngineLoader, signs_directory: Path) -> float:
    """Return the classifier's accuracy before rejection."""
    images, labels = read_sign_dataset(signs_directory, drop_duplicates=False).test
    if not len(labels):
        raise InputError(f"{signs_directory} has no test split")
    classifier = loader.load_engine("sign_classifier")
    probabilities = [classifier.run({"picture": image[None]})["chances"][0] for image in images]
    predicted = np.array(probabilities)[:, :-1].argmax(axis=1)  # The last output is "unknown".
    return float(np.mean(predicted == labels))
