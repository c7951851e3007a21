"""Decides which frames perception processes, and reports why the sensor is blind."""

from collections.abc import Sequence

from semcam.imaging.transforms import get_size
from semcam.perception.config import PerceptionConfig
from semcam.perception.frame_sampler import FrameSampler
from semcam.perception.frame_statistics import SAMPLE_SIZE, FrameAnalyzer
from semcam.perception.tracking.track import Track
from semcam.perception.video_faults import BlankDetector, FrameGapDetector, FreezeDetector
from semcam.perception.zone_mask import ZoneMask
from semcam.types import Array, Size
from semcam.wire.records import BlindReason


class FrameSelector:
    """Combines the frame sampler with the video fault detectors.

    For each frame, call `sample_frame`. If that accepts it, call `check_frame` and then
    `record_tracks`.
    """

    def __init__(
        self, zone_mask: ZoneMask, sensing_rate: float | None, config: PerceptionConfig
    ) -> None:
        self._config = config
        self._zone_mask = zone_mask
        self._sampler = FrameSampler(sensing_rate, config.frame_sampler)
        self._analyzer = FrameAnalyzer(
            zone_mask.draw_fixed_mask(SAMPLE_SIZE), config.frame_statistics
        )
        self._blank_detector = BlankDetector(config.video_faults)
        self._freeze_detector = FreezeDetector(config.video_faults)
        self.gap_detector = FrameGapDetector(config.video_faults)
        self.is_first_view = False
        """Whether the last checked frame is the first with a scene, after only featureless ones."""
        self._since_check_s = 0.0
        self._unaligned_s = 0.0
        self._frame_size: Size = (0, 0)

    @property
    def blind_reason(self) -> BlindReason | None:
        """The current video fault, or None."""
        if reason := self.gap_detector.reason or self._blank_detector.reason:
            return reason
        if self._freeze_detector.is_frozen:
            return "frozen"
        if self._unaligned_s > self._config.video_faults.unusable_timeout_s:
            return "moved"
        return None

    def advance(self, elapsed_s: float) -> None:
        self._sampler.advance(elapsed_s)
        self.gap_detector.advance(elapsed_s)
        self._since_check_s += elapsed_s

    def sample_frame(self, frame: Array, has_external_mask: bool) -> bool:
        """Return whether `frame` is due at the sensing rate, or has a new size."""
        self.gap_detector.record_delivery()
        is_due = not self._config.sample_frames or self._sampler.is_due(has_external_mask)
        if not is_due and get_size(frame) == self._frame_size:
            return False
        self._frame_size = get_size(frame)
        self.gap_detector.record_frame()
        return True

    def check_frame(self, frame: Array, mask: Array | None) -> bool:
        """Return whether `frame` has no fault, and the privacy zones could be aligned with it."""
        # A fault's duration is the time for which it was observed, which excludes a sleep or gap.
        elapsed_s = min(self._since_check_s, self._config.video_faults.max_frame_gap_s)
        self._since_check_s = 0.0
        self.is_first_view = False
        if self._config.detect_video_faults and not self._check_content(frame, elapsed_s, mask):
            return False
        return self.align_zones(frame, elapsed_s)

    def align_zones(self, frame: Array, elapsed_s: float) -> bool:
        """Move the privacy zones with the scene, and return whether it was located in `frame`."""
        self._zone_mask.align(frame, elapsed_s)
        is_aligned = self._zone_mask.is_aligned
        self._unaligned_s = 0.0 if is_aligned else self._unaligned_s + elapsed_s
        return is_aligned

    def record_tracks(self, tracks: Sequence[Track] | None, idle_s: float) -> None:
        """Record the checked frame's confirmed tracks, or None if the frame was rejected."""
        self._sampler.record_processed_frame(tracks or [], idle_s)
        if tracks is None:
            return
        self.gap_detector.record_tracks(tracks)
        self._freeze_detector.record_tracks(tracks)
        if tracks:
            self._blank_detector.record_objects()

    def restore_background(self, background: Array) -> None:
        """Use the background that was saved before a reboot as the last usable frame."""
        statistics = self._analyzer.measure_frame(background)
        if statistics is not None:
            self._blank_detector.resume(statistics)

    def _check_content(self, frame: Array, elapsed_s: float, mask: Array | None) -> bool:
        statistics = self._analyzer.measure_frame(frame)
        if statistics is None:
            return True
        has_objects = mask is not None and bool(mask.max() > 0)
        self._blank_detector.update(statistics, elapsed_s, has_objects)
        if not self._blank_detector.is_usable:
            return False
        self.is_first_view = self._blank_detector.is_first_view
        self._freeze_detector.update(statistics, elapsed_s)
        return not self._freeze_detector.is_frozen
