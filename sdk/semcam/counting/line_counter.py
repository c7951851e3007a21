"""Counts the crossings of one line, with hysteresis."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass

from semcam.counting.rules import DIRECTIONS, Event, Line
from semcam.counting.track_linker import LinkedTrack, Point
from semcam.types import Size


@dataclass(frozen=True)
class LineConfig:
    margin_fraction: float = 0.5
    """The hysteresis margin on each side of the line, as a fraction of a box's shorter side."""
    confirmation_s: float = 0.7
    """The time outside the margin that confirms a crossing. Occlusions move a box for less."""


@dataclass
class _CrossingState:
    position: Point
    """The fraction along the line, and the signed distance from it in pixels."""
    confirmed_side: bool
    """The side that the track started on or was last confirmed on; True is a positive distance."""
    has_left_margin: bool = False
    last_in_margin_s: float = -math.inf
    crossed_s: float | None = None
    """When the track last changed sides, if that was between the line's endpoints."""


LineState = list[tuple[int, tuple[Point, bool, bool, float, float | None]]]
"""For each track, its index and the fields of `_CrossingState`."""


class LineCounter:
    def __init__(self, line: Line, config: LineConfig | None = None) -> None:
        self._line = line
        self._config = config or LineConfig()
        self._crossings: dict[LinkedTrack, _CrossingState] = {}

    def get_state(self, tracks: list[LinkedTrack]) -> LineState:
        return [
            (index, astuple(self._crossings[track]))
            for index, track in enumerate(tracks)
            if track in self._crossings
        ]

    def set_state(self, state: LineState, tracks: list[LinkedTrack]) -> None:
        self._crossings = {tracks[index]: _CrossingState(*fields) for index, fields in state}

    def update(self, tracks: Iterable[LinkedTrack], frame_size: Size) -> Iterator[Event]:
        """Yield the crossings that the tracks' new positions confirm."""
        start, end = ((x * frame_size[0], y * frame_size[1]) for x, y in self._line.points)
        for track in tracks:
            position = _project_point(track.ground_point, start, end)
            fraction, distance = position
            side = distance > 0
            crossing = self._crossings.setdefault(track, _CrossingState(position, side))
            previous_fraction, previous_distance = crossing.position
            crossing.position = position
            if side != (previous_distance > 0):
                weight = previous_distance / (previous_distance - distance)
                intersection = previous_fraction + weight * (fraction - previous_fraction)
                crossing.crossed_s = track.last_seen_s if 0 <= intersection <= 1 else None
                crossing.last_in_margin_s = track.last_seen_s
            if abs(distance) <= self._config.margin_fraction * track.min_side:
                crossing.last_in_margin_s = track.last_seen_s
                continue
            crossing.has_left_margin = True
            if track.last_seen_s - crossing.last_in_margin_s >= self._config.confirmation_s:
                yield from self._confirm_side(track, crossing)

    def end_tracks(self, tracks: Iterable[LinkedTrack]) -> Iterator[Event]:
        """Count each track that ends just past the line, unless it never left the margin."""
        for track in tracks:
            crossing = self._crossings.pop(track, None)
            if crossing is not None and crossing.has_left_margin:
                yield from self._confirm_side(track, crossing)

    def _confirm_side(self, track: LinkedTrack, crossing: _CrossingState) -> Iterator[Event]:
        side = crossing.position[1] > 0
        if side != crossing.confirmed_side and crossing.crossed_s is not None:
            yield Event(
                time=crossing.crossed_s,
                type="crossing",
                name=self._line.name,
                kind=track.kind,
                direction=DIRECTIONS[side],
                count=1,
            )
        crossing.confirmed_side = side


def _project_point(point: Point, start: Point, end: Point) -> Point:
    """Return the fraction from `start` to `end` of `point`, and its signed distance from the line.

    >>> _project_point((5, 3), start=(0, 0), end=(10, 0))
    (0.5, 3.0)
    """
    line_x = end[0] - start[0]
    line_y = end[1] - start[1]
    offset_x = point[0] - start[0]
    offset_y = point[1] - start[1]
    length = math.hypot(line_x, line_y)
    fraction = (line_x * offset_x + line_y * offset_y) / length / length
    distance = (line_x * offset_y - line_y * offset_x) / length
    return fraction, distance
