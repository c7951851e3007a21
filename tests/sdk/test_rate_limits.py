"""The rate limits, how a sensor degrades under them, and the link presets."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semcam import LinkProfile, Sensor
from semcam.link.profiles import PRESETS, resolve_link_profile
from semcam.sources import Frame
from semcam.wire.packet import parse_packet
from semcam.wire.records import Appearance, Motion, ShapeUpdate
from semcam_bench.evaluations.links import measure_idle_link
from semcam_runtime import Receiver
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


def assert_within_limits(link, sent):
    """Check every window of `sent`, a list of (timestamp_s, size) pairs, against each limit."""
    times_s, sizes = np.array(sent).reshape(-1, 2).T
    assert (sizes <= link.mtu).all()
    frame_sizes = sizes + link.overhead
    spans_s = times_s - times_s[:, None]

    def assert_window_totals(costs, max_totals):
        totals = np.cumsum(costs)
        assert not np.triu(totals - (totals - costs)[:, None] > max_totals + 1e-6).any()

    if rate := link.bitrate:
        burst_bytes = max(rate / 4, link.mtu + link.overhead)
        assert_window_totals(frame_sizes, rate / 8 * spans_s + burst_bytes)
    if rate := link.packet_rate:
        assert_window_totals(np.ones_like(frame_sizes), rate * spans_s + max(2 * rate, 1))
    if link.daily_bytes:
        billed_sizes = np.ceil(frame_sizes / link.billing_unit) * link.billing_unit
        assert_window_totals(billed_sizes, np.where(spans_s <= 86400, link.daily_bytes, np.inf))
    if link.daily_airtime:
        airtimes_s = np.array([link.airtime(size) for size in frame_sizes])
        assert_window_totals(airtimes_s, np.where(spans_s <= 86400, link.daily_airtime, np.inf))
    if link.duty_cycle:
        airtimes_s = np.array([link.airtime(size) for size in frame_sizes])
        assert_window_totals(airtimes_s, np.where(spans_s <= 3600, 3600 * link.duty_cycle, np.inf))
        assert (np.diff(times_s) >= airtimes_s[:-1] / link.duty_cycle).all()


links = st.builds(
    lambda base, limits: replace(base, **limits),
    st.sampled_from(list(PRESETS.values()))
    | st.builds(
        LinkProfile,
        mtu=st.integers(18, 300),
        batch=st.sampled_from([0, 0, 1, 7]),
        overhead=st.sampled_from([0, 28]),
        packet_rate=st.none() | st.floats(0.01, 8),
    ),
    st.fixed_dictionaries(
        {}, optional={"bitrate": st.floats(1, 9000), "daily_bytes": st.integers(1100, 50_000)}
    ),
)
calls = st.tuples(
    st.sampled_from(["push"] * 6 + ["tick", "sleep", "reboot", "fade", "new view", "step back"]),
    st.sampled_from([0, 0.04, 0.25, 0.25, 0.25, 1, 3, 21, 300, 20_000]),
    st.integers(0, 40),
    st.integers(1, 5),
)


@settings(max_examples=20)
@given(links, st.lists(calls, min_size=10, max_size=40), st.integers(0, 2**32 - 1))
def test_sensor_random_calls_never_exceed_rate_limits(link, script, seed):
    rng = np.random.default_rng(seed)
    sensor = Sensor(link=link, seed=0)
    receiver = Receiver()
    sent = []
    elapsed_s = 0.0
    offset_s = 0.0
    background = EMPTY_STREET[::2, ::2]
    for call, step_s, count, repeat_count in script:
        for _ in range(repeat_count):
            elapsed_s += step_s
            packets = sensor.tick(elapsed_s + offset_s) if call in ("tick", "sleep") else []
            if call == "sleep":
                packets += sensor.sleep(60)
            elif call == "reboot":
                sensor = Sensor(link=link, state=sensor.state(), seed=0)
            elif call == "fade":
                sensor.report_link(snr_db=count - 20)
            elif call == "new view":
                background = rng.integers(0, 256, (120 + count, 160, 3), np.uint8)
            elif call == "step back":
                offset_s -= 100
            elif call == "push":
                corners = rng.uniform(0, 110, (count, 2))
                boxes = np.hstack([corners, corners + rng.uniform(3, 40, (count, 2))])
                packets = sensor.push(
                    *create_box_frame(elapsed_s + offset_s, *boxes, background=background)
                )
            for packet in packets:
                receiver.feed(packet)
                sent.append((elapsed_s, len(packet)))
    assert_within_limits(link, sent)


def test_sensor_daily_limit_spreads_bytes_over_the_day():
    link = LinkProfile(daily_bytes=20_000)
    small = EMPTY_STREET[::4, ::4]
    frames = (
        create_box_frame(t, (t * 7 % 60, 30, t * 7 % 60 + 15, 42), background=small)
        for t in create_timestamps(2 * 86400, 1 / 120)
    )
    sent = [(t, len(p)) for t, packets in encode_frames(frames, Sensor(link=link)) for p in packets]
    assert_within_limits(link, sent)
    assert sum(size for time_s, size in sent if time_s > 86400) > 15_000
    assert np.diff([time_s for time_s, _ in sent]).max() < 900


def test_sensor_falling_bitrate_drops_appearance_then_shape_then_motion(street):
    def count_bits(bitrate):
        """Return the bits of appearances, shapes and motions after the first 8 s."""
        stream = encode_frames(street, Sensor(bitrate=bitrate, seed=0))
        bits = Counter()
        for packet in map(parse_packet, collect_packets(stream, 8)):
            for record, record_bits in zip(packet.records, packet.record_bits, strict=True):
                bits[type(record)] += record_bits
        return np.array([bits[Appearance], bits[ShapeUpdate], bits[Motion]])

    unlimited_bits = count_bits(None)
    appearance, _, motion = count_bits(700) / unlimited_bits
    assert appearance < 0.5 < 0.8 < motion
    appearance, shape, motion = count_bits(350) / unlimited_bits
    assert appearance < shape < motion < 1


def test_sensor_crowded_scene_keeps_largest_objects_and_counts_the_rest():
    def create_crowded_frame(t):
        small = [(x + 2 * t, y, x + 2 * t + 8, y + 8) for x in range(0, 280, 20) for y in (9, 29)]
        large = (20 + 9 * t, 140, 90 + 9 * t, 190)
        return create_box_frame(t, large, *small) if t < 12 else create_box_frame(t, large)

    stream = encode_frames(
        map(create_crowded_frame, create_timestamps(18)), Sensor(bitrate=500, mtu=51, seed=0)
    )
    for time_s in (6, 9, 11.5):
        scene = create_receiver(collect_packets(stream, stop_s=time_s)).render(time_s)
        assert 2 <= len(scene.objects) == 29 - scene.left_out < 10
        assert scene.objects[-1].box == pytest.approx(
            (20 + 9 * time_s, 140, 90 + 9 * time_s, 190), abs=6
        )
    after = create_receiver(collect_packets(stream, stop_s=14)).render(14)
    assert (len(after.objects), after.left_out) == (1, 0)


def test_sensor_low_bitrate_builds_no_backlog(street):
    frames = street[:300] + [create_box_frame(t) for t in create_timestamps(8, start_s=12)]
    stream = encode_frames(frames, Sensor(bitrate=300, mtu=51, seed=0))
    assert not collect_records(collect_packets(stream, 12), Motion | ShapeUpdate | Appearance)
    assert not create_receiver(collect_packets(stream)).objects(14)


def test_sensor_500_bitrate_small_mtu_keeps_mask_error_low(street):
    stream = encode_frames(street, Sensor(bitrate=500, mtu=51, seed=0))
    assert compute_mask_error(street[100::10], stream) < 0.2


@pytest.mark.parametrize(("name", "max_error"), [("nb-iot", 0.12), ("iridium", 0.5)])
def test_sensor_batched_link_covers_slots_between_packets(street, name, max_error):
    sensor = Sensor(link=name, seed=0)
    stream = [*encode_frames(street, sensor), (24, sensor.tick(24 + sensor.link.batch))]
    assert len(collect_packets(stream)) <= 10 + 24 / PRESETS[name].batch
    assert compute_mask_error(street[100:500:10], stream) < max_error


@pytest.mark.parametrize(
    "name", [f"{name}-private" if name.startswith("lorawan") else name for name in PRESETS]
)
def test_sensor_preset_delivers_background_and_is_never_lost(name):
    link = resolve_link_profile(name)
    background = EMPTY_STREET[::2, ::2]
    sensor = Sensor(link=name, seed=0)
    receiver = Receiver()
    sent = []
    # After 660 s the scene is empty for five heartbeats, which is twice the receiver's timeout.
    timestamps_s = [
        *create_timestamps(60, 4),
        *create_timestamps(600, 1 / 10, start_s=60),
        *range(660, 660 + 5 * link.heartbeat, 50),
    ]
    for t in timestamps_s:
        boxes = [(t * 9 % 130, 70, t * 9 % 130 + 25, 85)] if t < 660 else []
        for packet in sensor.push(*create_box_frame(t, *boxes, background=background)):
            receiver.feed(packet, received_at=t)
            sent.append((t, len(packet)))
        if t % 200 == 60:
            assert receiver.render(t).status != "lost"
            assert receiver.render(receiver.live_timestamp(t)).status != "lost"
    assert_within_limits(link, sent)
    assert compute_mean_difference(receiver.render(t).image, background) < 12


def test_sensor_empty_scene_costs_under_40_bits_per_second():
    stream = encode_frames(Frame(EMPTY_STREET, t) for t in create_timestamps(500, 1))
    assert compute_bitrate(stream, 60) < 40


def test_sensor_empty_scene_on_nb_iot_costs_under_one_megabyte_per_month():
    result = measure_idle_link(PRESETS["nb-iot"], EMPTY_STREET, days=0.25)
    assert 0.1 < result["idle_mb_per_month"] < 1
    assert result["base_layer_s"] <= 4


@pytest.mark.parametrize(
    ("name", "rate"), [("lorawan", 1.5), ("lorawan-sf7", 48), ("meshtastic", 81)]
)
def test_preset_lora_has_published_bitrate(name, rate):
    link = PRESETS[name]
    sustained_bitrate = 8 * link.mtu / link.airtime(link.mtu + link.overhead) * link.duty_cycle
    assert sustained_bitrate == pytest.approx(rate, rel=0.03)


@pytest.mark.parametrize(
    "options",
    [
        {"link": "lorawan-sf7-private"},
        {"packet_rate": 1 / 7},
        {"link": "nb-iot", "mtu": 51},
        {"link": "iridium", "mtu": 60},
    ],
)
def test_sensor_sparse_frames_with_ticks_keeps_object(options):
    sensor = Sensor(**options)
    receiver = Receiver()
    object_counts = []
    for t in range(1200):
        frame = create_box_frame(t, (20 + t / 5, 90, 70 + t / 5, 120)) if t % 30 == 0 else None
        for packet in sensor.push(*frame) if frame else sensor.tick(t):
            receiver.feed(packet)
        if frame:
            object_counts.append(len(receiver.objects(t)))
    assert object_counts[4:] == [1] * 36


def test_sensor_stopped_camera_reports_blind_with_no_omitted_objects():
    sensor = Sensor()
    packets = collect_packets(
        encode_frames((create_box_frame(t, (9, 9, 50, 50)) for t in create_timestamps(2)), sensor)
    )
    scene = create_receiver(packets + [p for t in range(2, 99) for p in sensor.tick(t)]).render(98)
    assert (scene.status, scene.objects, scene.left_out) == ("blind", [], 0)


def test_sensor_expired_batch_is_discarded(street):
    sensor = Sensor(link="iridium")
    encode_frames(street[:200], sensor)
    packets = sensor.push(*create_box_frame(3000, (9, 9, 50, 50))) + sensor.tick(3020)
    assert collect_records(packets, Motion)
    assert create_receiver(packets).render(7) is None
