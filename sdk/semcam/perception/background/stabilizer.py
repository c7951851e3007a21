"""Compensates for camera shake and drift, by tracking the corners of a reference frame.

The running average cannot be the reference: it is built from stabilized frames, so it would drift.
"""

import cv2
import numpy as np

from semcam.imaging.cells import CELL_SIZE
from semcam.imaging.transforms import get_size
from semcam.perception.background.config import StabilizerConfig
from semcam.types import Array, Size

_FLOW_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)


class Stabilizer:
    """Estimates a similarity transform between a reference frame and frames of `size`."""

    def __init__(self, size: Size, config: StabilizerConfig | None = None) -> None:
        self._config = config or StabilizerConfig()
        self._size = size
        self._warp: Array | None = None  # from the reference frame to the frame; None is identity
        self._corners: Array = np.zeros((0, 1, 2), np.float32)
        self._corner_cells = np.zeros((2, 0), int)
        self._reference_frame: Array = np.zeros(size[::-1], np.uint8)
        self.is_locked = False
        """Whether the last `estimate_motion` located enough corners."""
        self.offset_fraction = 0.0
        """The largest displacement of a corner, as a fraction of the frame's longer side."""

    def set_reference_frame(self, image: Array, usable_mask: Array) -> None:
        """Select each tile's strongest corner, so that no single area dominates the estimate."""
        border = self._config.border_pixels
        tile_count = self._config.tiles_per_side
        self._reference_frame = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        strength: Array = cv2.copyTo(cv2.cornerMinEigenVal(self._reference_frame, 5), usable_mask)
        strength = strength[border:-border, border:-border]
        tile_height, tile_width = (side // tile_count for side in strength.shape)
        tiles = strength[: tile_height * tile_count, : tile_width * tile_count]
        tiles = tiles.reshape(tile_count, tile_height, tile_count, tile_width)
        tiles = tiles.swapaxes(1, 2).reshape(tile_count, tile_count, -1)
        rows, columns = np.nonzero(tiles.max(2) > self._config.min_corner_strength)
        y, x = np.divmod(tiles.argmax(2)[rows, columns], tile_width)
        positions = np.array([rows * tile_height + y, columns * tile_width + x]) + border
        self._corners = np.array(positions[::-1].T[:, None], np.float32, order="C")
        self._corner_cells = positions // CELL_SIZE
        self.is_locked = True

    def is_motion_likely(self, changed_cells: Array) -> bool:
        """Return whether so many corners lie in changed cells that the camera may have moved."""
        changed_count = np.count_nonzero(changed_cells[tuple(self._corner_cells)])
        return bool(changed_count > self._config.min_changed_fraction * len(self._corners))

    def estimate_motion(self, frame: Array) -> bool:
        """Locate the reference frame in `frame`, and return whether the warp changed."""
        config = self._config
        corners = self._corners
        self.is_locked = False
        if len(corners) < config.min_corner_count:
            return False
        gray = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
        gain = (cv2.mean(self._reference_frame)[0] + 1) / (cv2.mean(gray)[0] + 1)
        gray = cv2.convertScaleAbs(gray, alpha=gain)
        expected = corners if self._warp is None else cv2.transform(corners, self._warp)
        actual, status, _ = cv2.calcOpticalFlowPyrLK(
            self._reference_frame,
            gray,
            corners,
            expected.copy(),
            winSize=(9, 9),
            maxLevel=2,
            criteria=_FLOW_CRITERIA,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        is_tracked = status.ravel() > 0
        shifts = np.abs(actual - expected).max((1, 2))
        locked_fraction = np.mean(is_tracked & (shifts < config.inlier_tolerance_pixels))
        self.is_locked = bool(locked_fraction > config.min_locked_fraction)
        tracked_count = is_tracked.sum()
        if tracked_count < config.min_corner_count:
            return False
        static_count = (is_tracked & (shifts < config.min_shift_pixels)).sum()
        if static_count > config.max_static_fraction * tracked_count:
            return False
        warp, inliers = cv2.estimateAffinePartial2D(
            corners[is_tracked],
            actual[is_tracked],
            ransacReprojThreshold=config.inlier_tolerance_pixels,
            maxIters=60,
        )
        if warp is None or not self._is_warp_plausible(warp, int(inliers.sum()), gray):
            return False
        self.is_locked = bool(inliers.mean() > config.min_locked_fraction)
        return self._adopt_warp(warp, expected)

    def stabilize_image(self, image: Array, border_image: Array | None = None) -> Array:
        """Align an image of any size with the reference. `border_image` fills uncovered pixels."""
        return self._apply_warp(image, self._warp, cv2.WARP_INVERSE_MAP, border_image)

    def unstabilize_image(self, image: Array) -> Array:
        """Apply the inverse of `stabilize_image`."""
        return self._apply_warp(image, self._warp, flags=0)

    def _is_warp_plausible(self, warp: Array, inlier_count: int, gray: Array) -> bool:
        config = self._config
        if inlier_count < config.min_corner_count:
            return False
        if inlier_count >= config.min_inlier_fraction * len(self._corners):
            return True
        # A few inliers may be on the roadside or on the traffic. The pixel error shows which.
        current_error = self._compute_alignment_error(gray, self._warp)
        return self._compute_alignment_error(gray, warp) <= config.max_error_ratio * current_error

    def _adopt_warp(self, warp: Array, previous_corners: Array) -> bool:
        """Use `warp` unless it is too near the current one, and return whether it is used."""
        min_shift_pixels = self._config.min_shift_pixels
        warped_corners = cv2.transform(self._corners, warp)
        if np.abs(warped_corners - previous_corners).max() < min_shift_pixels:
            return False
        offset_pixels = float(np.abs(warped_corners - self._corners).max())
        if offset_pixels > min_shift_pixels:
            self._warp = warp
            self.offset_fraction = offset_pixels / max(self._size)
        else:
            self._warp = None
            self.offset_fraction = 0.0
        return True

    def _compute_alignment_error(self, gray: Array, warp: Array | None) -> float:
        aligned = self._apply_warp(gray, warp, cv2.WARP_INVERSE_MAP)
        errors = cv2.absdiff(aligned, self._reference_frame)
        return float(np.minimum(errors, self._config.max_pixel_error_levels).mean())

    def _apply_warp(
        self, image: Array, warp: Array | None, flags: int, border_image: Array | None = None
    ) -> Array:
        if warp is None:
            return image
        size = get_size(image)
        scale = np.divide(size, self._size)
        linear = warp[:, :2] * scale[:, None] / scale
        offset = (scale - 1) / 2  # between the pixel centers of the two sizes
        warp = np.column_stack([linear, warp[:, 2] * scale + offset - linear @ offset])
        border_mode = cv2.BORDER_REPLICATE if border_image is None else cv2.BORDER_TRANSPARENT
        output = None if border_image is None else border_image.copy()
        return cv2.warpAffine(image, warp, size, output, flags | cv2.INTER_LINEAR, border_mode)
