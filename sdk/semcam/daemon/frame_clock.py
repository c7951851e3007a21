"""Gives the frames of a live source timestamps on the local clock, with their true spacing."""

import math
from collections import deque

_MAX_SLEW = 0.02
_DELAY_WINDOW_S = 30
_MAX_JUMP_S = 10
_MAX_LATENESS_S = 30
_WARM_UP_S = 1
_DRIFT_TOLERANCE_S = 0.25
_RATE_TOLERANCE = 0.015  # This is below _MAX_SLEW, so every trusted clock can be followed.
_GAP_TOLERANCE = 1.5
_RATE_WINDOW_S = 10
_BURST_FRACTION = 0.25
_CATCH_UP_FRACTION = 0.9
_MAX_SMOOTHING_DELAY_S = 5


class FrameClock:
    """Timestamps the frames of one connection. It reads no clock itself.

    A network delivers frames in bursts, so the source's own timestamps set the spacing, and
    arrival times only set the offset, as in a jitter buffer. If the source has no timestamps, or
    they advance at another rate than real time, arrival times are used, and bursts are spread out
    at the mean frame rate. A timestamp can lie in the future: the frame is due then.
    """

    def __init__(self) -> None:
        self.follows_source = False
        """Whether the last timestamp came from the source's clock."""
        self._timestamp_s = -math.inf
        self._step_s = 0.0
        self._source_time_s: float | None = None
        self._arrivals_s: deque[float] = deque()
        self._delays = _SlidingMaximum(_DELAY_WINDOW_S)
        self._drift = _DriftDetector()

    def assign_timestamp(
        self, arrival_s: float, source_time_s: float | None, is_recorded: bool = False
    ) -> float:
        """Return the next frame's timestamp. The arguments are the fields of `LiveFrame`."""
        previous_s = self._timestamp_s
        arrival_step_s = arrival_s - self._arrivals_s[-1] if self._arrivals_s else math.inf
        timestamp_s = None
        if source_time_s is not None:
            timestamp_s = self._follow_source(arrival_s, arrival_step_s, source_time_s)
            if self._drift.update(arrival_s, source_time_s) and not is_recorded:
                timestamp_s = None
        self.follows_source = timestamp_s is not None
        self._arrivals_s.append(arrival_s)
        while arrival_s - self._arrivals_s[0] > _RATE_WINDOW_S:
            self._arrivals_s.popleft()
        if timestamp_s is None:
            timestamp_s = self._follow_arrival(arrival_s, arrival_step_s)
            self._delays = _SlidingMaximum(_DELAY_WINDOW_S)
        self._timestamp_s = max(timestamp_s, previous_s)
        self._source_time_s = source_time_s
        return self._timestamp_s

    def _follow_source(
        self, arrival_s: float, arrival_step_s: float, source_time_s: float
    ) -> float:
        step_s = math.nan if self._source_time_s is None else source_time_s - self._source_time_s
        timestamp_s = self._timestamp_s + step_s
        is_continuous = 0 <= step_s <= arrival_step_s + _MAX_JUMP_S
        if is_continuous and arrival_s - timestamp_s <= _MAX_LATENESS_S:
            self._step_s = step_s
        else:
            timestamp_s = max(arrival_s, self._timestamp_s + self._step_s)
            step_s = 0
            self._delays = _SlidingMaximum(_DELAY_WINDOW_S)
            self._drift = _DriftDetector()
        # The offset approaches the longest recent delay, at which no frame would have been late.
        target_s = source_time_s + self._delays.update(arrival_s, arrival_s - source_time_s)
        max_correction_s = _MAX_SLEW * step_s
        return timestamp_s + min(max(target_s - timestamp_s, -max_correction_s), max_correction_s)

    def _follow_arrival(self, arrival_s: float, arrival_step_s: float) -> float:
        interval_count = max(len(self._arrivals_s) - 1, 1)
        mean_step_s = (arrival_s - self._arrivals_s[0]) / interval_count
        is_in_burst = arrival_step_s < _BURST_FRACTION * mean_step_s
        step_s = mean_step_s if is_in_burst else min(arrival_step_s, mean_step_s)
        earliest_s = self._timestamp_s + _CATCH_UP_FRACTION * step_s
        return min(max(arrival_s, earliest_s), arrival_s + _MAX_SMOOTHING_DELAY_S)


class _SlidingMaximum:
    """The largest value of the last `window_s` seconds."""

    def __init__(self, window_s: float) -> None:
        self._window_s = window_s
        self._candidates: deque[tuple[float, float]] = deque()

    def update(self, time_s: float, value: float) -> float:
        while self._candidates and self._candidates[-1][1] <= value:
            self._candidates.pop()
        self._candidates.append((time_s, value))
        while time_s - self._candidates[0][0] > self._window_s:
            self._candidates.popleft()
        return self._candidates[0][1]


class _DriftDetector:
    """Detects timestamps that were generated from an assumed frame rate.

    Jitter moves a frame's delay by about the longest gap between arrivals. A wrong rate moves it
    without limit.
    """

    def __init__(self) -> None:
        self._first_arrival_s = math.inf
        self._last_arrival_s = math.inf
        self._reference_delay_s: float | None = None
        self._max_gap_s = 0.0

    def update(self, arrival_s: float, source_time_s: float) -> bool:
        """Return whether the source's clock runs at another rate than real time."""
        self._first_arrival_s = min(self._first_arrival_s, arrival_s)
        self._max_gap_s = max(self._max_gap_s, arrival_s - self._last_arrival_s)
        self._last_arrival_s = arrival_s
        elapsed_s = arrival_s - self._first_arrival_s
        if elapsed_s < _WARM_UP_S:  # A server starts by sending the frames that it has buffered.
            return False
        delay_s = arrival_s - source_time_s
        if self._reference_delay_s is None:
            self._reference_delay_s = delay_s
        tolerance_s = (
            _DRIFT_TOLERANCE_S + _RATE_TOLERANCE * elapsed_s + _GAP_TOLERANCE * self._max_gap_s
        )
        return abs(delay_s - self._reference_delay_s) > tolerance_s
