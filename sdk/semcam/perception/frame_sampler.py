"""Selects the frames to process. Packets are sent four times a second, so most are skipped."""

from collections.abc import Sequence
from dataclasses import dataclass

from semcam.errors import InputError
from semcam.perception.tracking.track import Track
from semcam.validation import is_number


@dataclass(frozen=True)
class FrameSamplerConfig:
    """The settings of `FrameSampler`."""

    max_interval_s: float = 0.105
    """Selects every second frame at 25 fps, and every third at 30 fps."""
    min_interval_s: float = 0.03
    max_displacement_fraction: float = 0.12
    """A frame is due early once the objects have moved this fraction of their size."""
    idle_timeout_s: float = 2.0
    idle_interval_s: float = 0.11
    jitter_tolerance_fraction: float = 0.05
    """At a fixed rate, a frame may be early by this fraction of the interval."""


class FrameSampler:
    """Selects at most `sensing_rate` frames per second.

    Without a rate, it selects 10 to 19 per second, up to 30 for fast objects, and 8 when idle.
    """

    def __init__(
        self, sensing_rate: float | None = None, config: FrameSamplerConfig | None = None
    ) -> None:
        if sensing_rate is not None and not (is_number(sensing_rate) and sensing_rate > 0):
            raise InputError(f"sensing_rate must be a finite number above 0, not {sensing_rate!r}")
        self._config = config or FrameSamplerConfig()
        self._fixed_interval_s = 1 / sensing_rate if sensing_rate else None
        self._wait_s = 0.0
        self._frame_interval_s = 0.0

    def advance(self, elapsed_s: float) -> None:
        self._wait_s -= elapsed_s
        if elapsed_s:
            self._frame_interval_s = elapsed_s

    def is_due(self, has_external_mask: bool = False) -> bool:
        """Return whether to process a frame now. Only a fixed rate skips an external mask."""
        if self._fixed_interval_s:
            return self._wait_s <= self._config.jitter_tolerance_fraction * self._fixed_interval_s
        return has_external_mask or self._wait_s <= 0

    def record_processed_frame(self, tracks: Sequence[Track], idle_s: float) -> None:
        """Schedule the next frame, from the speed of `tracks` and the scene's idle time."""
        config = self._config
        if interval_s := self._fixed_interval_s:
            # After a late frame the next may be early, so that the mean rate holds.
            self._wait_s = max(self._wait_s, -interval_s / 2) + interval_s
        elif idle_s > config.idle_timeout_s:
            self._wait_s = config.idle_interval_s
        else:
            displacement_s = config.max_displacement_fraction / (_compute_mean_speed(tracks) or 1)
            # The next processed frame is the first one after the wait.
            max_wait_s = config.max_interval_s - self._frame_interval_s
            self._wait_s = max(min(displacement_s, max_wait_s), config.min_interval_s)


def _compute_mean_speed(tracks: Sequence[Track]) -> float:
    """Return the mean normalized speed, weighted by area, or 0 without tracks."""
    pixel_count = sum(track.region.pixel_count for track in tracks)
    weighted_sum = sum(track.region.pixel_count * track.normalized_speed for track in tracks)
    return weighted_sum / (pixel_count or 1)
