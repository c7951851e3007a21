"""The object encoder and its guards, through `Encoder.plan` and `Encoder.commit`."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from semcam import LinkProfile, ThresholdPolicy
from semcam.encoder.config import EncoderConfig, EncoderEngines
from semcam.encoder.encoder import Encoder
from semcam.encoder.objects import guards
from semcam.encoder.objects.config import GuardConfig
from semcam.encoder.objects.distortion import Distortions
from semcam.encoder.policy import Action
from semcam.inference.loader import open_bundle
from semcam.perception.pipeline import Observation
from semcam.perception.segmentation.regions import Region
from semcam.wire.records import Appearance, Departure, Motion, ObjectRecord, ShapeUpdate
from support.streams import collect_records

FRAME_SIZE = (64, 48)
IMAGE = np.full((48, 64, 3), 128, np.uint8)
STEP_S = 0.25


class EncoderDriver:
    """Shows an encoder one track, which moves one pixel in each step."""

    def __init__(self):
        engines = EncoderEngines.load(open_bundle(), "constant-velocity")
        config = EncoderConfig(link=LinkProfile(), policy=ThresholdPolicy(), engines=engines)
        self.encoder = Encoder(config, random.Random(0))
        self.step_count = 0

    def plan(self, is_visible=True, offset=0):
        self.step_count += 1
        speed = 1 / 64 / STEP_S
        mask = np.full((12, 16), 255, np.uint8)
        track = SimpleNamespace(
            id=7,
            kind="vehicle",
            whole=Region.from_mask(mask, 4 + self.step_count + offset, 20, FRAME_SIZE),
            velocity=(speed, 0, speed, 0),
            unseen_s=0,
            widening=False,
        )
        tracks = [track] if is_visible else []
        self.encoder.advance(STEP_S)
        self.encoder.observe(Observation(FRAME_SIZE, 0, lambda: IMAGE, IMAGE, tracks))
        return self.encoder.plan(self.step_count * STEP_S)

    def step(self, action=Action.HOLD, **options):
        plan = self.plan(**options)
        return self.encoder.commit(plan, [action] * len(plan.object_ids))


def get_record_classes(result):
    return [type(record) for record in collect_records(result.packets, ObjectRecord)]


@pytest.fixture
def driver():
    """A driver whose object was sent one step ago and has no repeat due."""
    driver = EncoderDriver()
    for _ in range(6):
        driver.step()
    driver.step(Action.MOTION)
    return driver


def test_plan_arrival_bypasses_policy_and_sends_all_records():
    driver = EncoderDriver()
    plan = driver.plan()
    assert plan.observations == ()
    result = driver.encoder.commit(plan, [])
    assert get_record_classes(result) == [Motion, ShapeUpdate, Appearance]


def test_plan_predicted_object_reports_age_speed_and_low_error(driver):
    plan = driver.plan()
    (observation,) = plan.observations
    assert plan.object_ids == (7,)
    assert observation.motion_age_s == STEP_S
    assert observation.normalized_speed == pytest.approx(4 / 16)
    assert observation.aspect_ratio == pytest.approx(12 / 16)
    assert observation.error < 0.1


@pytest.mark.parametrize(
    ("action", "expected_classes"),
    [(Action.HOLD, []), (Action.MOTION, [Motion]), (Action.SHAPE, [Motion, ShapeUpdate])],
)
def test_commit_action_sends_and_attributes_its_records(driver, action, expected_classes):
    result = driver.step(action)
    assert get_record_classes(result) == expected_classes
    for record_class in (Motion, ShapeUpdate):
        bits = result.count_object_bits(record_class)
        assert list(bits) == ([7] if record_class in expected_classes else [])
        assert all(8 < count < 8 * len(result.packets[0]) for count in bits.values())


def test_commit_wrong_action_count_raises(driver):
    with pytest.raises(ValueError, match="shorter"):
        driver.encoder.commit(driver.plan(), [])


def test_commit_error_above_bound_overrules_hold(driver):
    result = driver.step(Action.HOLD, offset=12)
    assert get_record_classes(result) == [Motion]
    assert result.triggering_ids == (7,)


def test_commit_vanished_object_repeats_departure_six_times(driver):
    results = [driver.step(is_visible=False) for _ in range(16)]
    assert get_record_classes(results[0]) == [Departure]
    assert [item for result in results for item in get_record_classes(result)] == [Departure] * 6


def test_roll_back_shape_is_sent_again_in_next_slot(driver):
    (packet,) = driver.step(Action.SHAPE).packets
    driver.encoder.roll_back_packet(packet)
    assert get_record_classes(driver.step(Action.HOLD)) == [Motion, ShapeUpdate]


@pytest.mark.parametrize(
    ("errors", "expected_action"),
    [
        ((0.3, 0.1, 0.1), Action.HOLD),
        ((0.5, 0.1, 0.1), Action.MOTION),
        ((0.5, 0.32, 0.1), Action.SHAPE),
        ((0.5, 0.48, 0.47), Action.HOLD),
    ],
)
def test_error_bound_guard_selects_cheapest_effective_action(errors, expected_action):
    distortions = Distortions(*errors, since_sent=0)
    assert guards.select_error_bound_action(distortions, 0.35, GuardConfig()) == expected_action
