"""Sleep, reboots, and packets that were never transmitted."""

import itertools
import zlib

import cv2
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam import InputError, Sensor
from semcam.link.profiles import PRESETS
from semcam.sources import Frame, open_source
from semcam.wire.records import Block
from semcam_runtime import Receiver
from support.streams import (
    EMPTY_STREET,
    collect_packets,
    collect_records,
    compute_mask_error,
    compute_mean_difference,
    create_box_frame,
    create_receiver,
    create_timestamps,
    encode_frames,
)

CAR = (100, 130, 150, 160)


@pytest.fixture(scope="module")
def saved_state():
    sensor = Sensor(seed=0)
    encode_frames((create_box_frame(t, CAR) for t in create_timestamps(8)), sensor)
    return sensor.state()


@pytest.mark.parametrize("does_clock_restart", [False, True])
@pytest.mark.parametrize("uses_segmenter", [False, True])
def test_restore_fifty_times_resends_no_background_and_keeps_ids(
    street, does_clock_restart, uses_segmenter
):
    def create_car_frame(t, x):
        car = street[140].image[165:190, 150:230] // 2
        image, _, mask = create_box_frame(t, (x, 130, x + 80, 155))
        if x > -80:
            image[130:155, max(x, 0) : x + 80] = car[:, max(-x, 0) :]
        return Frame(image, t, None if uses_segmenter else mask)

    sensor = Sensor(seed=0)
    arrival_frames = (
        create_car_frame(t, round(min(max(60 * t - 440, -80), 100))) for t in create_timestamps(30)
    )
    receiver = create_receiver(collect_packets(encode_frames(arrival_frames, sensor)))
    before = receiver.render(29.9)
    packets = []
    assert len(before.objects) == 1
    for boot in range(1, 51):
        sensor = Sensor(state=sensor.state(), seed=0)
        start_s = 0 if does_clock_restart else 600 * boot
        wake_packets = collect_packets(
            encode_frames(
                (create_car_frame(t, 100) for t in create_timestamps(0.3, start_s=start_s)), sensor
            )
        )
        packets += wake_packets + sensor.sleep(600)
        for packet in wake_packets:
            receiver.feed(packet)
        scene = receiver.render(start_s + 0.2)
        assert [item.id for item in scene.objects] == [before.objects[0].id]
    assert compute_mean_difference(scene.image, before.image) < 1
    # Awake for 10 s in all, it has accrued as few repeats as a sensor that never slept.
    assert len(collect_records(packets, Block)) <= 3


def test_restore_new_object_gets_unused_id(saved_state):
    stream = encode_frames(
        [create_box_frame(t, CAR, (9, 9, 40, 40)) for t in create_timestamps(1, start_s=9)],
        Sensor(state=saved_state),
    )
    assert [item.id for item in create_receiver(collect_packets(stream)).objects(9.9)] == [2, 1]


def test_restore_partly_sent_background_resumes():
    options = {"link": "iridium"}
    packets = []
    state = None
    for boot in range(30):
        sensor = Sensor(**options, state=state)
        packets += collect_packets(
            encode_frames(map(create_box_frame, create_timestamps(1, 2, start_s=60 * boot)), sensor)
        )
        packets += sensor.sleep(59)
        state = sensor.state()
    indices = [block.index for block in collect_records(packets, Block)]
    assert set(indices) == set(range(320))
    assert len(indices) < 330


def test_restore_changed_scene_in_short_wakes_is_sent(saved_state):
    snowy_image = create_box_frame(0, (32, 208, 96, 240), color=(250, 250, 250)).image
    state = saved_state
    packets = collect_packets(encode_frames(create_box_frame(t, CAR) for t in create_timestamps(8)))
    for boot in range(1, 12):
        sensor = Sensor(state=state)
        packets += sensor.push(*create_box_frame(600 * boot, CAR, background=snowy_image))
        state = sensor.state()
    assert (
        compute_mean_difference(
            create_receiver(packets).render(6600).image[208:, 32:96], snowy_image[208:, 32:96]
        )
        < 8
    )


@given(st.integers(0), st.integers(0, 9), st.binary(max_size=4))
def test_restore_damaged_state_equals_new_sensor(saved_state, offset, length, random_bytes):
    offset %= len(saved_state)
    for state in (
        saved_state[:offset] + random_bytes + saved_state[offset + length :],
        saved_state[:offset],
        random_bytes,
    ):
        sensor = Sensor(state=state, seed=1)
        assert sensor.restored == (state == saved_state)
    assert sensor.push(EMPTY_STREET, 0) == Sensor(seed=1).push(EMPTY_STREET, 0)


def test_restore_new_privacy_zone_discards_saved_images(saved_state):
    sensor = Sensor(state=saved_state, privacy=[(0, 0, 1, 0.5)])
    stream = encode_frames(
        (create_box_frame(t, CAR) for t in create_timestamps(120, 2, start_s=9)), sensor
    )
    image = create_receiver(collect_packets(stream)).render(128).image
    assert compute_mean_difference(image[:100], 128) < 2


def test_restore_other_frame_size_starts_new_view(saved_state):
    large = cv2.resize(EMPTY_STREET, (480, 360))
    stream = encode_frames(
        (Frame(large, t) for t in create_timestamps(8, start_s=9)), Sensor(state=saved_state)
    )
    assert (
        compute_mean_difference(create_receiver(collect_packets(stream)).render(16.9).image, large)
        < 4
    )


def test_unsent_packets_are_replaced_without_backlog(street):
    sensor = Sensor(seed=0)
    stream = []
    for frame in street[:400]:
        packets = sensor.push(*frame)
        if 1 < frame.timestamp_s < 9:
            for packet in packets:
                sensor.unsent(packet)
        else:
            stream.append((frame.timestamp_s, packets))
    assert compute_mask_error(street[235:260], stream) < 0.12
    assert (
        compute_mean_difference(
            create_receiver(collect_packets(stream)).render(30).image, EMPTY_STREET
        )
        < 4
    )


def test_unsent_departure_is_sent_again():
    sensor = Sensor(seed=0)
    packets = []
    for t in create_timestamps(60, 5):
        boxes = [CAR] if t < 40 else []
        for packet in sensor.push(*create_box_frame(t, *boxes)):
            if 40 <= t < 50:
                sensor.unsent(packet)
            else:
                packets.append(packet)
    assert [len(create_receiver(packets).objects(t)) for t in (49, 51)] == [1, 0]


def test_unsent_sleep_is_announced_again():
    sensor = Sensor(seed=0)
    packets = collect_packets(
        encode_frames(map(create_box_frame, create_timestamps(20, 1)), sensor)
    )
    for packet in sensor.sleep(600):
        sensor.unsent(packet)
    assert create_receiver(packets + sensor.tick(20)).render(500).status == "asleep"


def test_unsent_unknown_packet_is_ignored(street):
    sensor = Sensor(seed=0)
    sensor.unsent(b"junk")
    with pytest.raises(InputError, match="bytes, not list"):
        sensor.unsent([b"junk"])
    assert encode_frames(street[:30], sensor) == encode_frames(street[:30])


@pytest.mark.parametrize("link", PRESETS)
@pytest.mark.parametrize("frame_count", [1, 6])
def test_sleep_after_short_wake_reports_objects_and_sleep(link, frame_count):
    receiver = Receiver()
    state = None
    for boot in range(4):
        sensor = Sensor(link=link, state=state)
        start_s = 3600 * boot
        stream = encode_frames(
            (create_box_frame(t, CAR) for t in create_timestamps(frame_count / 4, 4, start_s)),
            sensor,
        )
        for packet in collect_packets(stream) + sensor.sleep(3598):
            receiver.feed(packet)
        state = sensor.state()
        if boot:
            assert len(receiver.objects(start_s + 2)) == 1
            assert receiver.render(start_s + 3500).status == "asleep"


@pytest.mark.parametrize(
    "options",
    [{"link": link} for link in PRESETS if "lorawan" not in link or "private" in link]
    + [{"bitrate": 60, "mtu": 18}],
)
def test_sleep_without_tokens_is_announced_by_later_tick(street, options):
    sensor = Sensor(**options)
    packets = collect_packets(encode_frames(street[:70], sensor))
    now_s = 2.76
    notice = sensor.sleep(1000)
    while not notice:
        notice = sensor.tick(now_s := now_s + 1)
    assert now_s < 310
    assert create_receiver(packets + notice).render(1000).status == "asleep"


def test_restore_sleep_duration_is_not_a_frame_interval(saved_state):
    sensor = Sensor(state=saved_state)
    receiver = create_receiver(sensor.push(*create_box_frame(3600, CAR)))
    assert (receiver.render(3630).status, receiver.objects(3630)) == ("lost", [])


def test_state_with_numpy_options_restores():
    sensor = Sensor(bitrate=np.int16(20_000), daily_bytes=np.float32(1e6), heartbeat=np.uint8(200))
    encode_frames(map(create_box_frame, create_timestamps(1)), sensor)
    assert Sensor(state=sensor.state()).restored


def test_restore_shaking_camera_keeps_background(real_scenes):
    frames = iter(open_source(real_scenes / "traffic/video.mp4"))
    sensor = Sensor()
    packets = []
    initial_blocks = collect_records(
        collect_packets(encode_frames(itertools.islice(frames, 600), sensor)), Block
    )
    for boot, frame in enumerate(itertools.islice(frames, 0, 950, 19), 1):
        sensor = Sensor(state=sensor.state())
        packets += sensor.push(frame.image, 600 * boot) + sensor.sleep(600)
    assert len(collect_records(packets, Block)) < len(initial_blocks)


def test_state_encoder_fields_have_released_stored_names(saved_state):
    body = saved_state.removeprefix(b"semcam state 1\n")[4:]
    encoder = msgspec.msgpack.decode(zlib.decompress(body))["encoder"]
    assert list(encoder) == ["epoch", "view", "caps", "bursts", "background"]
    size, is_burst_allowed, age_s, blocks, *per_block, means, sent_means, tokens = encoder[
        "background"
    ]
    assert (size, is_burst_allowed, age_s) == ([320, 240], True, pytest.approx(7.9))
    assert list(blocks[0]) == ["index", "patch"]
    assert list(blocks[0]["patch"]) == ["coarseness", "means", "details"]
    assert [type(values[0]) for values in per_block] == [bool, float, int]
    assert (len(means), len(sent_means), len(tokens)) == (320 * 48, 320 * 48, 3)
