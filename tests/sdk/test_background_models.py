"""The stabilizer, both background models and the view-change detector."""

import cv2
import numpy as np
import pytest

from semcam.imaging.cells import compute_cell_means
from semcam.perception.background.config import RunningAverageConfig, ViewChangeConfig
from semcam.perception.background.running_average import RunningAverageBackground
from semcam.perception.background.stabilizer import Stabilizer
from semcam.perception.background.temporal_median import compute_masked_median
from semcam.perception.background.view_change import ViewChangeDetector

SIZE = (160, 120)
FULL_MASK = np.full((120, 160), 255, np.uint8)
OBJECT_AREA = np.s_[40:70, 50:100]


def create_texture(seed):
    noise = np.random.default_rng(seed).integers(30, 220, (20, 27, 3), np.uint8)
    return cv2.resize(noise, SIZE)


SCENE = create_texture(seed=0)
SCENE_WITH_OBJECT = SCENE.copy()
SCENE_WITH_OBJECT[OBJECT_AREA] = 255
OBJECT_MASK = np.zeros_like(FULL_MASK)
OBJECT_MASK[OBJECT_AREA] = 255


@pytest.fixture
def stabilizer():
    stabilizer = Stabilizer(SIZE)
    stabilizer.set_reference_frame(SCENE, FULL_MASK)
    return stabilizer


@pytest.fixture
def view_change_detector():
    cells = compute_cell_means(SCENE)
    detector = ViewChangeDetector(cells, ViewChangeConfig())
    for _ in range(10):
        detector.update_reliability(cells, cells, compute_cell_means(FULL_MASK), elapsed_s=1)
    return detector


def test_stabilizer_shifted_frame_restores_reference(stabilizer):
    shifted = np.roll(SCENE, (2, 3), (0, 1))
    assert stabilizer.estimate_motion(shifted)
    assert stabilizer.offset_fraction == pytest.approx(3 / 160, rel=0.1)
    assert cv2.absdiff(stabilizer.stabilize_image(shifted), SCENE)[5:-5, 5:-5].mean() < 1


def test_stabilizer_new_object_reports_no_camera_motion(stabilizer):
    frame = SCENE.copy()
    frame[OBJECT_AREA] = create_texture(seed=1)[OBJECT_AREA]
    assert not stabilizer.estimate_motion(frame)
    assert stabilizer.is_locked
    assert stabilizer.stabilize_image(frame) is frame


@pytest.mark.parametrize(
    ("background_mask", "expected"), [(FULL_MASK, SCENE_WITH_OBJECT), (~OBJECT_MASK, SCENE)]
)
def test_running_average_static_object_is_absorbed_unless_masked(background_mask, expected):
    background = RunningAverageBackground(SCENE, RunningAverageConfig())
    for _ in range(20):
        background.update(SCENE_WITH_OBJECT, background_mask, elapsed_s=0.25)
    assert cv2.absdiff(background.image, expected).max() <= 1


@pytest.mark.parametrize(("frame", "expected"), [(SCENE // 2, True), (SCENE_WITH_OBJECT, False)])
def test_running_average_compensates_exposure_step_but_not_object(frame, expected):
    background = RunningAverageBackground(SCENE, RunningAverageConfig())
    cells = compute_cell_means(frame)
    assert background.compensate_illumination(cells, compute_cell_means(FULL_MASK)) == expected
    assert cv2.absdiff(background.image, frame if expected else SCENE).mean() < 1


def test_running_average_edge_contrast_is_high_for_object_and_low_for_ghost():
    empty = RunningAverageBackground(SCENE, RunningAverageConfig())
    occupied = RunningAverageBackground(SCENE_WITH_OBJECT, RunningAverageConfig())
    assert empty.compute_edge_contrast_ratio(SCENE_WITH_OBJECT, OBJECT_MASK) > 2
    assert empty.compute_edge_contrast_ratio(SCENE, OBJECT_MASK) == 1
    assert occupied.compute_edge_contrast_ratio(SCENE, OBJECT_MASK) < 0.5


def test_masked_median_mostly_masked_object_is_excluded():
    samples = [(SCENE_WITH_OBJECT, OBJECT_MASK)] * 4 + [(SCENE, ~FULL_MASK)]
    median, counts = compute_masked_median(samples)
    assert np.array_equal(median, SCENE)
    assert np.array_equal(counts, np.where(OBJECT_MASK, 1, 5))


@pytest.mark.parametrize(
    ("frame", "expected"), [(SCENE // 3, True), (create_texture(seed=1), False)]
)
def test_view_change_detector_accepts_darker_scene_and_rejects_other_scene(
    view_change_detector, frame, expected
):
    cells = map(compute_cell_means, (SCENE, frame, FULL_MASK))
    assert view_change_detector.is_same_view(*cells) == expected


@pytest.mark.parametrize(
    ("create_frame", "expected_s"),
    [(lambda _: SCENE, 0.5), (create_texture, 4), (lambda _: np.zeros_like(SCENE), 10)],
    ids=["settled", "moving", "blank"],
)
def test_view_change_detector_mismatch_changes_view_after_timeout(
    view_change_detector, create_frame, expected_s
):
    for index in range(round(expected_s / 0.25)):
        assert not view_change_detector.has_view_changed
        view_change_detector.record_mismatch(compute_cell_means(create_frame(index)), 0.25)
    assert view_change_detector.has_view_changed
