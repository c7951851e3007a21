"""The predictors and policies, and the guards around them."""

import numpy as np
import pytest

from semcam import InputError, PeriodicPolicy, Sensor, ThresholdPolicy
from semcam.channel import Drift, Radio
from semcam.encoder.policy import Action, PolicyObservation
from semcam.imaging.masks import compute_change_degree
from semcam.wire.records import Motion
from semcam_runtime import Receiver
from support.streams import (
    collect_packets,
    collect_records,
    compute_bitrate,
    compute_mask_error,
    create_box_frame,
    create_receiver,
    create_timestamps,
    encode_frames,
)


class HoldPolicy:
    def decide(self, observations):
        return [Action.HOLD] * len(observations)


def create_approach_frame(t):
    """Return a frame of cars that approach the camera at constant speed, one every 4 s."""
    scale = 1 / (5 - t % 4)
    x = 150 + 60 * scale
    y = 20 + 150 * scale
    width = 70 * scale
    height = 55 * scale
    boxes = [(x, y, x + width, y + height)] if t % 4 < 3.8 else []
    return create_box_frame(t, *boxes)


def test_predictor_learned_beats_constant_velocity_under_perspective():
    frames = [create_approach_frame(t) for t in create_timestamps(16, 20)]

    def compute_error(predictor):
        sensor = Sensor(predictor=predictor, policy=HoldPolicy(), max_error=1, seed=0)
        return compute_mask_error(frames[::2], encode_frames(frames, sensor))

    assert compute_error("learned") < 0.7 * compute_error("constant-velocity")


def test_receiver_uses_predictor_named_in_stream():
    frames = [create_approach_frame(t) for t in create_timestamps(2.5, 20)]

    def compute_acceleration(predictor):
        receiver = create_receiver(
            collect_packets(encode_frames(frames, Sensor(predictor=predictor)))
        )
        return np.diff([receiver.objects(t)[0].box[3] for t in (2.5, 2.9, 3.3)], 2)[0]

    assert compute_acceleration("constant velocity") == pytest.approx(0, abs=1e-6)
    assert compute_acceleration("learned") > 1


def test_sensor_leaving_object_keeps_size_past_border():
    frames = [
        create_box_frame(t, (200 - 50 * t, 90, 280 - 50 * t, 130))
        for t in create_timestamps(5.3, 20)
    ]
    stream = encode_frames(frames, Sensor(policy=PeriodicPolicy(0.2)))
    (*_, motion) = collect_records(collect_packets(stream, stop_s=5), Motion)
    assert motion.x.start < 0
    assert motion.x.length / 2**motion.x.level == pytest.approx(80 / 320, abs=0.02)
    assert compute_mask_error(frames[80:], stream) < 0.1


@pytest.mark.parametrize("max_error", [0.2, 0.35])
def test_guards_hold_policy_keeps_error_within_max_error(max_error):
    rng = np.random.default_rng(0)
    sensor = Sensor(policy=HoldPolicy(), max_error=max_error)
    receiver = Receiver()
    errors = []
    for t, (x, y) in zip(
        create_timestamps(30, 4), rng.normal(0, 5, (120, 2)).cumsum(0) + 110, strict=True
    ):
        frame = create_box_frame(t, (x, y, x + 50, y + 40))
        for packet in sensor.push(*frame):
            receiver.feed(packet)
        errors.append(compute_change_degree(receiver.render(t).mask, frame.mask > 0))
    assert 0.7 * max_error < max(errors) <= max_error + 0.03  # the sensor compares maps at 32x32


@pytest.mark.parametrize("policy", [HoldPolicy(), "k-sac", "threshold", "periodic"])
def test_guards_fading_channel_sends_arrivals_and_departures_immediately(policy):
    sensor = Sensor(policy=policy)
    receiver = Receiver()
    for t in create_timestamps(14, 4):
        sensor.report_link(snr_db=20 if t < 10 else 0)
        boxes = [(20, 100, 200, 200)]
        if 11 <= t < 12:
            boxes.append((290, 20, 298, 30))
        for packet in sensor.push(*create_box_frame(t, *boxes)):
            receiver.feed(packet)
        assert len(receiver.objects(t)) == len(boxes)


@pytest.mark.parametrize("policy", ["k-sac", ThresholdPolicy()])
def test_sensor_higher_fidelity_trades_bits_for_accuracy(street, policy):
    streams = [encode_frames(street, Sensor(policy=policy, fidelity=f, seed=0)) for f in (0.2, 5)]
    assert compute_bitrate(streams[0], 8) < 0.9 * compute_bitrate(streams[1], 8)
    assert compute_mask_error(street[200::5], streams[0]) > compute_mask_error(
        street[200::5], streams[1]
    )


def test_periodic_policy_sends_motions_at_its_interval():
    frames = [
        create_box_frame(t, (20 + 9 * t, 90, 70 + 9 * t, 120)) for t in create_timestamps(20, 4)
    ]
    stream = encode_frames(frames, Sensor(policy=PeriodicPolicy(motion_s=0.5)))
    assert len(collect_records(collect_packets(stream, 10), Motion)) == 20


def test_k_sac_reported_snr_lowers_energy(street):
    def compute_energy_j(is_reported, seed):
        sensor = Sensor(fidelity=3, seed=0)
        total_j = 0
        gains_db = Drift().gains_db(np.random.default_rng(seed), [f.timestamp_s for f in street])
        for frame, gain_db in zip(street, gains_db, strict=True):
            sensor.report_link(snr_db=12 + gain_db if is_reported else 12)
            bits = 8 * sum(map(len, sensor.push(*frame)))
            if frame.timestamp_s > 12:
                total_j += Radio().radiated_j(bits, gain_db)
        return total_j

    unreported_j = sum(compute_energy_j(False, seed) for seed in range(3))
    reported_j = sum(compute_energy_j(True, seed) for seed in range(3))
    assert reported_j < 0.8 * unreported_j


def test_sensor_invalid_snr_or_policy_names_the_parameter():
    with pytest.raises(InputError, match="snr_db"):
        Sensor().report_link(snr_db=float("nan"))
    with pytest.raises(InputError, match="motion_s"):
        PeriodicPolicy(motion_s=0)


def test_policy_observation_fields_match_trained_column_order():
    assert " ".join(PolicyObservation._fields) == (
        "motion_age_s shape_bits change_degree previous_change_degree oldest_change_degree gain_db "
        "error error_after_motion error_after_shape previous_error fill_ratio importance "
        "shape_age_s shape_drift age_s time_to_refresh_s time_to_exit_s normalized_speed "
        "velocity_error aspect_ratio packet_scheduled object_count"
    )


@pytest.mark.parametrize(
    ("motion", "shape", "expected_logit_index"),
    [(0.6, 0.6, 0), (1, 0.6, 1), (0.8, 0.6, 2), (0, 1, 3), (1, 0.7, 3), (0, 0.8, 4)],
)
def test_action_from_urgency_returns_expected_logit_index(motion, shape, expected_logit_index):
    assert Action.from_urgency(motion=motion, shape=shape) == expected_logit_index
