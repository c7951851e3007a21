"""Maps one stream's sensor time to Unix time, for dating counts.

A packet's lag is its arrival time less its sensor time. The smallest lag is the best estimate of
the offset between the clocks, until one of them steps. The map is therefore piecewise constant.
"""

from bisect import bisect_right
from dataclasses import dataclass

import msgspec

TOLERANCE_S = 2.0
_MAX_SEGMENTS = 256
FIRST_POSITION = -(1 << 62)


@dataclass(frozen=True)
class ClockStepConfig:
    """The thresholds that tell a clock step from a delay on the link."""

    settling_s: float = 600
    """A smaller lag re-dates a segment that is younger than this."""
    burst_s: float = 5
    """Packets that all arrive within this are a backlog, and not live."""
    step_duration_s: float = 120
    """How long a higher lag must stay constant to be a forward step."""
    large_step_s: float = 300
    large_step_packets: int = 3
    small_step_packets: int = 20
    reversible_s: float = 86400
    """A forward step is undone if the lag returns within this."""


_CONFIG = ClockStepConfig()


class Segment(msgspec.Struct, array_like=True):
    position: int
    """The first position in the stream that `offset_s` applies to."""
    offset_s: float
    started_at: float


class _SteadyRun(msgspec.Struct, array_like=True):
    """Consecutive packets whose lags are above the offset and close to each other."""

    position: int
    sensor_s: float
    min_lag_s: float
    max_lag_s: float
    packet_count: int = 0


class ClockMap(msgspec.Struct, array_like=True):
    """A stream's offsets by position, which is the unit in which its rows are stored.

    >>> clock = ClockMap()
    >>> for second in range(400):  # a backlog that arrives at once
    ...     _ = clock.observe(second, second, received_at=5000, max_silence_s=1)
    >>> clock.get_offset(0)
    4601
    """

    segments: list[Segment] = []
    newest_position: int = FIRST_POSITION
    newest_sensor_s: float = float("-inf")
    newest_received_at: float = 0.0
    max_silence_s: float = 0.0
    run: _SteadyRun | None = None

    def get_offset(self, position: int) -> float:
        index = bisect_right(self.segments, position, key=lambda segment: segment.position)
        return self.segments[max(index - 1, 0)].offset_s

    def observe(
        self, position: int, sensor_s: float, received_at: float, max_silence_s: float
    ) -> int | None:
        """Add a packet. Return the position from which the offset has changed, if it has.

        Args:
            max_silence_s: The longest silence that the sensor announced with this packet.
        """
        lag_s = received_at - sensor_s
        changed_from = None
        if not self.segments:
            self.segments.append(Segment(FIRST_POSITION, lag_s, received_at))
        elif sensor_s > self.newest_sensor_s:
            # The rows of one position share an offset.
            next_position = max(position, self.newest_position + 1)
            if lag_s > self.segments[-1].offset_s + TOLERANCE_S:
                changed_from = self._add_high_lag(next_position, sensor_s, lag_s, received_at)
            else:
                self.run = None
                changed_from = self._add_low_lag(next_position, sensor_s, lag_s, received_at)
        elif self._is_settling(received_at) and position >= self.segments[-1].position:
            changed_from = self.lower_offset(lag_s)
        if sensor_s > self.newest_sensor_s:
            self.newest_position = position
            self.newest_sensor_s = sensor_s
            self.newest_received_at = received_at
            self.max_silence_s = max_silence_s
        return changed_from

    def lower_offset(self, offset_s: float) -> int | None:
        """Lower the last segment's offset to `offset_s`. Return its position if it changed."""
        last = self.segments[-1]
        if offset_s >= last.offset_s:
            return None
        last.offset_s = offset_s
        return last.position

    def _is_settling(self, received_at: float) -> bool:
        return abs(received_at - self.segments[-1].started_at) < _CONFIG.settling_s

    def _add_low_lag(
        self, position: int, sensor_s: float, lag_s: float, received_at: float
    ) -> int | None:
        last = self.segments[-1]
        if len(self.segments) > 1:
            previous = self.segments[-2]
            is_back = lag_s <= previous.offset_s + TOLERANCE_S < last.offset_s
            if is_back and abs(received_at - last.started_at) < _CONFIG.reversible_s:
                # What looked like a forward step was a delay on the link.
                self.segments.pop()
                return last.position
        was_live = self.newest_received_at - last.started_at > _CONFIG.burst_s
        skipped_s = sensor_s - self.newest_sensor_s - self.max_silence_s
        sensor_stepped = was_live and skipped_s > self.max_silence_s + TOLERANCE_S
        if self._is_settling(received_at) and not sensor_stepped:
            return self.lower_offset(lag_s)
        if lag_s < last.offset_s - TOLERANCE_S:
            return self._start_segment(position, lag_s, received_at)
        return None

    def _add_high_lag(
        self, position: int, sensor_s: float, lag_s: float, received_at: float
    ) -> int | None:
        """A late packet changes nothing, but a lag that stays constant is a clock step."""
        run = self.run or _SteadyRun(position, sensor_s, lag_s, lag_s)
        run.min_lag_s = min(run.min_lag_s, lag_s)
        run.max_lag_s = max(run.max_lag_s, lag_s)
        step_s = run.min_lag_s - self.segments[-1].offset_s
        duration_s = sensor_s - run.sensor_s
        max_spread_s = min(step_s + TOLERANCE_S, max(duration_s, _CONFIG.step_duration_s) / 4)
        if run.max_lag_s - run.min_lag_s > max_spread_s:
            run = _SteadyRun(position, sensor_s, lag_s, lag_s)
            duration_s = 0
        run.packet_count += 1
        self.run = run
        needed_count = (
            _CONFIG.large_step_packets
            if step_s > _CONFIG.large_step_s
            else _CONFIG.small_step_packets
        )
        if duration_s < _CONFIG.step_duration_s or run.packet_count < needed_count:
            return None
        self.run = None
        return self._start_segment(run.position, run.min_lag_s, received_at)

    def _start_segment(self, position: int, offset_s: float, received_at: float) -> int:
        if self.segments[-1].position == position:
            self.segments.pop()
        self.segments.append(Segment(position, offset_s, received_at))
        del self.segments[:-_MAX_SEGMENTS]
        return position
