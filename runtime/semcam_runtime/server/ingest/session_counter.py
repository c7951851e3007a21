"""Schedules one camera's counting, and catches up from its recording."""

import sqlite3
import time
import zlib
from collections import deque
from collections.abc import Callable
from pathlib import Path

from semcam.counting.rules import Rules
from semcam.wire.packet import Packet
from semcam_runtime.counting.camera_counter import CameraCounter
from semcam_runtime.server.storage.segment_writer import SegmentWriter, list_segments, read_segment
from semcam_runtime.server.storage.write_queue import WriteQueue

MAX_QUEUED_PACKETS = 5000
"""Past this, packets are counted from the recording instead of being held in memory."""
MIN_COUNT_INTERVAL_S = 1
_RETRY_S = 2


class SessionCounter:
    """The recording is the log: whatever the database lacks is read again from its cursor on."""

    def __init__(
        self,
        camera_id: str,
        counter: CameraCounter,
        rules: Rules,
        segment_writer: SegmentWriter,
        write_queue: WriteQueue,
    ) -> None:
        self.counter = counter
        self.rules = rules
        self._camera_id = camera_id
        self._segment_writer = segment_writer
        self._write_queue = write_queue
        self._unread_paths = deque[Path]()
        self._is_dropping = False
        self._counted_at = 0.0
        # A phase for each camera spreads their transactions over the interval.
        self._phase_s = zlib.crc32(camera_id.encode()) / 1000
        self._retry_at = 0.0
        self._cursor_path: Path | None = None
        paths = list_segments(segment_writer.directory)
        if counter.get_recording_cursor() is None:
            # Recordings without a cursor were counted under database version 1. The last one
            # is added before the rules are, so that it gives context and no counts.
            for received_at, packet in read_segment(paths[-1] if paths else None):
                counter.add_packet(packet, received_at)
            counter.set_rules(rules, time.time())
            counter.set_recording_cursor(paths[-1].name if paths else "")
        else:
            counter.set_rules(rules, time.time())
            self._start_catch_up(paths)

    @property
    def is_catching_up(self) -> bool:
        return self._is_dropping or bool(self._unread_paths)

    def add_packet(self, data: bytes, received_at: float, parsed: Packet | None) -> None:
        """Queue a packet that has been given to the recording."""
        if self._is_dropping:
            return
        if (
            self.counter.queued_count >= MAX_QUEUED_PACKETS
            and not self._segment_writer.is_overflowing
        ):
            self.skip_to_recording()
        elif self.counter.queued_count < MAX_QUEUED_PACKETS:
            self.counter.add_packet(data, received_at, parsed)

    def skip_to_recording(self) -> None:
        """Count the following packets from the recording, once they are written."""
        self._is_dropping = True

    def set_rules(self, rules: Rules, now: float) -> None:
        self.rules = rules
        self.counter.set_rules(rules, now)
        self._advance(now, lambda: False)

    def count(self, now: float, has_time: Callable[[], bool], interval_s: float) -> bool:
        """Count once in each `interval_s`, and return whether nothing more can be done now.

        Call this only when every packet given to the recording has been passed to `add_packet`.
        """
        if time.monotonic() < self._retry_at:
            return True
        counter = self.counter
        current_path = self._segment_writer.current_path
        is_busy = self._unread_paths or self._segment_writer.pending_count or counter.queued_count
        if self._is_dropping and not is_busy:
            self._is_dropping = False
            self._start_catch_up(list_segments(self._segment_writer.directory))
        if self._unread_paths and not counter.queued_count:
            path = self._unread_paths.popleft()
            counter.set_recording_cursor(path.name)
            for received_at, packet in read_segment(path):
                counter.add_packet(packet, received_at)
        elif current_path and current_path != self._cursor_path and not self.is_catching_up:
            self._cursor_path = current_path
            counter.set_recording_cursor(current_path.name)
        counted_index = (self._counted_at + self._phase_s) // interval_s
        is_due = (now + self._phase_s) // interval_s != counted_index
        if is_due or counter.is_behind or self._unread_paths:
            self._advance(now, has_time)
        return not (counter.is_behind or self._unread_paths)

    def close(self) -> None:
        """Store the queued packets. The next session counts them."""
        try:
            self._write_queue.publish_events(self._camera_id, self.counter.store_inputs())
        except sqlite3.Error as error:
            self._write_queue.record_counting_result(self._camera_id, error)

    def _start_catch_up(self, paths: list[Path]) -> None:
        names = [path.name for path in paths]
        cursor = self.counter.get_recording_cursor()
        first_index = names.index(cursor) if cursor in names else 0
        self._unread_paths = deque(paths[first_index:])

    def _advance(self, now: float, has_time: Callable[[], bool]) -> None:
        self._counted_at = now
        try:
            if self.is_catching_up:
                # Pending packets are located by their neighbors, which may still be unread.
                events = self.counter.store_inputs(has_time)
            else:
                events = self.counter.advance(now, has_time)
        except sqlite3.Error as error:
            self._write_queue.record_counting_result(self._camera_id, error)
            self._retry_at = time.monotonic() + _RETRY_S
            return
        self._write_queue.record_counting_result(self._camera_id, None)
        self._write_queue.publish_events(self._camera_id, events)
