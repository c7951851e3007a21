"""The paper's full-frame diffusion decoder (section IV-B), and its reconstruction quality."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from skimage.metrics import structural_similarity

from semcam.imaging.transforms import resize
from semcam.inference.base import Engine
from semcam.inference.loader import EngineLoader
from semcam.inference.onnx_runtime import OnnxEngine
from semcam.perception.background.temporal_median import compute_masked_median
from semcam.perception.segmentation.network import TILE_SIZE, SegmentationNetwork
from semcam.types import Array
from semcam_bench.metrics.masks import GroundTruthMask, MaskOverlap
from semcam_bench.paper.experiments import Table
from semcam_bench.paper.map_environment import MapPolicy, run_episode, sample_episode
from semcam_export.data.augmentation.weather import WEATHER_AUGMENTATIONS
from semcam_export.data.video import FOREGROUND_LABEL, subsample_evenly
from semcam_export.losses.diffusion import build_noisy_inputs, compute_denoising_loss
from semcam_export.models.diffusion_unet import Generator
from semcam_export.models.map_predictor import MAP_PREDICTOR_NAME, MAP_SIZE
from semcam_export.training.device import DEVICE
from semcam_export.training.generator import export_denoiser
from semcam_export.training.trainer import Trainer
from semcam_runtime.rendering.conditioning import (
    CONDITION_VECTOR_SIZE,
    CONDITIONED_FLAG_INDEX,
    Condition,
    to_signal,
)
from semcam_runtime.rendering.sampler import Sampler, sample_batch

FAST_SAMPLER = Sampler(steps=4, guidance=0.5)
"""Used for scoring, because the paper's sampler would take hours on thousands of frames."""

_BATCH_SIZE = 6
_LEARNING_RATE = 3e-3
_FIRST_STEP_FRACTION = 0.15
_REFERENCE_SAMPLE_COUNT = 31


@dataclass(frozen=True)
class MappedFrames:
    """Frames and their ground-truth maps at `MAP_SIZE`, with an image of the empty scene."""

    frames: Array
    maps: Array
    reference: Array

    @classmethod
    def with_median_reference(cls, frames: Array, maps: Array) -> "MappedFrames":
        """Use the temporal median of the background pixels as the reference image."""
        samples = subsample_evenly(
            zip(frames, maps * np.uint8(255), strict=True), _REFERENCE_SAMPLE_COUNT
        )
        return cls(frames, maps, compute_masked_median(samples)[0])

    def select_frames(self, indices: Array) -> "MappedFrames":
        """Return the frames at `indices`, with the same reference image."""
        return MappedFrames(self.frames[indices], self.maps[indices], self.reference)


def build_condition(references: Sequence[Array], maps: Array) -> Condition:
    """Return the paper's conditioning: a reference image and a map, without object appearance."""
    layout = np.zeros((len(maps), 4, *maps.shape[1:]), np.float32)
    layout[:, 0] = maps
    conditioning_vectors = np.zeros((len(maps), CONDITION_VECTOR_SIZE), np.float32)
    conditioning_vectors[:, CONDITIONED_FLAG_INDEX] = 1
    signals = np.array([to_signal(reference) for reference in references])
    return Condition(signals, layout, conditioning_vectors)


def to_image(signal: Array) -> Array:
    """Convert a channels-first `signal` in [-1, 1] to a channels-last uint8 image."""
    return np.ascontiguousarray((np.moveaxis(signal, 0, -1) * 127.5 + 128).clip(0, 255), np.uint8)


def apply_weather(image: Array, weather: str, seed: int) -> Array:
    """Apply a weather filter to an image at `MAP_SIZE`. "clear" returns `image` unchanged."""
    if weather == "clear":
        return image
    # The filters are designed for frames of about twice this size.
    upscaled = resize(image, (2 * MAP_SIZE[0], 2 * MAP_SIZE[1]))
    return resize(WEATHER_AUGMENTATIONS[weather](upscaled, np.random.default_rng(seed)), MAP_SIZE)


def train_decoder(
    dataset: MappedFrames,
    widths: Sequence[int],
    duration_s: float,
    checkpoint_directory: Path,
    seed: int,
) -> Engine:
    """Train a decoder, resuming from the checkpoint for `widths` if there is one."""
    torch.manual_seed(seed)
    checkpoint_path = checkpoint_directory / f"decoder-{'-'.join(map(str, widths))}.safetensors"
    trainer = Trainer(Generator(widths).to(DEVICE), checkpoint_path, _LEARNING_RATE)
    rng = np.random.default_rng([seed, trainer.step_count])

    def sample_training_batch() -> tuple[Array, dict[str, Array]]:
        batch = dataset.select_frames(rng.integers(len(dataset.maps), size=_BATCH_SIZE))
        weather = str(rng.choice([*WEATHER_AUGMENTATIONS, "clear", "clear"]))
        weather_seed = int(rng.integers(1 << 30))
        targets = np.array(
            [to_signal(apply_weather(frame, weather, weather_seed)) for frame in batch.frames]
        )
        reference = apply_weather(dataset.reference, weather, weather_seed)
        condition = build_condition([reference] * _BATCH_SIZE, batch.maps)
        return targets, build_noisy_inputs(targets, condition, rng, _FIRST_STEP_FRACTION)

    def compute_loss() -> torch.Tensor:
        targets, inputs = sample_training_batch()
        return compute_denoising_loss(trainer.model, targets, inputs, None)

    trainer.run(compute_loss, duration_s, lambda *_: None)
    _, example_inputs = sample_training_batch()
    return OnnxEngine(export_denoiser(trainer.averaged_model, example_inputs)[0])


def score_reconstruction(
    policies: Mapping[str, MapPolicy],
    dataset: MappedFrames,
    steady: bool,
    decoder: Engine,
    loader: EngineLoader,
) -> Table:
    """Run every policy on one episode, and score the frames decoded from the receiver's maps.

    As in the paper, the IoU is that of a segmenter's output on the decoded frames.
    """
    rng = np.random.default_rng(0)
    clip = dataset.select_frames(sample_episode(np.arange(len(dataset.maps)), rng, steady))
    table = {}
    for name, policy in policies.items():
        steps = run_episode(policy, clip.maps, loader.load_engine(MAP_PREDICTOR_NAME))
        squared_errors = []
        ssims = []
        overlap = MaskOverlap()
        for frame, true_map, step in zip(clip.frames[2:], clip.maps[2:], steps, strict=True):
            condition = build_condition([dataset.reference], step.receiver_map[None])
            decoded = to_image(sample_batch(decoder, condition, FAST_SAMPLER, rng).clean[0])
            squared_errors.append(np.square(decoded.astype(float) - frame).mean())
            ssims.append(structural_similarity(decoded, frame, channel_axis=2))
            mask = _segment_frame(loader, decoded, dataset.reference)
            overlap.update(mask, GroundTruthMask.from_label(true_map * FOREGROUND_LABEL))
        mse = float(np.mean(squared_errors))
        table[name] = {
            "MSE": mse,
            "PSNR": float(10 * np.log10(255**2 / mse)),
            "SSIM": float(np.mean(ssims)),
            "IoU": overlap.iou,
        }
    return table


def _segment_frame(loader: EngineLoader, frame: Array, reference: Array) -> Array:
    network = SegmentationNetwork(loader.load_engine("segmenter"), MAP_SIZE)
    network.run_inference(
        frame, reference, (0, 0, MAP_SIZE[0] // TILE_SIZE, MAP_SIZE[1] // TILE_SIZE)
    )
    return np.asarray(network.soft_mask > 0.5)
