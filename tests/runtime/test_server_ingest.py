"""The ingest worker, driven cycle by cycle in this process."""

import contextlib
import json
import logging
import re
import subprocess
import sys
import time
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import pytest

from semcam import Sensor
from semcam.inference.loader import open_bundle
from semcam.link.encryption import PacketCipher
from semcam.stream.prediction import Predictor
from semcam.system.health import Health
from semcam.transports.address import Address
from semcam.wire.packet import compute_checksum
from semcam_runtime.inference.batching import BatchingLoader
from semcam_runtime.server.ingest import fault_guard
from semcam_runtime.server.ingest import worker as worker_module
from semcam_runtime.server.ingest.client import IngestClient
from semcam_runtime.server.ingest.downlink_scheduler import DownlinkScheduler
from semcam_runtime.server.ingest.traffic_stats import TrafficStats
from semcam_runtime.server.replay import Replay
from semcam_runtime.server.storage import segment_writer
from semcam_runtime.server.storage.database import ServerDatabase
from semcam_runtime.server.storage.retention import RetentionPolicy
from semcam_runtime.stream_decoder import StreamDecoder
from support.processes import wait_until
from support.streams import create_box_frame, create_timestamps

START_S = 1_800_000_000


@pytest.fixture(scope="module")
def loader():
    return BatchingLoader(open_bundle())


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(ServerDatabase(tmp_path)) as database:
        database.add_camera(database.create_camera_config("gate"))
        yield database


def open_worker(database, loader):
    return contextlib.closing(
        worker_module.IngestWorker(database.directory, [], RetentionPolicy(), loader)
    )


def make_packets(key, count):
    """Return authentic packets whose content is only a distinct number."""
    cipher = PacketCipher(key)
    bodies = (b"\x20" + index.to_bytes(4, "big") for index in range(count))
    return [cipher.encrypt(body + compute_checksum(body)) for body in bodies]


def count_recorded_packets(database):
    paths = segment_writer.list_segments(database.recordings_directory / "gate")
    return sum(len(segment_writer.read_segment(path)) for path in paths)


def run_until(worker, predicate):
    wait_until(lambda: worker.run_cycle() or predicate())


def test_worker_burst_of_5000_packets_is_recorded_whole(database, loader):
    with open_worker(database, loader) as worker:
        for packet in make_packets(database.find_camera("gate").key, 5000):
            worker.ingest_packet(packet)
    assert count_recorded_packets(database) == 5000


def test_worker_past_memory_limit_reports_unrecorded_packets(database, loader, monkeypatch):
    monkeypatch.setattr(worker_module, "MAX_UNWRITTEN_PACKETS", 10)
    monkeypatch.setattr(worker_module, "_ROUND_S", 0)
    packets = make_packets(database.find_camera("gate").key, 15)
    with open_worker(database, loader) as worker:
        # A file at the directory's path makes every write fail.
        (database.recordings_directory / "gate").touch()
        for packet in packets[:10]:
            worker.ingest_packet(packet)
        run_until(worker, lambda: "not recorded" in worker.problems.get("recording", ""))
        for packet in packets[10:]:
            worker.ingest_packet(packet)
        assert worker.get_snapshot().cameras[0].counters["unrecorded"] == 5
        (database.recordings_directory / "gate").unlink()
        run_until(worker, lambda: not worker.problems)
    assert count_recorded_packets(database) == 10


def test_worker_year_of_boots_is_not_loaded_and_still_blocks_replays(database, loader):
    (packet,) = make_packets(database.find_camera("gate").key, 1)
    with open_worker(database, loader) as worker:
        assert worker.ingest_packet(packet)
    with database.connection as connection:
        rows = ((index << 24, index << 24) for index in range(52_560))
        connection.executemany("INSERT INTO runs VALUES ('gate', ?, ?)", rows)
    tracemalloc.start()
    with open_worker(database, loader) as worker:
        allocated_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert worker.ingest_packet(packet) is None
    assert allocated_bytes < 1e6


def test_worker_unreadable_rules_affect_only_that_camera(database, loader):
    database.add_camera(database.create_camera_config("yard"))
    with database.connection as connection:
        connection.execute("UPDATE cameras SET rules = '{' WHERE id = 'gate'")
    with open_worker(database, loader) as worker:
        assert worker.ingest_packet(make_packets(database.find_camera("gate").key, 1)[0])
        problems = {camera.id: camera.problem for camera in worker.get_snapshot().cameras}
    assert "lines and zones cannot be read" in problems["gate"]
    assert problems["yard"] is None
    assert count_recorded_packets(database) == 1


def test_worker_mqtt_client_id_is_stable_and_distinct_per_directory(process_group, loader):
    broker = process_group.start_broker()
    address = Address.parse(f"mqtt://127.0.0.1:{broker.port}/farm")

    def list_client_ids():
        return re.findall(r"New client connected from \S+ as (\S+)", broker.log)

    for count, name in enumerate(("first", "first", "second"), 1):
        with contextlib.closing(
            worker_module.IngestWorker(
                process_group.directory / name, [address], RetentionPolicy(), loader
            )
        ):
            wait_until(lambda count=count: len(list_client_ids()) == count)
    first, restarted, second = list_client_ids()
    assert first == restarted != second


def test_fault_guard_transient_error_clears_and_each_new_error_is_logged(monkeypatch, caplog):
    clock = SimpleNamespace(now_s=0)
    monkeypatch.setattr(fault_guard, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    health = Health("camera")
    guard = fault_guard.FaultGuard(health)
    for error in KeyError("first"), KeyError("first"), ValueError("second"):
        with guard.catch_errors():
            raise error
    for clock.now_s, expected_problem in (1, "second"), (11, None):
        with guard.catch_errors():
            pass
        assert health.problem == expected_problem
    logged = [record.exc_info[0] for record in caplog.records if record.levelno == logging.ERROR]
    assert logged == [KeyError, ValueError]


@pytest.mark.parametrize("heartbeat_s", [300, 3600])
@pytest.mark.parametrize("asked_at_s", [5, 40, 170, 290])
def test_downlink_scheduler_behind_nat_delivers_photo_request(heartbeat_s, asked_at_s):
    nat_timeout_s = 30
    scheduler = DownlinkScheduler(StreamDecoder(Predictor()))
    delivered_at_s = []
    for now_s in range(heartbeat_s + 1):
        if now_s % heartbeat_s == 0:
            scheduler.record_packet(now_s)
        if now_s == asked_at_s:
            scheduler.request_photo(now_s)
        if scheduler.get_due_request(now_s) and now_s % heartbeat_s < nat_timeout_s:
            delivered_at_s.append(now_s)
    assert delivered_at_s[0] == (asked_at_s if asked_at_s < nat_timeout_s else heartbeat_s)


def test_downlink_scheduler_sensor_that_refuses_photos_ends_unanswered():
    scheduler = DownlinkScheduler(StreamDecoder(Predictor()))
    scheduler.request_photo(1)
    requested_at_s = []
    for now_s in range(1, 7200):
        if now_s % 300 == 0:
            scheduler.record_packet(now_s)
        if scheduler.get_due_request(now_s):
            requested_at_s.append(now_s)
    assert scheduler.photo_state == "unanswered"
    assert max(requested_at_s) <= 601


def test_traffic_stats_burst_and_clock_excursion_keep_totals():
    stats = TrafficStats({})
    for _ in range(5000):
        stats.record_packet(3, START_S)
    stats.record_packet(7, START_S + 30 * 86400)
    assert stats.get_bytes_today(START_S + 1) == 15_000
    assert stats.get_bitrate(START_S + 1) == 4000


@pytest.mark.parametrize("step_s", [30 * 86400, 3600, -3600])
def test_replay_after_clock_excursion_shows_later_times_live(database, loader, monkeypatch, step_s):
    sensor = Sensor(key=database.find_camera("gate").key)
    with open_worker(database, loader) as worker:
        camera = worker.registry.cameras["gate"]
        for sensor_s in create_timestamps(60, 1):
            now_s = START_S + sensor_s + (step_s if 10 <= sensor_s < 30 else 0)
            monkeypatch.setattr(time, "time", lambda now_s=now_s: now_s)
            frame = create_box_frame(sensor_s)
            for packet in sensor.push(frame.image, sensor_s, frame.mask):
                worker.ingest_packet(packet)
            camera.process_backlog(lambda: True)
            worker.flush_camera(camera)
    for start_s, offsets_s in (5, (0, 45)), (50, (0,)):
        replay = Replay(database.recordings_directory / "gate", loader)
        for offset_s in offsets_s:
            frame = replay.render_frame(START_S + start_s + offset_s, None)
            scene = json.loads(frame.scene_json)
            assert scene["status"] == "live"
            assert scene["timestamp"] == pytest.approx(start_s + offset_s, abs=1)


def test_ingest_and_counting_imports_include_no_renderer():
    script = (
        "import sys, semcam_runtime.server.ingest.client, semcam_runtime.counting.offline;"
        "print([name for name in sys.modules if name.startswith('semcam_runtime.rendering')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_camera_handle_after_config_change_is_replaced_not_mutated(database, loader):
    with open_worker(database, loader) as worker:
        client = IngestClient(worker)
        previous = client.find_camera("gate")
        database.update_camera(replace(previous.config, token="new token"))
        worker.registry.reload_cameras()
        current = client.find_camera("gate")
    assert current.config.token == "new token" != previous.config.token
    assert current.decoder is previous.decoder


def test_registry_camera_removed_by_another_connection_leaves_no_rows(database, loader):
    sensor = Sensor(key=database.find_camera("gate").key)
    packets = [
        packet
        for t in create_timestamps(4, 4)
        for packet in sensor.push(create_box_frame(t).image, t)
    ]

    def count_rows():
        tables = "runs", "streams", "packets", "checkpoints", "rule_versions"
        queries = (f"SELECT count(*) FROM {table}" for table in tables)
        return sum(database.connection.execute(query).fetchone()[0] for query in queries)

    with open_worker(database, loader) as worker:
        camera = worker.registry.cameras["gate"]

        def store_packets(batch):
            for packet in batch:
                worker.ingest_packet(packet)
            worker.registry.save_sequence_numbers()
            camera.process_backlog(lambda: True, count_interval_s=1e-6)

        store_packets(packets[:-2])
        database.remove_camera("gate")
        store_packets(packets[-2:])
        assert count_rows() > 0
        worker.registry.reload_cameras()
    assert count_rows() == 0
