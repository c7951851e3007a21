"""Maps the receiver's clock to the sensor's, from packet arrival times."""

from bisect import insort
from collections import deque
from dataclasses import dataclass

from semcam.wire.records import TIMEOUT_MULTIPLIER

MAX_DELAY_S = 15
"""The longest playout delay behind the latest packet."""


@dataclass(frozen=True)
class PlayoutConfig:
    window_packets: int = 200
    window_s: float = 300
    """Bounds the window on an idle link, so that drift and steps of either clock are followed."""
    lag_quantile: float = 0.985
    min_clock_step_s: float = 1
    min_jitter_packets: int = 20
    """Fewer packets underestimate a link's jitter, so the estimate is scaled up."""


class PlayoutClock:
    """Runs late enough that 99% of packets have arrived by the time that they are needed.

    >>> clock = PlayoutClock()
    >>> clock.observe(sensor_s=10.0, received_at=1000.5)
    >>> clock.to_sensor_time(1002.5)
    12.0
    """

    def __init__(self, config: PlayoutConfig | None = None) -> None:
        self._config = config or PlayoutConfig()
        self._arrivals: deque[tuple[float, float]] = deque()
        self._sorted_lags_s: list[float] = []
        self._earliest_sensor_s = 0.0
        self._last_received_at = 0.0
        self._playout_lag_s = 0.0
        self.offset_s = 0.0
        """The lag of the fastest packet, which converts sensor time to Unix time."""
        self.delay_s = 0.0
        """How far playout runs behind the fastest packet."""

    def observe(self, sensor_s: float, received_at: float) -> None:
        """Add a packet sent at `sensor_s` that arrived at the Unix time `received_at`."""
        config = self._config
        arrivals = self._arrivals
        lags_s = self._sorted_lags_s
        lag_s = received_at - sensor_s
        # A packet far earlier than jitter explains means that a clock has stepped.
        if lags_s and lag_s < lags_s[0] - max(lags_s[-1] - lags_s[0], config.min_clock_step_s):
            lags_s.clear()
            arrivals.clear()
        self._earliest_sensor_s = min(self._earliest_sensor_s, sensor_s) if lags_s else sensor_s
        arrivals.append((sensor_s, lag_s))
        insort(lags_s, lag_s)
        while len(arrivals) > config.window_packets or arrivals[0][0] < sensor_s - config.window_s:
            lags_s.remove(arrivals.popleft()[1])
        quantile_s = lags_s[int(config.lag_quantile * len(lags_s))]
        # The margin corrects for a small sample, whose maximum is below the link's.
        margin_s = (quantile_s - lags_s[0]) / len(lags_s)
        self._playout_lag_s = min(quantile_s + margin_s, lag_s + MAX_DELAY_S)
        self.offset_s = lags_s[0]
        self.delay_s = self._playout_lag_s - lags_s[0]
        self._last_received_at = received_at

    def to_sensor_time(self, now: float) -> float:
        return max(now - self._playout_lag_s, self._earliest_sensor_s)

    def is_within_jitter(self, now: float, heartbeat_s: float) -> bool:
        """Return whether the link's jitter can explain the silence since the last packet."""
        lags_s = self._sorted_lags_s
        jitter_s = (lags_s[-1] - lags_s[0]) * max(self._config.min_jitter_packets / len(lags_s), 1)
        timeout_s = TIMEOUT_MULTIPLIER * heartbeat_s + min(jitter_s, MAX_DELAY_S)
        return now - self._last_received_at <= timeout_s
