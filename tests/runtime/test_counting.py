"""Counts of encoded streams and totals, and `semcam count`."""

import csv
import random

import numpy as np
import pytest

from semcam import Line, Sensor, TotalsSensor, Zone
from semcam.counting.rules import Rules
from semcam.recording import RecordingWriter
from semcam_runtime.counting.offline import count_packets
from support.streams import (
    EMPTY_STREET,
    collect_packets,
    create_box_frame,
    create_timestamps,
    encode_frames,
    run_semcam,
)

GATE = Line("gate", (0.5, 0.2, 0.5, 0.8))
BAY = Zone("bay", (0.4, 0.4, 0.6, 0.55))


def count_stream(stream, rules):
    return count_packets([(t, packet) for t, packets in stream for packet in packets], rules)


def sum_intervals(repository, start, stop, every):
    rows = {}
    for row in repository.query_counts(start, stop, every):
        count = rows.get(row.start, (None,))[0]
        rows[row.start] = row.count if count is None else count + (row.count or 0), row.observed
    return list(rows.values())


def generate_traffic(seconds):
    """Yield frames in which a box crosses the center 2.4 s into each 5 s period."""
    return (
        create_box_frame(t, (t % 5 * 75 - 40, 110, t % 5 * 75, 135))
        for t in create_timestamps(seconds, 5)
    )


@pytest.mark.parametrize("link", [None, "nb-iot"])
def test_counts_during_outage_are_unobserved(link):
    stream = encode_frames(generate_traffic(61), Sensor(link=link, seed=0))
    delivered = [(t, [] if 19.5 < t < 40 else packets) for t, packets in stream]
    before, during, after = sum_intervals(count_stream(delivered, Rules((GATE,))), 0, 60, 20)
    assert (before[0], after[0]) in {(4, 4), (3, 4), (4, 3)}
    assert min(before[1], after[1]) > 0.75
    assert during[1] < 0.15
    assert not during[0]


def test_counts_slow_heartbeat_are_observed_unless_packet_is_lost():
    stream = encode_frames(
        map(create_box_frame, create_timestamps(1500, 1)), Sensor(heartbeat=300, seed=0)
    )
    assert sum_intervals(count_stream(stream, Rules((GATE,))), 0, 1200, 1200) == [(0, 1)]
    lost = next(t for t, packets in stream if t > 700 and packets)
    delivered = [(t, packets) for t, packets in stream if t != lost]
    assert sum_intervals(count_stream(delivered, Rules((GATE,))), 0, 1200, 1200)[0][1] < 0.7


def test_totals_lost_and_repeated_packets_keep_the_count():
    sensor = TotalsSensor([GATE], [BAY], every=5, mtu=40)
    stream = [*encode_frames(generate_traffic(60), sensor), (60, sensor.flush())]
    assert max(map(len, collect_packets(stream))) <= 40
    rng = random.Random(0)
    delivered = [(t, packets * (1 if t == 60 else rng.choice([0, 0, 2]))) for t, packets in stream]
    rows = [
        row
        for row in count_stream(delivered, Rules()).query_counts(0, 60, 20)
        if row.name == "gate"
    ]
    assert sum(row.count for row in rows) == 12
    assert min(row.observed for row in rows) > 0.9


def test_totals_backlog_is_dated_by_sensor_time():
    stream = encode_frames(generate_traffic(61), TotalsSensor([GATE], every=10))
    backlog = [(61 if time_s > 5 else time_s, packets) for time_s, packets in stream]
    assert [count for count, _ in sum_intervals(count_stream(backlog, Rules()), 0, 60, 20)] == [
        4,
        4,
        4,
    ]


def test_totals_unsent_packet_is_retried_after_ten_seconds():
    sensor = TotalsSensor([GATE])
    sensor.unsent(*sensor.tick(0))
    assert [time_s for time_s in range(1, 100) if sensor.tick(time_s)] == [10]


def test_counts_zone_with_name_of_line_has_separate_rows():
    repository = count_stream(encode_frames(generate_traffic(20)), Rules((GATE,)))
    repository.declare_rules([], [GATE.name])
    *lines, zone = repository.query_counts(0, 20)
    assert (sum(row.count for row in lines), zone.count, zone.observed) == (4, None, 0)


def test_totals_on_lorawan_stay_within_duty_cycle():
    sensor = TotalsSensor([GATE], every=1, link="lorawan", key=bytes(32))
    packets = [packet for t in range(3600) for packet in sensor.tick(t)]
    assert 0 < sum(sensor.link.airtime(len(packet) + 13) for packet in packets) <= 36


@pytest.mark.parametrize("rockfall", [True, False])
def test_scene_change_at_dusk_reports_only_local_change(rockfall):
    def create_frame(t):
        image = (EMPTY_STREET * np.interp(t, (60, 200), (1, 0.7))).astype(np.uint8)
        image[140:200, 100:170] = image[140:200, 100:170] // (4 if rockfall and t > 70 else 1)
        return create_box_frame(t, background=image)

    repository = count_stream(encode_frames(map(create_frame, create_timestamps(260, 2))), Rules())
    boxes = [event.box for event in repository.query_events(0, 999)]
    assert boxes == ([pytest.approx((0.31, 0.58, 0.53, 0.83), abs=0.07)] if rockfall else [])


def test_count_command_one_recording_writes_escaped_csv(tmp_path, street_stream):
    with RecordingWriter(clip := tmp_path / "=clip.semcam") as writer:
        for time_s, packets in street_stream:
            for packet in packets:
                writer.add_packet(packet, time_s)
    run_semcam("count", clip, "--line", "@road=0.5, 0.5, 0.5, 0.85", "-o", tmp_path / "counts.csv")
    rows = list(csv.DictReader((tmp_path / "counts.csv").read_text("utf-8-sig").splitlines()))
    assert {(row["camera"], row["name"]) for row in rows} == {("'=clip", "'@road")}
    counts = {
        (row["kind"], row["direction"]): int(row["count"]) for row in rows if row["count"] != "0"
    }
    assert counts == {("vehicle", "forward"): 6, ("vehicle", "backward"): 5}


def test_count_command_directory_of_videos_concatenates_them(tmp_path, street, street_stream):
    streams = street_stream, encode_frames(street, Sensor(seed=1))
    for name, stream in zip("ab", streams, strict=True):
        with RecordingWriter(tmp_path / f"{name}.semcam") as writer:
            for time_s, packets in stream:
                for packet in packets:
                    writer.add_packet(packet, time_s)
    table = run_semcam("count", tmp_path, "--line", "road=0.5,0.5,0.5,0.85", "--every", 24).stdout
    rows = list(csv.DictReader(table.splitlines()))
    counts = [
        sum(int(r["count"]) for r in rows if float(r["start"]) == start_s) for start_s in (0, 24)
    ]
    assert counts == [11, 11]
