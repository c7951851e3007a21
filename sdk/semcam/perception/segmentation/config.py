"""The settings of the built-in segmentation."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class MotionGateConfig:
    """The settings of `MotionGate`. Thresholds apply to a cell's mean, in gray levels."""

    min_threshold_levels: int = 5
    max_threshold_levels: int = 22
    noise_update_weight: float = 0.15
    noise_threshold_factor: float = 2.5
    context_pixels: int = 6
    """The margin that an inference window includes around a change."""


@dataclass(frozen=True)
class DetectionConfig:
    """The settings for decoding the network's detections, and for splitting the mask by them."""

    min_score: float = 0.3
    max_candidate_count: int = 300
    duplicate_overlap_fraction: float = 0.6
    """Two boxes are duplicates if they share more than this fraction of the smaller."""
    min_ridge_length_cells: int = 3
    min_ridge_score_ratio: float = 0.95
    min_blob_overlap_fraction: float = 0.2
    """A detection with less of its box on every blob is discarded."""
    min_split_score: float = 0.55
    """A blob's first detection gives its class. Further ones need this score to split it."""
    min_fragment_overlap_fraction: float = 0.6
    """A blob without a detection is joined to one that covers more than this fraction of it."""


@dataclass(frozen=True)
class SegmentationConfig:
    """The settings of `ForegroundDetector`."""

    working_pixels: int = 62_000
    small_working_pixels: int = 30_000
    """The working size for frames of at most `small_frame_pixels`."""
    small_frame_pixels: int = 120_000
    min_object_pixels: int = 30
    """This and `min_blob_pixels` refer to the mask, which has twice the working resolution."""
    min_blob_pixels: int = 8
    max_idle_cell_fraction: float = 0.01
    sudden_change_cell_fraction: float = 0.3
    max_new_foreground_fraction: float = 0.6
    """More new foreground in one frame is an illumination change or camera motion."""
    motion_gate: MotionGateConfig = field(default_factory=MotionGateConfig)
    detection: DetectionConfig = field(default_factory=DetectionConfig)
