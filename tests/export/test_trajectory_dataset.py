"""The trajectory predictor's samples and loss."""

import numpy as np
import pytest

pytest.importorskip("torch", reason="training needs the train extra")

import torch

from semcam.perception.segmentation.regions import find_connected_regions
from semcam.stream.prediction import KNOTS_S
from semcam_export.data.track_dataset import RecordedTrack, TrackedFrame
from semcam_export.data.trajectory_dataset import TrajectoryDataset
from semcam_export.losses.trajectory import compute_path_error

FRAME_SIZE = (200, 40)
FPS = 10


@pytest.fixture(scope="module")
def batch():
    """Samples of a square that moves right by one pixel in each frame."""
    speed = FPS / FRAME_SIZE[0]
    clip = []
    for index in range(150):
        labels = np.zeros(FRAME_SIZE[::-1], np.uint8)
        labels[10:20, 10 + index : 20 + index] = 255
        (region,) = find_connected_regions(labels, 1)
        track = RecordedTrack(1, "vehicle", region, (speed, 0, speed, 0), 0, False)
        clip.append(TrackedFrame(index / FPS, FRAME_SIZE, [track]))
    return TrajectoryDataset([clip], [1]).sample_batch(np.random.default_rng(0), 64)


def test_sample_batch_constant_velocity_future_matches_extrapolation(batch):
    latest = batch.current_history[:, :1]
    horizons_s = latest.new_tensor(KNOTS_S[1:])[:, None]
    expected = latest[..., :4] + latest[..., 4:8] * horizons_s
    is_known = batch.is_future_known.bool()
    assert set(latest[:, 0, 4].sign().tolist()) == {-1, 1}
    assert 0.5 < batch.is_future_known.mean() < 1
    torch.testing.assert_close(batch.future_boxes[is_known], expected[is_known])


def test_compute_path_error_unknown_future_is_ignored(batch):
    boxes = batch.future_boxes.clone()
    boxes[batch.is_future_known == 0] = 0
    assert compute_path_error(boxes, batch) == 0
    # A shift by 0.15 widths moves two edges by one noise floor each.
    boxes[..., 0] += 0.15 * boxes[..., 2]
    assert compute_path_error(boxes, batch).item() == pytest.approx(np.log(3), rel=1e-3)
