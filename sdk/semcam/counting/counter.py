"""Counts across all lines and in all zones of one camera."""

from collections.abc import Iterable

import msgspec

from semcam.counting.line_counter import LineCounter, LineState
from semcam.counting.rules import Event, Rules
from semcam.counting.track_linker import LinkedTrack, TrackLinker, TrackObservation, TrackState
from semcam.counting.zone_counter import ZoneCounter, ZoneState
from semcam.types import Size


class CounterState(msgspec.Struct, array_like=True):
    """A serializable `Counter` of one view. It is stored by field order."""

    tracks: list[TrackState]
    lines: dict[str, LineState]
    zones: dict[str, ZoneState]
    time_s: float | None
    is_interrupted: bool


class Counter:
    """Call `update` a few times a second while the scene is observed, and `interrupt` when not.

    >>> from semcam import Line
    >>> counter = Counter(Rules((Line("gate", (0.5, 0, 0.5, 1)),)))
    >>> car = lambda x: [TrackObservation(1, "vehicle", (x, 0.4, x + 0.2, 0.5))]
    >>> [e.direction for t in range(9) for e in counter.update(t, car(t / 10), (320, 240))]
    ['forward']
    """

    def __init__(self, rules: Rules) -> None:
        self.rules = Rules()
        self._linker = TrackLinker()
        self._lines: dict[str, LineCounter] = {}
        self.zones: dict[str, ZoneCounter] = {}
        self._view: object = None
        self._time_s: float | None = None
        self._is_interrupted = False
        self.set_rules(rules)

    def set_rules(self, rules: Rules) -> None:
        """Replace the rules. Unchanged lines and zones keep their state."""
        previous = self.rules
        self.rules = rules
        self._lines = {
            line.name: self._lines[line.name] if line in previous.lines else LineCounter(line)
            for line in rules.lines
        }
        self.zones = {
            zone.name: self.zones[zone.name]
            if zone in previous.zones and not zone.empty
            else ZoneCounter(zone)
            for zone in rules.zones
        }

    def get_state(self) -> CounterState:
        tracks = self._linker.active_tracks
        time_s = self._time_s or 0.0
        return CounterState(
            tracks=self._linker.get_state(),
            lines={name: line.get_state(tracks) for name, line in self._lines.items()},
            zones={name: zone.get_state(tracks, time_s) for name, zone in self.zones.items()},
            time_s=self._time_s,
            is_interrupted=self._is_interrupted,
        )

    def set_state(self, state: CounterState) -> None:
        """Resume a new counter from `state`. Rules that `state` lacks start with no state."""
        self._linker = TrackLinker(state.tracks)
        self._time_s = state.time_s
        self._is_interrupted = state.is_interrupted
        tracks = self._linker.active_tracks
        for name in self._lines.keys() & state.lines.keys():
            self._lines[name].set_state(state.lines[name], tracks)
        for name in self.zones.keys() & state.zones.keys():
            self.zones[name].set_state(state.zones[name], tracks)

    def update(
        self, time_s: float, objects: Iterable[TrackObservation], frame_size: Size, view: object = 0
    ) -> list[Event]:
        """Return the events at `time_s`. `view` changes when the sensor starts a new background."""
        events = []
        if self._view not in (None, view):
            events += self.interrupt()
            for zone in self.zones.values():
                zone.reset_evidence()
        elif self._is_interrupted:
            for zone in self.zones.values():
                zone.resume(time_s)
        self._view = view
        self._time_s = time_s
        self._is_interrupted = False
        tracks, ended_tracks = self._linker.update(time_s, objects, frame_size)
        events += self._end_tracks(ended_tracks)
        for line in self._lines.values():
            events += line.update(tracks, frame_size)
        for zone in self.zones.values():
            events += zone.update(time_s, tracks, frame_size)
        return events

    def interrupt(self) -> list[Event]:
        """End all tracks and make all zones unknown. Return the resulting events."""
        if self._time_s is None or self._is_interrupted:
            return []
        self._is_interrupted = True
        events = self._end_tracks(self._linker.end_tracks())
        for zone in self.zones.values():
            events += zone.interrupt(self._time_s)
        return events

    def _end_tracks(self, tracks: list[LinkedTrack]) -> list[Event]:
        for zone in self.zones.values():
            zone.end_tracks(tracks)
        return [event for line in self._lines.values() for event in line.end_tracks(tracks)]
