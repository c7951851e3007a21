"""The segmenter's datasets and training."""

import itertools

import cv2
import numpy as np
import pytest

pytest.importorskip("torch", reason="training needs the train extra")

import torch

from semcam import InputError, Segmenter
from semcam.imaging.masks import compute_change_degree
from semcam.inference.bundle import Bundle
from semcam_export.data.labelled_frames import (
    LabelledScene,
    read_labelled_frames,
    render_street_frames,
)
from semcam_export.data.segmentation_dataset import SegmentationDataset
from semcam_export.data.video import read_footage
from semcam_export.deployment.weights import load_weights
from semcam_export.losses.segmentation import compute_segmentation_loss
from semcam_export.models.segmenter import SegmenterNet
from semcam_export.training.segmenter import train_segmenter
from semcam_export.training.training_run import TrainingRun


def write_cdnet_directory(directory, frames, invert=False):
    """Write 50 frames, of which numbers 11 to 40 are labelled."""
    for name in ("input", "groundtruth"):
        (directory / name).mkdir(parents=True)
    for number, frame in enumerate(frames[100:150], 1):
        cv2.imwrite(f"{directory}/input/in{number:06d}.jpg", frame.image)
        label = np.where((frame.mask > 0) != invert, 255, 50).astype(np.uint8)
        cv2.imwrite(f"{directory}/groundtruth/gt{number:06d}.png", label)
    (directory / "temporalROI.txt").write_text("11 40\r\n")
    return directory


@pytest.fixture
def scene_directory(tmp_path, street):
    return write_cdnet_directory(tmp_path / "street", street)


def test_read_footage_cdnet_directory_yields_labelled_frames(scene_directory, street):
    frames = list(read_footage(scene_directory))
    assert len(frames) == 30
    assert np.array_equal(frames[0].mask, street[110].mask > 0)


@pytest.mark.usefixtures("_fake_training_clock")
def test_train_segmenter_better_model_is_saved(tmp_path, street):
    # The shipped model scores near zero on inverted labels, so a few steps improve on it.
    scene_directory = write_cdnet_directory(tmp_path / "street", street, invert=True)
    run = TrainingRun([scene_directory], Bundle(), tmp_path / "out", 30, lambda *_: None)
    result = train_segmenter(run, batch_size=4, learning_rate=0.1)
    shipped = Bundle()
    trained = Bundle(tmp_path / "out")
    assert result.is_new_model_kept
    assert result.new_score > result.previous_score
    assert (
        trained.get_model("segmenter").examples_seen
        == shipped.get_model("segmenter").examples_seen + 120
    )
    assert trained.get_model("segmenter").onnx != shipped.get_model("segmenter").onnx
    assert trained.get_model("generator") == shipped.get_model("generator")


@pytest.mark.usefixtures("_fake_training_clock")
def test_train_segmenter_worse_model_is_rejected(tmp_path, scene_directory, street):
    run = TrainingRun([scene_directory], Bundle(), tmp_path / "out", 10, lambda *_: None)
    result = train_segmenter(run, batch_size=4, learning_rate=1.0)
    assert not result.is_new_model_kept
    assert result.new_score < result.previous_score
    assert result.previous_score > 0.85
    assert Bundle(tmp_path / "out").manifest == Bundle().manifest
    assert not list(tmp_path.glob("out/*checkpoint*"))
    segmenter = Segmenter(models=tmp_path / "out")
    *_, mask = (segmenter.apply(frame.image) for frame in street[:150])
    assert compute_change_degree(mask > 0, street[149].mask > 0) < 0.15


def test_segmentation_dataset_mirrored_batch_matches_its_targets(scene_directory):
    model = SegmenterNet()
    load_weights(model, Bundle(), "segmenter")
    frame_lists = [read_labelled_frames(scene_directory), render_street_frames()]
    dataset = SegmentationDataset(list(map(LabelledScene.from_frames, frame_lists)), batch_size=48)
    batches = dataset.generate_batches(np.random.default_rng([0, 0]))
    original, _, _, mirrored = itertools.islice(batches, 4)

    @torch.no_grad()
    def compute_loss(image_batch, target_batch):
        return compute_segmentation_loss(model.predict(*image_batch[:2]), target_batch[2]).item()

    original_loss = compute_loss(original, original)
    assert compute_loss(mirrored, mirrored) == pytest.approx(original_loss, rel=0.15)
    assert compute_loss(original, mirrored) > 3 * original_loss


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda scene: (scene / "temporalROI.txt").unlink(), "has no temporalROI.txt"),
        (lambda scene: (scene / "temporalROI.txt").write_text("60 70"), "none of the 50 frames"),
        (lambda scene: (scene / "input/in000020.jpg").write_text("?"), "cannot be read"),
        (lambda scene: (scene / "groundtruth/gt000020.png").unlink(), "50 frames but 49"),
        (
            lambda scene: cv2.imwrite(f"{scene}/groundtruth/gt000020.png", np.zeros((9, 9), "u1")),
            "differ in size",
        ),
    ],
)
def test_read_labelled_frames_invalid_scene_raises(scene_directory, corrupt, expected_message):
    corrupt(scene_directory)
    with pytest.raises(InputError, match=expected_message):
        read_labelled_frames(scene_directory)
