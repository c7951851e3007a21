"""Status events and traffic, which wait here in order while the database cannot be written.

Counts do not pass through this queue: after a failed write they are made again from the packets.
"""

import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from semcam.counting.rules import Event
from semcam.system.health import LOG, Health
from semcam_runtime.counting.repository import EventRepository
from semcam_runtime.counting.stream_counter import CountingResults
from semcam_runtime.server.storage.database import ServerDatabase

MAX_QUEUED_EVENTS = 10_000
"""For each camera. Past this, new events are published but not stored, and health says so."""
_RETRY_S = 2


class WriteQueue:
    def __init__(
        self, database: ServerDatabase, publish_events: Callable[[str, Iterable[Event]], None]
    ) -> None:
        self.publish_events = publish_events
        self.health = Health("database")
        self._database = database
        self._events = defaultdict[str, list[Event]](list)
        self._traffic = defaultdict[str, Counter[int]](Counter)
        self._background_times: dict[str, float | None] = {}
        self._counting_errors: dict[str, sqlite3.Error] = {}
        self._refused_count = 0
        self._retry_at = 0.0

    def add_events(self, camera: str, events: Iterable[Event]) -> None:
        """Publish `events` now, and store them at the next `commit`."""
        for event in events:
            self.publish_events(camera, [event])
            if len(self._events[camera]) < MAX_QUEUED_EVENTS:
                self._events[camera].append(event)
            else:
                self._refused_count += 1
                self.health.record_failure(
                    "the write queue is full, so new status events are not stored"
                )

    def add_traffic(
        self, camera: str, buckets: dict[int, int], background_at: float | None
    ) -> None:
        self._traffic[camera].update(buckets)
        self._background_times[camera] = background_at

    def record_counting_result(self, camera: str, error: sqlite3.Error | None) -> None:
        """Record the outcome of a camera's latest counting transaction in `health`."""
        if error is not None:
            self._counting_errors[camera] = error
            self.health.record_failure(error)
        else:
            self._counting_errors.pop(camera, None)

    def discard_camera(self, camera: str) -> None:
        """Discard the rows of a camera that was removed."""
        self._events.pop(camera, None)
        self._traffic.pop(camera, None)
        self._background_times.pop(camera, None)
        self._counting_errors.pop(camera, None)

    def commit(self, force: bool = False) -> None:
        """Write the queued rows. After a failure, only `force` retries without a delay."""
        if time.monotonic() < self._retry_at and not force:
            return
        try:
            with self._database.connection:
                for camera, events in self._events.items():
                    EventRepository(self._database.connection, camera).add_results(
                        CountingResults(events)
                    )
                for camera, buckets in self._traffic.items():
                    self._database.record_traffic(camera, buckets, self._background_times[camera])
        except sqlite3.Error as error:
            if not self._refused_count:
                self.health.record_failure(error)
            self._retry_at = time.monotonic() + _RETRY_S
            return
        self._events.clear()
        self._traffic.clear()
        if self._refused_count:
            LOG.warning("%d status events were not stored", self._refused_count)
            self._refused_count = 0
        if not self._counting_errors:
            self.health.record_success()
