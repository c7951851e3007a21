"""Measures how much of a frame has texture, and how much it differs from another frame."""

from dataclasses import dataclass

import cv2
import numpy as np

from semcam.imaging.transforms import downscale_fast, get_size, resize
from semcam.types import Array

SAMPLE_SIZE = (128, 96)
_COARSE_SIZE = (64, 48)
_TILE_GRID = (16, 12)


@dataclass(frozen=True)
class FrameStatisticsConfig:
    """Thresholds that separate texture from noise. Fractions are of a frame's tiles."""

    min_texture_variance: float = 1.5
    """In gray levels squared."""
    noise_factor: float = 3.0
    """A textured tile also exceeds this multiple of the noise's variance."""
    dense_texture_fraction: float = 0.5
    """With more texture than this, an overestimate of the noise has no effect."""
    noise_only_fraction: float = 0.05
    """With less texture than this, a frame may consist of noise alone."""
    max_shift_pixels: int = 8
    """The search range for camera shake, at 64x48."""
    min_shift_correlation: float = 0.2
    uniform_deviation_levels: float = 2.0
    min_retained_correlation: float = 0.6


@dataclass(frozen=True)
class FrameStatistics:
    """Describes one frame. Fractions are of the tiles that touch no zone."""

    image: Array
    """The frame in gray at low resolution, with the zones set to 0."""
    textured_tiles: Array
    """True for the tiles with more detail than noise explains."""
    textured_fraction: float
    changed_fraction: float
    """The tiles that differ at all from the previous frame."""
    included_mask: Array
    config: FrameStatisticsConfig

    @property
    def is_uniform(self) -> bool:
        """Whether most of the frame has one gray level."""
        levels = self.image[self.included_mask]
        deviation = _compute_median(np.abs(levels - _compute_median(levels)))
        return deviation < self.config.uniform_deviation_levels

    def compute_max_difference(self, other: "FrameStatistics") -> float:
        """Return the largest difference between the two images, in gray levels."""
        return float(cv2.norm(self.image, other.image, cv2.NORM_INF))

    def compute_retained_fraction(self, earlier: "FrameStatistics") -> float:
        """Return the fraction of the textured tiles of `earlier` that remain, at any contrast."""
        if not earlier.textured_tiles.any():
            return 0.0
        old_detail = _apply_high_pass(earlier.image)
        new_detail = _apply_high_pass(self.image)
        covariance = resize(old_detail * new_detail, _TILE_GRID)
        scale = np.sqrt(_compute_tile_power(old_detail) * _compute_tile_power(new_detail))
        is_retained = covariance > self.config.min_retained_correlation * scale
        return float(np.mean(is_retained[earlier.textured_tiles]))


class FrameAnalyzer:
    """Measures consecutive frames. `zone_mask` is nonzero on the pixels to leave out."""

    def __init__(self, zone_mask: Array, config: FrameStatisticsConfig) -> None:
        self._config = config
        # The dilation covers the reach of the resampling and of the high-pass filter.
        kernel = np.ones((3, 3), np.uint8)
        coarse_mask = resize(zone_mask, _COARSE_SIZE)
        self._included_mask = coarse_mask == 0
        excluded = cv2.dilate(coarse_mask, kernel).astype(np.float32)
        self._valid_tiles = resize(excluded, _TILE_GRID) == 0
        self._valid_tile_count = int(np.count_nonzero(self._valid_tiles))
        self._has_zones = bool(coarse_mask.any())
        self._previous_image: Array | None = None
        self._previous_detail: Array | None = None

    def measure_frame(self, frame: Array) -> FrameStatistics | None:
        """Return the statistics of a BGR frame, or None if it has too few pixels to judge."""
        width, height = get_size(frame)
        if width < _COARSE_SIZE[0] or height < _COARSE_SIZE[1] or not self._valid_tile_count:
            return None
        gray = cv2.cvtColor(downscale_fast(frame, SAMPLE_SIZE), cv2.COLOR_BGR2GRAY)
        fine = gray.astype(np.float32)
        image = resize(fine, _COARSE_SIZE)
        if self._has_zones:
            image *= self._included_mask
        detail = _apply_high_pass(image)
        textured_tiles = self._find_textured_tiles(fine, image, detail)
        changed_fraction = 0.0
        if self._previous_image is not None:
            changed_tiles = _compute_tile_power(image - self._previous_image) > 0
            changed_fraction = self._compute_fraction(changed_tiles & self._valid_tiles)
        self._previous_image = image
        self._previous_detail = detail
        return FrameStatistics(
            image=image,
            textured_tiles=textured_tiles,
            textured_fraction=self._compute_fraction(textured_tiles),
            changed_fraction=changed_fraction,
            included_mask=self._included_mask,
            config=self._config,
        )

    def _find_textured_tiles(self, fine: Array, image: Array, detail: Array) -> Array:
        """Compare `detail` with the noise, for which there is a temporal and a spatial estimate.

        Shake inflates the temporal one. Fine texture inflates the spatial one, and it misses noise
        that a camera's denoiser or scaler has made coarse.
        """
        config = self._config
        power = _compute_tile_power(detail)
        if self._previous_detail is None:
            return self._threshold_tiles(power, noise_variance=0.0)
        temporal_variance = self._compute_median_power(detail - self._previous_detail) / 2
        textured_tiles = self._threshold_tiles(power, temporal_variance)
        textured_fraction = self._compute_fraction(textured_tiles)
        if textured_fraction > config.dense_texture_fraction:
            return textured_tiles
        fine_detail = fine - cv2.resize(image, SAMPLE_SIZE, interpolation=cv2.INTER_NEAREST)
        # Averaging 2x2 pixels keeps a quarter of white noise's variance and removes the rest.
        spatial_variance = self._compute_median_power(fine_detail) / 3
        if temporal_variance <= spatial_variance:
            return textured_tiles
        if textured_fraction < config.noise_only_fraction and not self._is_shifted(
            detail, self._previous_detail
        ):
            return textured_tiles
        return self._threshold_tiles(power, spatial_variance)

    def _is_shifted(self, detail: Array, previous_detail: Array) -> bool:
        """Return whether `detail` correlates with `previous_detail` at a nonzero shift."""
        margin = self._config.max_shift_pixels
        # With signs alone, no lamp or overlay outweighs the rest of the frame.
        template = np.sign(previous_detail[margin:-margin, margin:-margin])
        correlations = cv2.matchTemplate(np.sign(detail), template, cv2.TM_CCORR) / template.size
        correlations[margin, margin] = 0
        return bool(correlations.max() > self._config.min_shift_correlation)

    def _threshold_tiles(self, power: Array, noise_variance: float) -> Array:
        threshold = self._config.min_texture_variance + self._config.noise_factor * noise_variance
        textured_tiles: Array = (power > threshold) & self._valid_tiles
        return textured_tiles

    def _compute_median_power(self, image: Array) -> float:
        return _compute_median(_compute_tile_power(image)[self._valid_tiles])

    def _compute_fraction(self, tiles: Array) -> float:
        return int(np.count_nonzero(tiles)) / self._valid_tile_count


def _compute_median(values: Array) -> float:
    """Return the upper median. On a few hundred values, `np.median` is many times slower."""
    return float(np.sort(values)[len(values) // 2])


def _apply_high_pass(image: Array) -> Array:
    return cv2.subtract(image, cv2.blur(image, (3, 3)))


def _compute_tile_power(image: Array) -> Array:
    return cv2.resize(image * image, _TILE_GRID, interpolation=cv2.INTER_AREA)
