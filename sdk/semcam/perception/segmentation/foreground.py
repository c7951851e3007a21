"""The built-in segmentation: a network compares each stabilized frame with a running average."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from semcam.imaging.cells import compute_cell_means
from semcam.imaging.transforms import (
    compute_downscaled_size,
    downscale_fast,
    get_size,
    resize,
    threshold_image,
)
from semcam.inference.base import Engine
from semcam.perception.background.config import BackgroundConfig
from semcam.perception.background.running_average import RunningAverageBackground
from semcam.perception.background.stabilizer import Stabilizer
from semcam.perception.background.view_change import ViewChangeDetector
from semcam.perception.segmentation.base import Segmentation
from semcam.perception.segmentation.config import SegmentationConfig
from semcam.perception.segmentation.instances import separate_instances
from semcam.perception.segmentation.motion_gate import MotionGate
from semcam.perception.segmentation.network import TILE_SIZE, SegmentationNetwork
from semcam.perception.segmentation.regions import Region, draw_regions, find_connected_regions
from semcam.types import Array, Size

_MARGIN_KERNEL = np.ones((5, 5), np.uint8)


def compute_working_size(frame_size: Size, config: SegmentationConfig | None = None) -> Size:
    """Return the resolution of the network's input for frames of `frame_size`.

    >>> compute_working_size((320, 240)), compute_working_size((1920, 1080))
    ((160, 120), (320, 180))
    """
    config = config or SegmentationConfig()
    is_small = math.prod(frame_size) <= config.small_frame_pixels
    max_pixels = config.small_working_pixels if is_small else config.working_pixels
    width, height = compute_downscaled_size(frame_size, max_pixels)
    return max(width, TILE_SIZE), max(height, TILE_SIZE)


@dataclass(frozen=True, slots=True)
class _StabilizedFrame:
    """One frame at the working size."""

    raw_image: Array
    image: Array
    cells: Array
    elapsed_s: float = 0.0
    has_change: bool = False
    has_sudden_change: bool = False


class ForegroundDetector:
    """The built-in `FrameSegmenter`, for one view.

    Call `stabilize_frame` and `segment_frame` with each frame, and then `update_background` if
    `is_background_due`. A `tracked_regions` holds the regions of the confirmed tracks.

    Args:
        background_image: The initial background, at the working size.
        ignore_mask: Nonzero where no object is to be detected, at any resolution.
    """

    def __init__(
        self,
        engine: Engine,
        background_image: Array,
        ignore_mask: Array | None,
        config: SegmentationConfig,
        background_config: BackgroundConfig,
    ) -> None:
        self._config = config
        self._background_config = background_config
        self.working_size = get_size(background_image)
        self.grid = (2 * self.working_size[0], 2 * self.working_size[1])
        """The resolution of the regions' masks."""
        self.regions: list[Region] = []
        self.idle_s = 0.0
        """The time for which no track has moved and almost no cell has changed."""
        self.is_background_due = False
        self._ignore_mask: Array | None = None
        self.set_ignore_mask(ignore_mask)
        cells = compute_cell_means(background_image)
        self._frame = _StabilizedFrame(background_image, background_image, cells)
        self.stabilizer = Stabilizer(self.working_size, background_config.stabilizer)
        self.background = RunningAverageBackground(
            background_image, background_config.running_average
        )
        self.view_change_detector = ViewChangeDetector(cells, background_config.view_change)
        self._network = SegmentationNetwork(engine, self.working_size, config.detection)
        self._motion_gate = MotionGate(background_image, self._ignore_mask, config.motion_gate)
        self._since_update_s = 0.0
        self._age_s = 0.0
        self._unlocked_s = 0.0
        self._reference_set_at_s = 0.0
        self._set_reference_frame(self._draw_background_mask([]))

    def set_ignore_mask(self, mask: Array | None) -> None:
        """Replace `ignore_mask`, after the privacy zones have moved with the scene."""
        if mask is not None:
            mask = threshold_image(resize(mask, self.working_size), 0)
        self._ignore_mask = mask

    def reset_idle_time(self) -> None:
        self.idle_s = 0.0

    def stabilize_frame(self, image: Array, elapsed_s: float) -> None:
        """Make `image` the current frame. Camera motion is estimated only if cells changed."""
        config = self._config
        raw_image = downscale_fast(image, self.working_size)
        image = self.stabilizer.stabilize_image(raw_image, self.background.image)
        cells = compute_cell_means(image)
        changed_cells = self._motion_gate.find_changed_cells(cells)
        changed_count = cv2.countNonZero(changed_cells)
        is_idle = changed_count <= config.max_idle_cell_fraction * changed_cells.size
        self._advance_timers(elapsed_s, is_idle)
        has_change = changed_count > 0
        has_sudden_change = has_change and (
            changed_count > config.sudden_change_cell_fraction * changed_cells.size
            or self.stabilizer.is_motion_likely(changed_cells)
        )
        needs_estimate = has_sudden_change or (has_change and self.is_background_due)
        if needs_estimate and self.stabilizer.estimate_motion(raw_image):
            image = self.stabilizer.stabilize_image(raw_image, self.background.image)
            cells = compute_cell_means(image)
        self._frame = _StabilizedFrame(
            raw_image=raw_image,
            image=image,
            cells=cells,
            elapsed_s=elapsed_s,
            has_change=has_change,
            has_sudden_change=has_sudden_change,
        )

    def segment_frame(self, tracked_regions: Sequence[Region]) -> Segmentation:
        """Check that the current frame shows the same view, and return its regions."""
        frame = self._frame
        is_same_view = True
        is_valid = True
        has_illumination_change = False
        if frame.has_sudden_change:
            detector = self.view_change_detector
            background = compute_cell_means(self.background.image)
            background_cells = compute_cell_means(self._draw_background_mask(tracked_regions))
            is_same_view = detector.is_same_view(background, frame.cells, background_cells)
            if not is_same_view:
                is_valid = not detector.is_mostly_different(background, frame.cells)
            elif self.background.compensate_illumination(frame.cells, background_cells):
                self._motion_gate.invalidate()
                has_illumination_change = True
        if is_valid and frame.has_change:
            is_valid = self._update_regions()
        max_offset_fraction = self._background_config.view_change.max_offset_fraction
        is_aligned = self.stabilizer.offset_fraction <= max_offset_fraction
        matches_view = is_valid and is_same_view and is_aligned
        self._record_view_match(matches_view)
        return Segmentation(
            regions=self.regions,
            grid=self.grid,
            is_valid=is_valid,
            matches_view=matches_view,
            has_illumination_change=has_illumination_change,
        )

    def compute_edge_contrast_ratio(self, region: Region) -> float:
        """Return the edge contrast ratio of `region` in the current frame."""
        mask = self._draw_mask([region])
        return self.background.compute_edge_contrast_ratio(self._frame.image, mask)

    def get_background_match_s(self, region: Region) -> float:
        """Return the time for which frames have matched the background at `region`."""
        return self.background.get_match_duration_s(self._draw_mask([region]))

    def absorb_region(self, region: Region, tracked_regions: Sequence[Region]) -> None:
        """Copy `region` from the current frame to the background, with a margin."""
        mask = self._draw_mask([region])
        mask |= _dilate_mask(mask) & self._draw_background_mask(tracked_regions)
        self.background.absorb_region(self._frame.image, mask)
        self._motion_gate.invalidate(mask)

    def update_background(self, tracked_regions: Sequence[Region]) -> bool:
        """Blend the current frame into the background. Return whether the illumination changed."""
        frame = self._frame
        detector = self.view_change_detector
        elapsed_s = self._since_update_s
        self._since_update_s = 0.0
        background_mask = self._draw_background_mask([*tracked_regions, *self.regions])
        background_cells = compute_cell_means(background_mask)
        background = compute_cell_means(self.background.image)
        changed_fraction = detector.compute_changed_fraction(
            background, frame.cells, background_cells
        )
        detector.update_reliability(background, frame.cells, background_cells, elapsed_s)
        self._motion_gate.update_noise_level(frame.cells, background_cells)
        self.background.update(frame.image, background_mask, elapsed_s)
        self._age_s += elapsed_s
        self._unlocked_s = 0.0 if self.stabilizer.is_locked else self._unlocked_s + elapsed_s
        if self._is_reference_frame_stale():
            self._set_reference_frame(background_mask)
        return changed_fraction > self._background_config.illumination_changed_fraction

    def _advance_timers(self, elapsed_s: float, is_idle: bool) -> None:
        config = self._background_config
        self.idle_s = self.idle_s + elapsed_s if is_idle else 0.0
        self._since_update_s += elapsed_s
        if self.idle_s < config.idle_timeout_s:
            self.is_background_due = self._since_update_s >= config.update_interval_s
        else:
            self.is_background_due = self._since_update_s >= config.idle_update_interval_s

    def _update_regions(self) -> bool:
        """Run the network where the frame changed. Return False if the result is implausible."""
        config = self._config
        frame = self._frame
        boxes = [region.box for region in self.regions]
        for window in self._motion_gate.select_windows(frame.cells, boxes):
            self._network.run_inference(frame.image, self.background.image, window)
        soft_mask: Array = cv2.convertScaleAbs(self._network.soft_mask, alpha=255)
        if self._ignore_mask is not None:
            soft_mask &= ~(self._ignore_mask | self.stabilizer.stabilize_image(self._ignore_mask))
        mask = threshold_image(resize(soft_mask, self.grid), 127)
        blobs = find_connected_regions(mask, config.min_blob_pixels)
        pixel_count = sum(blob.pixel_count for blob in blobs)
        previous_pixel_count = sum(region.pixel_count for region in self.regions)
        if pixel_count - previous_pixel_count > config.max_new_foreground_fraction * mask.size:
            return False
        detections = self._network.decode_detections() if blobs else []
        self.regions = separate_instances(
            blobs, detections, config.min_object_pixels, config.detection
        )
        for region in self.regions:
            region.color = _compute_mean_color(frame.image, region)
        return True

    def _record_view_match(self, matches_view: bool) -> None:
        frame = self._frame
        detector = self.view_change_detector
        if matches_view:
            detector.record_match(
                self.stabilizer.offset_fraction,
                is_idle=not frame.has_change,
                elapsed_s=frame.elapsed_s,
            )
        else:
            detector.record_mismatch(compute_cell_means(frame.raw_image), frame.elapsed_s)
            self._motion_gate.invalidate()

    def _is_reference_frame_stale(self) -> bool:
        """Each new reference frame adds its alignment error to the view, so one is kept long."""
        config = self._background_config
        return (
            self._reference_set_at_s < config.first_reference_lifetime_s <= self._age_s
            or self._age_s - self._reference_set_at_s > config.reference_lifetime_s
            or self._unlocked_s >= config.unlocked_timeout_s
        )

    def _set_reference_frame(self, background_mask: Array) -> None:
        self._reference_set_at_s = self._age_s
        self._unlocked_s = 0.0
        if self._ignore_mask is not None:
            background_mask = background_mask & ~_dilate_mask(self._ignore_mask)
        self.stabilizer.set_reference_frame(self.background.image, background_mask)

    def _draw_background_mask(self, regions: Sequence[Region]) -> Array:
        """Return a mask that is 255 away from `regions`."""
        return ~_dilate_mask(self._draw_mask(regions))

    def _draw_mask(self, regions: Sequence[Region]) -> Array:
        return threshold_image(resize(draw_regions(regions, self.grid), self.working_size), 64)


def _dilate_mask(mask: Array) -> Array:
    return cv2.dilate(mask, _MARGIN_KERNEL)


def _compute_mean_color(image: Array, region: Region) -> tuple[float, ...]:
    top, left = (span.start // 2 for span in region.window)
    mask = np.ascontiguousarray(region.mask[::2, ::2])
    height, width = mask.shape
    return tuple(cv2.mean(image[top : top + height, left : left + width], mask)[:3])
