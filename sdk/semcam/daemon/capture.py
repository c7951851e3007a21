"""Reads a camera on its own thread, reconnects to it, and releases each frame when it is due."""

import contextlib
import threading
from collections import deque

import av
import cv2

from semcam.daemon.frame_clock import FrameClock
from semcam.errors import SemcamError
from semcam.sources import CorruptFrame, Frame
from semcam.sources.live.camera import Camera, LiveFrame, get_boot_time_s
from semcam.system.health import LOG, Health

_FIRST_RETRY_DELAY_S = 0.2
_MAX_RETRY_DELAY_S = 5
_QUEUE_LENGTH = 4
_MAX_BACKLOG_S = 2
_RECOVERY_S = 60  # Corruption that recurs within this time is logged as one problem.


class Capture:
    """The frames of a camera, timestamped by `get_boot_time_s`."""

    def __init__(self, camera: Camera, health: Health) -> None:
        self.follows_source = False
        """Whether a source with its own clock is connected, whose next frame may come late."""
        self._camera = camera
        self._health = health
        self._queue: deque[tuple[LiveFrame, float]] = deque()
        self._condition = threading.Condition()
        self._closed = threading.Event()
        self._error: Exception | None = None
        self._last_frame_s = get_boot_time_s()
        self._last_corrupt_s: float | None = None
        self._has_skipped_frames = False
        self._thread = threading.Thread(target=self._run_connections, daemon=True)
        self._thread.start()

    def has_ended(self) -> bool:
        """Return whether all frames of a file were read. Raise an error that a retry cannot fix."""
        if self._error is not None:
            raise self._error
        timeout_s = self._camera.exit_timeout_s
        if timeout_s is not None and get_boot_time_s() - self._last_frame_s > timeout_s:
            raise TimeoutError(
                f"{self._health.component_name} has given no frame for {timeout_s:g} s"
            )
        return not (self._thread.is_alive() or self._queue)

    def read_frame(self, timeout_s: float) -> Frame | CorruptFrame | None:
        """Return the next frame, or None if none is due within `timeout_s`."""
        with self._condition:
            if not self._condition.wait_for(lambda: self._queue, timeout_s):
                return None
            frame, timestamp_s = self._queue.popleft()
            self._condition.notify_all()
        if frame.get_image is None:
            return CorruptFrame(timestamp_s)
        return Frame(frame.get_image(), timestamp_s)

    def close(self) -> None:
        """Stop reading."""
        self._closed.set()
        self._thread.join(timeout=1)

    def _run_connections(self) -> None:
        retry_delay_s = 0.0
        while not self._closed.wait(retry_delay_s):
            connected_s = get_boot_time_s()
            try:
                self._read_connection()
                if self._closed.is_set() or not self._camera.reconnects:
                    return
                self._health.record_failure("it has ended, and is being opened again")
            except (av.FFmpegError, cv2.error, OSError, SemcamError, ValueError) as error:
                if not self._camera.reconnects:
                    self._error = error
                    return
                is_timeout = isinstance(error, av.ExitError)
                self._health.record_failure("the connection timed out" if is_timeout else error)
            finally:
                self.follows_source = False
            if self._last_frame_s > connected_s:
                retry_delay_s = 0
            retry_delay_s = min(2 * retry_delay_s + _FIRST_RETRY_DELAY_S, _MAX_RETRY_DELAY_S)

    def _read_connection(self) -> None:
        clock = FrameClock()
        with contextlib.closing(self._camera.connect()) as frames:
            for frame in frames:
                timestamp_s = clock.assign_timestamp(
                    frame.arrival_s, frame.source_time_s, frame.is_recorded
                )
                self.follows_source = clock.follows_source
                wait_s = timestamp_s - get_boot_time_s() if frame.is_buffered else 0
                if self._closed.wait(max(wait_s, 0)):
                    return
                self._report_health(frame)
                self._enqueue_frame(frame, timestamp_s)

    def _report_health(self, frame: LiveFrame) -> None:
        if frame.get_image is None:
            self._last_corrupt_s = frame.arrival_s
            self._health.record_failure(
                "its video is corrupt: frames are skipped until each keyframe"
            )
        elif self._last_corrupt_s is None or frame.arrival_s - self._last_corrupt_s > _RECOVERY_S:
            self._health.record_success(announce=True)

    def _enqueue_frame(self, frame: LiveFrame, timestamp_s: float) -> None:
        self._last_frame_s = get_boot_time_s()
        with self._condition:
            if frame.is_buffered:
                # The frames of a late burst are all due at once, and the sensor needs each one.
                deadline_s = max(frame.arrival_s, timestamp_s) + _MAX_BACKLOG_S
                self._condition.wait_for(
                    lambda: len(self._queue) < _QUEUE_LENGTH, deadline_s - get_boot_time_s()
                )
            if len(self._queue) == _QUEUE_LENGTH:
                self._queue.popleft()
                if not self._has_skipped_frames:
                    LOG.warning("the sensor is slower than the camera, and skips frames")
                self._has_skipped_frames = True
            self._queue.append((frame, timestamp_s))
            self._condition.notify_all()
