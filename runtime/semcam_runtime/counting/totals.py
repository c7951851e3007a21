"""Turns a sensor's running totals into the counts between consecutive readings."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from semcam.counting.rules import COUNT_KEYS, Event
from semcam.wire.messages import COUNT_MODULUS, TotalsMessage
from semcam.wire.records import TICKS_PER_S
from semcam_runtime.counting.result_writer import ResultWriter
from semcam_runtime.counting.stream_counter import CountingResults, Span
from semcam_runtime.counting.stream_store import Stream, StreamStore

_KEPT_READINGS_S = 7 * 86400


class Reading(NamedTuple):
    """The running totals of one line or zone."""

    uptime_s: int
    observed_s: int
    every_s: int
    values: Sequence[Any]


_BOOT = Reading(0, 0, 0, [0] * len(COUNT_KEYS))


def add_totals(store: StreamStore, totals: TotalsMessage, received_at: float) -> list[Event]:
    """Store `totals`, in any order, and return the events that they add. The caller commits.

    A position in a totals stream is a second of uptime.
    """
    identity = f"boot {totals.boot_id}"
    streams = store.list_streams("identity = ?", identity)
    if streams:
        stream = streams[0]
    else:
        stream = store.create(identity, None, received_at)
        stream.state.first_tick = 0
        # The new boot may have other lines and zones; those that it reports are restored below.
        store.database.execute(
            "UPDATE rule_versions SET is_removed = 1 WHERE camera = ? AND is_from_sensor",
            [store.camera],
        )
    tick = totals.uptime_s * TICKS_PER_S
    stream.state.newest_tick = max(stream.state.newest_tick, tick)
    store.observe_arrival(stream, totals.uptime_s, tick, received_at, totals.max_interval_s)
    events = []
    for rule_type, rules in ("line", totals.lines), ("zone", totals.zones):
        for name, values in rules.items():
            reading = Reading(
                totals.uptime_s, totals.observed_s, totals.max_interval_s, list(values)
            )
            events += _ReadingSeries(store, stream, name, rule_type).add(reading, totals.boot_id)
    return events


def compare_readings(name: str, rule_type: str, before: Reading, after: Reading) -> CountingResults:
    """Return what happened between two readings of one boot, in seconds of uptime."""
    start = before.uptime_s
    stop = after.uptime_s
    observed_fraction = min(
        max((after.observed_s - before.observed_s) / max(stop - start, 1), 0), 1
    )
    results = CountingResults()
    if rule_type == "line":
        for (kind, direction), old, new in zip(
            COUNT_KEYS, before.values, after.values, strict=True
        ):
            if count := (new - old) % COUNT_MODULUS:
                event = Event(stop, "crossing", name, kind, direction, count=count, since=start)
                results.events.append(event)
        results.spans.append(Span(name, start, stop, None, observed_fraction))
        return results
    state, count = after.values
    is_known = state != "unknown"
    if after.values != before.values:
        event = Event(stop, "zone", name, state=state, count=count if is_known else None)
        results.events.append(event)
    if is_known:  # a zone's state is a sample, which stands for one period
        results.spans.append(
            Span(name, max(start, stop - after.every_s), stop, count, observed_fraction)
        )
    return results


class _ReadingSeries:
    """The readings of one line or zone in one boot."""

    def __init__(self, store: StreamStore, stream: Stream, name: str, rule_type: str) -> None:
        self._database = store.database
        self._store = store
        self._stream = stream
        self._name = name
        self._type = rule_type
        self._key = [stream.id, name, rule_type]

    def add(self, reading: Reading, boot: int) -> list[Event]:
        self._database.execute(
            """INSERT INTO rule_versions (camera, name, type, version, is_from_sensor)
            VALUES (?, ?, ?, 0, 1) ON CONFLICT (camera, name, type, version)
            DO UPDATE SET is_removed = 0, is_from_sensor = 1
            WHERE definition IS NULL OR is_removed""",
            [self._store.camera, self._name, self._type],
        )
        same = self._find("=", reading.uptime_s)
        before = self._find("<", reading.uptime_s)
        after = self._find(">", reading.uptime_s)
        if same is not None and not self._supersedes(reading, same):
            return []
        if before is None:
            before = self._find_migrated(boot) or _BOOT
            is_too_late = (
                reading.uptime_s < self._stream.state.clock.newest_sensor_s - _KEPT_READINGS_S
            )
            if is_too_late or reading.uptime_s < before.uptime_s:
                return []
        self._database.execute(
            "REPLACE INTO readings VALUES (?, ?, ?, ?, ?, ?, ?)",
            [*self._key, *reading[:3], json.dumps(reading.values)],
        )
        events = self._write_interval(before, reading)
        if after is not None:
            self._write_interval(reading, after)
            return []  # the later reading has reported these already
        if oldest := self._find("<", reading.uptime_s - _KEPT_READINGS_S):
            self._database.execute(
                "DELETE FROM readings WHERE (stream, name, type) = (?, ?, ?) AND uptime_s < ?",
                [*self._key, oldest.uptime_s],
            )
        if same is not None:
            offset_s = self._stream.state.clock.get_offset(reading.uptime_s)
            time = reading.uptime_s + offset_s
            added = compare_readings(self._name, self._type, same, reading).events
            return [replace(event, time=time, since=event.since and time) for event in added]
        return events

    def _supersedes(self, reading: Reading, stored: Reading) -> bool:
        """Of two readings in one second, the later has more crossings, or a flushed zone."""
        if reading.values == stored.values:
            return False
        if self._type == "zone":
            return bool(reading.values[0] == "unknown")
        pairs = zip(reading.values, stored.values, strict=True)
        return all((new - old) % COUNT_MODULUS < COUNT_MODULUS // 2 for new, old in pairs)

    def _find(self, operator: str, uptime_s: int) -> Reading | None:
        order = "DESC" if operator == "<" else "ASC"
        query = f"""SELECT uptime_s, observed_s, every_s, counts FROM readings
            WHERE (stream, name, type) = (?, ?, ?) AND uptime_s {operator} ?
            ORDER BY uptime_s {order} LIMIT 1"""
        row = self._database.execute(query, [*self._key, uptime_s]).fetchone()
        return None if row is None else Reading(row[0], row[1], row[2], json.loads(row[3]))

    def _find_migrated(self, boot: int) -> Reading | None:
        query = """SELECT uptime_s, observed_s, counts FROM totals
            WHERE (camera, name, boot) = (?, ?, ?)"""
        row = self._database.execute(query, [self._store.camera, self._name, boot]).fetchone()
        if row is None:
            return None
        values = json.loads(row[2])
        is_same_type = (len(values) == len(COUNT_KEYS)) == (self._type == "line")
        return Reading(row[0], row[1], 0, values) if is_same_type else None

    def _write_interval(self, before: Reading, after: Reading) -> list[Event]:
        values = [self._stream.id, after.uptime_s, self._name, self._type == "zone"]
        where = "stream = ? AND position = ? AND name = ?"
        self._database.execute(f"DELETE FROM events WHERE {where} AND (type = 'zone') = ?", values)
        self._database.execute(
            f"DELETE FROM spans WHERE {where} AND (objects NOT NULL) = ?", values
        )
        results = compare_readings(self._name, self._type, before, after)
        writer = ResultWriter(self._store, self._stream)
        return writer.write_results(after.uptime_s, results, {self._name: 0})
