"""A sensor that cannot see says so, learns nothing meanwhile, and recovers."""

import itertools
import random

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semcam import Line, PacketError, Sensor, TotalsSensor, Zone
from semcam.sources import Frame
from semcam.wire import record_syntax
from semcam.wire.messages import TotalsMessage, read_message, write_message
from semcam.wire.packet import parse_packet
from semcam.wire.records import BLIND_CODES, Blind, Header, Motion, Sleep
from semcam_runtime.rendering.overlay import draw_overlay
from support import strategies
from support.streams import (
    EMPTY_STREET,
    collect_packets,
    collect_records,
    compute_mean_difference,
    create_box_frame,
    create_receiver,
    create_timestamps,
    encode_frames,
)
from support.synthetic_scenes import CAR, apply_gain, paste_sprites

BLACK = np.zeros_like(EMPTY_STREET)
NO_SIGNAL = cv2.putText(BLACK + np.uint8((200, 0, 0)), "NO SIGNAL", (90, 120), 0, 0.7, (255,) * 3)
GRADIENT = BLACK + np.linspace(30, 110, 320).astype(np.uint8)[:, None]
LINE = Line("gate", ((0.5, 0), (0.5, 1)))


def add_noise(image, seed, sigma=3):
    noise = np.random.default_rng(seed).standard_normal(image.shape[:2], np.float32) * sigma
    return (image + noise[..., None]).clip(0, 255).astype(np.uint8)


def create_coarse_noise(seed):
    """Return a covered lens as a camera with high gain and a denoiser shows it."""
    noise = np.random.default_rng(seed).normal(25, 6, (60, 80, 3))
    return cv2.resize(noise.clip(0, 255).astype(np.uint8), (320, 240))


def create_outage(create_image, start_s=6, stop_s=12, duration_s=16):
    for index, time_s in enumerate(create_timestamps(duration_s, 4)):
        yield Frame(create_image(index) if start_s <= time_s < stop_s else EMPTY_STREET, time_s)


def collect_reasons(frames, sensor=None):
    """Return the successive values of `blind_reason`, without repeats."""
    sensor = sensor or Sensor(seed=0)
    reasons = []
    for frame in frames:
        sensor.push(*frame)
        reasons.append(sensor.blind_reason)
    return [reason for reason, _ in itertools.groupby(reasons)]


@pytest.fixture(scope="module")
def blackout_packets():
    return collect_packets(encode_frames(create_outage(lambda _: BLACK)))


@pytest.mark.parametrize(
    ("create_image", "reason"),
    [
        (lambda _: BLACK, "blank"),
        (lambda _: BLACK + 255, "blank"),
        (lambda _: NO_SIGNAL, "blank"),
        (lambda index: add_noise(GRADIENT, index, sigma=12), "covered"),
        (create_coarse_noise, "blank"),
    ],
)
def test_sensor_unusable_frames_is_blind_and_keeps_its_background(create_image, reason):
    packets = collect_packets(encode_frames(create_outage(create_image, stop_s=20, duration_s=23)))
    receiver = create_receiver(packets)
    timeline = receiver.timeline
    assert [timeline.get_blind_reason(tick) for tick in (500, 700, 1900, 2100)] == [
        None,
        reason,
        reason,
        None,
    ]
    assert [timeline.is_observed(tick) for tick in (500, 1200, 2050)] == [True, False, True]
    assert collect_records(packets, Motion) == []
    assert compute_mean_difference(receiver.render(19).image, EMPTY_STREET) < 6


@pytest.mark.parametrize(
    "image", [EMPTY_STREET, apply_gain(EMPTY_STREET, 0.2), EMPTY_STREET // 5 + 170]
)
def test_sensor_still_dark_or_foggy_scene_is_not_blind(image):
    assert collect_reasons(create_outage(lambda _: image, 2, 20, 20)) == [None]


@pytest.mark.parametrize("amplitude_pixels", [3, 12])
def test_sensor_shaking_view_of_uniform_texture_is_not_blind(amplitude_pixels):
    shifts = np.random.default_rng(0).integers(-amplitude_pixels, amplitude_pixels + 1, (24, 2))
    texture = create_coarse_noise(0) * 3
    frames = (Frame(np.roll(texture, shift, (0, 1)), i / 4) for i, shift in enumerate(shifts))
    assert collect_reasons(frames) == [None]


def test_sensor_blank_from_the_start_is_blind_and_then_learns_the_scene():
    packets = collect_packets(encode_frames(create_outage(lambda _: BLACK, 0, 13, 20)))
    receiver = create_receiver(packets)
    assert [receiver.render(time_s).status for time_s in (12, 14)] == ["blind", "live"]
    assert collect_records(packets, Motion) == []
    assert compute_mean_difference(receiver.render(19).image, EMPTY_STREET) < 6


def test_sensor_noisy_video_repeats_one_frame_is_frozen_until_it_changes():
    seeds = [*range(20), *[20] * 50, *range(21, 30)]
    frames = (Frame(add_noise(EMPTY_STREET, seed), i / 4) for i, seed in enumerate(seeds))
    assert collect_reasons(frames) == [None, "frozen", None]


@pytest.mark.parametrize(("sigma", "expected"), [(3, [None, "frozen"]), (0, [None])])
def test_sensor_car_halts_with_every_pixel_is_frozen_only_in_noisy_video(sigma, expected):
    def create_image(index):
        return add_noise(paste_sprites(EMPTY_STREET, (CAR, 10 * index - 80, 170)), index, sigma)

    frames = (Frame(create_image(min(index, 20)), index / 5) for index in range(50))
    assert collect_reasons(frames) == expected


@pytest.mark.parametrize("interval_s", [1.5, 3, 60])
def test_sensor_sparse_frames_is_unobserved(interval_s):
    frames = [Frame(EMPTY_STREET, index * interval_s) for index in range(5)]
    timeline = create_receiver(collect_packets(encode_frames(frames))).timeline
    assert timeline.get_blind_reason(350 * interval_s) == "low_frame_rate"
    assert not timeline.is_observed(350 * interval_s)


def test_sensor_one_frame_per_announced_sleep_is_not_blind():
    sensor = Sensor(seed=0)
    packets = []
    for time_s in range(0, 300, 61):
        packets += sensor.push(EMPTY_STREET, time_s) + sensor.sleep(60)
    assert collect_records(packets, Blind) == []


def test_sensor_gap_without_ticks_is_unobserved():
    frames = [
        Frame(EMPTY_STREET, time_s)
        for time_s in create_timestamps(30, 2) + create_timestamps(8, 2, start_s=38)
    ]
    timeline = create_receiver(collect_packets(encode_frames(frames))).timeline
    assert timeline.get_blind_reason(3400) == "no_frames"
    assert [timeline.is_observed(tick) for tick in (2000, 3400, 3900)] == [True, False, True]


def test_sensor_never_given_a_frame_reports_no_frames():
    sensor = Sensor(seed=0)
    packets = [packet for time_s in range(15) for packet in sensor.tick(time_s)]
    assert create_receiver(packets).timeline.get_blind_reason(1400) == "no_frames"
    packets += collect_packets(
        encode_frames((Frame(EMPTY_STREET, t) for t in create_timestamps(6, 4, 15)), sensor)
    )
    scene = create_receiver(packets).render(20)
    assert scene.status == "live"
    assert compute_mean_difference(scene.image, EMPTY_STREET) < 6


@pytest.mark.parametrize("sensor_class", [Sensor, lambda: TotalsSensor([LINE])])
def test_tick_corrupt_frames_reports_corrupt_until_a_clean_one(sensor_class):
    sensor = sensor_class()
    sensor.push(EMPTY_STREET, 0)
    sensor.tick(0.6, corrupt=True)
    assert sensor.blind_reason == "corrupt"
    sensor.push(EMPTY_STREET, 0.7)
    assert sensor.blind_reason is None


@pytest.mark.parametrize("seed", range(3))
def test_receiver_shuffled_and_lost_packets_never_observes_blind_time(blackout_packets, seed):
    rng = random.Random(seed)
    kept = rng.sample(blackout_packets, len(blackout_packets) * 2 // 3)
    timeline = create_receiver(kept).timeline
    assert not any(timeline.is_observed(tick) for tick in range(900, 1200, 25))


def test_receiver_late_joiner_and_recap_are_blind(blackout_packets):
    blind_packets = [packet for packet in blackout_packets if collect_records([packet], Blind)]
    timeline = create_receiver(blind_packets[2:]).timeline
    assert timeline.get_status(timeline.latest_record_tick) == "blind"
    assert (
        create_receiver(timeline.build_snapshot_packets()).timeline.get_blind_reason(
            timeline.latest_record_tick
        )
        == "blank"
    )


def test_overlay_blind_scene_is_dimmed(blackout_packets):
    scene = create_receiver(blackout_packets).render(9)
    assert np.array_equal(draw_overlay(scene, (320, 240))[60:], scene.image[60:] // 2)


@pytest.mark.parametrize(
    "options",
    [{"link": "meshtastic"}, {"link": "lorawan"}, {"link": "nb-iot"}, {"mtu": 18, "bitrate": 40}],
)
def test_sensor_slow_link_reports_blind_time_within_the_mtu(options):
    sensor = Sensor(seed=0, **options)
    packets = sensor.push(EMPTY_STREET, 0)
    for time_s in range(1, 4000, 2):
        packets += sensor.tick(time_s)
    timeline = create_receiver(packets).timeline
    assert timeline.get_status(timeline.latest_record_tick) in ("blind", "asleep")
    assert not timeline.is_observed(timeline.latest_record_tick - 1)
    assert max(map(len, packets)) <= sensor.link.mtu


def test_sensor_gap_report_respects_the_packet_rate():
    frames = [
        Frame(EMPTY_STREET, time_s)
        for time_s in create_timestamps(30, 2) + create_timestamps(3, 2, start_s=100)
    ]
    stream = encode_frames(frames, Sensor(seed=0, packet_rate=0.2))
    assert len(collect_packets(stream, start_s=100)) == 1


def test_totals_sensor_blank_frames_stops_observed_time():
    sensor = TotalsSensor([LINE])
    encode_frames(create_outage(lambda _: BLACK, stop_s=16), sensor)
    totals = read_message(sensor.flush()[0])
    assert (totals.uptime_s, totals.observed_s, totals.blind_reason) == (16, 6, "blank")


def test_totals_sensor_external_mask_with_kinds_counts_a_person():
    sensor = TotalsSensor([LINE])
    for time_s in create_timestamps(4):
        frame = create_box_frame(time_s, (80 + 40 * time_s, 100, 95 + 40 * time_s, 140))
        sensor.push(*frame, kinds={2: "person"})
    counts = read_message(sensor.flush()[0]).lines["gate"]
    assert (sum(counts[2:4]), sum(counts)) == (1, 1)


def test_totals_sensor_external_mask_with_kinds_occupies_a_people_zone():
    sensor = TotalsSensor(zones=[Zone("door", (0.2, 0.2, 0.8, 0.8), people=True)], every=1)
    packets = []
    for time_s in create_timestamps(8):
        packets += sensor.push(*create_box_frame(time_s, (150, 100, 165, 140)), kinds={2: "person"})
    assert read_message(packets[-1]).zones["door"] == ("occupied", 1)


@settings(max_examples=30)
@given(strategies.headers(), st.sampled_from(BLIND_CODES))
def test_blind_record_parser_without_it_reads_two_sleeps(header, reason):
    sleeps = [Sleep(0x3B11D00 + BLIND_CODES.index(reason)), Sleep(int(reason is not None))]
    packet, _ = strategies.build_packet(header, [Blind(reason)])
    assert packet == strategies.build_packet(header, sleeps)[0]
    assert parse_packet(packet).records == (Blind(reason),)
    assert sleeps[0].seconds > 2 ** (record_syntax.SLEEP_BITS - 1)


def test_blind_record_without_its_second_half_is_refused():
    packet, _ = strategies.build_packet(Header(0, 0, 0, 1), [Sleep(0x3B11D03)])
    with pytest.raises(PacketError, match="second half"):
        parse_packet(packet)


@pytest.mark.parametrize(("code", "reason"), list(enumerate(BLIND_CODES)))
def test_totals_blind_reason_sets_the_kind_and_round_trips(code, reason):
    totals = TotalsMessage(1, 2, 3, 4, {"gate": (1, 2, 3, 4, 5, 6)}, {"door": ("empty", 0)}, reason)
    packet = write_message(totals)
    assert packet[0] == (0xD8 + code if code else 0xD0)
    assert read_message(packet) == totals
