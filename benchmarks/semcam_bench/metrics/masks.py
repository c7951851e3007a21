"""Mask metrics by CDnet's rules: pixel counts are summed over all frames before division."""

import math
from dataclasses import dataclass

import numpy as np

from semcam.types import Array
from semcam_export.data.video import FOREGROUND_LABEL, OUTSIDE_ROI_LABEL, UNKNOWN_LABEL


@dataclass(frozen=True)
class GroundTruthMask:
    """Boolean masks of one frame's foreground, and of the pixels that are scored."""

    foreground: Array
    scored: Array

    @classmethod
    def from_label(cls, label: Array) -> "GroundTruthMask":
        """Convert a CDnet label image."""
        return cls(
            foreground=label == FOREGROUND_LABEL,
            scored=(label != UNKNOWN_LABEL) & (label != OUTSIDE_ROI_LABEL),
        )


@dataclass
class MaskOverlap:
    """Accumulates the intersection and union of predicted and ground-truth masks.

    >>> overlap = MaskOverlap()
    >>> label = np.array([FOREGROUND_LABEL, FOREGROUND_LABEL, 0, UNKNOWN_LABEL])
    >>> overlap.update(np.array([True, False, True, True]), GroundTruthMask.from_label(label))
    >>> round(overlap.iou, 3), overlap.f_measure
    (0.333, 0.5)
    """

    intersection_pixels: int = 0
    union_pixels: int = 0

    def update(self, mask: Array | None, ground_truth: GroundTruthMask) -> None:
        """Add one frame's boolean `mask`. None counts as an empty mask."""
        if mask is None:
            mask = np.zeros_like(ground_truth.foreground)
        predicted = mask & ground_truth.scored
        self.intersection_pixels += int(np.count_nonzero(predicted & ground_truth.foreground))
        self.union_pixels += int(np.count_nonzero(predicted | ground_truth.foreground))

    @property
    def iou(self) -> float:
        """The intersection over union, or NaN if every mask was empty."""
        return self.intersection_pixels / self.union_pixels if self.union_pixels else math.nan

    @property
    def f_measure(self) -> float:
        """The harmonic mean of precision and recall, or NaN if every mask was empty."""
        return 2 * self.iou / (1 + self.iou)
