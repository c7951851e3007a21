"""The occupancy of one zone.

Whatever was in the zone when the camera started is background, and is not detected. So a zone is
empty only once objects have passed over it, and no unverified area is large enough to hold one.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import msgspec
import numpy as np

from semcam.counting.rules import Event, Zone
from semcam.counting.track_linker import LinkedTrack
from semcam.types import Array, Size

Occupancy = tuple[str, int]
"""The state ("occupied", "empty" or "unknown") and the number of objects."""

UNKNOWN: Occupancy = ("unknown", 0)
_GRID_SIZE = 48  # cells along each side of the zone's bounding box


@dataclass(frozen=True)
class ZoneConfig:
    debounce_s: float = 2.0
    """How long a new occupancy must last to be reported."""
    resume_delay_s: float = 60
    """How long a zone is not empty after an outage. The sensor resends its objects within this."""
    hidden_size_fraction: float = 0.6
    """An unverified area can hold an object if it spans this fraction of the smallest box."""
    max_unverified_fraction: float = 0.6
    """A zone is not empty while this fraction of it is unverified."""
    stationary_speed: float = 0.1
    """The speed below which an object is stationary, in shorter box sides a second."""


class ZoneState(msgspec.Struct, array_like=True):
    """A serializable `ZoneCounter`. It is stored by field order."""

    unverified_cells: bytes
    is_verified: bool
    min_object_cells: list[float]
    cells_by_track_index: dict[int, tuple[int, int, int, int]]
    occupancy: Occupancy
    candidate: Occupancy
    candidate_since_s: float
    unknown_until_s: float


class ZoneCounter:
    def __init__(self, zone: Zone, config: ZoneConfig | None = None) -> None:
        self._zone = zone
        self._config = config or ZoneConfig()
        self._corners = np.array(zone.points, np.float32)
        self._origin = self._corners.min(0)
        self._scale = _GRID_SIZE / np.ptp(self._corners, axis=0)
        self._zone_mask = np.zeros((_GRID_SIZE, _GRID_SIZE), np.uint8)
        polygon = (self._corners - self._origin) * self._scale
        cv2.fillPoly(self._zone_mask, [polygon.astype(np.int32)], (1,))
        self._unverified = self._zone_mask.copy()
        if zone.empty:
            self._unverified[:] = 0
        self._is_verified = zone.empty
        self._min_object_cells: Array = np.full(2, float(_GRID_SIZE))
        self._cells_by_track: dict[LinkedTrack, tuple[slice, slice]] = {}
        self.state = UNKNOWN
        self._candidate = UNKNOWN
        self._candidate_since_s = 0.0
        self._unknown_until_s = -math.inf

    def get_state(self, tracks: list[LinkedTrack], time_s: float) -> ZoneState:
        """Return the state at `time_s`. Expired times are reset, so equivalent states are equal."""
        cells_by_track_index = {}
        for index, track in enumerate(tracks):
            if track in self._cells_by_track:
                rows, columns = self._cells_by_track[track]
                cells_by_track_index[index] = rows.start, rows.stop, columns.start, columns.stop
        return ZoneState(
            unverified_cells=np.packbits(self._unverified).tobytes(),
            is_verified=bool(self._is_verified),
            min_object_cells=self._min_object_cells.tolist(),
            cells_by_track_index=cells_by_track_index,
            occupancy=self.state,
            candidate=self._candidate,
            candidate_since_s=0.0 if self._candidate == self.state else self._candidate_since_s,
            unknown_until_s=self._unknown_until_s if self._unknown_until_s > time_s else -math.inf,
        )

    def set_state(self, state: ZoneState, tracks: list[LinkedTrack]) -> None:
        bits = np.unpackbits(np.frombuffer(state.unverified_cells, np.uint8))
        self._unverified = bits.reshape(_GRID_SIZE, _GRID_SIZE)
        self._is_verified = state.is_verified
        self._min_object_cells = np.array(state.min_object_cells)
        self._cells_by_track = {
            tracks[index]: (slice(top, bottom), slice(left, right))
            for index, (top, bottom, left, right) in state.cells_by_track_index.items()
        }
        self.state = state.occupancy
        self._candidate = state.candidate
        self._candidate_since_s = state.candidate_since_s
        self._unknown_until_s = state.unknown_until_s

    def update(
        self, time_s: float, tracks: Iterable[LinkedTrack], frame_size: Size
    ) -> Iterator[Event]:
        """Yield an event if a new occupancy has lasted for `debounce_s`."""
        self._cells_by_track = {
            track: self._verify_cells(track, frame_size)
            for track in tracks
            if self._contains_track(track, frame_size)
        }
        if self._cells_by_track:
            occupancy = ("occupied", len(self._cells_by_track))
        elif self._is_verified and time_s >= self._unknown_until_s:
            occupancy = ("empty", 0)
        else:
            occupancy = UNKNOWN
        if occupancy != self._candidate:
            self._candidate = occupancy
            self._candidate_since_s = time_s
        if time_s - self._candidate_since_s >= self._config.debounce_s:
            yield from self._set_occupancy(occupancy, self._candidate_since_s)

    def end_tracks(self, tracks: Iterable[LinkedTrack]) -> None:
        """Mark the cells of each stationary track as unverified, since it may still be there."""
        for track in tracks:
            cells = self._cells_by_track.get(track)
            if cells is not None and self._is_stationary(track):
                self._unverified[cells] = self._zone_mask[cells]
                self._is_verified = False

    def interrupt(self, time_s: float) -> Iterator[Event]:
        self._candidate = UNKNOWN
        self._cells_by_track = {}
        yield from self._set_occupancy(UNKNOWN, time_s)

    def resume(self, time_s: float) -> None:
        self._unknown_until_s = time_s + self._config.resume_delay_s

    def reset_evidence(self) -> None:
        """Mark the whole zone as unverified, since a new background may contain objects."""
        self._unverified = self._zone_mask.copy()
        self._is_verified = False

    def _set_occupancy(self, occupancy: Occupancy, time_s: float) -> Iterator[Event]:
        if occupancy != self.state:
            self.state = occupancy
            count = None if occupancy == UNKNOWN else occupancy[1]
            yield Event(time_s, "zone", self._zone.name, state=occupancy[0], count=count)

    def _contains_track(self, track: LinkedTrack, frame_size: Size) -> bool:
        if (track.kind == "person") != self._zone.people:
            return False
        x, y = track.ground_point
        point = (x / frame_size[0], y / frame_size[1])
        return cv2.pointPolygonTest(self._corners, point, measureDist=False) >= 0

    def _is_stationary(self, track: LinkedTrack) -> bool:
        return math.hypot(*track.velocity) < self._config.stationary_speed * track.min_side

    def _verify_cells(self, track: LinkedTrack, frame_size: Size) -> tuple[slice, slice]:
        """Mark the cells under `track` as verified, and return the cells of its box."""
        half_size = np.divide(track.size, 2)
        corners = np.array([track.center - half_size, track.center + half_size])
        cells = (corners / frame_size - self._origin) * self._scale
        (x0, y0), (x1, y1) = cells.round().clip(0, _GRID_SIZE).astype(int).tolist()
        # The upper half of a moving object may only be occluding a parked one.
        top = y0 if self._is_stationary(track) else max(round(cells[:, 1].mean()), 0)
        if self._unverified[top:y1, x0:x1].any():
            self._unverified[top:y1, x0:x1] = 0
            object_cells = (cells[1] - cells[0]) * self._config.hidden_size_fraction
            self._min_object_cells = np.minimum(self._min_object_cells, object_cells).clip(1)
            self._is_verified = not self._can_hide_object()
        return slice(y0, y1), slice(x0, x1)

    def _can_hide_object(self) -> bool:
        if self._unverified.sum() >= self._config.max_unverified_fraction * self._zone_mask.sum():
            return True
        kernel = np.ones(self._min_object_cells[::-1].astype(int).tolist(), np.uint8)
        eroded = cv2.erode(
            self._unverified, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=(0,)
        )
        return bool(eroded.any())
