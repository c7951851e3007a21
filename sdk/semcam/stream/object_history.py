"""The recent object records of one timeline, and each object's predicted state at any tick."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from semcam.stream.prediction import Predictor, to_box, to_motion, to_state
from semcam.stream.time_series import TimeSeries
from semcam.types import Array, Size
from semcam.wire.dct_patch import Patch
from semcam.wire.records import (
    KINDS,
    TICKS_PER_S,
    TIMEOUT_MULTIPLIER,
    Appearance,
    Departure,
    Motion,
    ObjectRecord,
    ShapeUpdate,
)
from semcam.wire.shape import DEFAULT_SHAPE, Shape

MAX_RECORDS = 30_000
MAX_VISIBLE_OBJECTS = 256
# The format limits extrapolation to this multiple of a motion's refresh interval. Beyond that,
# holding the last position has the smaller error.
_EXTRAPOLATION_MULTIPLIER = 1.5


@dataclass(frozen=True)
class PredictedObject:
    """An object as a receiver shows it at one tick, in normalized coordinates."""

    id: int
    kind: str
    box: Array
    velocity: Array
    shape: Shape
    appearance: Patch | None
    widening: bool
    shape_age_s: float
    """The time since the latest shape update, or since the latest motion if there is none."""
    anchor_motion: Motion
    """The motion that was current when the shape or appearance last changed."""

    @property
    def anchor(self) -> Array:
        """The state of `anchor_motion`, at which the renderer generates the object's sprite."""
        return to_state(self.anchor_motion)


@dataclass
class _ObjectRecords:
    """The records of one object ID."""

    motions: TimeSeries[Motion | Departure] = field(default_factory=TimeSeries)
    shapes: TimeSeries[ShapeUpdate] = field(default_factory=TimeSeries)
    appearances: TimeSeries[Appearance] = field(default_factory=TimeSeries)
    last_tick: float = -math.inf
    departure_tick: float = math.inf
    """The tick of the last record if that is a departure, and otherwise infinity."""

    def __len__(self) -> int:
        return len(self.motions) + len(self.shapes) + len(self.appearances)

    def get_series(self, record: ObjectRecord) -> TimeSeries[Any]:
        if isinstance(record, ShapeUpdate):
            return self.shapes
        if isinstance(record, Appearance):
            return self.appearances
        return self.motions

    def find_active_motion(self, tick: float) -> tuple[int, Motion] | None:
        """Return the latest (tick, motion) up to `tick`, unless it has timed out or departed."""
        match self.motions.find_latest(tick):
            case (motion_tick, Motion() as motion):
                if tick - motion_tick <= TIMEOUT_MULTIPLIER * motion.refresh_s * TICKS_PER_S:
                    return motion_tick, motion
        return None


class ObjectHistory:
    """Stores object records by tick. Predictions do not depend on the order of insertion."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._records_by_id: defaultdict[int, _ObjectRecords] = defaultdict(_ObjectRecords)
        self._record_count = 0

    @property
    def is_over_capacity(self) -> bool:
        return self._record_count > MAX_RECORDS

    def add(self, tick: int, record: ObjectRecord) -> None:
        """Store `record`, replacing one of the same object, type and tick."""
        records = self._records_by_id[record.id]
        if records.get_series(record).put(tick, record):
            self._record_count += 1
        if tick >= records.last_tick:
            records.last_tick = tick
            records.departure_tick = tick if isinstance(record, Departure) else math.inf

    def remove_record(self, tick: int, record: ObjectRecord) -> None:
        """Roll back a record that the sensor did not transmit."""
        if records := self._records_by_id.get(record.id):
            records.get_series(record).remove(tick)
            records.departure_tick = math.inf

    def predict_objects(self, tick: float) -> list[PredictedObject]:
        """Return the objects in view at `tick`, the farthest (highest in the frame) first."""
        visible = []
        for object_id, records in self._records_by_id.items():
            if tick >= records.departure_tick:
                continue
            predicted = self.predict_object(object_id, tick)
            if predicted and is_in_frame(predicted.box):
                visible.append(predicted)
        visible.sort(key=lambda predicted: (predicted.box[3], predicted.id))
        return visible[-MAX_VISIBLE_OBJECTS:]

    def predict_object(self, object_id: int, tick: float) -> PredictedObject | None:
        """Return an object at `tick`, or None if it has no active motion then."""
        records = self._records_by_id.get(object_id)
        if records is None:
            return None
        active = records.find_active_motion(tick)
        if active is None:
            return None
        motion_tick, motion = active
        shape_tick, shape_update = records.shapes.find_latest(tick) or (-math.inf, None)
        appearance_tick, appearance = records.appearances.find_latest(tick) or (-math.inf, None)
        _, anchor_motion = records.find_active_motion(max(shape_tick, appearance_tick)) or active
        if shape_update is None:
            shape_tick = motion_tick
            shape_update = ShapeUpdate(id=object_id, kind=KINDS[0], shape=DEFAULT_SHAPE)
        state = self._predict_state(records, motion_tick, motion, tick)
        return PredictedObject(
            id=object_id,
            kind=shape_update.kind,
            box=to_box(state),
            velocity=state[4:6],
            shape=shape_update.shape,
            appearance=appearance.patch if appearance else None,
            widening=bool(shape_update.widening),
            shape_age_s=(tick - shape_tick) / TICKS_PER_S,
            anchor_motion=anchor_motion,
        )

    def predict_before_shape_update(
        self, item: PredictedObject, tick: float
    ) -> PredictedObject | None:
        """Return `item`, predicted for `tick`, as it was one tick before its last shape update."""
        shape_tick = round(tick - item.shape_age_s * TICKS_PER_S)
        return self.predict_object(item.id, shape_tick - 1)

    def build_snapshot(self, tick: int, size: Size) -> Iterator[ObjectRecord]:
        """Yield the records from which a new receiver learns the objects in view at `tick`."""
        for predicted in self.predict_objects(tick):
            records = self._records_by_id[predicted.id]
            active = records.find_active_motion(tick)
            assert active is not None
            motion_tick, motion = active
            state = self._predict_state(records, motion_tick, motion, tick)
            yield to_motion(predicted.id, state, size, refresh_s=motion.refresh_s)
            for series in records.shapes, records.appearances:
                if latest := series.find_latest(tick):
                    yield latest[1]

    def find_oldest_needed_tick(self, tick: int) -> int:
        """Return the tick of the oldest motion or shape that an object at `tick` depends on."""
        oldest_tick = tick
        for records in self._records_by_id.values():
            if active := records.find_active_motion(tick):
                motion_tick, _ = active
                previous_tick, _ = records.find_active_motion(motion_tick - 1) or active
                shape_tick, _ = records.shapes.find_latest(tick) or active
                oldest_tick = min(oldest_tick, previous_tick, shape_tick)
        return oldest_tick

    def prune(self, before_tick: int) -> None:
        """Drop the records that no prediction for `before_tick` or later needs."""
        for object_id, records in list(self._records_by_id.items()):
            if records.last_tick < before_tick and not records.find_active_motion(before_tick):
                del self._records_by_id[object_id]
                continue
            records.motions.prune(before_tick, keep_count=2)  # The predictor reads two records.
            records.shapes.prune(before_tick)
            records.appearances.prune(before_tick)
        self._record_count = sum(map(len, self._records_by_id.values()))

    def _predict_state(
        self, records: _ObjectRecords, motion_tick: int, motion: Motion, tick: float
    ) -> Array:
        age_s = (tick - motion_tick) / TICKS_PER_S
        max_age_s = _EXTRAPOLATION_MULTIPLIER * motion.refresh_s
        previous_tick, previous = records.find_active_motion(motion_tick - 1) or (motion_tick, None)
        state = self._predictor.predict(
            motion,
            elapsed_s=min(age_s, max_age_s),
            previous=previous,
            gap_s=(motion_tick - previous_tick) / TICKS_PER_S,
        )
        if age_s > max_age_s:
            state[4:] = 0
        return state


def is_in_frame(box: Array) -> bool:
    """Return whether any part of a normalized `box` overlaps the frame."""
    return bool(box[0] < 1 and box[1] < 1 and box[2] > 0 and box[3] > 0)
