"""Segmentation F-measure on labelled scenes, and the effect of synthetic weather."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from semcam import Segmenter, Sensor
from semcam.inference.bundle import Bundle
from semcam.types import Array
from semcam_bench.baselines.knn_subtractor import KnnSubtractor
from semcam_bench.harness.command import Results
from semcam_bench.harness.scenes import estimate_fps, read_frames, read_labels
from semcam_bench.harness.streams import compute_rates, encode_stream
from semcam_bench.metrics.masks import GroundTruthMask, MaskOverlap
from semcam_export.data.augmentation.weather import WEATHER_AUGMENTATIONS


def evaluate_scenes(scenes: Sequence[Path]) -> Results:
    """Return the F-measures of semcam's segmenter and of the KNN baseline."""
    semcam_scores = {scene: score_segmenter(scene) for scene in scenes}
    knn_scores = {scene: _compute_f_measure(KnnSubtractor().apply, scene) for scene in scenes}
    return {
        "semcam": summarize_f_measures(semcam_scores),
        "opencv_knn": summarize_f_measures(knn_scores),
    }


def evaluate_weather(scene: Path) -> Results:
    """Return the F-measure and bit rate of `scene` unmodified and under each weather filter."""
    return {
        weather or "clear": measure_weather(scene, weather)
        for weather in (None, *WEATHER_AUGMENTATIONS)
    }


def measure_weather(scene: Path, weather: str | None) -> dict[str, float]:
    """Return the F-measure, and the bit rate after the lead-in, under one `weather` filter."""
    lead_in_frames = min(read_labels(scene))
    stream = encode_stream(read_frames(scene, weather), Sensor())
    return {
        "f_measure": score_segmenter(scene, weather=weather),
        "bitrate": compute_rates(stream, lead_in_frames).bitrate,
    }


def score_segmenter(
    scene: Path, *, weather: str | None = None, bundle: Bundle | None = None
) -> float:
    """Return the F-measure of `Segmenter` at the sensing rate that a `Sensor` uses on `scene`."""
    # The frame rate determines which frames are processed, so it must be the video's own.
    segmenter = Segmenter(fps=estimate_fps(read_frames(scene)), models=bundle)
    return _compute_f_measure(segmenter.apply, scene, weather)


def summarize_f_measures(f_measures: Mapping[Path, float]) -> Results:
    """Return the F-measures by scene name, and their mean."""
    return {
        "f_measure": {str(scene): f_measure for scene, f_measure in f_measures.items()},
        "mean_f_measure": statistics.fmean(f_measures.values()),
    }


def _compute_f_measure(
    segment: Callable[[Array], Array], scene: Path, weather: str | None = None
) -> float:
    labels = read_labels(scene)
    overlap = MaskOverlap()
    for index, frame in enumerate(read_frames(scene, weather)):
        mask = segment(frame.image)
        if index in labels:
            overlap.update(mask > 0, GroundTruthMask.from_label(labels[index]))
    return overlap.f_measure
