"""Detects a lasting change of the scene, such as snow or a rockfall, in its background."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from semcam.counting.rules import Event
from semcam.stream.timeline import Timeline
from semcam.types import Array
from semcam.wire.background_layers import get_layers
from semcam.wire.dct_patch import compute_mean_colors


@dataclass(frozen=True)
class SceneChangeConfig:
    interval_s: float = 15
    warm_up_s: float = 30
    """The first frame's objects leave the background within this."""
    min_duration_s: float = 60
    adaptation_s: float = 3600
    """The time constant with which the reference follows the sun."""
    threshold: float = 0.3
    """The change of a block's log color, after illumination compensation."""
    dark_offset: float = 25
    """Levels added before taking the logarithm, so that noise in dark blocks is no change."""
    min_block_count: int = 3
    min_area_fraction: float = 0.005


class SceneChangeDetector:
    """Compares each block's mean color with a reference, compensating for global illumination."""

    def __init__(self, config: SceneChangeConfig | None = None) -> None:
        self._config = config or SceneChangeConfig()
        self._due_at = -math.inf
        self._background_version: object = None
        self._reference = np.zeros(0)
        self._log_colors = np.zeros(0)
        self._changed_since = np.zeros(0)

    def detect_changes(self, timeline: Timeline, now: float) -> Iterator[Event]:
        """Yield an event if a region has differed from the reference for `min_duration_s`."""
        config = self._config
        if 0 < self._due_at - now <= config.warm_up_s:
            return
        if self._due_at == -math.inf:
            self._due_at = now + config.warm_up_s
            return
        self._due_at = now + config.interval_s
        self._load_colors(timeline, now)
        difference = self._log_colors - self._reference
        is_received = ~np.isnan(difference[..., 0])
        if not is_received.any():
            return
        illumination = np.median(difference[is_received], axis=0)
        residual = np.nan_to_num(difference - illumination)
        self._changed_since[np.abs(residual).max(-1) <= config.threshold] = now
        self._reference += illumination + residual * (config.interval_s / config.adaptation_s)
        mask = (now - self._changed_since >= config.min_duration_s).astype(np.uint8)
        areas = cv2.connectedComponentsWithStats(mask)[2][1:, cv2.CC_STAT_AREA]
        if areas.max(initial=0) >= max(
            config.min_block_count, config.min_area_fraction * mask.size
        ):
            x, y, width, height = cv2.boundingRect(mask)
            box = np.divide((x, y, x + width, y + height), mask.shape[::-1] * 2).round(3)
            started_at = float(self._changed_since.min())
            yield Event(started_at, "scene", state="changed", box=tuple(box.tolist()))
            self._reference = np.zeros(0)

    def _load_colors(self, timeline: Timeline, now: float) -> None:
        """Read the current colors, and use them for the blocks that have no reference yet."""
        version = (timeline.background, timeline.background.revision)
        if version != self._background_version:
            self._background_version = version
            self._log_colors = np.log(_compute_block_colors(timeline) + self._config.dark_offset)
        if self._reference.shape != self._log_colors.shape:
            self._reference = self._log_colors.copy()
            self._changed_since = np.full(self._log_colors.shape[:2], now)
        np.copyto(self._reference, self._log_colors, where=np.isnan(self._reference))


def _compute_block_colors(timeline: Timeline) -> Array:
    """Return the enhancement layer's mean colors by row and column, NaN for missing blocks."""
    layer = get_layers(timeline.parameters.size)[1]
    blocks = timeline.background.list_blocks()
    colors = np.full((layer.stop, 3), np.nan)
    colors[[block.index for block in blocks]] = compute_mean_colors(
        [block.patch for block in blocks]
    )
    return colors[layer.start :].reshape(*layer.grid[::-1], 3)
