"""Detectors for the video faults that make a sensor blind."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from semcam.perception.frame_statistics import FrameStatistics
from semcam.perception.tracking.track import Track
from semcam.wire.records import BlindReason


@dataclass(frozen=True)
class VideoFaultConfig:
    """Thresholds of the detectors. Fractions are of a frame's tiles."""

    max_frame_gap_s: float = 2.0
    """A single longer gap is unobserved time."""
    max_frame_interval_s: float = 1.2
    """Objects cannot be tracked if frames are regularly further apart."""
    safe_frame_interval_s: float = 0.75
    """Between this and `max_frame_interval_s`, only slow objects can be tracked."""
    max_step_fraction: float = 0.7
    """In the object's own sizes, from one frame to the next."""
    fast_object_memory_s: float = 60.0
    first_frame_timeout_s: float = 10.0
    unusable_timeout_s: float = 0.5
    """A shorter run of blank or corrupt frames is skipped without a report."""
    featureless_fraction: float = 0.01
    sparse_texture_fraction: float = 0.15
    texture_loss_ratio: float = 0.25
    texture_memory_s: float = 30.0
    plain_view_timeout_s: float = 10.0
    """For a view that never had texture. It may be a plain floor, so it gets longer."""
    plain_view_with_objects_timeout_s: float = 300.0
    frozen_timeout_s: float = 10.0
    frozen_objects_timeout_s: float = 4.0
    change_memory_s: float = 1.5
    noisy_fraction: float = 0.5
    noisy_with_objects_fraction: float = 0.2
    min_noisy_duration_s: float = 3.0
    frozen_tolerance_levels: float = 6.0
    """In gray levels: what compressing the same frame again may change."""
    min_moving_speed_per_s: float = 0.3
    """In the object's own sizes a second."""


class FrameGapDetector:
    """Reports frames that stop, arrive too rarely, or are corrupt."""

    def __init__(self, config: VideoFaultConfig) -> None:
        self._config = config
        self._timeout_s = config.first_frame_timeout_s
        self._since_frame_s = 0.0
        self._since_delivery_s = math.inf
        self._sleep_s = 0.0
        self._long_gap_count = 0
        self._last_gap_s = 0.0
        self._has_frame = False
        self._is_corrupt = False
        self._since_fast_object_s = math.inf

    @property
    def remaining_s(self) -> float:
        """The time without a frame after which a gap is reported, once frames have begun."""
        return self._timeout_s - self._since_frame_s if self._has_frame else math.inf

    @property
    def reason(self) -> BlindReason | None:
        config = self._config
        if self._is_corrupt and self._since_frame_s > config.unusable_timeout_s:
            return "corrupt"
        if self._long_gap_count > 1 and self._since_frame_s < 3 * self._last_gap_s:
            has_fast_objects = self._since_fast_object_s < config.fast_object_memory_s
            if has_fast_objects or self._last_gap_s > config.max_frame_interval_s:
                return "low_frame_rate"
        is_recovering = self._long_gap_count and self._last_gap_s > config.max_frame_gap_s
        if self._since_frame_s <= self._timeout_s and not is_recovering:
            return None
        is_skipping = self._since_delivery_s < min(self._since_frame_s, config.max_frame_gap_s)
        return "low_frame_rate" if is_skipping else "no_frames"

    def advance(self, elapsed_s: float) -> None:
        self._since_frame_s += max(elapsed_s - self._sleep_s, 0)
        self._since_delivery_s += elapsed_s
        self._since_fast_object_s += elapsed_s
        self._sleep_s = max(self._sleep_s - elapsed_s, 0)

    def record_delivery(self) -> None:
        """Record that the camera delivered a frame, which the frame sampler may skip."""
        self._since_delivery_s = 0.0

    def record_frame(self) -> None:
        """Record a processed frame. After a long gap, it takes two to track again."""
        if self._has_frame and self._since_frame_s > self._config.safe_frame_interval_s:
            self._long_gap_count += 1
            self._last_gap_s = self._since_frame_s
        elif self._since_frame_s:
            self._long_gap_count = 0
        self._timeout_s = self._config.max_frame_gap_s
        self._since_frame_s = 0.0
        self._sleep_s = 0.0
        self._has_frame = True
        self._is_corrupt = False

    def record_tracks(self, tracks: Sequence[Track]) -> None:
        """Record the objects of the frame that `record_frame` last received."""
        if self._long_gap_count and any(
            not track.is_stationary
            and track.normalized_speed * self._last_gap_s > self._config.max_step_fraction
            for track in tracks
        ):
            self._since_fast_object_s = 0.0

    def record_corrupt_frame(self) -> None:
        self._is_corrupt = True

    def record_sleep(self, duration_s: float) -> None:
        """Record an announced sleep, after which the camera may be slow to start."""
        self._sleep_s = duration_s
        self._timeout_s = self._config.first_frame_timeout_s
        self._since_frame_s = 0.0
        self._long_gap_count = 0
        self._has_frame = False


class BlankDetector:
    """Reports frames that have no texture, or have suddenly lost most of it.

    Dusk and fog lower the texture slowly, or leave it in position, so neither is reported until
    none is left.
    """

    def __init__(self, config: VideoFaultConfig) -> None:
        self._config = config
        self._last_usable: FrameStatistics | None = None
        self._mean_textured_fraction = 0.0
        self._is_plain_view = False
        self._plain_timeout_s = config.plain_view_timeout_s
        self._fault_s = 0.0
        self.is_usable = True
        """Whether the latest frame may be processed."""
        self.is_first_view = False
        """Whether the latest frame is the first with a scene, after only featureless ones."""
        self.reason: BlindReason | None = None

    def resume(self, background: FrameStatistics) -> None:
        """Continue from the background that was saved before a reboot."""
        self.update(background, 0.0, has_objects=False)

    def update(self, frame: FrameStatistics, elapsed_s: float, has_objects: bool) -> None:
        """Classify `frame`. `has_objects` is True if its external mask is not empty."""
        config = self._config
        self._update_plain_view(frame)
        is_faulty = not has_objects and self._lacks_texture(frame)
        self.is_usable = self._is_plain_view or not is_faulty
        if not is_faulty:
            weight = 1 - math.exp(-elapsed_s / config.texture_memory_s)
            self._mean_textured_fraction += weight * (
                frame.textured_fraction - self._mean_textured_fraction
            )
            self._last_usable = frame
            self._fault_s = 0.0
            self.reason = None
            return
        self._fault_s += elapsed_s
        timeout_s = self._plain_timeout_s if self._is_plain_view else config.unusable_timeout_s
        if self.reason is None and self._fault_s > timeout_s:
            self.reason = "blank" if frame.is_uniform else "covered"

    def record_objects(self) -> None:
        """Record that objects were tracked, which shows that even a plain view is a real one."""
        self._plain_timeout_s = self._config.plain_view_with_objects_timeout_s

    def _update_plain_view(self, frame: FrameStatistics) -> None:
        config = self._config
        previous = self._last_usable
        self.is_first_view = False
        if previous is None:
            self._is_plain_view = frame.textured_fraction < config.featureless_fraction
        elif self._is_plain_view:
            # Objects enter a plain view by degrees, and cover a minority of it.
            increase = frame.textured_fraction - (
                0 if self._fault_s else previous.textured_fraction
            )
            self.is_first_view = (
                increase > config.sparse_texture_fraction or frame.textured_fraction > 0.5
            )
            self._is_plain_view = not self.is_first_view
        if previous is None or self.is_first_view:
            self._last_usable = frame
            self._mean_textured_fraction = frame.textured_fraction

    def _lacks_texture(self, frame: FrameStatistics) -> bool:
        config = self._config
        assert self._last_usable is not None
        if frame.textured_fraction < config.featureless_fraction:
            return True
        # What remains on a blank frame may be a timestamp, or the words "no signal".
        limit = min(
            config.sparse_texture_fraction, config.texture_loss_ratio * self._mean_textured_fraction
        )
        if self._is_plain_view or frame.textured_fraction >= limit:
            return False
        return frame.compute_retained_fraction(self._last_usable) < 0.5


class FreezeDetector:
    """Reports video that stops changing, where that cannot be a still scene.

    Synthetic scenes and well-compressed streams repeat frames exactly. So a freeze is reported
    only if the stream was noisy until the repeats began, or if moving objects halted with it.
    """

    def __init__(self, config: VideoFaultConfig) -> None:
        self._config = config
        self._mean_changed_fraction = 0.0
        self._changing_s = 0.0
        self._identical_s = 0.0
        self._was_noisy = False
        # The reference is the latest frame with a change that compression does not explain.
        self._reference: FrameStatistics | None = None
        self._reference_changed_fraction = 0.0
        self._since_reference_s = 0.0
        self._halted_ids: set[int] = set()
        self.is_frozen = False

    def update(self, frame: FrameStatistics, elapsed_s: float) -> None:
        config = self._config
        self._update_identical_run(frame, elapsed_s)
        weight = 1 - math.exp(-elapsed_s / self._config.change_memory_s)
        difference = frame.changed_fraction - self._mean_changed_fraction
        self._mean_changed_fraction += weight * difference
        reference = self._reference
        if (
            reference is None
            or frame.compute_max_difference(reference) > config.frozen_tolerance_levels
        ):
            self._reference = frame
            self._reference_changed_fraction = self._mean_changed_fraction
            self._since_reference_s = 0.0
            self._halted_ids = set()
            self.is_frozen = False
            return
        self._since_reference_s += elapsed_s
        if self._mean_changed_fraction > self._reference_changed_fraction / 2:
            self.is_frozen = False  # the stream is as noisy as it was
            if (
                self._since_reference_s
                > config.frozen_objects_timeout_s - self._config.change_memory_s / 2
            ):
                self._halted_ids = set()  # so the objects have really stopped
        elif self._halted_ids and self._since_reference_s > config.frozen_objects_timeout_s:
            self.is_frozen = True
        if self._was_noisy and self._identical_s > config.frozen_timeout_s:
            self.is_frozen = True

    def record_tracks(self, tracks: Sequence[Track]) -> None:
        """Record the objects of the frame that `update` last received."""
        config = self._config
        if self._since_reference_s:
            self._halted_ids &= {track.id for track in tracks}
        elif self._reference_changed_fraction > config.noisy_with_objects_fraction:
            self._halted_ids = {
                track.id
                for track in tracks
                if not track.is_stationary
                and track.normalized_speed > config.min_moving_speed_per_s
            }

    def _update_identical_run(self, frame: FrameStatistics, elapsed_s: float) -> None:
        if frame.changed_fraction:
            self._identical_s = 0.0
            self._changing_s += elapsed_s
            return
        if not self._identical_s:
            self._was_noisy = (
                self._changing_s >= self._config.min_noisy_duration_s
                and self._mean_changed_fraction > self._config.noisy_fraction
            )
        self._identical_s += elapsed_s
        if self._identical_s > self._config.change_memory_s:
            self._changing_s = 0.0
