"""Measures the age of stored data without trusting the system clock.

A clock can be years off before NTP sets it. So age is counted on the monotonic clock, in running
time that persists across restarts. An anchor ties running time to each continuous stretch of the
system clock, and a timestamp has expired only when every anchor that covers it says so.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from semcam.system.filesystem import atomic_write

_STEP_TOLERANCE_S = 60
_COVERAGE_MARGIN_S = 86400  # data may be newer than the last anchor that reached the disk


@dataclass(frozen=True)
class _Anchor:
    """The last reading of one continuous stretch of the system clock. Its fields are stored."""

    unix_s: float
    running_s: float


class RetentionClock:
    def __init__(self, path: Path, newest_data_s: float | None, max_downtime_s: float) -> None:
        """Load the anchors from `path`, if it holds any.

        Args:
            newest_data_s: The latest timestamp in storage. If no anchor covers it, data is aged
                from there.
            max_downtime_s: The longest gap before this start that counts as age. A longer gap
                cannot be told from a wrong clock.
        """
        self._path = path
        self._max_downtime_s = max_downtime_s
        self._last_monotonic_s: float | None = None
        try:
            self._anchors = msgspec.json.decode(path.read_bytes(), type=list[_Anchor])
        except (OSError, msgspec.DecodeError):
            self._anchors = []
        self._running_s = self._anchors[-1].running_s if self._anchors else 0.0
        covered_s = max((anchor.unix_s for anchor in self._anchors), default=-math.inf)
        if newest_data_s is not None and newest_data_s > covered_s + _COVERAGE_MARGIN_S:
            self._anchors.append(_Anchor(newest_data_s, self._running_s))

    def update(self, unix_s: float, monotonic_s: float) -> None:
        """Take a reading of both clocks."""
        if self._last_monotonic_s is not None:
            self._running_s += monotonic_s - self._last_monotonic_s
        elif self._anchors:
            downtime_s = unix_s - self._anchors[-1].unix_s
            if 0 < downtime_s <= self._max_downtime_s:
                self._running_s += downtime_s
        self._last_monotonic_s = monotonic_s
        if self._anchors:
            last = self._anchors[-1]
            expected_s = last.unix_s + self._running_s - last.running_s
            if abs(unix_s - expected_s) <= _STEP_TOLERANCE_S:
                self._anchors.pop()
        self._anchors.append(_Anchor(unix_s, self._running_s))

    def get_ages_s(self, timestamps_s: Sequence[float]) -> list[float]:
        """Return the lowest age that any anchor gives each timestamp, or 0 if none covers it."""
        timestamps = np.array(timestamps_s, np.float64)
        ages = np.full_like(timestamps, np.inf)
        for anchor in self._anchors:
            anchor_ages = np.maximum(anchor.unix_s - timestamps, 0)
            anchor_ages += self._running_s - anchor.running_s
            is_covered = timestamps < anchor.unix_s + _COVERAGE_MARGIN_S
            np.minimum(ages, anchor_ages, out=ages, where=is_covered)
        return [float(age) if age < math.inf else 0.0 for age in ages]

    def get_expired_ranges(self, max_age_s: float) -> list[tuple[float, float]]:
        """Return the half-open ranges of timestamps older than `max_age_s`, in ascending order."""
        retained = []
        for anchor in self._anchors:
            remaining_s = max_age_s - (self._running_s - anchor.running_s)
            stop_s = anchor.unix_s + _COVERAGE_MARGIN_S
            retained.append((anchor.unix_s - remaining_s if remaining_s >= 0 else stop_s, stop_s))
        expired = []
        position_s = -math.inf
        for start_s, stop_s in sorted(retained):
            if start_s > position_s:
                expired.append((position_s, start_s))
            position_s = max(position_s, stop_s)
        return expired

    def save(self, max_age_s: float) -> None:
        """Write the anchors, without those whose data is all older than `max_age_s`."""
        self._anchors = [
            anchor for anchor in self._anchors if self._running_s - anchor.running_s <= max_age_s
        ]
        with atomic_write(self._path) as temporary_path:
            temporary_path.write_bytes(msgspec.json.encode(self._anchors))
