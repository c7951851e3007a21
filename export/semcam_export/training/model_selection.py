"""Keeps the better of a newly trained model and the previous one, by a held-out score."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from semcam.inference.base import Engine
from semcam.inference.bundle import Bundle
from semcam.inference.loader import open_bundle
from semcam.inference.onnx_runtime import OnnxEngine
from semcam_export.deployment.bundle_writer import copy_model
from semcam_export.deployment.onnx_export import ExportedModel
from semcam_export.training.training_run import TrainingRun

VALIDATION_FRACTION = 0.15

EngineLookup = Callable[[str], Engine]
"""Returns the engine of a model, given its name."""
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Metric:
    """A score on held-out data."""

    name: str
    compute: Callable[[EngineLookup], float]
    """Must use the same data and random numbers in each call."""
    higher_is_better: bool = False


@dataclass(frozen=True)
class TrainingResult:
    """The outcome of the comparison that ends a training run."""

    metric_name: str
    previous_score: float | None
    """None if there was no model to compare with."""
    new_score: float
    is_new_model_kept: bool
    examples_seen: int
    """The total of the model that the output bundle now has."""


def get_split_index(item_count: int) -> int:
    """Return the index of a time series' first validation item. A single item is for training."""
    return max(int(item_count * (1 - VALIDATION_FRACTION)), 1)


def split_tail(items: Sequence[_Item]) -> tuple[list[_Item], list[_Item]]:
    """Split a time series into training and validation parts."""
    split_index = get_split_index(len(items))
    return list(items[:split_index]), list(items[split_index:])


def save_if_better(
    run: TrainingRun,
    models: Mapping[str, ExportedModel],
    metric: Metric,
    example_count: int,
    sources: Iterable[str],
    classes: Sequence[str] = (),
) -> TrainingResult:
    """Write `models` to the output bundle if they score better than the previous models.

    The previous models are those in the output bundle and, unless the run started from random
    weights, the initial ones. If the new models are not better, the best of those are written.

    Args:
        models: The jointly trained models, by name. They are kept or rejected together.
        sources: As in `TrainingRun.save_trained_model`.
        classes: The class names of sign models. Models with other classes are not comparable.
    """
    sign = 1 if metric.higher_is_better else -1
    sources = list(sources)
    engines = {name: OnnxEngine(graph) for name, (graph, _, _) in models.items()}
    new_score = metric.compute(engines.__getitem__)
    previous_scores = {
        bundle: metric.compute(open_bundle(bundle).load_engine)
        for bundle in _find_previous_bundles(run, list(models), classes)
    }
    best_bundle = max(previous_scores, key=lambda key: sign * previous_scores[key], default=None)
    previous_score = None if best_bundle is None else previous_scores[best_bundle]
    is_better = previous_score is None or sign * new_score > sign * previous_score
    for name, exported in models.items():
        if is_better or best_bundle is None:
            model = run.save_trained_model(name, exported, example_count, sources, classes)
        else:
            model = copy_model(run.output_directory, name, best_bundle)
            run.delete_checkpoint(name)
    return TrainingResult(
        metric_name=metric.name,
        previous_score=previous_score,
        new_score=new_score,
        is_new_model_kept=is_better,
        examples_seen=model.examples_seen,
    )


def _find_previous_bundles(
    run: TrainingRun, names: list[str], classes: Sequence[str]
) -> list[Bundle]:
    """Return the bundles with comparable models, without duplicates. The output's comes first."""
    bundles: dict[tuple[str, ...], Bundle] = {}
    for bundle in (run.open_output_bundle(), None if run.from_scratch else run.base_bundle):
        if bundle is None or not bundle.manifest.models.keys() >= set(names):
            continue
        entries = [bundle.get_model(name) for name in names]
        if all(entry.classes == list(classes) for entry in entries):
            bundles.setdefault(tuple(entry.onnx.sha256 for entry in entries), bundle)
    return list(bundles.values())
