"""The background for the receiver: a median over recent frames that skips masked pixels."""

import math
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from semcam.imaging.transforms import (
    compute_color_distance,
    compute_downscaled_size,
    get_size,
    inpaint_image,
    resize,
    threshold_image,
)
from semcam.perception.background.config import TemporalMedianConfig
from semcam.types import Array, Size

_MARGIN_KERNEL = np.ones((7, 7), np.uint8)  # masks miss the soft edge of an object
_STRIP_PIXELS = 40_000  # a strip fits in the CPU cache


class TemporalMedianBackground:
    """Adopts a change once it has been visible for about four seconds.

    Args:
        warm_up: The objects of the first frames are in the estimate until they move. If True,
            each pixel that was rarely visible is inpainted at the end of a warm-up period.
    """

    def __init__(self, config: TemporalMedianConfig, warm_up: bool = False) -> None:
        self._config = config
        self.warm_up_samples = config.warm_up_sample_count if warm_up else 0
        """The number of samples that remain in the warm-up period."""
        self.image: Array | None = None
        """The current estimate. Each update creates a new array."""
        self._median: Array  # the estimate at the size of the samples
        self._best_counts: Array  # the most samples that each pixel was estimated from
        self._mean_color: Array
        self._samples: deque[tuple[Array, Array]] = deque(maxlen=config.sample_count)
        self._interval_s = config.initial_interval_s
        self._wait_s = 0.0
        self._is_resuming = False

    @property
    def latest_sample(self) -> Array:
        """The last sample, with its objects replaced by the estimate."""
        sample, object_mask = self._samples[-1]
        return cv2.copyTo(self._median, object_mask, sample.copy())

    @property
    def is_due(self) -> bool:
        """Whether the next frame should be passed to `update`."""
        return self._wait_s <= 0

    def restore_state(self, image: Array, latest_sample: Array, warm_up_samples: int) -> None:
        """Continue from saved values. It takes two frames that agree to change a pixel."""
        self.image = image
        self.warm_up_samples = warm_up_samples
        self._median = resize(image, get_size(latest_sample))
        empty_mask = np.zeros(latest_sample.shape[:2], np.uint8)
        self._samples += [(self._median, empty_mask), (latest_sample, empty_mask)]
        self._best_counts = np.full_like(empty_mask, self._config.min_visible_sample_count)
        self._mean_color = np.array(cv2.mean(self._median))
        self._interval_s = self._config.interval_s
        self._is_resuming = True

    def advance(self, elapsed_s: float, idle_s: float) -> None:
        """Advance the sampling timer, which runs more slowly in an idle scene."""
        if idle_s > self._config.idle_timeout_s:
            elapsed_s *= self._config.idle_rate_factor
        self._wait_s -= elapsed_s

    def update(self, image: Array, object_mask: Array) -> None:
        """Add `image` as a sample. `object_mask` may have any resolution."""
        config = self._config
        self._wait_s = self._interval_s
        self._interval_s = min(self._interval_s * config.interval_growth_factor, config.interval_s)
        object_mask = cv2.dilate(object_mask, _MARGIN_KERNEL)
        size = get_size(image)
        if math.prod(size) <= config.max_full_resolution_pixels:
            self._update_median(image.copy(), _resize_mask(object_mask, size))
            self.image = self._median
            return
        sample = resize(image, compute_downscaled_size(size, config.downscaled_pixels))
        object_mask = _resize_mask(object_mask, get_size(sample))
        self._update_median(sample, object_mask)
        mismatch_mask = cv2.dilate(self._find_mismatches(sample, self._median), np.empty(0))
        self.image = self._upsample_median(image, mismatch_mask | object_mask)

    def _upsample_median(self, image: Array, unusable_mask: Array) -> Array:
        """Return a full-resolution estimate, with detail from the frames that match the median.

        Full-resolution samples of a large image would take too much memory.
        """
        size = get_size(image)
        previous = image if self.image is None else self.image
        estimate = cv2.addWeighted(image, 0.5, previous, 0.5, 0)
        cv2.copyTo(previous, _resize_mask(unusable_mask, size), estimate)
        stale_mask = self._find_mismatches(resize(previous, get_size(self._median)), self._median)
        if stale_mask.any():
            cv2.copyTo(image, _resize_mask(stale_mask, size), estimate)
            fallback_mask = _resize_mask(stale_mask & unusable_mask, size)
            cv2.copyTo(resize(self._median, size), fallback_mask, estimate)
        return estimate

    def _update_median(self, sample: Array, object_mask: Array) -> None:
        min_count = self._config.min_visible_sample_count
        if self._is_resuming:
            self._is_resuming = False
            saved_sample, _ = self._samples.pop()
            mismatch_mask = self._find_mismatches(sample, saved_sample)
            self._samples.append((saved_sample, cv2.dilate(mismatch_mask, _MARGIN_KERNEL)))
        self._samples.append((sample, object_mask))
        if len(self._samples) == 1:
            self._median = self._inpaint_masked(sample, object_mask)
            self._best_counts = np.zeros_like(object_mask)
            self._mean_color = np.array(cv2.mean(self._median))
        median, counts = compute_masked_median(self._samples)
        # A pixel that is mostly occluded keeps its estimate, unless that had no more samples.
        is_reliable = (counts >= self._best_counts) & (counts > 0)
        self._best_counts = np.minimum(np.maximum(self._best_counts, counts), min_count)
        self._median = cv2.copyTo(self._median, (~is_reliable).view(np.uint8), median)
        if self.warm_up_samples == 1:
            self._discard_pixels(counts < min_count)
        self.warm_up_samples = max(self.warm_up_samples - 1, 0)
        # Pixels that a parked car has occluded since noon would show as a halo at dusk.
        mean_color = np.array(cv2.mean(self._median))
        color_change = np.abs(mean_color - self._mean_color).max()
        if color_change > self._config.min_illumination_change_levels:
            self._discard_pixels(~is_reliable)
            self._mean_color = mean_color

    def _discard_pixels(self, is_discarded: Array) -> None:
        self._median = self._inpaint_masked(self._median, is_discarded * np.uint8(255))
        self._best_counts[is_discarded] = 0

    def _inpaint_masked(self, image: Array, mask: Array) -> Array:
        size = compute_downscaled_size(get_size(image), self._config.inpainting_pixels)
        inpainted = inpaint_image(resize(image, size), resize(mask, size) == 0).astype(np.uint8)
        return cv2.copyTo(resize(inpainted, get_size(image)), mask, image.copy())

    def _find_mismatches(self, first: Array, second: Array) -> Array:
        distance = compute_color_distance(first, second)
        return threshold_image(distance, self._config.max_match_error_levels)


def compute_masked_median(samples: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Return each pixel's median over the samples in which it is unmasked, and their count.

    Each sample is a BGR image and a mask that is 255 on the pixels to skip.
    """
    median, counts = (np.empty_like(array) for array in samples[0])
    strip_height = max(_STRIP_PIXELS // counts.shape[1], 1)
    for top in range(0, len(counts), strip_height):
        rows = slice(top, top + strip_height)
        strips = [(image[rows], mask[rows]) for image, mask in samples]
        median[rows], counts[rows] = _compute_strip_median(strips)
    return median, counts


def _compute_strip_median(samples: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    # Masked pixels are set to black and white alternately, so that they cancel in the median.
    fill = np.zeros_like(samples[0][1])
    counts = np.zeros_like(fill)
    layers = []
    for image, mask in samples:
        layers.append(cv2.copyTo(cv2.cvtColor(fill, cv2.COLOR_GRAY2BGR), mask, image.copy()))
        fill ^= mask
        counts += mask == 0
    # Half a bubble sort on whole images is many times faster than `np.median`.
    for _ in range((len(layers) + 1) // 2):
        maximum = layers.pop()
        for index, layer in enumerate(layers):
            layers[index] = cv2.min(layer, maximum)
            maximum = cv2.max(layer, maximum)
    return maximum, counts


def _resize_mask(mask: Array, size: Size) -> Array:
    return cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST)
