"""The files that let the daemon continue after a restart or a power cut."""

import os
from pathlib import Path

import msgspec

from semcam.errors import InputError
from semcam.link.rate_limiter import RateLimiter
from semcam.system.filesystem import atomic_write
from semcam.system.health import Health

_MIN_REFILL_TIME_S = 10  # A bucket that refills faster does so during any restart.
_DAY_S = 86400
_RESERVE_FRACTION = 1 / 32
_MAX_TIMESTAMP_LEAD_S = 10  # A frame's timestamp can be a few seconds ahead of the clock.


class StateFile:
    """A private file that is replaced atomically and durably. Failures are logged, not raised."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._health = Health(path)

    def read(self) -> bytes | None:
        """Return the content, None if there is no file, or no bytes if it cannot be read."""
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            self._health.record_failure(error)
            return b""

    def write(self, content: bytes) -> bool:
        """Replace the content, and return whether that succeeded."""
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with atomic_write(self.path, private=True) as temporary_path:
                _write_durably(temporary_path, content)
            _sync_directory(self.path.parent)
        except (OSError, InputError) as error:
            self._health.record_failure(error)
            return False
        self._health.record_success()
        return True


def _write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _Checkpoint(msgspec.Struct, frozen=True):
    boot_time_s: float
    tokens: dict[str, float]
    connection_wait_s: float = 0
    """The uptime until the daily limit's reserve covers a connection again."""


class RateLimitStore:
    """Keeps a rate limiter's token buckets on disk, so that no restart refills them.

    The file is written before a packet leaves, and never holds more tokens than a bucket does. It
    holds a small reserve less, so that most packets need no write: a crash forfeits that reserve.
    """

    def __init__(self, file: StateFile, rate_limiter: RateLimiter) -> None:
        self._file = file
        self._mtu = rate_limiter.mtu
        self._buckets = {
            name: bucket
            for name, bucket in rate_limiter.limits.items()
            if bucket.capacity > bucket.rate_per_s * _MIN_REFILL_TIME_S
        }
        self._checkpoint = _Checkpoint(boot_time_s=0, tokens={})
        self._is_loaded = False

    def restore_tokens(self, boot_time_s: float) -> None:
        """Set the buckets to what the last run left. If that is unknown, empty them."""
        if not self._buckets:
            return
        is_first_restore = not self._is_loaded
        if is_first_restore:
            self._load_checkpoint(boot_time_s)
        self._apply_checkpoint(boot_time_s)
        if not self.save_tokens(boot_time_s) and is_first_restore:
            # The last run could probably not record what it spent either.
            self._checkpoint = self._create_empty_checkpoint(boot_time_s)
            self._apply_checkpoint(boot_time_s)

    def charge_connection(self, boot_time_s: float, connection_bytes: int) -> float:
        """Charge the opening of a transport to the daily limit, if that has enough tokens.

        The transport's plan has reserved one connection a day, which costs no tokens.

        Returns:
            0 if the transport may be opened, or else the seconds after which to call this again.
        """
        bucket = self._buckets.get("daily")
        if bucket is None or not connection_bytes:
            return 0
        self.restore_tokens(boot_time_s)
        # A connection is useless unless a packet can follow it.
        required_tokens = connection_bytes + bucket.cost(self._mtu)
        reserve_wait_s = self._checkpoint.connection_wait_s
        if reserve_wait_s == 0:
            self._checkpoint = msgspec.structs.replace(self._checkpoint, connection_wait_s=_DAY_S)
        elif bucket.tokens >= required_tokens:
            bucket.consume(connection_bytes)
        elif bucket.capacity >= required_tokens:
            return min((required_tokens - bucket.tokens) / bucket.rate_per_s, reserve_wait_s)
        else:
            return reserve_wait_s
        self.save_tokens(boot_time_s)
        return 0

    def record_spending(self, boot_time_s: float) -> None:
        """Call this after packets have been charged to the buckets, and before they are sent."""
        if any(
            bucket.tokens < self._get_stored_tokens(name, boot_time_s)
            for name, bucket in self._buckets.items()
        ):
            self.save_tokens(boot_time_s, _RESERVE_FRACTION)

    def save_tokens(self, boot_time_s: float, reserve_fraction: float = 0) -> bool:
        """Write the buckets, less a fraction of their capacity. Return whether that succeeded."""
        if not self._buckets:
            return True
        tokens = {}
        for name, bucket in self._buckets.items():
            reserve = min(reserve_fraction * bucket.capacity, max(bucket.tokens, 0))
            tokens[name] = float(bucket.tokens - reserve)
        elapsed_s = self._get_elapsed_s(boot_time_s)
        self._checkpoint = _Checkpoint(
            boot_time_s=boot_time_s,
            tokens=tokens,
            connection_wait_s=max(self._checkpoint.connection_wait_s - elapsed_s, 0),
        )
        return self._file.write(msgspec.json.encode(self._checkpoint))

    def _load_checkpoint(self, boot_time_s: float) -> None:
        self._is_loaded = True
        content = self._file.read()
        if content is None:
            return
        try:
            self._checkpoint = msgspec.json.decode(content, type=_Checkpoint)
        except (msgspec.DecodeError, UnicodeDecodeError):
            self._checkpoint = self._create_empty_checkpoint(boot_time_s)

    def _create_empty_checkpoint(self, boot_time_s: float) -> _Checkpoint:
        tokens = dict.fromkeys(self._buckets, 0.0)
        return _Checkpoint(boot_time_s=boot_time_s, tokens=tokens, connection_wait_s=_DAY_S)

    def _apply_checkpoint(self, boot_time_s: float) -> None:
        for name, bucket in self._buckets.items():
            bucket.set_tokens(self._get_stored_tokens(name, boot_time_s))

    def _get_stored_tokens(self, name: str, boot_time_s: float) -> float:
        """Return the tokens that a run starting at `boot_time_s` would get."""
        bucket = self._buckets[name]
        tokens = self._checkpoint.tokens.get(name, bucket.capacity)
        return min(tokens + bucket.rate_per_s * self._get_elapsed_s(boot_time_s), bucket.capacity)

    def _get_elapsed_s(self, boot_time_s: float) -> float:
        """Return the uptime since the checkpoint.

        The wall clock may be wrong, so the time with the power off is not counted.
        """
        elapsed_s = boot_time_s - self._checkpoint.boot_time_s
        if elapsed_s < -_MAX_TIMESTAMP_LEAD_S:  # The machine has rebooted.
            return boot_time_s
        return max(elapsed_s, 0)
