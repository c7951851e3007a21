"""Trains the segmenter on labelled directories."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch

from semcam.imaging.transforms import get_size, resize
from semcam.perception.segmentation.foreground import compute_working_size
from semcam.perception.segmentation.network import TILE_SIZE
from semcam.types import Array
from semcam_export.data.coco import is_coco_directory, read_coco_cameras
from semcam_export.data.instance_codes import IGNORE_CODE
from semcam_export.data.labelled_frames import (
    LabelledFrame,
    LabelledScene,
    read_labelled_frames,
    render_street_frames,
)
from semcam_export.data.loader import get_worker_count, load_batches
from semcam_export.data.segmentation_dataset import SegmentationDataset
from semcam_export.data.video import read_labeller_names
from semcam_export.deployment.onnx_export import export_onnx
from semcam_export.losses.segmentation import SegmentationTarget, compute_segmentation_loss
from semcam_export.models.segmenter import SegmenterNet
from semcam_export.training.device import DEVICE, autocast_if_supported
from semcam_export.training.model_selection import (
    EngineLookup,
    Metric,
    TrainingResult,
    save_if_better,
    split_tail,
)
from semcam_export.training.training_run import TrainingRun

MODEL_NAME = "segmenter"
_LEARNING_RATE = 3e-3


class ValidationFrame(NamedTuple):
    """A held-out frame, with a background that was estimated from the training frames."""

    frame: LabelledFrame
    background: Array


def train_segmenter(
    run: TrainingRun, batch_size: int = 32, learning_rate: float = _LEARNING_RATE
) -> TrainingResult:
    """Train the segmenter, and keep it if its F-measure on each scene's last frames is higher."""
    scenes = []
    validation_frames = []
    for cameras in [*map(_read_cameras, run.footage), [render_street_frames()]]:
        for frames in cameras:
            training_frames, held_out_frames = split_tail(frames)
            scene = LabelledScene.from_frames(training_frames, camera_count=len(cameras))
            scenes.append(scene)
            validation_frames += [ValidationFrame(x, scene.backgrounds[0]) for x in held_out_frames]

    trainer = run.create_trainer(MODEL_NAME, SegmenterNet, learning_rate)
    core_count = os.cpu_count() or 1
    # Creating samples costs as much as training on them, so a CPU's cores are divided evenly.
    worker_count = get_worker_count() or core_count // 2
    torch.set_num_threads(max(core_count - worker_count, 1))
    dataset = SegmentationDataset(scenes, batch_size)
    batches = load_batches(dataset.generate_batches, [run.seed, trainer.step_count], worker_count)

    def compute_batch_loss() -> torch.Tensor:
        frames, backgrounds, targets = next(batches)
        with autocast_if_supported():
            prediction = trainer.model.predict(frames.to(DEVICE), backgrounds.to(DEVICE))
        targets = SegmentationTarget(*(tensor.to(DEVICE) for tensor in targets))
        return compute_segmentation_loss(prediction, targets)

    trainer.run(compute_batch_loss, run.duration_s, run.report_progress)

    images, backgrounds, _ = next(batches)
    inputs = {"frame": images[:2].numpy(), "background": backgrounds[:2].numpy()}
    dynamic_axes = {0: "batch", 1: "height", 2: "width"}
    exported = export_onnx(trainer.averaged_model, inputs, ["cover", "objects"], dynamic_axes)
    return save_if_better(
        run,
        {MODEL_NAME: exported},
        Metric(
            name="F-measure",
            compute=functools.partial(compute_f_measure, validation_frames),
            higher_is_better=True,
        ),
        example_count=trainer.step_count * batch_size,
        sources=[f"labels by {name}" for path in run.footage for name in read_labeller_names(path)],
    )


def _read_cameras(directory: Path) -> list[list[LabelledFrame]]:
    if is_coco_directory(directory):
        return list(read_coco_cameras(directory))
    return [read_labelled_frames(directory)]


def compute_f_measure(frames: Sequence[ValidationFrame], get_engine: EngineLookup) -> float:
    """Return the pixel F-measure over all `frames`, segmented at the sensor's working size."""
    engine = get_engine(MODEL_NAME)
    true_positive_count = 0
    error_count = 0
    for frame, background in frames:
        frame_size = get_size(frame.image)
        width, height = compute_working_size(frame_size)
        inputs = {}
        for name, image in {"frame": frame.image, "background": background}.items():
            inputs[name] = cv2.copyMakeBorder(
                resize(image, (width, height)),
                top=0,
                bottom=-height % TILE_SIZE,
                left=0,
                right=-width % TILE_SIZE,
                borderType=cv2.BORDER_REPLICATE,
            )[None]
        soft_mask = engine.run(inputs)["cover"][0, 0, :height, :width]
        is_scored = frame.instance_codes != IGNORE_CODE
        predicted = resize(soft_mask, frame_size)[is_scored] > 0.5
        expected = frame.foreground_mask[is_scored]
        true_positive_count += int(np.count_nonzero(predicted & expected))
        error_count += int(np.count_nonzero(predicted != expected))
    return 2 * true_positive_count / max(2 * true_positive_count + error_count, 1)
