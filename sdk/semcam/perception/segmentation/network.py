"""Runs the segmentation network on windows of a frame, and decodes its outputs."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from semcam.imaging.boxes import Box, compute_area, compute_intersection
from semcam.imaging.cells import CELL_SIZE
from semcam.inference.base import Engine
from semcam.perception.segmentation.config import DetectionConfig
from semcam.types import Array, Size
from semcam.wire.records import KINDS

TILE_SIZE = 16
"""The sides of the network's input are multiples of this."""
Window = tuple[int, int, int, int]
"""Left, top, width and height, in tiles."""

_PEAK_KERNEL = np.ones((3, 3), np.uint8)
_MAX_LOG_SIZE = 8


class Detection(NamedTuple):
    box: Box
    kind: str
    score: float
    cell: tuple[int, int]
    """The row and column of the score's peak."""


class SegmentationNetwork:
    """Caches the outputs for a frame of `size`, so that only changed windows need inference."""

    def __init__(self, engine: Engine, size: Size, config: DetectionConfig | None = None) -> None:
        self._config = config or DetectionConfig()
        self._engine = engine
        self._size = size
        width, height = (-(-side // TILE_SIZE) * TILE_SIZE for side in size)
        self._padded_mask = np.zeros((height, width), np.float32)
        # The channels are score, x and y offset, log width and height, and the class scores.
        self._detection_map = np.zeros(
            (5 + len(KINDS), height // CELL_SIZE, width // CELL_SIZE), np.float32
        )
        self.soft_mask = self._padded_mask[: size[1], : size[0]]
        """The foreground fraction of each pixel, from 0 to 1."""

    def run_inference(self, frame: Array, background: Array, window: Window) -> None:
        """Replace the cached outputs in `window`."""
        left, top, width, height = (TILE_SIZE * value for value in window)

        def crop_window(image: Array) -> Array:
            crop = image[top : top + height, left : left + width]
            padding_y = height - crop.shape[0]
            padding_x = width - crop.shape[1]
            return cv2.copyMakeBorder(crop, 0, padding_y, 0, padding_x, cv2.BORDER_REPLICATE)[None]

        inputs = {"frame": crop_window(frame), "background": crop_window(background)}
        outputs = self._engine.run(inputs)
        self._padded_mask[top : top + height, left : left + width] = outputs["cover"][0, 0]
        left, top, width, height = (TILE_SIZE // CELL_SIZE * value for value in window)
        self._detection_map[:, top : top + height, left : left + width] = outputs["objects"][0]

    def decode_detections(self) -> list[Detection]:
        """Return the detections after non-maximum suppression, highest score first."""
        config = self._config
        frame_width, frame_height = self._size
        scores = self._detection_map[0]
        thresholds = np.maximum(cv2.dilate(scores, _PEAK_KERNEL), config.min_score)
        peaks = np.flatnonzero(scores >= thresholds)
        values = self._detection_map.reshape(len(self._detection_map), -1)[:, peaks]
        values[3:5] = np.exp(np.minimum(values[3:5], _MAX_LOG_SIZE))
        candidates = sorted(zip(values.T.tolist(), peaks.tolist(), strict=True), reverse=True)
        detections: list[Detection] = []
        for channels, peak in candidates[: config.max_candidate_count]:
            score, offset_x, offset_y, width, height, *class_scores = channels
            row, column = divmod(peak, scores.shape[1])
            x0 = ((column + 0.5) * CELL_SIZE + (offset_x - 0.5) * width) / frame_width
            y0 = ((row + 0.5) * CELL_SIZE + (offset_y - 0.5) * height) / frame_height
            x1 = x0 + width / frame_width
            y1 = y0 + height / frame_height
            kind = KINDS[class_scores.index(max(class_scores))]
            candidate = Detection((x0, y0, x1, y1), kind, score, (row, column))
            neighbors = (other for other in detections if other.box[0] < x1 and x0 < other.box[2])
            if not any(self._is_duplicate(candidate, other) for other in neighbors):
                detections.append(candidate)
        return detections

    def _is_duplicate(self, candidate: Detection, other: Detection) -> bool:
        """Return whether the boxes mostly overlap, or their peaks lie on one ridge of the score."""
        config = self._config
        intersection = compute_intersection(candidate.box, other.box)
        if not intersection:
            return False
        min_area = min(compute_area(candidate.box), compute_area(other.box))
        if intersection > config.duplicate_overlap_fraction * min_area:
            return True
        if math.dist(candidate.cell, other.cell) < config.min_ridge_length_cells:
            return False
        row = (candidate.cell[0] + other.cell[0]) // 2
        column = (candidate.cell[1] + other.cell[1]) // 2
        midpoint_score = self._detection_map[0, row, column]
        return bool(midpoint_score > config.min_ridge_score_ratio * candidate.score)
