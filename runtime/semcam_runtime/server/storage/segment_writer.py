"""One camera's recordings: a directory of segments, each named for its start and self-contained.

Names follow the server's clock, so they sort in write order until that clock is set back. From
then on, `order.txt` lists the earlier segments in write order.
"""

import contextlib
import math
import os
import random
import time
from collections.abc import Callable
from datetime import datetime, timezone
from itertools import zip_longest
from pathlib import Path

from semcam.errors import InputError
from semcam.recording import Recording, RecordingWriter
from semcam.system.filesystem import atomic_write
from semcam_runtime.photo_assembler import Photo

TimedPacket = tuple[float, bytes]

PHOTO_FILE_NAME = "photo.jpg"
_ORDER_FILE_NAME = "order.txt"
_NAME_FORMAT = "%Y%m%dT%H%M%S.%fZ.semcam"
_NAME_GLOB = "########T######.######Z.semcam".replace("#", "[0-9]")
_SEGMENT_BYTES = 80_000  # small, so that a replay or a restart reads little
_SEGMENT_DURATION_S = 86400
_MAX_SNAPSHOT_FRACTION = 0.1
_BACKWARD_TOLERANCE_S = 1
_FORWARD_TOLERANCE_S = 10


def list_segments(directory: Path) -> list[Path]:
    """Return the server's own segments in write order. Other files are ignored."""
    try:
        names = (directory / _ORDER_FILE_NAME).read_text("ascii", errors="replace").split()
    except FileNotFoundError:
        names = []
    indices = {name: index for index, name in enumerate(names)}
    paths = directory.glob(_NAME_GLOB)
    return sorted(paths, key=lambda path: (indices.get(path.name, len(names)), path.name))


def find_segment(directory: Path, time_s: float) -> Path | None:
    """Return the segment that covers `time_s`, or the earliest one if all start later."""
    paths = list_segments(directory)
    limit = _get_segment_path(directory, time_s)
    # Each step back of the clock starts another ascending sequence of names. Each sequence offers
    # its last start up to `time_s`, and the segment before that, which a small step overlaps.
    candidates = []
    for index, (path, next_path) in enumerate(zip_longest(paths, paths[1:])):
        if path <= limit and (next_path is None or not path < next_path <= limit):
            candidates += paths[max(index - 1, 0) : index + 1]
    if len(candidates) <= 1:
        return min(candidates or paths, default=None)

    def get_last_arrival_s(path: Path) -> float:
        arrivals_s = (arrival_s for arrival_s, _ in read_segment(path) if arrival_s <= time_s)
        return max(arrivals_s, default=-math.inf)

    return max(reversed(candidates), key=get_last_arrival_s)


def get_segment_start(path: Path) -> float:
    """Return a segment's start as Unix time."""
    return datetime.strptime(path.name, _NAME_FORMAT).replace(tzinfo=timezone.utc).timestamp()


def read_segment(path: Path | None) -> list[TimedPacket]:
    """Return a segment's packets. A segment that is empty or deleted has none."""
    if path is None:
        return []
    try:
        return list(Recording(path))
    except (InputError, OSError):
        return []


def _get_segment_path(directory: Path, time_s: float) -> Path:
    return directory / datetime.fromtimestamp(time_s, timezone.utc).strftime(_NAME_FORMAT)


class SegmentWriter:
    """Buffers one camera's packets and appends them to its current segment."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.is_overflowing = False
        """Set by the worker while its memory limit for unwritten packets is exceeded."""
        self.unrecorded_count = 0
        """Packets refused while `is_overflowing` was set."""
        self._pending: list[TimedPacket] = []
        paths = list_segments(directory)
        self._path = paths[-1] if paths else None
        self._start_s = get_segment_start(self._path) if self._path else None
        self._latest_s = self._start_s or 0.0
        self._has_clock_stepped = False
        self._clock_offset_s = math.inf
        self._remaining_bytes = float(_SEGMENT_BYTES)
        self._last_stored_photo: Photo | None = None
        self._unsaved_photo: Photo | None = None

    @property
    def current_path(self) -> Path | None:
        """The segment that was written last, if there is one."""
        return self._path

    @property
    def pending_count(self) -> int:
        """The number of packets that are not yet on disk."""
        return len(self._pending)

    @property
    def photo(self) -> Photo | None:
        """The latest photo. It is read from disk, so that retention deletes the only copy."""
        if unsaved := self._unsaved_photo:
            return unsaved
        try:
            with (self.directory / PHOTO_FILE_NAME).open("rb") as file:
                return Photo(os.fstat(file.fileno()).st_mtime, file.read())
        except OSError:
            return None

    @property
    def photo_time_s(self) -> float | None:
        """When the latest photo was received, or None if there is none."""
        if unsaved := self._unsaved_photo:
            return unsaved.received_at
        try:
            return (self.directory / PHOTO_FILE_NAME).stat().st_mtime
        except OSError:
            return None

    def store_photo(self, photo: Photo) -> None:
        """Save a newly received photo. If that raises `OSError`, `flush` retries."""
        if photo is not self._last_stored_photo:
            self._last_stored_photo = photo
            self._unsaved_photo = photo
            self._save_photo()

    def read_current_segment(self) -> list[TimedPacket]:
        """Return the packets of the last segment written, which `flush` then appends to."""
        arrivals = read_segment(self._path)
        self._remaining_bytes = _SEGMENT_BYTES - _count_bytes(arrivals)
        if not self._pending:
            self._latest_s = max([self._latest_s, *(time_s for time_s, _ in arrivals)])
        if not arrivals:  # it may not even have a header
            self._start_s = None
        return arrivals

    def add_packet(self, time_s: float, packet: bytes, from_gateway: bool = False) -> None:
        """Queue a packet for the next `flush`.

        Args:
            from_gateway: `time_s` is a gateway's, so an earlier time means a late delivery and
                not a step of the server's clock.
        """
        if self.is_overflowing:
            self.unrecorded_count += 1
            return
        self._pending.append((time_s, packet))
        if not from_gateway:
            self._detect_clock_step(time_s)
        self._latest_s = max(self._latest_s, time_s)

    def flush(self, get_snapshot: Callable[[], list[bytes]] | None, sync: bool = False) -> bool:
        """Write the pending packets, and return whether there were any.

        If this raises `OSError`, they stay pending.

        Args:
            get_snapshot: Returns packets that hold the stream's current state. Without it, no new
                segment starts unless there is none to append to.
        """
        if not self._pending:
            self._save_photo()
            return False
        if self._path is None or self._start_s is None or not self._path.exists():
            self._start_segment(self._pending[0][0], get_snapshot() if get_snapshot else [])
        assert self._path is not None
        assert self._start_s is not None
        _append_packets(self._path, self._pending, sync)
        self._remaining_bytes -= _count_bytes(self._pending)
        self._pending = []
        is_full = self._remaining_bytes < 0
        is_in_range = 0 <= self._latest_s - self._start_s <= _SEGMENT_DURATION_S
        if get_snapshot and (is_full or self._has_clock_stepped or not is_in_range):
            self._start_segment(self._latest_s, get_snapshot())
        self._save_photo()
        return True

    def _detect_clock_step(self, time_s: float) -> None:
        """Have a step end the segment, so that the next one holds times of one clock only."""
        offset_s = time_s - time.monotonic()
        is_backward = time_s < self._latest_s - _BACKWARD_TOLERANCE_S
        if is_backward or offset_s > self._clock_offset_s + _FORWARD_TOLERANCE_S:
            self._has_clock_stepped = True
            self._latest_s = time_s
        self._clock_offset_s = offset_s

    def _save_photo(self) -> None:
        if (photo := self._unsaved_photo) is None:
            return
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        with atomic_write(self.directory / PHOTO_FILE_NAME) as temporary_path:
            temporary_path.write_bytes(photo.jpeg)
            os.utime(temporary_path, (photo.received_at, photo.received_at))
        self._unsaved_photo = None

    def _start_segment(self, time_s: float, snapshot: list[bytes]) -> None:
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        start_s = time_s
        while (path := _get_segment_path(self.directory, start_s)).exists():
            start_s += 0.001
        if self._path and path < self._path:
            with atomic_write(self.directory / _ORDER_FILE_NAME) as temporary_path:
                temporary_path.write_text(
                    "".join(f"{item.name}\n" for item in list_segments(self.directory))
                )
        try:
            _append_packets(path, [(time_s, packet) for packet in snapshot], sync=False)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        self._path = path
        self._start_s = time_s
        self._has_clock_stepped = False
        size = max(_SEGMENT_BYTES, sum(map(len, snapshot)) / _MAX_SNAPSHOT_FRACTION)
        # Jitter keeps cameras that started together from all rotating together.
        self._remaining_bytes = size * random.uniform(0.7, 1.3)


def _count_bytes(arrivals: list[TimedPacket]) -> int:
    return sum(len(packet) for _, packet in arrivals)


def _append_packets(path: Path, arrivals: list[TimedPacket], sync: bool) -> None:
    """Append all of `arrivals` or none, so that a retry records no packet twice."""
    original_size = path.stat().st_size if path.exists() else 0
    try:
        writer = RecordingWriter(path)
        try:
            for time_s, packet in arrivals:
                writer.add_packet(packet, time_s)
        finally:
            writer.close(sync)
    except OSError:
        with contextlib.suppress(OSError):
            os.truncate(path, original_size)
        raise
