"""Counts the packets and bytes that one camera has sent."""

from collections import Counter
from datetime import datetime

from semcam_runtime.server.storage.database import TRAFFIC_BUCKET_S

_RATE_WINDOW_S = 30
_MAX_BUCKET_COUNT = 26 * 3600 // TRAFFIC_BUCKET_S  # more than the longest local day


def get_local_midnight(now: float) -> float:
    """Return the start of the day of `now`, in the server's time zone."""
    local_time = datetime.fromtimestamp(now)
    return local_time.replace(hour=0, minute=0, second=0, microsecond=0).timestamp()


class TrafficStats:
    def __init__(self, stored_buckets: dict[int, int]) -> None:
        """`stored_buckets` holds the stored bytes of each bucket since midnight."""
        self.packet_count = 0
        """Since the server started, like the next three."""
        self.byte_count = 0
        self.replayed_count = 0
        self.unreadable_count = 0
        self.last_packet_s: float | None = None
        self.unsaved_buckets: Counter[int] = Counter()
        self._bytes_by_bucket = Counter(stored_buckets)
        self._bytes_by_second: Counter[int] = Counter()

    def record_packet(self, size: int, now: float) -> None:
        self.packet_count += 1
        self.byte_count += size
        self.last_packet_s = now
        bucket = int(now // TRAFFIC_BUCKET_S * TRAFFIC_BUCKET_S)
        self.unsaved_buckets[bucket] += size
        _add_to_window(self._bytes_by_bucket, bucket, size, _MAX_BUCKET_COUNT)
        _add_to_window(self._bytes_by_second, int(now), size, _RATE_WINDOW_S + 1)

    def get_bitrate(self, now: float) -> float:
        """Return the bits a second over the last `_RATE_WINDOW_S`."""
        sizes = self._bytes_by_second.items()
        total = sum(size for second, size in sizes if 0 <= now - second <= _RATE_WINDOW_S + 0.5)
        return 8 * total / _RATE_WINDOW_S

    def get_bytes_today(self, now: float) -> int:
        start_s = get_local_midnight(now)
        sizes = self._bytes_by_bucket.items()
        return sum(size for bucket, size in sizes if start_s <= bucket <= now)


def _add_to_window(window: Counter[int], key: int, size: int, max_length: int) -> None:
    """Evict by order of insertion and not by time, so that a clock step evicts nothing."""
    window[key] += size
    while len(window) > max_length:
        del window[next(iter(window))]
