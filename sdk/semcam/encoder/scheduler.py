"""Decides when a transmit slot opens, from the frame rate, the call rate and the rate limits."""

import math
import statistics
from collections import deque
from dataclasses import dataclass

from semcam.link.token_bucket import TokenBucket

SLOT_S = 0.225
"""The interval between transmit slots. The shipped policy and predictor are trained for it."""


@dataclass(frozen=True)
class SchedulerConfig:
    """The timing of transmit slots."""

    max_packets_per_s: float = 4.8
    """Above this packet rate, an arrival waits for the next regular slot."""
    arrival_reserve_packets: float = 1.5
    """The packet tokens that an extra slot for an arrival requires."""
    sparse_packet_interval_s: float = 3
    """Above this packet interval, a short wake period gets only one packet."""
    short_wake_s: float = 5
    frame_timeout_s: float = 5
    """The frames have stopped after this long, plus two frame intervals, without one."""
    activity_timeout_s: float = 8
    """The scene counts as active for this long after the last activity."""


@dataclass(frozen=True)
class RefreshConfig:
    """The intervals of the repeats that let a receiver join late or recover from packet loss."""

    min_interval_s: float = 0.6
    """Applies to a new object or epoch."""
    nominal_interval_s: float = 1.7
    """The longest interval between a moving object's motions, where the link allows it."""
    max_interval_s: float = 60
    backoff_factor: float = 1.5
    """An unchanged object's interval is this many times the time since its last change."""
    timeout_backoff_factor: float = 2.25
    """The same for the interval that a motion announces, which allows for one lost repeat."""
    detail_interval_s: float = 4.0
    """The interval between repeats of a moving object's shape and appearance."""
    settled_detail_interval_s: float = 240
    """The same for an object that has been unchanged for `settle_time_s`."""
    settle_time_s: float = 10


def compute_backoff_interval_s(
    idle_s: float, *, factor: float, min_s: float, max_s: float
) -> float:
    """Return the repeat interval of a value that last changed `idle_s` ago.

    If the two bounds conflict, `min_s` takes precedence.

    >>> [compute_backoff_interval_s(s, factor=0.5, min_s=1, max_s=10) for s in (0, 9, 100)]
    [1, 4.5, 10]
    """
    return max(min(idle_s * factor, max_s), min_s)


class IntervalEstimator:
    """A median filter of three intervals, which rejects one outlier such as a clock jump."""

    def __init__(self) -> None:
        self._intervals_s = deque([0.0], maxlen=3)

    @property
    def interval_s(self) -> float:
        return statistics.median_high(self._intervals_s)

    def record_interval(self, interval_s: float) -> None:
        if interval_s:
            self._intervals_s.append(interval_s)


class TransmitScheduler:
    """Opens transmit slots. Its interval estimates exclude sleeps and reboots."""

    def __init__(self, batch_s: float, config: SchedulerConfig) -> None:
        self._config = config
        self._max_batch_s = batch_s
        self._call_intervals = IntervalEstimator()
        self._frame_intervals = IntervalEstimator()
        self._packet_bucket = TokenBucket(
            rate_per_s=config.max_packets_per_s, capacity=2 * config.arrival_reserve_packets
        )
        self._time_since_frame_s = 0.0
        self._time_since_slot_s = math.inf
        self._time_since_wake_s = math.inf
        self._idle_s = math.inf
        self._sleep_s = 0.0

    @property
    def call_interval_s(self) -> float:
        return self._call_intervals.interval_s

    @property
    def frame_interval_s(self) -> float:
        return self._frame_intervals.interval_s

    @property
    def time_since_frame_s(self) -> float:
        return self._time_since_frame_s

    @property
    def idle_s(self) -> float:
        """The time since the last `record_activity`."""
        return self._idle_s

    @property
    def is_scene_active(self) -> bool:
        return self._idle_s < self._config.activity_timeout_s

    @property
    def batch_s(self) -> float:
        """The duration of a batch, or 0 if it would hold fewer than two frames."""
        return self._max_batch_s if 2 * self.frame_interval_s <= self._max_batch_s else 0

    @property
    def have_frames_stopped(self) -> bool:
        return self._time_since_frame_s > 2 * self.frame_interval_s + self._config.frame_timeout_s

    @property
    def has_just_woken(self) -> bool:
        return self._time_since_wake_s < self._config.short_wake_s

    def advance(self, elapsed_s: float) -> float:
        """Advance the clock, and return the part of `elapsed_s` that the sensor was awake."""
        awake_s = max(elapsed_s - self._sleep_s, 0)
        if self._sleep_s:
            self._sleep_s = 0.0
            self._time_since_wake_s = 0.0
        else:
            self._call_intervals.record_interval(elapsed_s)
            self._time_since_wake_s += elapsed_s
        self._packet_bucket.refill(elapsed_s)
        self._time_since_frame_s += elapsed_s
        self._time_since_slot_s += elapsed_s
        self._idle_s += elapsed_s
        return awake_s

    def record_frame(self) -> None:
        if self._time_since_frame_s <= self._time_since_wake_s:
            self._frame_intervals.record_interval(self._time_since_frame_s)
        self._time_since_frame_s = 0.0

    def record_activity(self) -> None:
        self._idle_s = 0.0

    def record_sleep(self, duration_s: float) -> None:
        """Treat up to `duration_s` of the next `advance` as sleep."""
        self._sleep_s = duration_s

    def record_packets(self, packet_count: int) -> None:
        self._packet_bucket.consume(min(packet_count, self._packet_bucket.tokens))

    def is_slot_due(
        self, *, has_content: bool, has_arrival: bool, packet_interval_s: float
    ) -> bool:
        """Return whether a transmit slot may open now.

        Args:
            has_content: Whether there is a new frame or a change of the blind reason to report.
            has_arrival: Whether the frame has a new object, which may open an extra slot.
            packet_interval_s: How long a packet sent now would delay the next one.
        """
        # A call without a frame must not use the slot or the tokens that the next frame needs.
        if not has_content and self._is_frame_imminent(max(SLOT_S, packet_interval_s)):
            return False
        # The only packet of a short wake period must be the one that announces the next sleep.
        is_sparse = packet_interval_s > self._config.sparse_packet_interval_s
        if is_sparse and self.has_just_woken and not self.batch_s:
            return False
        if self._time_since_slot_s >= SLOT_S:
            return True
        return has_arrival and self._packet_bucket.tokens >= self._config.arrival_reserve_packets

    def consume_slot(self) -> None:
        # A slot's lateness is credited to the next, or 10 frames/s would give only 3 slots/s.
        self._time_since_slot_s = min(max(self._time_since_slot_s - SLOT_S, 0), SLOT_S / 3)

    def force_slot(self) -> None:
        """Make the next slot due immediately."""
        self._time_since_slot_s = math.inf

    def _is_frame_imminent(self, horizon_s: float) -> bool:
        """Return whether a frame is expected within `horizon_s`, or is only slightly late."""
        time_to_frame_s = self.frame_interval_s - self._time_since_frame_s
        max_lateness_s = SLOT_S + self.frame_interval_s / 10
        return -max_lateness_s <= time_to_frame_s <= horizon_s
