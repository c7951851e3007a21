"""Selects the parts of a frame that have changed since the network last processed them."""

from collections.abc import Sequence

import cv2
import numpy as np

from semcam.imaging.boxes import Box
from semcam.imaging.cells import CELL_SIZE, compute_cell_means
from semcam.imaging.transforms import compute_color_distance, get_size, threshold_image
from semcam.perception.segmentation.config import MotionGateConfig
from semcam.perception.segmentation.network import TILE_SIZE, Window
from semcam.types import Array

_CELLS_PER_TILE = TILE_SIZE // CELL_SIZE


class MotionGate:
    """Thresholds each cell's change. A noisy cell, such as a tree's, gets a higher threshold."""

    def __init__(self, image: Array, ignore_mask: Array | None, config: MotionGateConfig) -> None:
        self._config = config
        self._size = get_size(image)
        self._processed_cells = compute_cell_means(image)
        self._previous_cells = self._processed_cells.copy()
        self._noise_levels = np.zeros(self._processed_cells.shape[:2], np.float32)
        self._ignored_cells = np.zeros_like(self._noise_levels, np.uint8)
        if ignore_mask is not None:
            self._ignored_cells[compute_cell_means(ignore_mask) == 255] = 255
        self._thresholds: Array = self._ignored_cells | config.min_threshold_levels
        self._invalid_cells = np.zeros_like(self._ignored_cells)

    def find_changed_cells(self, cells: Array) -> Array:
        """Return 255 for each cell that has changed or was invalidated."""
        distance = compute_color_distance(cells, self._processed_cells)
        changed_cells = cv2.compare(distance, self._thresholds, cv2.CMP_GT)
        return cv2.bitwise_or(changed_cells, self._invalid_cells)

    def invalidate(self, mask: Array | None = None) -> None:
        """Mark the cells of `mask`, or all cells, as changed, because the background changed."""
        if mask is None:
            self._invalid_cells |= ~self._ignored_cells
        else:
            self._invalid_cells |= threshold_image(compute_cell_means(mask), 0)

    def update_noise_level(self, cells: Array, background_cells: Array) -> None:
        """Update the thresholds of the cells in which `background_cells` is 255."""
        config = self._config
        cv2.accumulateWeighted(
            compute_color_distance(cells, self._previous_cells),
            self._noise_levels,
            config.noise_update_weight,
            threshold_image(background_cells, 254),
        )
        thresholds = cv2.convertScaleAbs(
            self._noise_levels,
            alpha=config.noise_threshold_factor,
            beta=config.min_threshold_levels - 1,
        )
        thresholds = thresholds.clip(config.min_threshold_levels, config.max_threshold_levels)
        self._thresholds = thresholds | self._ignored_cells
        self._previous_cells = cells

    def select_windows(self, cells: Array, object_boxes: Sequence[Box]) -> list[Window]:
        """Return windows that cover the changes and cut no object, and mark them as processed."""
        changed_cells = self.find_changed_cells(cells)
        selected_windows = []
        for window in _find_disjoint_windows(self._mark_tiles(changed_cells, object_boxes)):
            x, y, width, height = (_CELLS_PER_TILE * value for value in window)
            area = np.s_[y : y + height, x : x + width]
            if changed_cells[area].any():
                self._processed_cells[area] = cells[area]
                self._invalid_cells[area] = 0
                selected_windows.append(window)
        return selected_windows

    def _mark_tiles(self, changed_cells: Array, object_boxes: Sequence[Box]) -> Array:
        """Return 1 for each tile that is near a changed cell or an object."""
        image_width, image_height = self._size
        margin = self._config.context_pixels
        tiles = np.zeros((-(-image_height // TILE_SIZE), -(-image_width // TILE_SIZE)), np.uint8)

        def mark_box(x0: float, y0: float, x1: float, y1: float) -> None:
            left = max(int(x0 - margin), 0) // TILE_SIZE
            top = max(int(y0 - margin), 0) // TILE_SIZE
            right = int(x1 + margin - 1) // TILE_SIZE
            bottom = int(y1 + margin - 1) // TILE_SIZE
            tiles[top : bottom + 1, left : right + 1] = 1

        for x, y, width, height in _find_bounding_rects(cv2.dilate(changed_cells, np.empty(0))):
            mark_box(
                CELL_SIZE * (x + 1),
                CELL_SIZE * (y + 1),
                CELL_SIZE * (x + width - 1),
                CELL_SIZE * (y + height - 1),
            )
        for x0, y0, x1, y1 in object_boxes:
            mark_box(x0 * image_width, y0 * image_height, x1 * image_width, y1 * image_height)
        return tiles


def _find_disjoint_windows(tiles: Array) -> list[Window]:
    """Fill the bounding rectangles in `tiles` until none overlap, and return them."""
    windows = _find_bounding_rects(tiles)
    previous_windows = None
    while windows != previous_windows:
        for x, y, width, height in windows:
            tiles[y : y + height, x : x + width] = 1
        previous_windows = windows
        windows = _find_bounding_rects(tiles)
    return windows


def _find_bounding_rects(mask: Array) -> list[Window]:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [(x, y, width, height) for x, y, width, height in map(cv2.boundingRect, contours)]
