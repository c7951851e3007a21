"""Writes, replaces and re-dates the events and spans of one stream."""

import collections
from collections.abc import Mapping
from dataclasses import replace

from semcam.counting.rules import Event
from semcam_runtime.counting.stream_counter import CountingResults, Span
from semcam_runtime.counting.stream_store import Stream, StreamStore

TAIL_POSITION = 1 << 62
"""The position of results that assume that the stream has ended."""

EventKey = tuple[object, ...]
# A removed rule is not recounted, so its rows stay.
_RECOUNTED = """stream = ? AND position BETWEEN ? AND ? AND (name, version) IN (
    SELECT name, version FROM rule_versions WHERE camera = ? AND NOT is_removed)"""


def get_key(event: Event) -> EventKey:
    """Return what identifies `event` across recounts, which may move it in time."""
    return event.type, event.name, event.kind, event.direction, event.state, event.count


class ResultWriter:
    """Receives results in sensor time and stores them in Unix time. The caller commits."""

    def __init__(self, store: StreamStore, stream: Stream) -> None:
        self._database = store.database
        self._camera = store.camera
        self._stream = stream
        self._last_spans: dict[tuple[str, int], tuple[int, int, Span]] = {}
        """By rule name and version: the row ID, position and value of its last span."""

    def write_results(
        self, position: int, results: CountingResults, versions: Mapping[str, int]
    ) -> list[Event]:
        """Store `results` under the rule `versions`, and return its events in Unix time."""
        offset_s = self._stream.state.clock.get_offset(position)
        origin = self._stream.id, position, offset_s
        events = []
        for event in results.events:
            since = None if event.since is None else event.since + offset_s
            dated = replace(event, time=event.time + offset_s, since=since)
            events.append(dated)
            self._database.execute(
                "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, ?, ?, ?)",
                [self._camera, dated.time, *get_key(dated), since, versions[event.name], *origin],
            )
        for span in _merge_spans(results.spans):
            self._write_span(span, versions[span.name], position, offset_s)
        return events

    def delete_results(
        self, first_position: int, last_position: int
    ) -> collections.Counter[EventKey]:
        """Delete the current rules' rows in a range of positions, and return the events' keys."""
        values = [self._stream.id, first_position, last_position, self._camera]
        query = f"SELECT type, name, kind, direction, state, count FROM events WHERE {_RECOUNTED}"
        deleted = collections.Counter(self._database.execute(query, values))
        self._database.execute(f"DELETE FROM events WHERE {_RECOUNTED}", values)
        self._database.execute(f"DELETE FROM spans WHERE {_RECOUNTED}", values)
        self._last_spans.clear()
        return deleted

    def update_offsets(self, first_position: int) -> None:
        """Re-date the rows from `first_position` on, after the stream's clock has changed."""
        clock = self._stream.state.clock
        later = [
            segment.position for segment in clock.segments if segment.position > first_position
        ]
        for position in [first_position, *later]:
            values = [self._stream.id, position, clock.get_offset(position)]
            for table, first, second in ("events", "time", "since"), ("spans", "start", "stop"):
                self._database.execute(
                    f"""UPDATE {table} SET {first} = {first} - offset_s + ?3,
                    {second} = {second} - offset_s + ?3, offset_s = ?3
                    WHERE stream = ?1 AND position >= ?2 AND offset_s != ?3""",
                    values,
                )

    def _write_span(self, span: Span, version: int, position: int, offset_s: float) -> None:
        key = span.name, version
        if key in self._last_spans:
            row_id, last_position, last = self._last_spans[key]
            if last_position == position and _continues(last, span):
                statement = """UPDATE spans SET stop = ? + offset_s
                    WHERE rowid = ? AND stream = ? AND name = ?"""
                values = [span.stop, row_id, self._stream.id, span.name]
                if self._database.execute(statement, values).rowcount:
                    self._last_spans[key] = row_id, position, span
                    return
        dated = span._replace(start=span.start + offset_s, stop=span.stop + offset_s)
        cursor = self._database.execute(
            "INSERT INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [self._camera, *dated, version, self._stream.id, position, offset_s],
        )
        assert cursor.lastrowid is not None
        self._last_spans[key] = cursor.lastrowid, position, span


def _continues(earlier: Span, later: Span) -> bool:
    is_alike = (earlier.objects, earlier.observed_fraction) == (
        later.objects,
        later.observed_fraction,
    )
    return is_alike and earlier.stop == later.start


def _merge_spans(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    last_indices: dict[str, int] = {}
    for span in spans:
        index = last_indices.get(span.name)
        if index is not None and _continues(merged[index], span):
            merged[index] = merged[index]._replace(stop=span.stop)
        elif span.stop > span.start:
            last_indices[span.name] = len(merged)
            merged.append(span)
    return merged
