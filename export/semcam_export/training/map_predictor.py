"""Trains the paper's predictor of whole segmentation maps."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from semcam.types import Array
from semcam_export.data.map_dataset import MapDatasetConfig, build_map_sequences, sample_map_batch
from semcam_export.deployment.onnx_export import DYNAMIC_BATCH_AXIS, export_onnx
from semcam_export.models.map_predictor import MAP_PREDICTOR_NAME, MapPredictor
from semcam_export.training.device import DEVICE
from semcam_export.training.model_selection import (
    EngineLookup,
    Metric,
    TrainingResult,
    get_split_index,
    save_if_better,
)
from semcam_export.training.training_run import TrainingRun

_OUTPUT_NAME = "chances"
_LEARNING_RATE = 1e-2
_BATCH_SIZE = 7
_VALIDATION_SAMPLE_COUNT = 64


def train_map_predictor(
    run: TrainingRun, dataset_config: MapDatasetConfig | None = None
) -> TrainingResult:
    """Train the map predictor, and keep it if its loss on each sequence's last maps is lower."""
    sequences = build_map_sequences(
        run.footage, run.base_bundle, np.random.default_rng(run.seed), dataset_config
    )
    training = [maps[: get_split_index(len(maps))] for maps in sequences]
    validation = [maps[get_split_index(len(maps)) :] for maps in sequences if len(maps) > 1]
    trainer = run.create_trainer(MAP_PREDICTOR_NAME, MapPredictor, _LEARNING_RATE)
    rng = np.random.default_rng([run.seed, trainer.step_count])

    def compute_batch_loss() -> Tensor:
        inputs, targets = sample_map_batch(training, _BATCH_SIZE, rng)
        tensors = {name: torch.from_numpy(array).to(DEVICE) for name, array in inputs.items()}
        return functional.binary_cross_entropy_with_logits(
            trainer.model.compute_logits(**tensors), torch.from_numpy(targets).to(DEVICE)
        )

    trainer.run(compute_batch_loss, run.duration_s, run.report_progress)
    example_inputs, _ = sample_map_batch(training, _BATCH_SIZE, rng, crop=False)
    model = export_onnx(trainer.averaged_model, example_inputs, [_OUTPUT_NAME], DYNAMIC_BATCH_AXIS)
    compute_validation_loss = functools.partial(_compute_validation_loss, validation)
    return save_if_better(
        run,
        {MAP_PREDICTOR_NAME: model},
        Metric(name="cross-entropy", compute=compute_validation_loss),
        example_count=trainer.step_count * _BATCH_SIZE,
        sources=["virtual traffic"],
    )


def _compute_validation_loss(sequences: list[Array], get_engine: EngineLookup) -> float:
    inputs, targets = sample_map_batch(
        sequences, _VALIDATION_SAMPLE_COUNT, np.random.default_rng(0), crop=False
    )
    outputs = get_engine(MAP_PREDICTOR_NAME).run(inputs)
    probabilities = torch.from_numpy(outputs[_OUTPUT_NAME]).clamp(0, 1)
    return functional.binary_cross_entropy(probabilities, torch.from_numpy(targets)).item()
