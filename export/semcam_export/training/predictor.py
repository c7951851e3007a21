"""Trains the velocity estimator and the trajectory predictor on footage and synthetic traffic."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from semcam_export.data.track_dataset import build_track_datasets
from semcam_export.data.trajectory_dataset import TrajectoryBatch, TrajectoryDataset
from semcam_export.deployment.onnx_export import DYNAMIC_BATCH_AXIS, ExportedModel, export_onnx
from semcam_export.losses.trajectory import compute_prediction_loss, simulate_record_pairs
from semcam_export.models.trajectory import (
    PREDICTOR_NAME,
    VELOCITY_ESTIMATOR_NAME,
    TrajectoryPredictor,
    VelocityEstimator,
)
from semcam_export.training.model_selection import (
    EngineLookup,
    Metric,
    TrainingResult,
    save_if_better,
)
from semcam_export.training.training_run import TrainingRun

_LEARNING_RATE = 3e-3
_BATCH_SIZE = 1024
_EXPORT_BATCH_SIZE = 64
_VALIDATION_SAMPLE_COUNT = 8192


class _OnnxSignature(NamedTuple):
    input_name: str
    output_name: str


_SIGNATURES = {
    VELOCITY_ESTIMATOR_NAME: _OnnxSignature(input_name="trails", output_name="rates"),
    PREDICTOR_NAME: _OnnxSignature(input_name="records", output_name="path"),
}


def train_predictor(run: TrainingRun) -> TrainingResult:
    """Train both networks jointly, and keep them if their loss on held-out tracks is lower."""
    training, validation = build_track_datasets(run)
    dataset = TrajectoryDataset(training.clips, training.weights)
    trainer = run.create_trainer(PREDICTOR_NAME, _create_networks, _LEARNING_RATE)
    rng = np.random.default_rng([run.seed, trainer.step_count])

    def compute_batch_loss() -> Tensor:
        return compute_prediction_loss(trainer.model, dataset.sample_batch(rng, _BATCH_SIZE))

    trainer.run(compute_batch_loss, run.duration_s, run.report_progress)
    example_batch = dataset.sample_batch(rng, _EXPORT_BATCH_SIZE)
    validation_batch = TrajectoryDataset(validation.clips, validation.weights).sample_batch(
        np.random.default_rng(0), _VALIDATION_SAMPLE_COUNT
    )
    compute_validation_loss = functools.partial(_compute_validation_loss, validation_batch)
    return save_if_better(
        run,
        _export_networks(trainer.averaged_model, example_batch),
        Metric(name="prediction loss", compute=compute_validation_loss),
        example_count=trainer.step_count * _BATCH_SIZE,
        sources=["virtual traffic"],
    )


def _create_networks() -> nn.ModuleDict:
    return nn.ModuleDict(
        {VELOCITY_ESTIMATOR_NAME: VelocityEstimator(), PREDICTOR_NAME: TrajectoryPredictor()}
    )


def _export_networks(networks: nn.ModuleDict, batch: TrajectoryBatch) -> dict[str, ExportedModel]:
    example_inputs = {
        VELOCITY_ESTIMATOR_NAME: batch.current_history,
        PREDICTOR_NAME: simulate_record_pairs(networks[VELOCITY_ESTIMATOR_NAME], batch),
    }
    exported = {}
    for name, (input_name, output_name) in _SIGNATURES.items():
        inputs = {input_name: example_inputs[name].cpu().numpy()}
        exported[name] = export_onnx(networks[name], inputs, [output_name], DYNAMIC_BATCH_AXIS)
    return exported


def _compute_validation_loss(batch: TrajectoryBatch, get_engine: EngineLookup) -> float:
    torch.manual_seed(0)  # Every candidate gets the same simulated quantization noise.
    networks = {name: functools.partial(_run_engine, get_engine, name) for name in _SIGNATURES}
    return compute_prediction_loss(networks, batch).item()


def _run_engine(get_engine: EngineLookup, name: str, inputs: Tensor) -> tuple[Tensor]:
    """Run the ONNX model `name` with the calling convention of its PyTorch module."""
    input_name, output_name = _SIGNATURES[name]
    outputs = get_engine(name).run({input_name: inputs.cpu().numpy()})
    return (torch.from_numpy(outputs[output_name]).to(inputs.device),)
