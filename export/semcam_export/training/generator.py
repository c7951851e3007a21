"""Trains the diffusion decoder on unlabelled footage."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from semcam.inference.base import Engine
from semcam.types import Array
from semcam_export.data.diffusion_dataset import DiffusionDataset
from semcam_export.data.loader import get_worker_count, load_batches
from semcam_export.data.object_crops import Crop, collect_run_crops
from semcam_export.data.synthetic.crops import render_synthetic_recordings
from semcam_export.data.video import subsample_evenly
from semcam_export.deployment.onnx_export import DYNAMIC_IMAGE_AXES, ExportedModel, export_onnx
from semcam_export.losses.adversarial import PerceptualAdversarialLoss
from semcam_export.losses.diffusion import build_noisy_inputs, compute_denoising_loss
from semcam_export.losses.perceptual import FeatureExtractor, compute_feature_distance
from semcam_export.models.diffusion_unet import Generator
from semcam_export.training.device import DEVICE, move_to_device
from semcam_export.training.model_selection import (
    VALIDATION_FRACTION,
    Metric,
    TrainingResult,
    save_if_better,
)
from semcam_export.training.trainer import Trainer
from semcam_export.training.training_run import TrainingRun
from semcam_runtime.rendering.conditioning import get_canvas
from semcam_runtime.rendering.sampler import Sampler, sample_batch

MODEL_NAME = "generator"
BATCH_SIZE = 192 if DEVICE == "cuda" else 24
MIN_SPLIT_CROPS = 10
_LEARNING_RATE = 1.5e-3
_SPLIT_GAP_S = 1.0  # Separates training from validation, because a track may change its ID.
_MAX_VALIDATION_CROPS = 600
_VALIDATION_BATCH_SIZE = 50
_SYNTHETIC_VALIDATION_CROPS = 10  # Per class.
_SYNTHETIC_CROPS_PER_S = 0.5
_SYNTHETIC_CROP_RANGE = (20, 2400)  # The minimum gives even a short run some large objects.


class ReconstructionError(NamedTuple):
    """Mean errors over held-out objects."""

    pixels: float
    """In gray levels."""
    features: float | None
    """The feature distance, or None without a feature extractor."""

    @property
    def total(self) -> float:
        """The sum of both errors, weighted as in training."""
        return self.pixels / 127.5 + (self.features or 0)


def train_generator(
    run: TrainingRun, perceptual: bool = True, batch_size: int = BATCH_SIZE
) -> TrainingResult:
    """Train the decoder for any camera, and keep it if its error on held-out objects is lower."""
    perceptual_loss = PerceptualAdversarialLoss() if perceptual else None
    extractor = perceptual_loss.extractor if perceptual_loss else None
    recordings, validation_crops = prepare_crops(run)
    trainer = run.create_trainer(MODEL_NAME, Generator, _LEARNING_RATE)
    exported = fit_generator(trainer, recordings, perceptual_loss, run, batch_size)
    metric = Metric(
        name="reconstruction error",
        compute=lambda get_engine: (
            evaluate_generator(get_engine(MODEL_NAME), validation_crops, extractor).total
        ),
    )
    sources = ["drawn figures", *(extractor.sources if extractor else [])]
    return save_if_better(
        run, {MODEL_NAME: exported}, metric, trainer.step_count * batch_size, sources
    )


def prepare_crops(run: TrainingRun) -> tuple[list[list[Crop]], list[Crop]]:
    """Return training recordings and validation crops, each with its own synthetic objects.

    Footage with too few objects to split is all used for training.
    """
    all_recordings = collect_run_crops(run)
    recordings, validation_crops = split_crops(all_recordings)
    if sum(map(len, recordings)) < MIN_SPLIT_CROPS:
        recordings = all_recordings
        validation_crops = []
    rng = np.random.default_rng(run.seed)
    training_count = round(np.clip(run.duration_s * _SYNTHETIC_CROPS_PER_S, *_SYNTHETIC_CROP_RANGE))
    synthetic = render_synthetic_recordings(recordings, training_count, rng)
    for crops in render_synthetic_recordings(recordings, _SYNTHETIC_VALIDATION_CROPS, rng):
        validation_crops += crops
    return recordings + synthetic, validation_crops


def split_crops(recordings: Sequence[list[Crop]]) -> tuple[list[list[Crop]], list[Crop]]:
    """Return training recordings, and the last objects of each recording for validation."""
    training = []
    validation = []
    for crops in recordings:
        split_s = crops[int(len(crops) * (1 - VALIDATION_FRACTION))].time_s
        tail = [crop for crop in crops if crop.time_s >= split_s]
        tail_ids = {crop.track_id for crop in tail}
        head = [crop for crop in crops if crop.time_s < split_s - _SPLIT_GAP_S]
        training.append([crop for crop in head if crop.track_id not in tail_ids])
        validation += tail
    return training, subsample_evenly(validation, _MAX_VALIDATION_CROPS)


def fit_generator(
    trainer: Trainer[Generator],
    recordings: Sequence[Sequence[Crop]],
    perceptual_loss: PerceptualAdversarialLoss | None,
    run: TrainingRun,
    batch_size: int,
    augmentation_probability: float = 1,
) -> ExportedModel:
    """Train for the run's duration, and export the result."""
    generate = functools.partial(_generate_batches, recordings, augmentation_probability)
    seed = [run.seed, trainer.step_count]
    batches = load_batches(functools.partial(generate, batch_size), seed, get_worker_count())

    def compute_batch_loss() -> torch.Tensor:
        clean, inputs = next(batches)
        return compute_denoising_loss(trainer.model, clean, inputs, perceptual_loss)

    trainer.run(compute_batch_loss, run.duration_s, run.report_progress)
    _, example_inputs = next(generate(4, np.random.default_rng(run.seed)))
    return export_denoiser(trainer.averaged_model, example_inputs)


def export_denoiser(model: Generator, inputs: dict[str, Array]) -> ExportedModel:
    """Export the diffusion network with the output names that the sampler reads."""
    return export_onnx(model, inputs, ["clean", "opacity"], DYNAMIC_IMAGE_AXES)


def evaluate_generator(
    engine: Engine, crops: Sequence[Crop], extractor: FeatureExtractor | None
) -> ReconstructionError:
    """Generate each crop from what a sensor would send of it, and return the mean errors."""
    rng = np.random.default_rng(0)
    dataset = DiffusionDataset([crops], rng, augmentation_probability=0)
    image_pairs = []
    for canvas in sorted({get_canvas(crop.kind) for crop in crops}):
        group = [crop for crop in crops if get_canvas(crop.kind) == canvas]
        for start in range(0, len(group), _VALIDATION_BATCH_SIZE):
            real, condition = dataset.build_batch(group[start : start + _VALIDATION_BATCH_SIZE])
            image_pairs.append((sample_batch(engine, condition, Sampler(), rng).clean, real))
    return compute_reconstruction_error(image_pairs, extractor)


@torch.no_grad()
def compute_reconstruction_error(
    image_pairs: Sequence[tuple[Array, Array]], extractor: FeatureExtractor | None
) -> ReconstructionError:
    """Return the mean errors over pairs of generated and real batches in [-1, 1]."""
    pixel_errors = []
    distances = []
    for generated, real in image_pairs:
        pixel_errors += (127.5 * abs(generated - real).mean(axis=(1, 2, 3))).tolist()
        if extractor:
            features = (extractor(move_to_device(images)) for images in (generated, real))
            distances += compute_feature_distance(*features).tolist()
    return ReconstructionError(
        pixels=float(np.mean(pixel_errors)),
        features=float(np.mean(distances)) if extractor else None,
    )


def _generate_batches(
    recordings: Sequence[Sequence[Crop]],
    augmentation_probability: float,
    batch_size: int,
    rng: np.random.Generator,
) -> Iterator[tuple[Array, dict[str, Array]]]:
    dataset = DiffusionDataset(recordings, rng, augmentation_probability)
    while True:
        clean, condition = dataset.sample_batch(batch_size)
        yield clean, build_noisy_inputs(clean, condition, rng)
