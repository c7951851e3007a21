"""A link's hard rate limits. Each is a token bucket, and a packet needs tokens from all of them."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence

from semcam.link.profiles import LinkProfile
from semcam.link.token_bucket import TokenBucket
from semcam.wire.packet import MIN_MTU

_BURST_S = 2
_HOUR_S = 3600
_DAY_S = 86400
_DAILY_BURST_FRACTION = 1 / 8
_BACKGROUND_FRACTION = 0.15
_OBJECT_RESERVE_FRACTION = 0.6  # Below this fill ratio, the tokens are reserved for objects.
_IDLE_FRACTION = 0.25
_HEARTBEAT_BYTES = 40
_EFFICIENT_PAYLOAD_BYTES = 50
_SURPLUS_HORIZON_S = 60


class RateLimit(TokenBucket):
    """A token bucket with a `cost` function, which maps a packet's size to its tokens."""

    def __init__(self, rate_per_s: float, capacity: float, cost: Callable[[int], float]) -> None:
        super().__init__(rate_per_s, capacity)
        self.cost = cost


def _create_window_limit(
    total: float, window_s: float, burst: float, cost: Callable[[int], float]
) -> RateLimit:
    """Return a limit that passes at most `total` tokens in any window of `window_s`."""
    return RateLimit((total - burst) / window_s, burst, cost)


def _create_daily_limit(total: float, mtu: int, cost: Callable[[int], float]) -> RateLimit:
    burst = max(total * _DAILY_BURST_FRACTION, cost(mtu))
    return _create_window_limit(total, _DAY_S, burst, cost)


def _create_limits(link: LinkProfile) -> dict[str, RateLimit]:
    """Return the link's limits. Their names are keys in the sensor's saved state."""

    def compute_frame_bytes(size: int) -> int:
        return size + link.overhead

    def compute_airtime_s(size: int) -> float:
        assert link.airtime is not None
        return link.airtime(compute_frame_bytes(size))

    mtu = link.max_packet_bytes
    limits = {}
    if link.bitrate:
        bytes_per_s = link.bitrate / 8
        burst_bytes = max(bytes_per_s * _BURST_S, compute_frame_bytes(mtu))
        limits["bitrate"] = RateLimit(bytes_per_s, burst_bytes, compute_frame_bytes)
    if link.daily_bytes:
        limits["daily"] = _create_daily_limit(link.daily_bytes, mtu, link.compute_billed_bytes)
    if link.packet_rate:
        burst_packets = max(link.packet_rate * _BURST_S, 1)
        limits["packets"] = RateLimit(link.packet_rate, burst_packets, lambda _: 1)
    if link.duty_cycle:
        limits["air"] = _create_window_limit(
            link.duty_cycle * _HOUR_S, _HOUR_S, compute_airtime_s(mtu), compute_airtime_s
        )
    if link.daily_airtime:
        limits["daily_air"] = _create_daily_limit(link.daily_airtime, mtu, compute_airtime_s)
    return limits


class RateLimiter:
    """Enforces all of a link's limits. Sizes are of packets, in bytes, without the overhead."""

    def __init__(self, link: LinkProfile) -> None:
        self.limits = _create_limits(link)
        self.mtu = link.max_packet_bytes
        self._byte_limits = self._select_limits("bitrate", "daily")
        self.min_efficient_bytes = self._compute_min_efficient_size(link)
        """The available size to wait for, so that a packet is not mostly header."""
        reserved_rate = self._compute_rate(0) * _BACKGROUND_FRACTION if self.limits else 0
        self.background_reserve = TokenBucket(
            reserved_rate, max(reserved_rate * _BURST_S, self.mtu / 2)
        )
        """The bytes that are guaranteed to the background, whatever the objects need."""
        idle_intervals_s = [
            limit.cost(_HEARTBEAT_BYTES) / limit.rate_per_s / _IDLE_FRACTION
            for limit in self._select_limits("bitrate", "daily", "daily_air")
        ]
        self.heartbeat_s = max([link.heartbeat, *idle_intervals_s])
        """Lengthened so that an empty scene leaves most of each quota for activity."""

    def refill(self, elapsed_s: float) -> None:
        for bucket in (*self.limits.values(), self.background_reserve):
            bucket.refill(elapsed_s)

    def get_available_bytes(self, pending: Sequence[int] = (), after_s: float = 0) -> int:
        """Return the largest packet that can follow the `pending` sizes, `after_s` from now."""
        size = self.mtu
        for name, limit in self.limits.items():
            tokens = limit.predict_tokens(after_s) - sum(map(limit.cost, pending))
            if name == "air" and tokens < limit.capacity:
                return 0  # Each packet is followed by an off time, which ends at a full bucket.
            if limit.cost(size) > tokens:
                size = bisect_right(range(1, size), tokens, key=limit.cost)
        return size

    def consume_tokens(self, sizes: Sequence[int]) -> None:
        for limit in self.limits.values():
            limit.consume(sum(map(limit.cost, sizes)))

    def refund_tokens(self, sizes: Sequence[int]) -> None:
        """Refund the billed bytes of unsent packets. A failed attempt may have used airtime."""
        if limit := self.limits.get("daily"):
            limit.set_tokens(limit.tokens + sum(map(limit.cost, sizes)))

    def drain_tokens(self) -> None:
        """Empty every bucket. This is the only safe level if the earlier usage is unknown."""
        for limit in self.limits.values():
            limit.set_tokens(0)

    def get_fill_ratio(self, pending: int = 0) -> float:
        """Return the lowest fill ratio of the byte limits, after `pending` more bytes."""
        ratios = ((limit.tokens - pending) / limit.capacity for limit in self._byte_limits)
        return min(ratios, default=1.0)

    @property
    def surplus_bytes(self) -> float:
        """The bytes that the background can use without delaying the next objects."""
        surpluses = (
            limit.tokens - _OBJECT_RESERVE_FRACTION * limit.capacity for limit in self._byte_limits
        )
        return min(surpluses, default=math.inf)

    @property
    def sustainable_bytes_per_s(self) -> float:
        """The rate that is sustainable for now, in bytes per second."""
        return self._compute_rate(1 / _SURPLUS_HORIZON_S)

    @property
    def packet_interval_s(self) -> float:
        """The longest wait for a packet of efficient size, after a largest packet now."""
        waits_s = [0.0]
        for limit in self.limits.values():
            deficit = limit.cost(self.min_efficient_bytes) - max(
                limit.tokens - limit.cost(self.mtu), 0
            )
            waits_s.append(deficit / limit.rate_per_s)
        return max(waits_s)

    def _select_limits(self, *names: str) -> list[RateLimit]:
        return [self.limits[name] for name in names if name in self.limits]

    def _compute_min_efficient_size(self, link: LinkProfile) -> int:
        if link.duty_cycle or link.daily_airtime:
            return self.mtu  # A radio frame's preamble costs the same at any size.
        quarters = (limit.capacity / 4 for limit in self._byte_limits)
        size = min(self.mtu, _EFFICIENT_PAYLOAD_BYTES + link.overhead, *quarters)
        return int(max(MIN_MTU, size))

    def _compute_rate(self, surplus_fraction_per_s: float) -> float:
        """Return the bytes per second if that fraction of the saved tokens is spent each second."""

        def compute_packet_rate(limit: RateLimit) -> float:
            surplus = max(limit.tokens - limit.cost(self.mtu), 0)
            return (limit.rate_per_s + surplus * surplus_fraction_per_s) / limit.cost(self.mtu)

        return self.mtu * min(map(compute_packet_rate, self.limits.values()), default=math.inf)
