"""Measures the digital sign link through its public classes: accuracy, SSIM and speed."""

import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from skimage.metrics import structural_similarity

from semcam import SignEncoder
from semcam.errors import InputError
from semcam.types import Array
from semcam_bench.harness.command import Results
from semcam_export.data.augmentation.sign_negatives import sample_random_crops
from semcam_export.data.sign_dataset import LabelledImages, read_sign_dataset
from semcam_export.data.video import read_footage, subsample_evenly
from semcam_runtime import Sign, SignDecoder

_CODE_SIZES = (8, 11, 16, 32, 51, 128)
_TIMED_CROP_SIZES = (34, 100, 400, 2000)
_TIMING_REPEATS = 1000
_BACKGROUND_CROP_COUNT = 4000
_FRAMES_PER_SCENE = 20

Images = Array | Sequence[Array]


def evaluate_codes(directory: Path, scenes: Sequence[Path], models: Path | None) -> Results:
    """Score the test split of the dataset in `directory`, and crops of `scenes` as negatives."""
    cv2.setNumThreads(1)
    test = read_sign_dataset(directory, drop_duplicates=False).test
    if not len(test.labels):
        raise InputError(f"{directory} has no test split")
    encoder = SignEncoder(max(_CODE_SIZES), models=models)
    decoder = SignDecoder(models=models)

    def transmit(crops: Images) -> list[Sign]:
        return [decoder.decode(encoder.encode(crop)) for crop in crops]

    codes = [encoder.encode(image) for image in test.images]
    signs_by_size = {size: [decoder.decode(code[:size]) for code in codes] for size in _CODE_SIZES}
    frames = [
        frame.image
        for scene in scenes
        for frame in subsample_evenly(read_footage(scene), _FRAMES_PER_SCENE)
    ]
    backgrounds = sample_random_crops(frames, _BACKGROUND_CROP_COUNT, np.random.default_rng(0))
    altered_crops: dict[str, Images] = {
        "gray": [to_gray(image) for image in test.images],
        "tight": test.images[:, 4:-4, 4:-4],
        "loose": np.pad(test.images, ((0, 0), (8, 8), (8, 8), (0, 0)), "edge"),
    }
    return {
        "by_bytes": {str(size): _score(signs, test) for size, signs in signs_by_size.items()},
        "by_confidence": _measure_calibration(signs_by_size[max(_CODE_SIZES)], test.labels),
        "background_accepted": np.mean([sign.known for sign in transmit(backgrounds)]),
        "altered_crops": {
            name: _score_labels(transmit(crops), test.labels)
            for name, crops in altered_crops.items()
        },
        "encode_ms_by_crop_size": _time_encoder(SignEncoder(models=models), test.images[0]),
    }


def to_gray(image: Array) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image


def compute_mean_ssim(expected: Images, actual: Images) -> float:
    """Return scikit-image's SSIM of the images in gray, averaged over the pairs."""
    pairs = zip(expected, actual, strict=True)
    return float(np.mean([structural_similarity(to_gray(a), to_gray(b)) for a, b in pairs]))


def _score(signs: list[Sign], test: LabelledImages) -> Results:
    ssim = compute_mean_ssim(test.images, [sign.image for sign in signs])
    return _score_labels(signs, test.labels) | {"ssim": ssim}


def _score_labels(signs: list[Sign], labels: Array) -> Results:
    is_correct = np.array([sign.label for sign in signs]) == labels
    is_known = np.array([sign.known for sign in signs])
    return {
        "accuracy": is_correct.mean(),
        "unknown": 1 - is_known.mean(),
        "known_and_wrong": (is_known & ~is_correct).mean(),
    }


def _measure_calibration(signs: list[Sign], labels: Array) -> Results:
    is_correct = np.array([sign.label for sign in signs]) == labels
    confidences = np.array([sign.confidence for sign in signs])
    results = {}
    for level in np.unique(confidences):
        outcomes = is_correct[confidences == level]
        results[f"{level:g}"] = {"accuracy": outcomes.mean(), "count": len(outcomes)}
    return results


def _time_encoder(encoder: SignEncoder, image: Array) -> Results:
    """Return the median time to encode `image` at each of several sizes, in milliseconds."""
    medians_ms = {}
    for size in _TIMED_CROP_SIZES:
        crop = cv2.resize(image, (size, size))
        durations_s = []
        for _ in range(_TIMING_REPEATS):
            start_s = time.perf_counter()
            encoder.encode(crop)
            durations_s.append(time.perf_counter() - start_s)
        medians_ms[str(size)] = 1000 * np.median(durations_s)
    return medians_ms
