"""The background that the network compares each frame with, at the working size."""

import math

import cv2
import numpy as np

from semcam.imaging.cells import compute_cell_means
from semcam.imaging.transforms import compute_color_distance, threshold_image
from semcam.perception.background.config import RunningAverageConfig
from semcam.types import Array

_NEAR_OBJECT_KERNEL = np.ones((9, 9), np.uint8)
_EDGE_KERNEL = np.ones((3, 3), np.uint8)
_BIAS_INPUT = 100  # the constant input of the affine color fit, on the scale of the other three


class RunningAverageBackground:
    """An exponential moving average of frames. A `background_mask` is 255 where no object is."""

    def __init__(self, frame: Array, config: RunningAverageConfig) -> None:
        self._config = config
        self.image = frame.copy()
        self._previous_frame = self.image
        self._average: Array = frame.astype(np.float32)
        self._static_duration_s: Array = np.zeros(frame.shape[:2], np.float32)
        self._match_duration_s = self._static_duration_s.copy()
        self._age_s = 0.0

    def mark_converged(self) -> None:
        """Treat the image as converged, because it was restored from a saved state."""
        self._age_s = self._config.near_object_memory_s
        self._match_duration_s[:] = self._age_s

    def update(self, frame: Array, background_mask: Array, elapsed_s: float) -> None:
        """Blend in `frame`: quickly where it is static, and slowly near objects.

        A pixel near an object may be a part of it that the network has missed.
        """
        self._age_s += elapsed_s
        clear_mask: Array = cv2.erode(background_mask, _NEAR_OBJECT_KERNEL)
        static_mask: Array = self._find_matching_pixels(frame, self._previous_frame) & clear_mask
        self._static_duration_s = cv2.copyTo(
            self._static_duration_s + np.float32(elapsed_s), static_mask
        )
        match_mask = self._find_matching_pixels(frame, self.image)
        cv2.add(self._match_duration_s, np.array([elapsed_s]), self._match_duration_s, match_mask)
        old_mean = cv2.mean(self._average, clear_mask)
        weights = self._compute_weights(background_mask, clear_mask, elapsed_s)
        self._average = cv2.blendLinear(
            frame.astype(np.float32), self._average, weights, 1 - weights
        )
        if cv2.countNonZero(background_mask) < background_mask.size:
            # The illumination also changes behind a stationary object.
            new_mean = cv2.mean(self._average, clear_mask)
            gains = [(new_mean[channel] + 1) / (old_mean[channel] + 1) for channel in range(3)]
            cv2.copyTo(cv2.transform(self._average, np.diag(gains)), ~clear_mask, self._average)
        self.image = cv2.convertScaleAbs(self._average)
        self._previous_frame = frame.copy()

    def absorb_region(self, frame: Array, mask: Array) -> None:
        """Replace the background with `frame` on `mask`."""
        cv2.accumulateWeighted(frame, self._average, 1, mask)
        self.image = cv2.convertScaleAbs(self._average)

    def compensate_illumination(self, cells: Array, background_cells: Array) -> bool:
        """Apply an affine color transform if one explains the change, and return whether it did.

        Args:
            cells: The frame's cell means.
            background_cells: The cell means of the background mask.
        """
        config = self._config
        is_background = background_cells == 255
        old_colors = compute_cell_means(self.image)[is_background].astype(np.float32)
        new_colors = cells[is_background].astype(np.float32)
        if len(old_colors) < config.min_illumination_cell_count:
            return False
        errors = np.abs(new_colors - old_colors).mean(1)
        initial_error = np.median(errors)
        if initial_error < config.min_illumination_change_levels:
            return False
        inputs = np.column_stack([old_colors, np.full(len(old_colors), _BIAS_INPUT, np.float32)])
        ridge = 0.5 * len(inputs) * np.eye(4)  # a scene of few colors is underdetermined
        for _ in range(3):  # reweighted least squares, so that undetected objects count little
            weighted = inputs / (1 + np.square(errors / (np.median(errors) + 1)))[:, None]
            coefficients = np.linalg.solve(
                weighted.T @ inputs + ridge, weighted.T @ (new_colors - old_colors)
            )
            errors = np.abs(inputs @ coefficients + old_colors - new_colors).mean(1)
        if np.median(errors) > config.max_illumination_residual_fraction * initial_error:
            return False
        transform = np.eye(3, 4) + coefficients.T * (1, 1, 1, _BIAS_INPUT)
        self._average = cv2.transform(self._average, transform).clip(0, 255)
        self.image = cv2.convertScaleAbs(self._average)
        return True

    def get_match_duration_s(self, mask: Array) -> float:
        """Return the total time for which frames matched the background, averaged over `mask`."""
        return cv2.mean(self._match_duration_s, mask)[0]

    def compute_edge_contrast_ratio(self, frame: Array, mask: Array) -> float:
        """Return the gradient along the edge of `mask` in `frame`, over that in the background.

        It is well above 1 for an object, near 1 for an illumination change, and below 1 for a
        ghost.
        """
        edge_mask = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, _EDGE_KERNEL)
        x, y, width, height = cv2.boundingRect(edge_mask)
        if not width:
            return 1.0
        window = np.s_[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1]

        def measure_contrast(image: Array) -> float:
            gradient = cv2.morphologyEx(image[window], cv2.MORPH_GRADIENT, _EDGE_KERNEL)
            contrast = sum(cv2.mean(gradient, edge_mask[window]))
            return contrast + self._config.edge_contrast_offset_levels

        return measure_contrast(frame) / measure_contrast(self.image)

    def _find_matching_pixels(self, first: Array, second: Array) -> Array:
        distance = compute_color_distance(first, second)
        return ~threshold_image(distance, self._config.max_static_change_levels)

    def _compute_weights(
        self, background_mask: Array, clear_mask: Array, elapsed_s: float
    ) -> Array:
        config = self._config
        weights = np.zeros_like(self._static_duration_s)
        for is_selected, memory_s in (
            (background_mask > 0, min(config.near_object_memory_s, 4 * self._age_s)),
            (clear_mask > 0, min(config.memory_s, self._age_s)),
            (self._static_duration_s > config.min_static_duration_s, config.static_memory_s),
        ):
            np.putmask(weights, is_selected, 1 - math.exp(-elapsed_s / memory_s))
        # A step in the weights would turn the soft edge of a cloud's shadow into a hard one.
        smoothed: Array = np.minimum(weights, cv2.blur(weights, _NEAR_OBJECT_KERNEL.shape))
        return smoothed
