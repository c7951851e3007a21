"""The data directory: migrations, damage, erasure, recordings, retention and replay protection."""

import contextlib
import os
import random
import shutil
import sqlite3
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semcam import InputError
from semcam.link.encryption import generate_key
from semcam.link.replay_filter import ReplayError
from semcam_runtime.database import open_database
from semcam_runtime.photo_assembler import Photo
from semcam_runtime.server.storage import retention as retention_module
from semcam_runtime.server.storage import segment_writer
from semcam_runtime.server.storage.database import ServerDatabase
from semcam_runtime.server.storage.replay_filter import StoredReplayFilter
from semcam_runtime.server.storage.retention import RetentionPolicy, RetentionSweeper
from semcam_runtime.server.storage.segment_writer import SegmentWriter
from support.streams import run_semcam

DAY_S = 86400
YEAR_S = 365 * DAY_S
START_S = 1_800_000_000


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(ServerDatabase(tmp_path / "data")) as database:
        database.add_camera(database.create_camera_config("gate"))
        (database.recordings_directory / "gate").mkdir()
        yield database


@pytest.fixture
def clock(monkeypatch):
    """The clocks that retention reads. `advance` moves both; setting `unix_s` is a step."""
    clock = SimpleNamespace(unix_s=START_S, monotonic_s=0)
    clock.time = lambda: clock.unix_s
    clock.monotonic = lambda: clock.monotonic_s

    def advance(duration_s):
        clock.unix_s += duration_s
        clock.monotonic_s += duration_s

    clock.advance = advance
    monkeypatch.setattr(retention_module, "time", clock)
    return clock


def add_history(database, timestamp_s):
    """Store a 1,000-byte segment and an event with this timestamp."""
    name = time.strftime("%Y%m%dT%H%M%S.000000Z.semcam", time.gmtime(timestamp_s))
    path = database.recordings_directory / "gate" / name
    path.write_bytes(bytes(1000))
    os.utime(path, (timestamp_s, timestamp_s))
    with database.connection as connection:
        statement = "INSERT INTO events (camera, time, type) VALUES ('gate', ?, 'status')"
        connection.execute(statement, [timestamp_s])


def list_segment_times(database):
    paths = segment_writer.list_segments(database.recordings_directory / "gate")
    return [segment_writer.get_segment_start(path) for path in paths]


def list_event_times(database):
    return [row[0] for row in database.connection.execute("SELECT time FROM events ORDER BY time")]


def test_open_database_older_version_is_migrated_with_its_rows(tmp_path):
    path = tmp_path / "file.db"
    schema = "CREATE TABLE items (name TEXT); INSERT INTO items VALUES ('a;b');"
    open_database(path, "list", 7, schema).close()
    migrations = [
        "ALTER TABLE items ADD size INTEGER;",
        lambda connection: connection.execute("UPDATE items SET size = length(name)"),
    ]
    for location in (path, path, None):
        with contextlib.closing(open_database(location, "list", 7, schema, migrations)) as database:
            assert database.execute("SELECT * FROM items").fetchall() == [("a;b", 3)]
    with pytest.raises(InputError, match="has format 3"):
        open_database(path, "list", 7, schema)


def test_open_database_migration_erases_previously_deleted_content(tmp_path):
    path = tmp_path / "file.db"
    schema = "CREATE TABLE items (name TEXT); INSERT INTO items VALUES ('old secret'), ('b');"
    with contextlib.closing(open_database(path, "list", 7, schema)) as database:
        database.executescript("PRAGMA secure_delete = OFF; DELETE FROM items WHERE name != 'b';")
    assert b"old secret" in path.read_bytes()
    open_database(path, "list", 7, schema, [""]).close()
    assert b"old secret" not in path.read_bytes()


def test_open_database_failed_migration_changes_nothing(tmp_path):
    path = tmp_path / "file.db"
    schema = "CREATE TABLE items (name TEXT); INSERT INTO items VALUES ('a');"
    open_database(path, "list", 7, schema).close()
    with pytest.raises(InputError, match="no such table"):
        open_database(path, "list", 7, schema, ["DELETE FROM items; DELETE FROM other;"])
    with contextlib.closing(open_database(path, "list", 7, schema)) as database:
        assert database.execute("SELECT * FROM items").fetchall() == [("a",)]


@pytest.mark.parametrize("damage", ["emptied", "deleted", "header", "first_page", "last_page"])
def test_database_damaged_database_is_refused_with_a_remedy(database, damage):
    add_history(database, START_S)
    database.close()
    path = database.directory / "semcam.db"
    content = path.read_bytes()
    damaged = {
        "emptied": b"",
        "header": b"\xff" * 100 + content[100:],
        "first_page": content[:100] + b"\xff" * 3996 + content[4096:],
        "last_page": content[:-4096] + b"\xff" * 4096,
    }.get(damage)
    path.unlink()
    if damaged is not None:
        path.write_bytes(damaged)
    with pytest.raises(InputError, match=r"semcam\.db is (missing|damaged).*backup"):
        ServerDatabase(database.directory).check_integrity()
    assert (path.read_bytes() if path.exists() else None) == damaged


def test_camera_list_damaged_table_is_refused_with_a_remedy(database):
    query = "SELECT rootpage FROM sqlite_master WHERE name = 'cameras'"
    page_number = database.connection.execute(query).fetchone()[0]
    database.close()
    with (database.directory / "semcam.db").open("r+b") as file:
        file.seek((page_number - 1) * 4096)
        file.write(b"\xff" * 4096)
    assert (
        "backup"
        in run_semcam("camera", "list", "--data", database.directory, expected_exit_code=1).stderr
    )


def test_database_removed_and_replaced_keys_are_in_no_file(database):
    configs = []
    for index in random.Random(0).sample(range(120), 120):
        configs.append(database.create_camera_config(f"camera {index}"))
        database.add_camera(configs[-1])
    with contextlib.closing(ServerDatabase(database.directory)) as command_database:
        for config in configs[:10]:
            command_database.remove_camera(config.id)
        command_database.update_camera(replace(configs[10], key=generate_key()))
    content = b"".join(path.read_bytes() for path in database.directory.glob("semcam.db*"))
    assert [config.key in content for config in configs] == [False] * 11 + [True] * 109


def test_database_camera_change_is_committed_with_full_sync(database):
    statements = []
    database.connection.set_trace_callback(statements.append)
    database.add_camera(database.create_camera_config("yard"))
    assert statements[-5] == "PRAGMA synchronous = FULL"
    assert statements[-2:] == ["COMMIT", "PRAGMA synchronous = NORMAL"]


def test_database_reader_cannot_write(database):
    with database.open_reader() as reader:
        assert [config.id for config in reader.list_cameras()] == ["gate"]
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            reader.connection.execute("DELETE FROM cameras")


def test_retention_old_and_excess_recordings_are_deleted_and_other_files_kept(database, clock):
    times_s = [START_S - days * DAY_S for days in (9, 3, 2, 0)]
    for timestamp_s in times_s:
        add_history(database, timestamp_s)
    foreign_path = database.recordings_directory / "gate/mine.semcam"
    foreign_path.touch()
    os.utime(foreign_path, (0, 0))
    RetentionSweeper(database, RetentionPolicy(days=5, event_days=2.5)).sweep()
    assert list_segment_times(database) == times_s[1:]
    assert list_event_times(database) == times_s[2:]
    RetentionSweeper(database, RetentionPolicy(gigabytes=2.5e-6)).sweep()
    assert list_segment_times(database) == times_s[2:]
    assert foreign_path.exists()


@pytest.mark.parametrize("step_s", [40 * DAY_S, 10 * YEAR_S, -50 * YEAR_S])
@pytest.mark.parametrize("step_phase", ["first_start", "restart", "running"])
def test_retention_wrong_clock_deletes_nothing_early_and_all_on_time(
    database, clock, step_s, step_phase
):
    retention = RetentionPolicy(days=30, event_days=30)
    add_history(database, START_S - 20 * DAY_S)
    add_history(database, START_S)
    if step_phase != "first_start":
        sweeper = RetentionSweeper(database, retention)
        sweeper.sweep()
    clock.unix_s += step_s
    if step_phase != "running":
        sweeper = RetentionSweeper(database, retention)
    add_history(database, clock.unix_s)
    sweeper.sweep()
    sweeper = RetentionSweeper(database, retention)  # a restart while the clock is still wrong
    sweeper.sweep()
    clock.unix_s -= step_s
    for days, expected_count in (0, 3), (9, 3), (2, 2), (18, 2), (2, 0):
        clock.advance(days * DAY_S)
        sweeper.sweep()
        assert len(list_segment_times(database)) == expected_count
        assert len(list_event_times(database)) == expected_count


def test_retention_size_limit_after_clock_excursions_deletes_in_write_order(database, clock):
    sweeper = RetentionSweeper(database, RetentionPolicy(gigabytes=2.5e-6))
    times_s = [START_S + YEAR_S, START_S, 100, START_S + 3 * DAY_S]
    for count, clock.unix_s in enumerate(times_s, 1):
        add_history(database, clock.unix_s)
        sweeper.sweep()
        assert set(list_segment_times(database)) == set(times_s[:count][-2:])
        clock.advance(DAY_S)


def test_retention_nightly_downtime_counts_as_age(database, clock):
    add_history(database, START_S)
    for day in range(32):
        clock.unix_s = START_S + day * DAY_S + 1
        RetentionSweeper(database, RetentionPolicy(days=30)).sweep()
        assert list_segment_times(database) == ([START_S] if day < 30 else [])


def test_retention_nearly_full_disk_deletes_oldest_but_not_current_segment(
    database, clock, monkeypatch
):
    times_s = [START_S - index for index in range(20, 0, -1)]
    for timestamp_s in times_s:
        add_history(database, timestamp_s)
    for other_bytes, expected_count in (19_000, 17), (40_000, 1):

        def get_disk_usage(_, other_bytes=other_bytes):
            free_bytes = 40_000 - other_bytes - 1000 * len(list_segment_times(database))
            return SimpleNamespace(total=40_000, free=max(free_bytes, 0))

        monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
        RetentionSweeper(database, RetentionPolicy()).sweep()
        assert list_segment_times(database) == times_s[-expected_count:]


def test_segment_writer_photo_survives_restart_until_retention_deletes_it(database, clock):
    photo = Photo(START_S, b"jpeg")
    writer = SegmentWriter(database.recordings_directory / "gate")
    writer.store_photo(photo)
    sweeper = RetentionSweeper(database, RetentionPolicy(days=2))
    for expected in photo, None:
        clock.advance(1.5 * DAY_S)
        sweeper.sweep()
        writer.store_photo(photo)
        assert writer.photo == expected
        assert SegmentWriter(writer.directory).photo == expected


@pytest.mark.parametrize("step_s", [30 * DAY_S, 3600, -100, -3600, -50 * YEAR_S])
def test_segment_writer_clock_excursion_keeps_write_order_and_lookup(tmp_path, step_s):
    arrivals = [
        (START_S + second + (step_s if 200 <= second < 220 else 0), b"%d" % second)
        for second in range(400)
    ]
    writer = SegmentWriter(tmp_path)
    for index, (time_s, packet) in enumerate(arrivals):
        if index == 300:
            writer = SegmentWriter(tmp_path)
            assert writer.read_current_segment()[-1] == arrivals[299]
        writer.add_packet(time_s, packet)
        writer.flush(list)
    paths = segment_writer.list_segments(tmp_path)
    assert [arrival for path in paths for arrival in segment_writer.read_segment(path)] == arrivals
    for arrival in arrivals[50], arrivals[190], arrivals[230], arrivals[399]:
        assert arrival in segment_writer.read_segment(
            segment_writer.find_segment(tmp_path, arrival[0])
        )


def test_segment_writer_failed_write_is_retried_without_loss_or_duplicates(tmp_path, monkeypatch):
    arrivals = [(START_S + index, b"packet") for index in range(3000)]
    writer = SegmentWriter(tmp_path)
    for arrival in arrivals:
        writer.add_packet(*arrival)

    def fail_sync(_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_sync)
        with pytest.raises(OSError, match="No space"):
            writer.flush(None, sync=True)
    writer.flush(None)
    assert SegmentWriter(tmp_path).read_current_segment() == arrivals


@settings(max_examples=50)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 1 << 40]),
            st.integers(0, 12) | st.integers(1020, 1028) | st.integers(0, 5000),
            st.sampled_from(["keep", "save", "restart"]),
        ),
        max_size=60,
    )
)
def test_replay_filter_any_order_and_restarts_admits_each_number_once(tmp_path_factory, steps):
    with contextlib.closing(ServerDatabase(tmp_path_factory.getbasetemp() / "replay")) as database:
        database.connection.executescript("DELETE FROM runs; DELETE FROM missing_numbers;")
        replay_filter = StoredReplayFilter(database.connection)
        admitted = set()
        for boot_start, offset, action in steps:
            number = boot_start + offset
            with pytest.raises(ReplayError) if number in admitted else contextlib.nullcontext():
                replay_filter.admit_number("gate", number)
            admitted.add(number)
            if action != "keep":
                replay_filter.save(START_S)
            if action == "restart":
                replay_filter = StoredReplayFilter(database.connection)


def test_database_without_tables_beside_recordings_is_refused(tmp_path):
    (tmp_path / "recordings/gate").mkdir(parents=True)
    (tmp_path / "recordings/gate/a.semcam").touch()
    with contextlib.closing(sqlite3.connect(tmp_path / "semcam.db")) as connection:
        connection.execute("VACUUM")
    with pytest.raises(InputError, match="missing or empty"):
        ServerDatabase(tmp_path)
