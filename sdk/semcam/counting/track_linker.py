"""Links tracks across short dropouts and changes of ID, so that an object is counted once."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from semcam.types import Size

Point = tuple[float, float]


@dataclass(frozen=True)
class LinkerConfig:
    timeout_s: float = 2.0
    """A track that is not observed for this long ends."""
    max_link_distance: float = 0.6
    """How near a new ID must be to a missing track to continue it, in box diagonals."""
    velocity_time_constant_s: float = 0.5


class TrackObservation(NamedTuple):
    id: int
    kind: str
    box: Iterable[float]
    """x0, y0, x1, y1 in normalized coordinates."""


@dataclass(eq=False)
class LinkedTrack:
    """One object. Lengths are in pixels, and `velocity` is in pixels a second."""

    kind: str
    center: Point
    size: Point
    last_seen_s: float
    velocity: Point = (0.0, 0.0)

    @property
    def min_side(self) -> float:
        return min(self.size)

    @property
    def ground_point(self) -> Point:
        """The ground contact point, slightly above the middle of the box's bottom edge."""
        inset = self.min_side / (10 if self.kind == "person" else 4)
        return self.center[0], self.center[1] + (self.size[1] / 2 - inset)

    def compute_distance(self, detection: "LinkedTrack") -> float:
        """Return the box diagonals from `detection` to the last or the predicted center."""
        elapsed_s = detection.last_seen_s - self.last_seen_s
        predicted = (
            self.center[0] + self.velocity[0] * elapsed_s,
            self.center[1] + self.velocity[1] * elapsed_s,
        )
        distance = min(
            math.dist(detection.center, predicted), math.dist(detection.center, self.center)
        )
        return distance / max(math.hypot(*self.size), 1)

    def update(self, detection: "LinkedTrack", time_constant_s: float) -> None:
        """Move to `detection`, and update the exponential moving average of the velocity."""
        elapsed_s = detection.last_seen_s - self.last_seen_s
        if elapsed_s > 0:
            weight = 1 - math.exp(-elapsed_s / time_constant_s)
            measured_x = (detection.center[0] - self.center[0]) / elapsed_s
            measured_y = (detection.center[1] - self.center[1]) / elapsed_s
            velocity_x, velocity_y = self.velocity
            self.velocity = (
                velocity_x + weight * (measured_x - velocity_x),
                velocity_y + weight * (measured_y - velocity_y),
            )
        self.kind = detection.kind
        self.center = detection.center
        self.size = detection.size
        self.last_seen_s = detection.last_seen_s


TrackState = tuple[int, str, Point, Point, float, Point]
"""The object ID, then the fields of `LinkedTrack`."""


class TrackLinker:
    def __init__(
        self, states: Iterable[TrackState] = (), config: LinkerConfig | None = None
    ) -> None:
        self._config = config or LinkerConfig()
        self._tracks = {state[0]: LinkedTrack(*state[1:]) for state in states}

    @property
    def active_tracks(self) -> list[LinkedTrack]:
        return list(self._tracks.values())

    def get_state(self) -> list[TrackState]:
        """Return the state of each track in `active_tracks`, in the same order."""
        return [
            (object_id, track.kind, track.center, track.size, track.last_seen_s, track.velocity)
            for object_id, track in self._tracks.items()
        ]

    def update(
        self, time_s: float, objects: Iterable[TrackObservation], frame_size: Size
    ) -> tuple[list[LinkedTrack], list[LinkedTrack]]:
        """Return the active tracks, observed at `time_s` or not, and those that timed out."""
        ended_tracks = self.end_tracks(time_s - self._config.timeout_s)
        detections = {item.id: _create_track(item, time_s, frame_size) for item in objects}
        for object_id, detection in detections.items():
            if object_id not in self._tracks:
                candidates = (
                    (track.compute_distance(detection), track_id)
                    for track_id, track in self._tracks.items()
                    if track_id not in detections
                )
                distance, previous_id = min(candidates, default=(math.inf, 0))
                if distance < self._config.max_link_distance:
                    self._tracks[object_id] = self._tracks.pop(previous_id)
                else:
                    self._tracks[object_id] = detection
            self._tracks[object_id].update(detection, self._config.velocity_time_constant_s)
        return self.active_tracks, ended_tracks

    def end_tracks(self, before_s: float = math.inf) -> list[LinkedTrack]:
        """Remove and return the tracks that were last observed before `before_s`."""
        ended_ids = [key for key, track in self._tracks.items() if track.last_seen_s < before_s]
        return [self._tracks.pop(key) for key in ended_ids]


def _create_track(observation: TrackObservation, time_s: float, frame_size: Size) -> LinkedTrack:
    x0, y0, x1, y1 = observation.box
    left = float(x0 * frame_size[0])
    top = float(y0 * frame_size[1])
    right = float(x1 * frame_size[0])
    bottom = float(y1 * frame_size[1])
    return LinkedTrack(
        kind=observation.kind,
        center=((left + right) / 2, (top + bottom) / 2),
        size=(right - left, bottom - top),
        last_seen_s=time_s,
    )
