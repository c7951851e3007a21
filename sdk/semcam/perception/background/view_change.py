"""Detects that the camera has been turned to another view. All images here are cell means."""

import math

import cv2
import numpy as np

from semcam.imaging.transforms import compute_color_distance, get_size, resize
from semcam.perception.background.config import ViewChangeConfig
from semcam.types import Array

_MIN_MISMATCH_STEP_S = 1e-3  # a duration of 0 would mean that there is no mismatch


class ViewChangeDetector:
    """Compares the sign of the texture, which illumination does not change.

    It uses only landmarks: cells whose texture is stable, unlike that of water, leaves and rain.
    A `background_cells` is 255 on the cells that contain no object.
    """

    def __init__(self, cells: Array, config: ViewChangeConfig) -> None:
        self._config = config
        self._reliability = np.full((2, *cells.shape[:2]), 0.5, np.float32)
        self._checkpoint_cells = cells
        self._since_checkpoint_s = 0.0
        self._drift_duration_s = 0.0
        self.mismatch_duration_s = 0.0
        """The time for which frames have not matched the background."""
        self.has_view_changed = False

    def update_reliability(
        self, background: Array, cells: Array, background_cells: Array, elapsed_s: float
    ) -> None:
        """Update how often the texture of each cell agrees with the background's."""
        weight = 1 - math.exp(-elapsed_s / self._config.reliability_memory_s)
        weight = min(weight, self._config.max_reliability_weight)
        agrees = _compute_texture(background) * _compute_texture(cells) > 0
        step = np.float32(weight) * (agrees - self._reliability)
        np.add(self._reliability, step, out=self._reliability, where=background_cells == 255)

    def is_same_view(self, background: Array, cells: Array, background_cells: Array) -> bool:
        """Return whether the landmarks of `background` are in `cells`, or are too few to judge."""
        config = self._config
        if self.compute_changed_fraction(background, cells) < config.max_static_changed_fraction:
            return True  # on plain ground, the only texture may be a car that is now leaving
        texture = _compute_texture(background)
        is_landmark = np.abs(texture) > config.min_texture_levels
        is_landmark &= self._reliability > config.min_landmark_reliability
        is_landmark &= background_cells == 255
        landmark_counts = is_landmark.sum((1, 2))
        match_counts = ((texture * _compute_texture(cells) > 0) & is_landmark).sum((1, 2))
        matches = match_counts >= config.min_matching_landmark_fraction * landmark_counts
        return bool(((landmark_counts < config.min_landmark_count) | matches).all())

    def is_mostly_different(self, background: Array, cells: Array) -> bool:
        """Return whether most of the frame differs. Less may be a jolt or a large vehicle."""
        changed_fraction = self.compute_changed_fraction(background, cells)
        return changed_fraction > self._config.max_usable_changed_fraction

    def compute_changed_fraction(
        self, first: Array, second: Array, background_cells: Array | None = None
    ) -> float:
        """Return the fraction that differs, in blocks of 2x2 cells, which average out rain."""
        width, height = get_size(first)
        size = (width // 2, height // 2)
        distance = compute_color_distance(resize(first, size), resize(second, size))
        is_changed = distance > self._config.min_change_levels
        if background_cells is not None:
            is_changed &= resize(background_cells, size) == 255
        return float(np.mean(is_changed))

    def record_mismatch(self, cells: Array, elapsed_s: float) -> None:
        """Record a frame that does not match. The view changes once the camera has settled."""
        config = self._config
        elapsed_s = min(elapsed_s, config.max_frame_duration_s)
        if not self.mismatch_duration_s:
            self._set_checkpoint(cells)
        self.mismatch_duration_s += max(elapsed_s, _MIN_MISMATCH_STEP_S)
        self._since_checkpoint_s += elapsed_s
        if self._since_checkpoint_s >= config.settling_interval_s:
            self.has_view_changed = self.mismatch_duration_s >= self._get_timeout_s(cells)
            self._set_checkpoint(cells)

    def record_match(self, offset_fraction: float, is_idle: bool, elapsed_s: float) -> None:
        """Record a matching frame. A lasting offset changes the view, since it crops the frame."""
        config = self._config
        self.mismatch_duration_s = 0.0
        if offset_fraction > config.drift_offset_fraction:
            self._drift_duration_s += min(elapsed_s, config.max_frame_duration_s)
        else:
            self._drift_duration_s = 0.0
        timeout_s = config.idle_drift_timeout_s if is_idle else config.drift_timeout_s
        self.has_view_changed = self._drift_duration_s > timeout_s

    def _get_timeout_s(self, cells: Array) -> float:
        config = self._config
        if np.abs(_compute_texture(cells)).max() < 2 * config.min_texture_levels:
            return config.blank_timeout_s  # a blank frame is more often a dropout than a new view
        changed_fraction = self.compute_changed_fraction(self._checkpoint_cells, cells)
        is_settled = changed_fraction < config.max_static_changed_fraction
        return 0.0 if is_settled else config.mismatch_timeout_s

    def _set_checkpoint(self, cells: Array) -> None:
        self._checkpoint_cells = cells
        self._since_checkpoint_s = 0.0


def _compute_texture(cells: Array) -> Array:
    """Return the x and y high-pass responses. A pan along a road changes only one of them."""
    gray = cv2.cvtColor(cells, cv2.COLOR_BGR2GRAY).astype(np.float32)
    return np.asarray([gray - cv2.blur(gray, kernel_size) for kernel_size in ((3, 1), (1, 3))])
