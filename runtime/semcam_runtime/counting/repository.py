"""Events and observed times in SQLite, and the counts that they add up to."""

import collections
import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from semcam.counting.rules import COUNT_KEYS, Event
from semcam_runtime.counting.intervals import build_boundaries, split_range
from semcam_runtime.counting.schema import MIGRATION, SCHEMA, TABLES
from semcam_runtime.counting.stream_counter import CountingResults
from semcam_runtime.counting.stream_store import delete_packets, delete_totals

__all__ = [
    "MIGRATION",
    "SCHEMA",
    "TABLES",
    "Count",
    "EventRepository",
    "delete_packets",
    "delete_totals",
]

_COLUMNS = "time, type, name, kind, direction, state, count, since, box"


@dataclass(frozen=True)
class Count:
    start: float
    stop: float
    type: str
    """Either "line" or "zone"."""
    name: str
    kind: str | None
    direction: str | None
    count: float | None
    """Crossings, or the mean number of objects in a zone. None if nothing was observed."""
    observed: float
    """The observed fraction of the interval."""


class _RuleVersion(NamedTuple):
    type: str
    name: str
    version: int
    is_from_sensor: bool
    is_removed: bool
    added_at: float


class _IntervalSums:
    """The sums of one interval, by rule type, name and version."""

    def __init__(self) -> None:
        self.crossings = collections.Counter[tuple[object, ...]]()
        self.observed_s = collections.defaultdict[tuple[object, ...], float](float)
        self.object_seconds = collections.defaultdict[tuple[object, ...], float](float)

    def has_data(self, key: tuple[object, ...]) -> bool:
        has_crossings = any(self.crossings[(*key, *count_key)] for count_key in COUNT_KEYS)
        return has_crossings or self.observed_s[key] > 0


class EventRepository:
    """One camera's events and counts. The caller commits."""

    def __init__(self, database: sqlite3.Connection, camera: str) -> None:
        self._database = database
        self._camera = camera

    def declare_rules(self, lines: Iterable[str], zones: Iterable[str]) -> None:
        """Declare the lines and zones that the rows given to `add_results` belong to."""
        rows = [(self._camera, name, "line") for name in lines]
        rows += [(self._camera, name, "zone") for name in zones]
        self._database.executemany(
            "INSERT OR IGNORE INTO rule_versions (camera, name, type, version) VALUES (?, ?, ?, 0)",
            rows,
        )

    def add_results(self, results: CountingResults) -> None:
        """Store results in Unix time that belong to no stream, and so are never recounted."""
        self._database.executemany(
            f"INSERT INTO events (camera, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                (self._camera, *astuple(event)[:-1], event.box and json.dumps(event.box))
                for event in results.events
            ],
        )
        self._database.executemany(
            "INSERT INTO spans (camera, name, start, stop, objects, share) VALUES (?,?,?,?,?,?)",
            [(self._camera, *span) for span in results.spans],
        )

    def query_events(self, start: float, stop: float, newest: int | None = None) -> Iterator[Event]:
        """Yield the events in ascending order of time, or only the `newest` in descending order."""
        order = "" if newest is None else f"DESC LIMIT {newest:d}"
        query = f"""SELECT {_COLUMNS} FROM events WHERE camera = ? AND time >= ? AND time < ?
            ORDER BY time {order}"""
        for *fields, box in self._database.execute(query, [self._camera, start, stop]):
            yield Event(*fields, box=box and tuple(json.loads(box)))  # type: ignore[misc]

    def extend_range(self, start: float, stop: float) -> tuple[float, float]:
        """Return the smallest range that holds `start`, `stop` and all of the camera's results."""
        query = """SELECT min(first), max(last) FROM (
            SELECT coalesce(since, time) AS first, time + 0.001 AS last
            FROM events WHERE camera = ?1
            UNION ALL SELECT start, stop FROM spans WHERE camera = ?1)"""
        first, last = self._database.execute(query, [self._camera]).fetchone()
        return (start, stop) if first is None else (min(start, first), max(stop, last))

    def query_counts(
        self, start: float, stop: float, every_s: float | None = None, local_days: bool = False
    ) -> Iterator[Count]:
        """Return a row for each interval and zone, and for each line, kind and direction."""
        if every_s is None:
            return self._generate_counts(build_boundaries(start, stop, stop - start, False))
        return self._generate_counts(build_boundaries(start, stop, every_s, local_days))

    def _generate_counts(self, boundaries: list[float]) -> Iterator[Count]:
        sums_by_index = self._sum_ranges(boundaries)
        query = f"""SELECT {", ".join(_RuleVersion._fields)} FROM rule_versions
            WHERE camera = ? ORDER BY type, name, version"""
        versions = (_RuleVersion(*row) for row in self._database.execute(query, [self._camera]))
        histories = [list(group) for _, group in groupby(versions, key=lambda rule: rule[:2])]
        query = """SELECT 'line', name, version, kind, direction, sum(count) FROM events
            WHERE camera = ? AND time >= ? AND time < ? AND since IS NULL AND type = 'crossing'
            GROUP BY 2, 3, 4, 5"""
        for index, (start, stop) in enumerate(pairwise(boundaries)):
            sums = sums_by_index.pop(index, None) or _IntervalSums()
            for *key, count in self._database.execute(query, [self._camera, start, stop]):
                sums.crossings[tuple(key)] += count
            for history in histories:
                if selected := _select_versions(history, sums, stop):
                    yield from _build_rows(selected, sums, start, stop)

    def _sum_ranges(self, boundaries: list[float]) -> dict[int, _IntervalSums]:
        """Distribute the spans, and the crossings that came as totals, over the intervals."""
        sums = collections.defaultdict[int, _IntervalSums](_IntervalSums)
        values = [self._camera, boundaries[0], boundaries[-1]]
        query = """SELECT since, time, count, 'line', name, version, kind, direction FROM events
            WHERE camera = ? AND time >= ? AND since < ? AND type = 'crossing'"""
        for since, time, count, *key in self._database.execute(query, values):
            for index, low, high in split_range(boundaries, since, time):
                sums[index].crossings[tuple(key)] += round(count * high) - round(count * low)
        select = "SELECT name, version, start, stop, objects, share FROM spans WHERE camera = ?1"
        query = f"""{select} AND start >= ?2 - 3600 AND start < ?3 AND stop > ?2
            UNION ALL {select} AND stop - start > 3600 AND stop > ?2 AND +start < ?2 - 3600"""
        for name, version, start, stop, objects, observed_fraction in self._database.execute(
            query, values
        ):
            rule_key = "line" if objects is None else "zone", name, version
            for index, low, high in split_range(boundaries, start, stop):
                seconds = (high - low) * (stop - start) * observed_fraction
                sums[index].observed_s[rule_key] += seconds
                sums[index].object_seconds[rule_key] += seconds * (objects or 0)
        return sums


def _select_versions(
    history: list[_RuleVersion], sums: _IntervalSums, stop: float
) -> list[_RuleVersion]:
    """Return the versions of one name that make up its rows in the interval ending at `stop`.

    A removed version shows only where it has data, and has not been replaced by then.
    """
    current = [rule for rule in history if not rule.is_removed]
    if any(rule.added_at < stop and not rule.is_from_sensor for rule in current):
        return current
    with_data = [rule for rule in history if sums.has_data(rule[:3])]
    return with_data[-1:] or current


def _build_rows(
    versions: list[_RuleVersion], sums: _IntervalSums, start: float, stop: float
) -> Iterator[Count]:
    rule_type, name = versions[0][:2]
    keys = [rule[:3] for rule in versions]
    observed_s = sum(sums.observed_s[key] for key in keys)
    observed = round(min(observed_s / (stop - start), 1), 3)
    if rule_type == "zone":
        object_seconds = sum(sums.object_seconds[key] for key in keys)
        mean = round(object_seconds / observed_s, 2) if observed_s else None
        yield Count(start, stop, rule_type, name, None, None, mean, observed)
        return
    for kind, direction in COUNT_KEYS:
        total = sum(sums.crossings[(*key, kind, direction)] for key in keys)
        count = total if total or observed_s else None
        yield Count(start, stop, rule_type, name, kind, direction, count, observed)
