"""Queues departure records, and repeats each one to survive packet loss."""

from dataclasses import dataclass

from semcam.encoder.objects.config import DepartureConfig
from semcam.encoder.objects.state import NEVER_S


@dataclass
class _PendingDeparture:
    remaining_send_count: int
    is_urgent: bool
    flush_s: float = NEVER_S
    """When the packet with its latest copy is flushed."""


class DepartureQueue:
    """A departure's first copy triggers a packet. Its repeats piggyback, unless it is urgent."""

    def __init__(self, config: DepartureConfig) -> None:
        self._config = config
        self._departures: dict[int, _PendingDeparture] = {}

    def add(self, object_id: int, *, is_urgent: bool, is_link_slow: bool = False) -> None:
        """Queue a departure.

        Args:
            is_urgent: Whether the receiver's prediction would stay inside the frame.
            is_link_slow: Whether later repeats would arrive too late to matter.
        """
        if is_link_slow:
            send_count = self._config.slow_link_send_count
        elif is_urgent:
            send_count = self._config.urgent_send_count
        else:
            send_count = self._config.send_count
        self._departures[object_id] = _PendingDeparture(send_count, is_urgent)

    def cancel(self, object_id: int) -> None:
        self._departures.pop(object_id, None)

    def triggers_packet(self, now_s: float) -> bool:
        return any(
            departure.flush_s + self._config.repeat_interval_s <= now_s
            for departure in self._departures.values()
            if departure.is_urgent or departure.flush_s == NEVER_S
        )

    def find_due_ids(self, now_s: float) -> list[int]:
        """Return, in ascending order, the IDs that have no copy in an unflushed packet."""
        return sorted(
            object_id
            for object_id, departure in self._departures.items()
            if now_s > departure.flush_s
        )

    def record_sent(self, object_id: int, flush_s: float) -> None:
        departure = self._departures[object_id]
        departure.remaining_send_count -= 1
        departure.flush_s = flush_s
        if not departure.remaining_send_count:
            del self._departures[object_id]
