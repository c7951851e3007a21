"""The receiver under loss, reordering, restarts and damaged packets."""

import contextlib
import gc
import random
import time
import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semcam import PacketError, Sensor
from semcam.link.simulator import LinkModel, LinkSimulator
from semcam.sources import Frame
from semcam.stream.object_history import MAX_RECORDS
from semcam.stream.prediction import Predictor
from semcam.stream.reassembler import StreamReassembler
from semcam.wire.records import Departure, Header, StreamParameters
from semcam_bench.evaluations.quality import LOSSY_LINK, compute_mask_iou
from semcam_runtime import Receiver
from semcam_runtime.playback.simulation import transmit_packets
from support.strategies import build_packet, headers, records
from support.streams import (
    EMPTY_STREET,
    collect_packets,
    compute_mean_difference,
    create_box_frame,
    create_receiver,
    create_timestamps,
    encode_frames,
)


def receive_over_link(link, stream):
    """Yield each frame's time, and a receiver with the packets that have arrived by then."""
    receiver = Receiver()
    for time_s, packets in stream:
        transmit_packets(packets, link, receiver, time_s)
        yield time_s, receiver


def test_render_before_first_packet_returns_none(street_stream):
    receiver = Receiver()
    assert (receiver.render(), receiver.render(0), receiver.objects(0)) == (None, None, [])
    assert create_receiver(collect_packets(street_stream, 10)).render(5) is None


def test_receiver_lossy_link_keeps_mask_iou_near_clean(street, street_stream):
    true_masks = {index: (street[index].mask > 0) * 255 for index in range(250, 600, 5)}
    clean = compute_mask_iou(street_stream, true_masks, LinkModel())
    lossy = [compute_mask_iou(street_stream, true_masks, LOSSY_LINK, seed) for seed in range(8)]
    assert clean > 0.75
    assert np.mean(lossy) > clean - 0.15


@pytest.mark.parametrize("speed", [0, 8])
def test_objects_lossy_link_departed_object_expires_in_three_seconds(speed):
    frames = [
        create_box_frame(t, (20 + speed * t, 90, 70 + speed * t, 120))
        if t < 20
        else create_box_frame(t)
        for t in create_timestamps(24)
    ]
    stream = encode_frames(frames)
    detection_count = 0
    for seed in range(20):
        for time_s, receiver in receive_over_link(
            LinkSimulator(LOSSY_LINK, random.Random(seed)), stream
        ):
            if time_s == 19.5:
                detection_count += len(receiver.objects(time_s))
            assert time_s < 23 or not receiver.objects(time_s)
    assert detection_count >= 18


def test_render_shuffled_and_repeated_packets_gives_same_image(street_stream):
    packets = collect_packets(street_stream, stop_s=12)
    shuffled = random.Random(0).sample(packets * 2, 2 * len(packets))
    first, second = (create_receiver(order).render(11.5) for order in (packets, shuffled))
    assert first.objects
    assert first.objects == second.objects
    assert np.array_equal(first.image, second.image)


def test_render_after_earlier_renders_gives_same_image(street_stream):
    for time_s, receiver in receive_over_link(
        LinkSimulator(LinkModel(), random.Random(0)), street_stream[:150]
    ):
        scene = receiver.render(time_s)
        image = scene.image.copy()
        scene.image[:] = 0
    assert np.array_equal(
        image, create_receiver(collect_packets(street_stream[:150])).render(time_s).image
    )


@pytest.mark.parametrize("join_s", [9.0, 13.3, 17.7])
def test_receiver_late_join_has_objects_within_five_seconds(street_stream, join_s):
    late = create_receiver(collect_packets(street_stream, join_s, join_s + 5)).render(join_s + 5)
    assert late.objects
    assert late.objects == create_receiver(collect_packets(street_stream, 0, join_s + 5)).objects(
        join_s + 5
    )


@pytest.mark.parametrize(("moving", "wait_s", "fps"), [(True, 60, 5), (False, 600, 1)])
def test_receiver_late_join_gets_base_layer(moving, wait_s, fps):
    frames = (
        create_box_frame(t, (t * 30 % 290, 140, t * 30 % 290 + 20, 150))
        if moving
        else create_box_frame(t)
        for t in create_timestamps(30 + wait_s, fps)
    )
    scene = create_receiver(collect_packets(encode_frames(frames), 30)).render(30 + wait_s)
    assert compute_mean_difference(scene.image, EMPTY_STREET) < 15


def test_receiver_late_join_at_low_bitrate_gets_base_layer():
    large = cv2.resize(EMPTY_STREET, (1280, 720))
    frames = (
        create_box_frame(t, (t * 9, 400, t * 9 + 99, 450), background=large)
        for t in create_timestamps(90, 2)
    )
    stream = encode_frames(frames, Sensor(bitrate=1000, seed=0))
    assert (
        compute_mean_difference(
            create_receiver(collect_packets(stream, 20)).render(90).image, large
        )
        < 16
    )


def test_receiver_sensor_restart_with_stale_packets_follows_new_epoch(street_stream):
    night = EMPTY_STREET // 4
    frames = [
        create_box_frame(t, (20 + 9 * t, 90, 70 + 9 * t, 120), background=night)
        for t in create_timestamps(8)
    ]
    old = collect_packets(street_stream)
    new = collect_packets(encode_frames(frames, Sensor(seed=1)))
    for packets in (old + new, old[:-3] + new + old[-3:] + old[:9], new[:5] + old[:1] + new[5:]):
        scene = create_receiver(packets).render(7.9)
        assert len(scene.objects) == 1
        assert compute_mean_difference(scene.image, frames[-1].image) < 4


def test_render_after_timeout_is_lost_with_no_objects(street_stream):
    receiver = create_receiver(collect_packets(street_stream, stop_s=12))
    assert receiver.render(12).status == "live"
    assert receiver.objects(15.1) == receiver.objects(15.2) != []
    for time_s in (17.1, 1e6):
        scene = receiver.render(time_s)
        assert (scene.status, scene.objects, scene.mask.any()) == ("lost", [], False)


def test_receiver_outage_longer_than_timestamp_wrap_recovers():
    stream = encode_frames(
        create_box_frame(t, (t * 9 % 250, 90, t * 9 % 250 + 50, 120))
        for t in create_timestamps(190, 5)
    )
    receiver = create_receiver(collect_packets(stream, stop_s=10) + collect_packets(stream, 172.3))
    assert receiver.objects(189) == create_receiver(collect_packets(stream)).objects(189) != []


def test_live_timestamp_with_jitter_is_delayed_by_it(street_stream):
    link = LinkSimulator(LinkModel(delay_s=1, jitter_s=2), random.Random(0))
    *_, (now_s, receiver) = receive_over_link(link, street_stream)
    assert 2.5 < now_s - receiver.live_timestamp(now_s) < 3.1


@pytest.mark.parametrize("jump_s", [-30, 2, 30, 700])
def test_live_timestamp_sensor_clock_step_follows_it(jump_s):
    sensor = Sensor(seed=0)
    receiver = Receiver()
    for t in create_timestamps(33, 5):
        frame = create_box_frame(t + jump_s if t > 30 else t, (t * 8, 90, t * 8 + 50, 120))
        for packet in sensor.push(*frame):
            receiver.feed(packet, received_at=1.8e9 + t)
    assert receiver.live_timestamp(1.8e9 + t) == pytest.approx(frame.timestamp_s, abs=0.05)


def test_render_without_timestamp_uses_wall_clock(street_stream):
    for ended_s_ago, status in ((0, "live"), (600, "lost")):
        receiver = Receiver()
        start = time.time() - ended_s_ago - 24
        for time_s, packets in street_stream:
            for packet in packets:
                receiver.feed(packet, received_at=start + time_s)
        assert receiver.render().status == status


@settings(max_examples=300)
@given(st.binary(max_size=300), st.integers(0), st.integers(0), st.integers(1, 255))
def test_feed_random_or_damaged_packet_succeeds_or_raises_packet_error(
    street_stream, random_bytes, packet_index, byte_index, xor_mask
):
    packets = collect_packets(street_stream, stop_s=2)
    damaged = bytearray(packets[packet_index % len(packets)])
    damaged[byte_index % len(damaged)] ^= xor_mask
    receiver = create_receiver(packets[:-1])
    for data in (random_bytes, damaged):
        with contextlib.suppress(PacketError):
            receiver.feed(data)
    receiver.feed(packets[-1])
    assert receiver.render(2).image.shape == (240, 320, 3)


@pytest.mark.parametrize("data", [b"", bytes(10**6), "text", None])
def test_feed_invalid_type_or_size_raises_packet_error(data):
    with pytest.raises(PacketError):
        Receiver().feed(data)


@given(
    st.lists(
        st.tuples(
            headers(st.sampled_from([(1, 1), (320, 240), (33, 500)])), st.lists(records, max_size=5)
        ),
        max_size=6,
    )
)
def test_render_any_well_formed_packets_gives_matching_image_and_mask(contents):
    receiver = Receiver()
    for header, packet_records in contents:
        with contextlib.suppress(PacketError):
            receiver.feed(build_packet(header, packet_records)[0])
        if parameters := header.parameters:
            sent_s = np.clip(
                (parameters.timestamp_high * 2**14 + header.timestamp_low) / 100, -1e10, 1e10
            )
            for later_s in (0, 1, 5000):
                scene = receiver.render(sent_s + later_s)
                assert scene is None or scene.image.shape[:2] == scene.mask.shape


def test_reassembler_flood_of_objects_stays_within_capacity():
    reassembler = StreamReassembler(Predictor())
    for packet in range(4 * MAX_RECORDS // 250):
        header = Header(0, 0, packet // 260, 1, StreamParameters(0, 0, (320, 240), 0))
        timeline, _ = reassembler.feed(
            build_packet(header, [Departure((packet * 250 + i) % 65536) for i in range(250)])[0]
        ) or reassembler.find_timeline(packet // 260)
        assert not timeline.objects.is_over_capacity


@pytest.mark.slow
def test_receiver_long_stream_has_constant_memory():
    sensor = Sensor(seed=0)
    receiver = Receiver()
    traced_bytes = []
    small = EMPTY_STREET[::4, ::4]
    tracemalloc.start()
    try:
        for t in create_timestamps(1500, 2):
            x = t * 9 % 63
            frame = Frame(*create_box_frame(t, (x, 30, x + 15, 42), background=small))
            for packet in sensor.push(*frame):
                receiver.feed(packet)
            if t in (700, 1499):
                gc.collect()
                traced_bytes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert traced_bytes[1] < traced_bytes[0] + 100_000
