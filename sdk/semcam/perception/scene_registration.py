"""Locates the scene of the first frame in later frames, for the privacy zones.

The stabilizer cannot serve: it skips frames, follows small shifts only, resets with each
new view, and does not run with an external mask.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from semcam.imaging.transforms import get_size, resize
from semcam.perception.registration_config import RegistrationConfig
from semcam.types import Array


@dataclass(frozen=True)
class Keyframe:
    """An image of the scene, and the position of the first frame's scene in it."""

    image: Array
    """Gray, with normalized contrast, and flat in the privacy zones."""
    transform: Array
    """3x3, from the pixels of the first frame to those of `image`."""
    corners: Array

    @classmethod
    def create(cls, image: Array, transform: Array, config: RegistrationConfig) -> "Keyframe":
        width, height = get_size(image)
        strength = float(cv2.cornerMinEigenVal(image, 5).max())
        # The spacing spreads the corners, so that no overlay or vehicle has most of them.
        corners = cv2.goodFeaturesToTrack(
            image,
            config.max_corner_count,
            qualityLevel=min(max(config.min_corner_strength / (strength + 1e-9), 0.02), 1),
            minDistance=(width * height / config.max_corner_count) ** 0.5 * 0.7,
            blockSize=5,
        )
        return cls(
            image, transform, np.zeros((0, 1, 2), np.float32) if corners is None else corners
        )

    def is_trackable(self, config: RegistrationConfig) -> bool:
        if len(self.corners) < config.min_corner_count:
            return False
        area = cv2.contourArea(cv2.convexHull(self.corners))
        return area >= config.min_corner_area_fraction * self.image.size


def normalize_contrast(image: Array, hidden_mask: Array, config: RegistrationConfig) -> Array:
    """Return the local contrast of a BGR image, which exposure and infrared change little.

    The result is flat on `hidden_mask` and does not depend on the pixels there.
    """
    weight = (hidden_mask == 0).astype(np.float32)
    gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) * weight
    coverage = cv2.blur(weight, (11, 11)) + 1e-6
    detail = (gray - cv2.blur(gray, (11, 11)) / coverage) * weight
    detail = cv2.GaussianBlur(detail, (5, 5), 1)
    contrast = cv2.blur(np.abs(detail), (15, 15)) + config.noise_level
    normalized: Array = np.clip(128 + 60 * detail / contrast, 0, 255).astype(np.uint8)
    return normalized


class SceneRegistration:
    """Takes the results of `normalize_contrast`, all of one size."""

    def __init__(self, config: RegistrationConfig) -> None:
        self._config = config
        self.transform: Array = np.eye(3)
        """From the pixels of the first frame to those of the latest frame that was located."""
        self.keyframes: list[Keyframe] = []
        """The latest, and then the first, which serves when the light returns to what it was."""
        self._since_renewal_s = 0.0
        self._inlier_fraction = 1.0

    @property
    def needs_keyframe(self) -> bool:
        """Whether the frame that was just located should be given to `add_keyframe`."""
        config = self._config
        if not self.keyframes:
            return True
        is_stale = self._inlier_fraction < config.renewal_fraction
        return is_stale and self._since_renewal_s >= config.renewal_interval_s

    def add_keyframe(self, image: Array) -> None:
        """Use an image as the reference, unless it has too few corners to locate a frame."""
        config = self._config
        self._since_renewal_s = 0.0
        keyframe = Keyframe.create(image, self.transform, config)
        if keyframe.is_trackable(config):
            self.keyframes = [keyframe, *self.keyframes[-1:]]

    def locate_scene(self, image: Array, elapsed_s: float) -> bool:
        """Update `transform`, and return False if the scene cannot be located in `image`."""
        self._since_renewal_s += elapsed_s
        if not self.keyframes:
            return True
        for keyframe in self.keyframes:
            if self._track_corners(keyframe, image, self.transform):
                return True
        for keyframe in self.keyframes:
            motion = _match_features(keyframe.image, image, self._config)
            if motion is not None and self._track_corners(
                keyframe, image, motion @ keyframe.transform
            ):
                return True
        return any(self._correlate_edges(keyframe, image) for keyframe in self.keyframes)

    def _correlate_edges(self, keyframe: Keyframe, image: Array) -> bool:
        """Find a shift by the edges' directions, which survive a change from day to night."""
        config = self._config
        motion = self.transform @ np.linalg.inv(keyframe.transform)
        reference = cv2.warpAffine(keyframe.image, motion[:2], get_size(image), borderValue=(128,))
        shift = _find_edge_shift(reference, image, config)
        if shift is None:
            return False
        if max(map(abs, shift)) > config.tolerance_pixels:
            self.transform = (
                np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]]) @ self.transform
            )
        self._inlier_fraction = 0.0
        return True

    def _track_corners(self, keyframe: Keyframe, image: Array, estimate: Array) -> bool:
        """Refine an estimate of `transform` by optical flow, and adopt it if corners agree."""
        config = self._config
        motion = estimate @ np.linalg.inv(keyframe.transform)
        width, height = get_size(image)
        expected = cv2.transform(keyframe.corners, motion[:2])
        expected = expected[((expected >= 0) & (expected < (width, height))).all((1, 2))]
        if len(expected) < config.min_inlier_count:
            return False
        reference = cv2.warpAffine(keyframe.image, motion[:2], (width, height), borderValue=(128,))
        actual, status, errors = cv2.calcOpticalFlowPyrLK(
            reference,
            image,
            expected,
            expected.copy(),
            None,
            None,
            config.window_size,
            config.pyramid_levels,
        )
        is_tracked = (status.ravel() > 0) & (errors.ravel() < config.max_patch_error_levels)
        distances = np.abs(actual - expected).max((1, 2))
        inlier_count = int(np.count_nonzero(is_tracked & (distances < config.stationary_pixels)))
        if inlier_count < config.stationary_fraction * len(expected):
            correction, inlier_count = _fit_transform(
                expected[is_tracked], actual[is_tracked], config.tolerance_pixels, config
            )
            if inlier_count < max(
                config.min_inlier_count, config.min_inlier_fraction * len(expected)
            ):
                return False
            if (
                np.abs(cv2.transform(expected, correction[:2]) - expected).max()
                > config.tolerance_pixels
            ):
                estimate = correction @ estimate
        self.transform = estimate
        self._inlier_fraction = inlier_count / len(keyframe.corners)
        return True


def _match_features(reference: Array, image: Array, config: RegistrationConfig) -> Array | None:
    """Return the motion from `reference` to `image`, however large, or None if none is found."""
    detector = cv2.ORB.create(600, nlevels=4, edgeThreshold=15, patchSize=21, fastThreshold=10)
    old_points, old_descriptors = detector.detectAndCompute(reference, None)
    new_points, new_descriptors = detector.detectAndCompute(image, None)
    if min(len(old_points), len(new_points)) < config.min_match_count:
        return None
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True)
    matches = matcher.match(old_descriptors, new_descriptors)
    source = np.array([old_points[match.queryIdx].pt for match in matches], np.float32)
    target = np.array([new_points[match.trainIdx].pt for match in matches], np.float32)
    motion, inlier_count = _fit_transform(source, target, config.match_tolerance_pixels, config)
    return motion if inlier_count >= config.min_match_count else None


def _find_edge_shift(
    reference: Array, image: Array, config: RegistrationConfig
) -> tuple[int, int] | None:
    """Return the x, y shift at which edges align throughout the image, or None if there is none."""
    old_edges = _compute_edge_directions(reference, config)
    new_edges = _compute_edge_directions(image, config)
    height, width = image.shape
    padded_shape = (cv2.getOptimalDFTSize(2 * height), cv2.getOptimalDFTSize(2 * width))
    spectrum = np.fft.fft2(new_edges, padded_shape) * np.fft.fft2(old_edges, padded_shape).conj()
    correlation = np.fft.fftshift(np.fft.ifft2(spectrum).real)
    row, column = divmod(int(correlation.argmax()), padded_shape[1])
    shift_x = column - padded_shape[1] // 2
    shift_y = row - padded_shape[0] // 2

    # A timestamp overlay lines up whatever the view, so many tiles must agree. Each is compared
    # with nearby shifts, because long straight edges line up at many of them.
    def correlate_tiles(offset_x: int, offset_y: int) -> Array:
        moved = np.roll(old_edges, (shift_y + offset_y, shift_x + offset_x), (0, 1))
        return resize(np.ascontiguousarray((new_edges * moved.conj()).real), config.edge_tile_grid)

    nearby = np.max([correlate_tiles(x, y) for x, y in ((4, 0), (-4, 0), (0, 4), (0, -4))], 0)
    is_agreeing = correlate_tiles(0, 0) > np.maximum(nearby, 0) + config.min_edge_correlation
    min_fraction = config.min_agreeing_fraction
    if max(abs(shift_x), abs(shift_y)) <= 2 * config.tolerance_pixels:
        min_fraction += config.overlay_fraction
    return (shift_x, shift_y) if np.mean(is_agreeing) >= min_fraction else None


def _compute_edge_directions(image: Array, config: RegistrationConfig) -> Array:
    """Return complex numbers of twice the gradient's angle, so that its sign does not matter."""
    gradient = cv2.Sobel(image, cv2.CV_32F, 1, 0) + 1j * cv2.Sobel(image, cv2.CV_32F, 0, 1)
    directions: Array = gradient**2 / (np.abs(gradient) ** 2 + config.weak_gradient**2)
    return directions


def _fit_transform(
    source: Array, target: Array, tolerance_pixels: float, config: RegistrationConfig
) -> tuple[Array, int]:
    """Return the 3x3 similarity transform that most point pairs fit, and their count."""
    if len(source) < config.min_inlier_count:
        return np.eye(3), 0
    matrix, inliers = cv2.estimateAffinePartial2D(
        source, target, ransacReprojThreshold=tolerance_pixels
    )
    if matrix is None or not config.min_scale < np.hypot(*matrix[0, :2]) < 1 / config.min_scale:
        return np.eye(3), 0
    return np.vstack([matrix, (0, 0, 1)]), int(inliers.sum())
