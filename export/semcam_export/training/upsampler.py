"""Trains the upsampler, which a bundle stores as `enlarger`."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from torch import Tensor
from torch.nn import functional

from semcam.errors import InputError
from semcam.imaging.transforms import get_size, resize
from semcam.types import Array
from semcam_export.data.augmentation.photometric import sample_color_transform
from semcam_export.data.loader import get_worker_count, load_batches
from semcam_export.data.object_crops import Crop
from semcam_export.deployment.onnx_export import DYNAMIC_IMAGE_AXES, export_onnx
from semcam_export.losses.adversarial import PerceptualAdversarialLoss
from semcam_export.models.upsampler import Upsampler
from semcam_export.training.device import autocast_if_supported, move_to_device
from semcam_export.training.generator import BATCH_SIZE, compute_reconstruction_error, prepare_crops
from semcam_export.training.model_selection import (
    EngineLookup,
    Metric,
    TrainingResult,
    save_if_better,
)
from semcam_export.training.training_run import TrainingRun
from semcam_runtime.rendering.conditioning import to_signal

MODEL_NAME = "enlarger"
_PATCH_SIZE = 48
_MIN_BOX_SIZE = 56
_LEARNING_RATE = 3e-3
_VALIDATION_BATCH_COUNT = 8


def train_upsampler(
    run: TrainingRun, perceptual: bool = True, batch_size: int = BATCH_SIZE
) -> TrainingResult:
    """Train the upsampler, and keep it if its error on held-out objects is lower."""
    perceptual_loss = PerceptualAdversarialLoss(adversarial_weight=0) if perceptual else None
    extractor = perceptual_loss.extractor if perceptual_loss else None
    recordings, held_out_crops = prepare_crops(run)
    crops = list(filter(_is_large, itertools.chain.from_iterable(recordings)))
    if not crops:
        raise InputError(f"the footage has no object of {_MIN_BOX_SIZE}x{_MIN_BOX_SIZE} pixels")
    validation_crops = list(filter(_is_large, held_out_crops)) or held_out_crops
    trainer = run.create_trainer(MODEL_NAME, Upsampler, _LEARNING_RATE)
    generate = functools.partial(_generate_batches, crops, batch_size)
    batches = load_batches(generate, [run.seed, trainer.step_count], get_worker_count())
    perceptual_count = math.ceil(batch_size / 3)  # Features cost many times what the network does.

    def compute_batch_loss() -> Tensor:
        low_resolution, bicubic, target = map(move_to_device, next(batches))
        with autocast_if_supported():
            output = bicubic + trainer.model(low_resolution)[0]
            loss = functional.l1_loss(output, target)
            if perceptual_loss:
                loss = loss + perceptual_loss(output[:perceptual_count], target[:perceptual_count])
            return loss

    def compute_validation_error(get_engine: EngineLookup) -> float:
        engine = get_engine(MODEL_NAME)
        stream = _generate_batches(validation_crops, batch_size, np.random.default_rng(0))
        image_pairs = [
            (bicubic + engine.run({"picture": low_resolution})["detail"], target)
            for low_resolution, bicubic, target in itertools.islice(stream, _VALIDATION_BATCH_COUNT)
        ]
        return compute_reconstruction_error(image_pairs, extractor).total

    trainer.run(compute_batch_loss, run.duration_s, run.report_progress)
    inputs = {"picture": next(generate(np.random.default_rng(run.seed)))[0]}
    return save_if_better(
        run,
        {MODEL_NAME: export_onnx(trainer.averaged_model, inputs, ["detail"], DYNAMIC_IMAGE_AXES)},
        Metric(name="reconstruction error", compute=compute_validation_error),
        example_count=trainer.step_count * batch_size,
        sources=["drawn figures", *(extractor.sources if extractor else [])],
    )


def _is_large(crop: Crop) -> bool:
    return min(crop.box_size) >= _MIN_BOX_SIZE


def _generate_batches(
    crops: Sequence[Crop], batch_size: int, rng: np.random.Generator
) -> Iterator[list[Array]]:
    while True:
        indices = rng.choice(len(crops), batch_size).tolist()
        samples = [_create_sample(crops[index], rng) for index in indices]
        yield [np.stack(list(map(to_signal, images))) for images in zip(*samples, strict=True)]


def _create_sample(crop: Crop, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Return a patch at half size, the bicubic upscaling of that, and the patch itself."""
    crop_size = np.array(get_size(crop.image))
    window = np.minimum(_PATCH_SIZE * rng.uniform(1, 1.8, 2), crop_size).astype(int)
    x, y = ((crop_size - window) * rng.beta(3, 3, 2)).astype(int)
    patch = crop.image[y : y + window[1], x : x + window[0], :3][:, :: rng.choice([-1, 1])]
    size = (_PATCH_SIZE, _PATCH_SIZE)
    target = cv2.transform(resize(np.ascontiguousarray(patch), size), sample_color_transform(rng))
    blurred = cv2.GaussianBlur(target, (0, 0), rng.uniform(0.5, 1.1))  # Like a generated image.
    low_resolution = resize(blurred, (_PATCH_SIZE // 2, _PATCH_SIZE // 2))
    return low_resolution, resize(low_resolution, size, cv2.INTER_CUBIC), target
