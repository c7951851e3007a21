"""The versions of one camera's lines and zones.

A line or zone that is removed, moved or redrawn under its name is a new version with its own
counts. Version 0 holds the counts of a totals sensor, and those from database version 1.
"""

from collections.abc import Iterable

import msgspec

from semcam.counting.rules import Line, Rules, Zone
from semcam_runtime.counting.stream_store import MIN_TICK, StreamStore


class ActiveRule(msgspec.Struct, array_like=True):
    """A current line or zone, and the part of each stream that it counts. Stored by field order."""

    version: int
    name: str
    points: tuple[tuple[float, float], ...]
    people: bool | None
    """None for a line."""
    start_ticks: dict[int, int]
    """By stream ID, the newest tick when the rule was added. Later streams count whole."""
    empty_mark: tuple[int | None, int] | None = None
    """The stream ID and tick after which the zone was declared empty; None is the first stream."""

    @property
    def type(self) -> str:
        return "line" if self.people is None else "zone"


class RuleStore:
    """The caller commits."""

    def __init__(self, streams: StreamStore) -> None:
        self._streams = streams
        self._database = streams.database
        self._camera = streams.camera
        query = """SELECT definition FROM rule_versions
            WHERE camera = ? AND NOT is_removed AND definition IS NOT NULL ORDER BY name"""
        self.active = [
            msgspec.msgpack.decode(definition, type=ActiveRule)
            for (definition,) in self._database.execute(query, [self._camera])
        ]

    def set_rules(self, rules: Rules, now: float) -> None:
        """Make `rules` current at the Unix time `now`. Unchanged ones keep their versions."""
        streams = self._streams.list_streams("is_expired = 0 AND tag IS NOT NULL")
        start_ticks = {stream.id: stream.state.newest_tick for stream in streams}
        latest = max(streams, key=lambda stream: stream.state.last_received_at, default=None)
        previous = {(rule.name, rule.points, rule.people): rule for rule in self.active}
        query = """SELECT type, name FROM rule_versions
            WHERE camera = ? AND definition IS NULL AND NOT is_removed AND NOT is_from_sensor"""
        migrated = set(self._database.execute(query, [self._camera]))
        query = "SELECT coalesce(max(version), 0) + 1 FROM rule_versions WHERE camera = ?"
        (next_version,) = self._database.execute(query, [self._camera]).fetchone()
        self.active = []
        shapes: list[Line | Zone] = [*rules.lines, *rules.zones]
        for shape in sorted(shapes, key=lambda shape: shape.name):
            people = shape.people if isinstance(shape, Zone) else None
            rule = previous.get((shape.name, shape.points, people))
            if rule is None:
                rule = ActiveRule(next_version, shape.name, shape.points, people, start_ticks)
                if (rule.type, rule.name) in migrated:
                    rule.version = 0
            if isinstance(shape, Zone) and shape.empty:
                rule.empty_mark = (
                    (latest.id, start_ticks[latest.id]) if latest else (None, MIN_TICK)
                )
            self.active.append(rule)
        self._database.execute(
            "UPDATE rule_versions SET is_removed = 1 WHERE camera = ? AND NOT is_from_sensor",
            [self._camera],
        )
        self._save(self.active, now)

    def assign_first_stream(self, stream_id: int) -> None:
        """Apply the `empty` flags that were set before the camera's first packet."""
        for rule in self.active:
            if rule.empty_mark is not None and rule.empty_mark[0] is None:
                rule.empty_mark = stream_id, MIN_TICK
                self._save([rule], 0)

    def select_rules(self, stream_id: int, previous_tick: int, tick: int) -> list[tuple[int, bool]]:
        """Return the rules that count the packet at `tick`.

        Each is its index in `active`, and whether it was declared empty since `previous_tick`.
        """
        selected = []
        for index, rule in enumerate(self.active):
            if tick > rule.start_ticks.get(stream_id, MIN_TICK):
                mark = rule.empty_mark
                is_empty = mark is not None and mark[0] == stream_id
                selected.append(
                    (index, bool(mark and is_empty and previous_tick <= mark[1] < tick))
                )
        return selected

    def build_rules(self, selected: Iterable[tuple[int, bool]]) -> Rules:
        lines = []
        zones = []
        for index, is_empty in selected:
            rule = self.active[index]
            if rule.people is None:
                lines.append(Line(rule.name, rule.points))
            else:
                zones.append(Zone(rule.name, rule.points, rule.people, empty=is_empty))
        return Rules(tuple(lines), tuple(zones))

    def _save(self, rules: list[ActiveRule], now: float) -> None:
        self._database.executemany(
            """INSERT INTO rule_versions (camera, name, type, version, added_at, definition)
            VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (camera, name, type, version)
            DO UPDATE SET is_removed = 0, definition = excluded.definition""",
            [
                (
                    self._camera,
                    rule.name,
                    rule.type,
                    rule.version,
                    now,
                    msgspec.msgpack.encode(rule),
                )
                for rule in rules
            ],
        )
