"""The settings of the background models, the stabilizer and the view-change detector.

A `*_memory_s` is the time constant of a moving average, and `*_levels` are gray levels.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class RunningAverageConfig:
    """The settings of `RunningAverageBackground`."""

    memory_s: float = 4.0
    near_object_memory_s: float = 30.0
    static_memory_s: float = 0.6
    """Applies to pixels that have been static for `min_static_duration_s`."""
    min_static_duration_s: float = 0.7
    max_static_change_levels: int = 10
    min_illumination_change_levels: float = 5.0
    """A smaller median error is left to the running average."""
    min_illumination_cell_count: int = 24
    max_illumination_residual_fraction: float = 0.7
    edge_contrast_offset_levels: float = 6
    """Added to both terms of the edge contrast ratio, so that flat areas give 1."""


@dataclass(frozen=True)
class TemporalMedianConfig:
    """The settings of `TemporalMedianBackground`."""

    sample_count: int = 7
    min_visible_sample_count: int = 3
    warm_up_sample_count: int = 13
    interval_s: float = 1.0
    initial_interval_s: float = 0.3
    """The sampling interval starts short, so that the estimate converges early."""
    interval_growth_factor: float = 1.12
    idle_timeout_s: float = 8.0
    idle_rate_factor: float = 0.2
    """Scales the sampling rate once the scene has been idle for `idle_timeout_s`."""
    min_illumination_change_levels: float = 6
    max_match_error_levels: int = 10
    max_full_resolution_pixels: int = 320_000
    downscaled_pixels: int = 150_000
    """The size of the samples of an image above `max_full_resolution_pixels`."""
    inpainting_pixels: int = 20_000


@dataclass(frozen=True)
class StabilizerConfig:
    """The settings of `Stabilizer`. Fractions are of the reference frame's corners."""

    tiles_per_side: int = 6
    border_pixels: int = 4
    min_corner_count: int = 8
    min_corner_strength: float = 2e-5
    min_changed_fraction: float = 0.4
    """Camera motion is likely if more corners lie in changed cells."""
    max_static_fraction: float = 0.3
    """If more corners are static, only objects have moved."""
    min_locked_fraction: float = 0.4
    min_inlier_fraction: float = 0.45
    """With fewer inliers, a warp must reduce the pixel error to `max_error_ratio` of its value."""
    max_error_ratio: float = 0.9
    max_pixel_error_levels: int = 16
    inlier_tolerance_pixels: float = 0.6
    min_shift_pixels: float = 0.3
    """A smaller shift does not justify the blur of resampling."""


@dataclass(frozen=True)
class ViewChangeConfig:
    """The settings of `ViewChangeDetector`. Offsets are fractions of the frame's longer side."""

    min_texture_levels: float = 2
    min_landmark_count: int = 24
    min_landmark_reliability: float = 0.9
    reliability_memory_s: float = 1.2
    max_reliability_weight: float = 0.4
    min_matching_landmark_fraction: float = 0.7
    """Unrelated views match at about 0.5."""
    min_change_levels: int = 16
    max_static_changed_fraction: float = 0.1
    max_usable_changed_fraction: float = 0.5
    max_frame_duration_s: float = 1.0
    """One frame counts for at most this much time, even after a sleep."""
    settling_interval_s: float = 0.5
    mismatch_timeout_s: float = 4.0
    blank_timeout_s: float = 10.0
    max_offset_fraction: float = 0.12
    """A frame with a larger stabilizer offset is a mismatch."""
    drift_offset_fraction: float = 0.03
    drift_timeout_s: float = 8.0
    idle_drift_timeout_s: float = 4.0


@dataclass(frozen=True)
class BackgroundConfig:
    """The settings of both background models, and of their alignment with the frames."""

    update_interval_s: float = 0.25
    """The interval between updates of the running average."""
    idle_update_interval_s: float = 2.0
    idle_timeout_s: float = 2.0
    illumination_changed_fraction: float = 0.2
    """If more of the background differs from the frame, the illumination has changed."""
    first_reference_lifetime_s: float = 5.0
    """The stabilizer's first reference frame contains the objects of the first frame."""
    reference_lifetime_s: float = 1800.0
    unlocked_timeout_s: float = 5.0
    """The reference frame is replaced once the stabilizer has been unlocked for this long."""
    running_average: RunningAverageConfig = field(default_factory=RunningAverageConfig)
    temporal_median: TemporalMedianConfig = field(default_factory=TemporalMedianConfig)
    stabilizer: StabilizerConfig = field(default_factory=StabilizerConfig)
    view_change: ViewChangeConfig = field(default_factory=ViewChangeConfig)
