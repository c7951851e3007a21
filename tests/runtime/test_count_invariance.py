"""Counts depend on the packets alone. These tests drive the server's own classes."""

import csv
import math
import random
import time
from datetime import datetime

import pytest

from semcam import Line, Sensor, Zone
from semcam.counting.rules import Rules
from semcam.inference.loader import open_bundle
from semcam.wire.messages import TotalsMessage, write_message
from semcam_runtime.counting import offline, packet_locator, stream_cursor
from semcam_runtime.counting.offline import count_packets
from semcam_runtime.counting.repository import EventRepository
from semcam_runtime.inference.batching import BatchingLoader
from semcam_runtime.server.api.dependencies import parse_time
from semcam_runtime.server.ingest import session_counter
from semcam_runtime.server.ingest.camera_session import CameraSession
from semcam_runtime.server.storage import segment_writer
from semcam_runtime.server.storage.database import ServerDatabase
from semcam_runtime.server.storage.segment_writer import list_segments, read_segment
from semcam_runtime.server.storage.write_queue import WriteQueue
from support.streams import (
    EMPTY_STREET,
    create_box_frame,
    create_timestamps,
    encode_frames,
    run_semcam,
)

START = 1_800_000_000
GATE = Line("gate", (0.5, 0.2, 0.5, 0.8))
RULES = Rules((GATE,), (Zone("road", (0.1, 0.3, 0.9, 0.7)),))


def simulate_boot(seed, duration_s, start_s):
    """Return the arrivals of a boot in which a box crosses the gate every 5 s."""
    background = EMPTY_STREET[::2, ::2]
    frames = (
        create_box_frame(t, (t % 5 * 37 - 20, 55, t % 5 * 37, 68), background=background)
        for t in create_timestamps(duration_s, 4)
    )
    stream = encode_frames(frames, Sensor(seed=seed))
    return [(start_s + t, packet) for t, packets in stream for packet in packets]


@pytest.fixture(scope="module")
def boots():
    """The first is longer than a checkpoint interval, and than the period of a packet's clock."""
    return simulate_boot(0, 200, START), simulate_boot(1, 30, START + 210)


class InProcessServer:
    def __init__(self, directory, monkeypatch):
        self.now = START
        monkeypatch.setattr(time, "time", lambda: self.now)
        self.database = ServerDatabase(directory)
        self.config = self.database.create_camera_config("a").with_rules(RULES)
        self.database.add_camera(self.config)
        self.loader = BatchingLoader(open_bundle())
        self.published = []
        self.repository = EventRepository(self.database.connection, "a")
        self.start()

    def start(self):
        """Replace the session without closing it, as after a crash."""
        self.queue = WriteQueue(self.database, lambda _, events: self.published.extend(events))
        self.camera = CameraSession(self.config, self.loader, self.database, self.queue)

    def receive(self, arrivals):
        for index, (self.now, packet) in enumerate(arrivals):
            self.camera.enqueue_packet(packet, len(packet), self.now, None)
            if index % 8 == 0:
                self.run_round()
        self.camera.flush_recording()

    def run_round(self):
        while not self.camera.process_backlog(lambda: True):
            pass
        self.camera.flush_recording()
        self.camera.run_periodic_tasks(self.now)
        self.queue.commit()

    def finish(self):
        for _ in range(4):
            self.now += 60
            self.run_round()
        return summarize_counts(self.repository)


def summarize_counts(repository):
    """Return the crossings, and the seconds for which the line and the zone were observed."""
    crossings = sum(
        e.count for e in repository.query_events(-math.inf, math.inf) if e.type == "crossing"
    )
    query = "SELECT round(total(stop - start), 1) FROM spans GROUP BY name ORDER BY name"
    return crossings, [seconds for (seconds,) in repository._database.execute(query)]


def disturb_arrivals(arrivals, delivery, rng):
    if delivery == "shuffled":
        repeated = arrivals + rng.sample(arrivals, 50)
        return [(START + 300, packet) for _, packet in rng.sample(repeated, len(repeated))]
    if delivery == "late":
        delays = [rng.choices([0, 7, 40, 7200], [94, 2, 2, 2])[0] for _ in arrivals]
        return sorted((t + delay, x) for (t, x), delay in zip(arrivals, delays, strict=True))
    if delivery == "burst":
        return [(START + 240, packet) for _, packet in arrivals]
    step_s = rng.choice([-3600, 3600])
    return [(t + step_s if t > START + 30 else t, packet) for t, packet in arrivals]


@pytest.mark.parametrize(
    ("seed", "delivery"),
    [
        (0, "shuffled"),
        (14, "shuffled"),
        (15, "shuffled"),
        (1, "late"),
        (2, "burst"),
        (3, "clock step"),
    ],
)
def test_server_disturbed_arrivals_counts_as_in_order(boots, tmp_path, monkeypatch, seed, delivery):
    rng = random.Random(seed)
    expected = summarize_counts(count_packets(boots[0] + boots[1], RULES))
    assert expected[0] == 46
    arrivals = disturb_arrivals(boots[0] + boots[1], delivery, rng)
    server = InProcessServer(tmp_path, monkeypatch)
    crash_index = rng.randrange(len(arrivals))
    server.receive(arrivals[:crash_index])
    server.start()
    server.receive(arrivals[crash_index:])
    assert server.finish() == expected
    recorded = [
        item
        for path in list_segments(server.camera.segment_writer.directory)
        for item in read_segment(path)
    ]
    assert summarize_counts(count_packets(recorded, RULES)) == expected


def test_counts_backlog_in_one_burst_are_dated_by_sensor_time(boots):
    repository = count_packets([(START + 200, packet) for _, packet in boots[0]], Rules((GATE,)))
    rows = [r for r in repository.query_counts(START, START + 200, 50) if r.count]
    assert [row.count for row in rows] == [10] * 4
    assert min(row.observed for row in rows) > 0.95


def test_server_two_sensors_on_one_key_adds_counts_and_reports(boots, tmp_path, monkeypatch):
    server = InProcessServer(tmp_path, monkeypatch)
    first = [item for item in boots[0] if item[0] < START + 30]
    server.receive(sorted(first + [(t - 210, packet) for t, packet in boots[1]]))
    assert "two sensors" in server.camera.problem
    assert server.finish()[0] == 12
    assert sum(event.type == "crossing" for event in server.published) == 12
    assert server.camera.problem is None


def test_server_database_read_only_catches_up_from_recording(boots, tmp_path, monkeypatch):
    monkeypatch.setattr(session_counter, "MAX_QUEUED_PACKETS", 10)
    monkeypatch.setattr(session_counter, "_RETRY_S", 0)
    server = InProcessServer(tmp_path, monkeypatch)
    server.database.connection.execute("PRAGMA query_only = ON")
    server.receive(boots[1])
    assert server.queue.health.problem
    server.database.connection.execute("PRAGMA query_only = OFF")
    assert server.finish()[0] == 6


def test_counts_redrawn_line_has_only_its_own_counts(boots, tmp_path, monkeypatch):
    server = InProcessServer(tmp_path, monkeypatch)
    server.receive([item for item in boots[0] if item[0] < START + 20])
    server.run_round()
    server.camera.set_rules(Rules())
    server.camera.set_rules(Rules((GATE,)))
    server.receive([item for item in boots[0] if START + 20 <= item[0] < START + 30])
    server.finish()
    for stop, expected in (START + 99, 2), (START + 15, 3):
        rows = server.repository.query_counts(START, stop)
        assert sum(row.count for row in rows if row.type == "line") == expected
    assert {row.name for row in server.repository.query_counts(START + 40, START + 99)} == {"gate"}


def build_totals(uptime_s, lines, zones):
    return write_message(TotalsMessage(7, uptime_s, uptime_s, 300, lines, zones))


def test_totals_clock_steps_forward_are_dated_by_the_new_clock():
    arrivals = [
        (
            START + 300 * n + (3600 if n > 3 else 0),
            build_totals(300 * n, {"a": (n, 0, 0, 0, 0, 0)}, {}),
        )
        for n in range(1, 10)
    ]
    events = count_packets(arrivals, Rules()).query_events(0, math.inf)
    assert [event.time for event in events] == [time_s for time_s, _ in arrivals]


def test_totals_one_name_for_zone_then_line_counts_both():
    arrivals = [
        (START, build_totals(300, {}, {"a": ("occupied", 2)})),
        (START + 300, build_totals(600, {"a": (5, 0, 0, 0, 0, 0)}, {})),
    ]
    rows = count_packets(arrivals, Rules()).query_counts(START - 300, START + 300)
    assert [(row.type, row.count) for row in rows if row.count] == [("line", 5), ("zone", 2)]


def test_counts_daily_rows_across_daylight_saving_start_at_midnight(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        start = parse_time("2027-10-30T00:00 02")
        stop = parse_time("2027-11-02T00:00 01")
        rows = count_packets([], RULES).query_counts(start, stop, 86400, local_days=True)
        starts = [datetime.fromtimestamp(row.start) for row in rows if row.type == "zone"]
    time.tzset()
    assert [(day.day, day.hour) for day in starts] == [(30, 0), (31, 0), (1, 0)]


def test_count_command_empty_file_warns_and_counts_the_rest(boots, tmp_path, monkeypatch):
    server = InProcessServer(tmp_path, monkeypatch)
    server.receive(boots[1])
    (server.camera.segment_writer.directory / "empty.semcam").touch()
    (server.camera.segment_writer.directory / "dangling.semcam").symlink_to("missing")
    (server.camera.segment_writer.directory / "directory.semcam").mkdir()
    result = run_semcam(
        "count", server.camera.segment_writer.directory, "--line", "gate=0.5,0.2,0.5,0.8"
    )
    assert "empty.semcam" in result.stderr
    assert sum(int(row["count"]) for row in csv.DictReader(result.stdout.splitlines())) == 6


def test_session_stale_gateway_packet_keeps_the_live_epoch(boots, tmp_path, monkeypatch):
    server = InProcessServer(tmp_path, monkeypatch)
    for server.now, packet in boots[1]:
        server.camera.enqueue_packet(packet, len(packet), server.now, None, sent_at=server.now)
    server.run_round()
    decoder = server.camera.decoder
    expected = decoder.timeline, decoder.get_live_timestamp(server.now)
    server.camera.enqueue_packet(boots[0][0][1], 9, server.now, None, sent_at=START)
    server.run_round()
    assert (decoder.timeline, decoder.get_live_timestamp(server.now)) == expected


def test_server_restart_after_pruning_holds_no_pending_packets(boots, tmp_path, monkeypatch):
    monkeypatch.setattr(stream_cursor, "_KEPT_CHUNKS", 0)
    server = InProcessServer(tmp_path, monkeypatch)
    server.receive(boots[0])
    expected = server.finish()
    connection = server.database.connection
    assert connection.execute("SELECT pruned_tick FROM streams").fetchone()[0] > 0
    server.start()
    assert server.finish() == expected
    assert connection.execute("SELECT count(*) FROM pending_packets").fetchone() == (0,)


def test_count_packets_lossy_recording_longer_than_late_limit_locates_all(boots, monkeypatch):
    rng = random.Random(1)
    arrivals = [arrival for arrival in boots[0] if rng.random() > 0.5]

    def list_stored_ticks():
        connection = count_packets(arrivals, RULES)._database
        return connection.execute("SELECT tick FROM packets ORDER BY tick").fetchall()

    expected = list_stored_ticks()
    monkeypatch.setattr(packet_locator, "LATE_LIMIT_S", 30)
    monkeypatch.setattr(offline, "_BATCH_SIZE", 8)
    assert list_stored_ticks() == expected


def test_session_count_interval_of_5_s_commits_less_and_counts_all(boots, tmp_path, monkeypatch):
    server = InProcessServer(tmp_path, monkeypatch)
    statements = []
    server.database.connection.set_trace_callback(statements.append)
    for server.now, packet in boots[1]:
        server.camera.enqueue_packet(packet, len(packet), server.now, None)
        server.camera.process_backlog(lambda: True, count_interval_s=5)
    assert 6 <= statements.count("COMMIT") <= 7
    assert server.finish()[0] == 6


def test_retention_expired_totals_boots_are_deleted_except_the_newest(tmp_path, monkeypatch):
    server = InProcessServer(tmp_path, monkeypatch)
    lines = {"a": (1, 0, 0, 0, 0, 0)}
    server.receive(
        (START + 600 * boot_id, write_message(TotalsMessage(boot_id, 300, 300, 300, lines, {})))
        for boot_id in range(3)
    )
    server.finish()
    expired = [(-math.inf, START + 9999)]
    server.database.delete_expired_rows(expired, expired, expired)
    query = "SELECT identity FROM readings LEFT JOIN streams ON stream = id"
    assert server.database.connection.execute(query).fetchall() == [("boot 2",)]


def test_parse_time_lowercase_rfc_3339_is_accepted():
    assert parse_time("2027-01-01t00:00:00z") == 1798761600


def test_session_new_segment_moves_the_recording_cursor(boots, tmp_path, monkeypatch):
    monkeypatch.setattr(segment_writer, "_SEGMENT_DURATION_S", 10)
    server = InProcessServer(tmp_path, monkeypatch)
    server.receive(boots[1])
    expected = server.finish()
    paths = list_segments(server.camera.segment_writer.directory)
    assert len(paths) > 1
    query = "SELECT file_name FROM recording_cursors"
    assert server.database.connection.execute(query).fetchone() == (paths[-1].name,)
    server.start()
    assert server.finish() == expected
