"""Deletes expired data, and the oldest recordings when space runs short."""

import contextlib
import shutil
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from semcam.errors import InputError
from semcam.system.health import LOG, Health
from semcam.validation import is_number
from semcam_runtime.server.storage.database import ServerDatabase
from semcam_runtime.server.storage.retention_clock import RetentionClock
from semcam_runtime.server.storage.segment_writer import PHOTO_FILE_NAME, list_segments

_DAY_S = 86400
_POLL_INTERVAL_S = 5
_SWEEP_INTERVAL_S = 600
_MIN_TRAFFIC_DAYS = 2
_MAX_DOWNTIME_FRACTION = 0.1  # of the shortest retention period
_MAX_RESERVE_BYTES = 256_000_000
_RESERVE_FRACTION = 0.05  # of the file system


@dataclass(frozen=True)
class RetentionPolicy:
    """How long data is kept, and how much."""

    days: float = 30
    gigabytes: float = 20
    """Of all recordings together."""
    event_days: float = 730

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (is_number(value) and value > 0):
                raise InputError(
                    f"the {name.replace('_', ' ')} to keep must be above 0, not {value}"
                )


@dataclass(frozen=True)
class _StoredFile:
    path: Path
    modified_s: float
    size: int
    is_current_segment: bool


class RetentionSweeper:
    """Applies a `RetentionPolicy` to a data directory. One thread at a time calls it."""

    def __init__(self, database: ServerDatabase, retention: RetentionPolicy) -> None:
        """Start the retention clock. Construct it before this process stores any timestamp."""
        self.health = Health("retention")
        self._database = database
        self._directory = database.directory
        self._retention = retention
        timestamps_s = [file.modified_s for file in self._list_stored_files()]
        timestamps_s += database.get_newest_timestamps()
        shortest_s = min(retention.days, retention.event_days) * _DAY_S
        self._clock = RetentionClock(
            self._directory / "clock.json",
            newest_data_s=max(timestamps_s, default=None),
            max_downtime_s=shortest_s * _MAX_DOWNTIME_FRACTION,
        )
        self._update_clock()

    def run(self, stop: threading.Event) -> None:
        """Sweep periodically, and whenever the disk is nearly full, until `stop` is set."""
        next_sweep_s = 0.0
        while True:
            try:
                self._update_clock()
                is_due = time.monotonic() >= next_sweep_s
                if is_due or self.health.problem or self._get_missing_bytes() > 0:
                    next_sweep_s = time.monotonic() + _SWEEP_INTERVAL_S
                    self.sweep()
                    self.health.record_success()
            except Exception as error:
                self.health.record_failure(error)
            if stop.wait(_POLL_INTERVAL_S):
                break
        with contextlib.suppress(OSError, InputError):
            self._save_clock()

    def sweep(self) -> None:
        """Delete files first, since that works on a full disk, and then database rows."""
        self._update_clock()
        clock = self._clock
        self._delete_files(clock)
        if self._database.is_exclusive:
            raise OSError("the disk is full, so expired rows are not deleted yet")
        retention = self._retention
        traffic_days = max(retention.days, _MIN_TRAFFIC_DAYS)
        with contextlib.closing(ServerDatabase(self._directory, is_existing=True)) as database:
            database.delete_expired_rows(
                traffic_ranges=clock.get_expired_ranges(traffic_days * _DAY_S),
                packet_ranges=clock.get_expired_ranges(retention.days * _DAY_S),
                event_ranges=clock.get_expired_ranges(retention.event_days * _DAY_S),
            )
        self._save_clock()

    def _update_clock(self) -> None:
        self._clock.update(time.time(), time.monotonic())

    def _save_clock(self) -> None:
        self._update_clock()
        longest_days = max(self._retention.days, self._retention.event_days, _MIN_TRAFFIC_DAYS)
        self._clock.save(max_age_s=longest_days * _DAY_S)

    def _delete_files(self, clock: RetentionClock) -> None:
        files = sorted(self._list_stored_files(), key=lambda file: file.modified_s)
        ages_s = clock.get_ages_s([file.modified_s for file in files])
        excess_bytes = sum(file.size for file in files) - self._retention.gigabytes * 1e9
        early_count = 0
        is_space_low = self._get_missing_bytes() > 0
        for age_s, file in sorted(zip(ages_s, files, strict=True), key=lambda pair: -pair[0]):
            is_expired = age_s > self._retention.days * _DAY_S
            if not (is_expired or excess_bytes > 0):
                # Freeing twice the reserve keeps a nearly full disk from being swept constantly.
                is_space_low = is_space_low and self._get_missing_bytes(reserve_count=2) > 0
                if not is_space_low or file.is_current_segment:
                    continue
                early_count += 1
            file.path.unlink(missing_ok=True)
            excess_bytes -= file.size
        if early_count:
            LOG.warning("the disk is nearly full: deleted the %d oldest recordings", early_count)

    def _get_missing_bytes(self, reserve_count: int = 1) -> float:
        """Return how far the free space is below `reserve_count` times the reserve."""
        usage = shutil.disk_usage(self._directory / "recordings")
        reserve_bytes = min(_MAX_RESERVE_BYTES, _RESERVE_FRACTION * usage.total)
        return reserve_count * reserve_bytes - usage.free

    def _list_stored_files(self) -> list[_StoredFile]:
        files = []
        for directory in (self._directory / "recordings").iterdir():
            if not directory.is_dir():
                continue
            segments = list_segments(directory)
            for path in [*segments, directory / PHOTO_FILE_NAME]:
                with contextlib.suppress(FileNotFoundError):
                    stat = path.stat()
                    is_current = path in segments[-1:]
                    files.append(_StoredFile(path, stat.st_mtime, stat.st_size, is_current))
        return files
