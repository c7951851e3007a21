"""What the recent arrivals of an epoch say about the next one."""

from collections import deque

from semcam.wire.packet import Packet
from semcam.wire.records import (
    TICKS_PER_S,
    Appearance,
    Departure,
    Motion,
    ShapeUpdate,
)
from semcam_runtime.counting.gap_cost import WRAP_TICKS, subtract_modulo

_ORDER_WINDOW = 12
_MIN_ORDERED = 10
_MAX_ORDERED_STEP_TICKS = 30 * TICKS_PER_S


class ArrivalHistory:
    """One epoch's recent arrivals: whether they were close in sensor time, and their objects."""

    def __init__(self) -> None:
        self._timestamp_low: int | None = None
        self._is_close: deque[bool] = deque(maxlen=_ORDER_WINDOW)
        self._object_ids: deque[set[int]] = deque(maxlen=_ORDER_WINDOW)

    @property
    def is_ordered(self) -> bool:
        return sum(self._is_close) >= _MIN_ORDERED

    def has_only_new_objects(self, packet: Packet) -> bool:
        """Return whether `packet` has objects, and none is in the stream's newest packets."""
        object_ids = get_object_ids(packet)
        return bool(object_ids) and all(map(object_ids.isdisjoint, self._object_ids))

    def record_newest_packet(self, packet: Packet) -> None:
        self._object_ids.append(get_object_ids(packet))

    def observe(self, timestamp_low: int) -> None:
        if self._timestamp_low is not None:
            step_ticks = subtract_modulo(timestamp_low, self._timestamp_low, WRAP_TICKS)
            self._is_close.append(abs(step_ticks) <= _MAX_ORDERED_STEP_TICKS)
        self._timestamp_low = timestamp_low


def get_object_ids(packet: Packet) -> set[int]:
    records = packet.records
    return {
        record.id
        for record in records
        if isinstance(record, Motion | ShapeUpdate | Appearance | Departure)
    }
