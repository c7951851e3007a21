"""Converts frames to observations. `Perception._observe_frame` lists the stages in order."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from semcam.imaging.transforms import (
    MAX_IMAGE_PIXELS,
    compute_downscaled_size,
    downscale_fast,
    get_size,
    resize,
    threshold_image,
)
from semcam.inference.base import Engine
from semcam.perception.background.temporal_median import TemporalMedianBackground
from semcam.perception.config import PerceptionConfig
from semcam.perception.frame_selector import FrameSelector
from semcam.perception.mask_prediction import predict_foreground_mask
from semcam.perception.segmentation.base import FrameSegmenter, Segmentation
from semcam.perception.segmentation.external_mask import ExternalMaskSegmenter
from semcam.perception.segmentation.foreground import ForegroundDetector, compute_working_size
from semcam.perception.segmentation.regions import Region, draw_regions
from semcam.perception.state import SavedPerception, SavedView, decode_image, encode_image
from semcam.perception.tracking.confirmation import TrackValidator
from semcam.perception.tracking.track import Track, TrackSnapshot
from semcam.perception.tracking.tracker import Tracker
from semcam.perception.zone_mask import Zone, ZoneMask
from semcam.types import Array, Size
from semcam.wire.records import BlindReason

TrackT_co = TypeVar("TrackT_co", bound=TrackSnapshot, covariant=True)


@dataclass(frozen=True)
class Observation(Generic[TrackT_co]):
    """The result of one frame. The image and `background` may be smaller than `frame_size`."""

    frame_size: Size
    view: int
    """Changes when the frame size changes or the camera is turned."""
    get_image: Callable[[], Array]
    """Returns the stabilized frame. It is lazy, because most frames are never read."""
    background: Array
    tracks: Sequence[TrackT_co]
    is_warming_up: bool = False
    """Whether `background` may still contain a person, and must not be sent yet."""


class Perception:
    """Converts the frames of one camera to observations.

    Args:
        warm_up: If True, each new background has a warm-up period, in which objects can leave it.
        sensing_rate: The maximum frames to process per second. The default adapts to the scene.
        id_modulus: See `Tracker`.
    """

    def __init__(
        self,
        engine: Engine,
        ignore: Iterable[Zone] = (),
        privacy: Iterable[Zone] = (),
        warm_up: bool = False,
        *,
        sensing_rate: float | None = None,
        id_modulus: int | None = None,
        config: PerceptionConfig | None = None,
    ) -> None:
        self.config = config or PerceptionConfig()
        self._engine = engine
        self._warm_up = warm_up
        self._zone_mask = ZoneMask(ignore, privacy, self.config.registration)
        self._selector = FrameSelector(self._zone_mask, sensing_rate, self.config)
        self._detector: ForegroundDetector | None = None  # None while the masks are external
        self._detector_ignore_mask: Array | None = None
        self._tracker = Tracker(self.config.tracker, id_modulus)
        self._validator = TrackValidator(self.config.validator)
        self._background = TemporalMedianBackground(self.config.background.temporal_median)
        self._view = 0
        self._frame_size: Size = (0, 0)
        self._image_size: Size = (0, 0)
        self._timestamp_s: float | None = None
        self._since_observation_s = 0.0
        self._is_resuming = False

    def process(
        self,
        frame: Array,
        timestamp_s: float | None,
        mask: Array | None = None,
        kinds: Mapping[int, str] | None = None,
    ) -> Observation[Track] | None:
        """Return the observation of a BGR frame, or None if it is not due or shows no scene.

        Args:
            timestamp_s: The frame's time, or None if the caller advances the clock itself.
            mask: An external mask, which replaces the built-in segmentation.
            kinds: The object class of each instance ID in `mask`.
        """
        if timestamp_s is not None:
            self.advance_to(timestamp_s)
        selector = self._selector
        if not selector.sample_frame(frame, has_external_mask=mask is not None):
            return None
        is_usable = selector.check_frame(frame, mask)
        if selector.is_first_view and mask is None:
            self._start_view()
        if not is_usable:
            selector.record_tracks(None, self._idle_s)
            return None
        observation = self._observe_frame(frame, self._since_observation_s, mask, kinds)
        self._since_observation_s = 0.0
        selector.record_tracks(observation.tracks, self._idle_s)
        return observation

    def _observe_frame(
        self, frame: Array, elapsed_s: float, mask: Array | None, kinds: Mapping[int, str] | None
    ) -> Observation[Track]:
        """Mask the zones, stabilize, segment, track, confirm, and update the backgrounds."""
        image = self._mask_zones(frame)
        # A new detector starts from this very frame, so no time has passed for it.
        step_s = 0.0 if mask is None and self._detector is None else elapsed_s
        segmenter = self._select_segmenter(image, mask, kinds)
        segmenter.stabilize_frame(image, step_s)
        segmentation = segmenter.segment_frame(self._get_tracked_regions())
        self._update_tracks(segmentation, step_s)
        if detector := self._detector:
            self._confirm_tracks(detector, segmentation, step_s)
            self._update_running_average(detector, segmentation)
            if detector.view_change_detector.has_view_changed:
                self._start_view()
                segmentation = Segmentation(regions=[], grid=self._start_detector(image).grid)
        stabilized_image = self._update_temporal_median(image, segmentation, elapsed_s)
        return self._create_observation(frame, image, stabilized_image)

    @property
    def blind_reason(self) -> BlindReason | None:
        """Why the sensor cannot see, or None if it can."""
        return self._selector.blind_reason

    @property
    def frame_timeout_remaining_s(self) -> float:
        """The time without a frame after which `blind_reason` reports a gap."""
        return self._selector.gap_detector.remaining_s

    def record_sleep(self, duration_s: float) -> None:
        """Record an announced sleep, which is not a gap in the video."""
        self._selector.gap_detector.record_sleep(duration_s)

    def record_corrupt_frame(self) -> None:
        """Record that the video decoder dropped a frame."""
        self._selector.gap_detector.record_corrupt_frame()

    def advance_to(self, timestamp_s: float) -> None:
        """Advance the clock to `timestamp_s`. A step backward counts as 0 s."""
        previous_s = timestamp_s if self._timestamp_s is None else self._timestamp_s
        self._timestamp_s = timestamp_s
        self.advance_by(max(timestamp_s - previous_s, 0.0))

    def advance_by(self, elapsed_s: float) -> None:
        """Advance the clock by `elapsed_s`, for a caller that has no timestamps."""
        self._since_observation_s += elapsed_s
        if self._is_resuming:  # the downtime of a reboot is not a gap in the video
            self._is_resuming = False
        else:
            self._selector.advance(elapsed_s)

    def predict_mask(self, frame: Array) -> Array:
        """Return the built-in foreground mask of the frame that was last passed to `process`."""
        assert self._detector is not None
        mask = predict_foreground_mask(
            frame, self._since_observation_s, self._detector, self._tracker.tracks
        )
        if self._zone_mask.ignore_mask is not None:
            mask &= ~threshold_image(resize(self._zone_mask.ignore_mask, self._frame_size), 0)
        return mask

    def capture_photo(self, frame: Array) -> Array:
        """Return any frame, even a skipped one, downscaled and with the privacy zones filled."""
        self._selector.align_zones(frame, elapsed_s=0.0)
        size = compute_downscaled_size(get_size(frame), MAX_IMAGE_PIXELS)
        return self._zone_mask.apply_privacy_mask(resize(frame, size))

    def save_state(self) -> SavedPerception:
        registration = self._zone_mask.save_registration()
        if self._background.image is None:
            return SavedPerception(self._tracker.last_id, view=None, registration=registration)
        running_average = None
        mismatch_duration_s = 0.0
        if self._detector:
            running_average = encode_image(self._detector.background.image)
            mismatch_duration_s = self._detector.view_change_detector.mismatch_duration_s
        view = SavedView(
            frame_size=self._frame_size,
            zones_digest=self._zone_mask.digest,
            background=encode_image(self._background.image),
            latest_sample=encode_image(self._background.latest_sample),
            running_average=running_average,
            mismatch_duration_s=mismatch_duration_s,
            tracks=[track.save_state() for track in self._tracker.confirmed_tracks],
            warm_up_samples=self._background.warm_up_samples,
        )
        return SavedPerception(self._tracker.last_id, view, registration)

    def restore_state(self, saved: SavedPerception, timestamp_s: float | None) -> int | None:
        """Continue from a state saved at `timestamp_s`. Return its view number, if it is usable."""
        self._timestamp_s = timestamp_s
        self._is_resuming = timestamp_s is not None
        self._tracker.last_id = saved.last_id
        if saved.registration:
            self._zone_mask.restore_registration(saved.registration)
        view = saved.view
        if view is None or view.zones_digest != self._zone_mask.digest:
            return None
        background = decode_image(view.background)
        if not saved.registration:  # version 0.1.0 saved none
            self._zone_mask.align(background, elapsed_s=0.0)
        self._set_frame_size(view.frame_size)
        self._background.restore_state(
            background, decode_image(view.latest_sample), view.warm_up_samples
        )
        if view.running_average:
            detector = self._start_detector(decode_image(view.running_average))
            detector.background.mark_converged()
            detector.view_change_detector.mismatch_duration_s = view.mismatch_duration_s
        self._tracker.restore_tracks(view.tracks)
        self._selector.restore_background(background)
        return self._view

    def _mask_zones(self, frame: Array) -> Array:
        """Return `frame` downscaled and with the privacy zones filled, and update the detector."""
        if get_size(frame) != self._frame_size:
            self._set_frame_size(get_size(frame))
        if self._detector and self._zone_mask.ignore_mask is not self._detector_ignore_mask:
            self._detector_ignore_mask = self._zone_mask.ignore_mask
            self._detector.set_ignore_mask(self._detector_ignore_mask)
        return self._zone_mask.apply_privacy_mask(resize(frame, self._image_size))

    def _select_segmenter(
        self, image: Array, mask: Array | None, kinds: Mapping[int, str] | None
    ) -> FrameSegmenter:
        """Return the frame's segmenter. A switch deletes the tracks, whose grid is the other's."""
        if mask is None:
            return self._detector or self._start_detector(image)
        if self._detector:
            self._detector = None
            self._tracker.clear()
        return ExternalMaskSegmenter(mask, kinds, self._zone_mask.ignore_mask)

    def _update_tracks(self, segmentation: Segmentation, elapsed_s: float) -> None:
        if not segmentation.is_valid:
            return
        self._tracker.update(segmentation.regions, elapsed_s, segmentation.is_external)
        if self._detector and not all(track.is_stationary for track in self._tracker.tracks):
            self._detector.reset_idle_time()

    def _confirm_tracks(
        self, detector: ForegroundDetector, segmentation: Segmentation, elapsed_s: float
    ) -> None:
        validator = self._validator
        validator.advance(elapsed_s)
        if segmentation.has_illumination_change:
            validator.record_illumination_change()
        if not segmentation.matches_view:
            return
        for track in self._tracker.tentative_tracks:
            if validator.should_confirm(track, elapsed_s, detector.compute_edge_contrast_ratio):
                self._tracker.confirm_track(track)

    def _update_running_average(
        self, detector: ForegroundDetector, segmentation: Segmentation
    ) -> None:
        """Move the ghost tracks into the detector's background, and blend in the frame."""
        if not (segmentation.matches_view and detector.is_background_due):
            return
        for track in list(filter(self._validator.is_ghost_candidate, self._tracker.tracks)):
            if self._validator.is_ghost(
                track,
                self._tracker.confirmed_tracks,
                contrast_ratio=detector.compute_edge_contrast_ratio(track.region),
                background_match_s=detector.get_background_match_s(track.region),
            ):
                self._tracker.remove_track(track)
                detector.absorb_region(track.region, self._get_tracked_regions())
        has_illumination_change = detector.update_background(self._get_tracked_regions())
        if has_illumination_change:
            self._validator.record_illumination_change()

    def _update_temporal_median(
        self, image: Array, segmentation: Segmentation, elapsed_s: float
    ) -> Array | None:
        """Add `image` as a sample if one is due, and in that case return it stabilized."""
        if not (self.config.estimate_background and segmentation.matches_view):
            return None
        self._background.advance(elapsed_s, self._idle_s)
        if not self._background.is_due:
            return None
        regions = segmentation.regions + self._get_tracked_regions()
        stabilized_image = self._stabilize_image(image)
        self._background.update(stabilized_image, draw_regions(regions, segmentation.grid))
        return stabilized_image

    def _create_observation(
        self, frame: Array, image: Array, stabilized_image: Array | None
    ) -> Observation[Track]:
        tracks = self._tracker.confirmed_tracks
        if stabilized_image is not None:
            image = stabilized_image
        if tracks and image is frame:  # the caller may overwrite it before `Sensor.sleep` reads it
            image = frame.copy()

        @functools.cache
        def get_image() -> Array:
            return self._stabilize_image(image) if stabilized_image is None else image

        return Observation(
            frame_size=self._frame_size,
            view=self._view,
            get_image=get_image,
            background=image if self._background.image is None else self._background.image,
            tracks=tracks,
            is_warming_up=self._background.warm_up_samples > 0,
        )

    @property
    def _idle_s(self) -> float:
        return self._detector.idle_s if self._detector else 0.0

    def _get_tracked_regions(self) -> list[Region]:
        return [track.region for track in self._tracker.confirmed_tracks]

    def _stabilize_image(self, image: Array) -> Array:
        if self._detector is None:
            return image
        return self._detector.stabilizer.stabilize_image(image, self._background.image)

    def _set_frame_size(self, frame_size: Size) -> None:
        self._frame_size = frame_size
        self._image_size = compute_downscaled_size(frame_size, MAX_IMAGE_PIXELS)
        self._zone_mask.set_image_size(self._image_size)
        self._start_view()

    def _start_view(self) -> None:
        """Discard the tracks and both backgrounds."""
        self._view += 1
        self._tracker.clear()
        self._detector = None
        self._background = TemporalMedianBackground(
            self.config.background.temporal_median, self._warm_up
        )

    def _start_detector(self, background_image: Array) -> ForegroundDetector:
        working_size = compute_working_size(self._frame_size, self.config.segmentation)
        self._tracker.clear()
        self._validator = TrackValidator(self.config.validator)
        self._detector_ignore_mask = self._zone_mask.ignore_mask
        self._detector = ForegroundDetector(
            engine=self._engine,
            background_image=downscale_fast(background_image, working_size),
            ignore_mask=self._detector_ignore_mask,
            config=self.config.segmentation,
            background_config=self.config.background,
        )
        return self._detector
