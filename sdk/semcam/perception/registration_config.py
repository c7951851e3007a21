"""The settings with which privacy zones follow the scene."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RegistrationConfig:
    """Thresholds of the scene registration. Pixels are those of its downscaled image."""

    max_image_pixels: int = 43_200
    min_image_side_pixels: int = 32
    zone_margin_pixels: float = 1.5
    """The margin of a moved privacy zone, for the registration's error."""
    zone_margin_fraction: float = 0.15
    """A further margin, relative to the displacement: for perspective, distortion and blur."""
    match_tolerance_pixels: float = 3.0
    max_corner_count: int = 120
    min_corner_count: int = 14
    min_corner_area_fraction: float = 0.15
    """Corners within less of the frame may all be on one vehicle."""
    min_inlier_count: int = 8
    min_inlier_fraction: float = 0.2
    stationary_fraction: float = 0.35
    """With this many corners where they were, only objects have moved."""
    renewal_fraction: float = 0.6
    """With fewer inliers, the light or the scene has changed."""
    renewal_interval_s: float = 5.0
    tolerance_pixels: float = 1.0
    stationary_pixels: float = 0.5
    min_match_count: int = 15
    min_scale: float = 0.4
    window_size: tuple[int, int] = (15, 15)
    pyramid_levels: int = 2
    min_corner_strength: float = 2e-4
    max_patch_error_levels: int = 22
    """In gray levels of the normalized image."""
    edge_tile_grid: tuple[int, int] = (6, 5)
    min_edge_correlation: float = 0.06
    min_agreeing_fraction: float = 0.25
    overlay_fraction: float = 0.1
    """More tiles must agree where there is no shift."""
    weak_gradient: int = 60
    noise_level: int = 3
    """In gray levels; normalization does not amplify less contrast than this."""
