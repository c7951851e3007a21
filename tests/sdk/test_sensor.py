"""What a sensor sends, as a receiver on a clean link sees it."""

import cv2
import numpy as np
import pytest

from semcam import InputError, Sensor, ThresholdPolicy
from semcam.sources import Frame
from semcam.sources.synthetic import Street
from semcam.wire.records import Block, Motion
from support.streams import (
    EMPTY_STREET,
    collect_packets,
    collect_records,
    compute_bitrate,
    compute_mask_error,
    compute_mean_difference,
    create_box_frame,
    create_receiver,
    create_timestamps,
    encode_frames,
)


def shift_timestamps(frames, offset_s):
    return [frame._replace(timestamp_s=frame.timestamp_s + offset_s) for frame in frames]


def test_sensor_street_scene_stays_below_1500_bits_and_5_packets_per_second(street, street_stream):
    assert sum(map(len, collect_packets(street_stream, stop_s=10))) < 12_000
    assert compute_bitrate(street_stream, 10) < 1500
    assert len(collect_packets(street_stream, 10)) / 14 < 5
    assert compute_mask_error(street[250::10], street_stream) < 0.15


@pytest.mark.parametrize("mtu", [18, 51, 5000])
def test_sensor_any_mtu_is_respected_and_reproduces_scene(street, mtu):
    frames = shift_timestamps(street[:200], 1.8e9)
    stream = encode_frames(frames, Sensor(mtu=mtu, seed=0))
    assert max(map(len, collect_packets(stream))) <= mtu
    assert compute_mask_error(frames[50::10], stream) < 0.15
    scene = create_receiver(collect_packets(stream)).render(frames[-1].timestamp_s)
    assert compute_mean_difference(scene.image, frames[-1].image) < 12


def test_sensor_rate_limited_link_sends_objects_and_background(street):
    stream = encode_frames(street, Sensor(bitrate=1000, seed=0))
    assert compute_mask_error(street[250::10], stream) < 0.25
    blocks = collect_records(collect_packets(stream), Block)
    assert {block.index for block in blocks} >= set(range(20))


def test_sensor_constant_velocity_is_predicted_and_turn_is_sent():
    def create_car_frame(t):
        x = 10 + 20 * t
        y = 60 + 80 * max(t - 8, 0)
        return create_box_frame(t, (x, y, x + 50, y + 30))

    frames = [create_car_frame(t) for t in create_timestamps(9, 20)]
    stream = encode_frames(frames)
    assert len(collect_records(collect_packets(stream, 5, 8), Motion)) <= 6
    (scene_object,) = create_receiver(collect_packets(stream, stop_s=7)).objects(7.3)
    assert scene_object.box == pytest.approx((156, 60, 206, 90), abs=3)
    assert scene_object.velocity == pytest.approx((20, 0), abs=3)
    assert compute_mask_error(frames[-5:], stream) < 0.2


def test_sensor_first_background_sends_base_then_enhancement_layer(street_stream):
    def compute_error(stop_s):
        scene = create_receiver(collect_packets(street_stream, stop_s=stop_s)).render(stop_s + 5.1)
        assert not scene.objects
        return compute_mean_difference(scene.image, EMPTY_STREET)

    assert 5 < compute_error(0.01) < 15
    assert compute_error(8) < 4


def test_sensor_background_change_is_sent_only_if_persistent():
    changed = create_box_frame(0, (32, 208, 80, 232)).image
    frames = [
        Frame(changed if 8 < t < 9 or t > 20 else EMPTY_STREET, t, create_box_frame(t).mask)
        for t in create_timestamps(32)
    ]
    stream = encode_frames(frames)
    for stop_s, expected in ((19, EMPTY_STREET), (32, changed)):
        image = create_receiver(collect_packets(stream, stop_s=stop_s)).render(stop_s).image
        assert compute_mean_difference(image[208:232, 32:80], expected[208:232, 32:80]) < 8


def test_sensor_changing_background_still_refreshes_every_block():
    shaded = create_box_frame(0, (40, 190, 280, 240), color=(90, 90, 90)).image
    stream = encode_frames(
        create_box_frame(
            t, (t * 3, 90, t * 3 + 20, 110), background=shaded if t % 20 > 10 else EMPTY_STREET
        )
        for t in create_timestamps(90, 5)
    )
    blocks = collect_records(collect_packets(stream, 45), Block)
    assert {block.index for block in blocks} >= set(range(20))


def test_sensor_scene_cut_sends_new_background():
    night = EMPTY_STREET[::-1] // 3
    stream = encode_frames(
        Frame(night if t > 10 else EMPTY_STREET, t) for t in create_timestamps(25)
    )
    scene = create_receiver(collect_packets(stream)).render(24.9)
    assert compute_mean_difference(scene.image, night) < 3


def test_sensor_stationary_object_stays_live_at_low_bitrate():
    parked = create_box_frame(0, (100, 130, 150, 160))
    stream = encode_frames(parked._replace(timestamp_s=t) for t in create_timestamps(900, 1))
    assert compute_bitrate(stream, 120) < 45
    receiver = create_receiver([])
    for time_s, packets in stream:
        for packet in packets:
            receiver.feed(packet)
        assert [scene_object.id for scene_object in receiver.objects(time_s)] == [1]
        assert time_s % 50 or receiver.render(time_s).status == "live"


def test_sensor_frame_every_five_seconds_is_blind_and_still_sends_objects():
    stream = encode_frames(
        create_box_frame(t, (10 + t, 100, 60 + t, 130)) for t in create_timestamps(100, 0.2)
    )
    scene = create_receiver(collect_packets(stream)).render(94.9)
    assert (scene.status, len(scene.objects)) == ("blind", 1)


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2BGRA),
        lambda image: image.repeat(2, 1)[:, ::2],
        np.asfortranarray,
        lambda image: np.frombuffer(image.tobytes(), np.uint8).reshape(image.shape),
    ],
)
def test_sensor_any_memory_layout_gives_identical_packets(street, convert):
    converted = (frame._replace(image=convert(frame.image)) for frame in street[:60])
    assert encode_frames(converted) == encode_frames(street[:60])


def test_sensor_reused_buffers_give_identical_packets(street):
    image = street[0].image.copy()
    mask = street[0].mask.copy()

    def copy_into_buffers(frame):
        image[:] = frame.image
        mask[:] = frame.mask
        return Frame(image, frame.timestamp_s, mask)

    assert encode_frames(map(copy_into_buffers, street[:100])) == encode_frames(street[:100])


@pytest.mark.parametrize(
    "shape", [(1, 1), (241, 321), (7, 900, 1), (1278, 718, 3), (4320, 7680, 3)]
)
def test_sensor_any_frame_size_is_rendered_at_that_size(shape):
    frame = np.full(shape, 90, np.uint8)
    sensor = Sensor()
    scene = create_receiver(sensor.push(frame, 0) + sensor.push(frame, 0.3)).render(0.3)
    assert scene.image.shape == (*shape[:2], 3)
    assert scene.mask.shape == shape[:2]
    assert np.abs(scene.image[::50, ::50] - 90.0).max() <= 2


@pytest.mark.parametrize("origin", [-500.0, 163.0, 1_798_000_000.123])
def test_sensor_any_time_origin_gives_same_box(origin):
    frames = [
        create_box_frame(origin + t, (20 + 40 * t, 50, 60 + 40 * t, 80))
        for t in create_timestamps(4)
    ]
    (scene_object,) = create_receiver(collect_packets(encode_frames(frames))).objects(origin + 3.5)
    assert scene_object.box == pytest.approx((160, 50, 200, 80), abs=3)


@pytest.mark.parametrize("jump_s", [-1.7e9, -30, 100, 1.7e9])
def test_sensor_clock_jump_continues_without_new_background(street, jump_s):
    frames = street[:201] + shift_timestamps(street[201:300], jump_s)
    stream = encode_frames(frames)
    assert compute_mask_error(frames[225::10], stream) < 0.15
    assert len(collect_records(collect_packets(stream[201:]), Block)) < 40


def test_sensor_frame_size_change_continues_at_new_size(street):
    portrait = shift_timestamps(Street((181, 321), seconds=6), 4)
    stream = encode_frames(street[:100] + portrait)
    assert compute_mask_error(portrait[100::10], stream) < 0.2
    assert create_receiver(collect_packets(stream)).render(3.0).image.shape == (240, 320, 3)


def test_sensor_ticks_then_sleep_is_blind_then_asleep_then_lost():
    sensor = Sensor(seed=0)
    assert sensor.tick(0) == sensor.sleep(5) == []
    packets = sensor.push(EMPTY_STREET, 0) + [p for t in range(1, 100) for p in sensor.tick(t)]
    receiver = create_receiver(packets + sensor.sleep(600))
    statuses = [receiver.render(t).status for t in (50, 98, 100, 700, 730)]
    assert statuses == ["blind", "blind", "asleep", "asleep", "lost"]
    for packet in sensor.push(EMPTY_STREET, 699):
        receiver.feed(packet)
    assert receiver.render(700).status == "live"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((None, 1), "numpy array, not NoneType"),
        ((EMPTY_STREET / 255, 1), "uint8, not float64"),
        ((EMPTY_STREET.transpose(2, 0, 1), 1), "height x width"),
        ((EMPTY_STREET[:0], 1), "320x0"),
        ((np.zeros((2, 9000), np.uint8), 1), "9000x2"),
        ((EMPTY_STREET, "1"), "number of seconds"),
        ((EMPTY_STREET, float("nan")), "in seconds"),
        ((EMPTY_STREET, 1.8e12), "in seconds"),
        ((EMPTY_STREET, 500, np.zeros((240, 320))), "bool or integer"),
        ((EMPTY_STREET, 500, np.zeros((320, 240), bool)), "frame's shape"),
        ((EMPTY_STREET, 500, None, {1: "person"}), "no mask"),
        ((EMPTY_STREET, 500, np.zeros((240, 320), int), ["person"]), "dict by instance id"),
        ((EMPTY_STREET, 500, np.zeros((240, 320), int), {"1": "person"}), "instance ids"),
        ((EMPTY_STREET, 500, np.zeros((240, 320), int), {1: "car"}), "not 'car'"),
    ],
)
def test_sensor_invalid_input_raises_and_leaves_state_unchanged(street, arguments, cause):
    sensor = Sensor(seed=0)
    stream = encode_frames(street[:20], sensor)
    with pytest.raises(InputError, match=cause):
        sensor.push(*arguments)
    assert stream + encode_frames(street[20:40], sensor) == encode_frames(street[:40])


@pytest.mark.parametrize(
    "options",
    [
        {"mtu": 17},
        {"mtu": 52, "link": "lorawan"},
        {"bitrate": 0},
        {"bitrate": "500"},
        {"packet_rate": float("nan")},
        {"daily_bytes": 300},
        {"heartbeat": 0},
        {"sensing_rate": 0},
        {"link": "wifi"},
        {"policy": "best"},
        {"policy": ThresholdPolicy},
        {"predictor": "psychic"},
        {"fidelity": 0},
        {"max_error": 2},
        {"state": "saved"},
    ],
)
def test_sensor_invalid_option_raises_with_its_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Sensor(**options)


@pytest.mark.parametrize("stride", [1, 5, 12])
def test_sensor_ticks_between_frames_keep_accuracy_and_packet_rate(street, stride):
    sensor = Sensor(seed=0)
    stream = []
    frames = street[:300:stride]
    for frame in frames:
        stream.append((frame.timestamp_s, sensor.push(*frame)))
        stream += [
            (t, sensor.tick(t)) for t in create_timestamps(stride / 25, 100, frame.timestamp_s)[1:]
        ]
    assert compute_mask_error(frames[len(frames) // 2 :], stream) < 0.15
    assert len(collect_packets(stream, 8)) / 4 <= 5


def test_sensor_idle_scene_sends_within_each_heartbeat():
    stream = encode_frames(
        (Frame(EMPTY_STREET, t) for t in create_timestamps(60)), Sensor(heartbeat=3)
    )
    assert 2.5 < np.diff([time_s for time_s, packets in stream if packets]).max() <= 3
