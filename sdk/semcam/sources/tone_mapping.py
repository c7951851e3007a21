"""Conversion of 16-bit and floating-point images, such as radiometric thermal ones, to 8 bits."""

import numpy as np

from semcam.types import Array

_SAMPLE_COUNT = 20_000
_PERCENTILES = (0.1, 99.9)  # Dead pixels must not set the window.
_MARGIN_FRACTION = 0.1
_MAX_CLIPPED_FRACTION = 1 / 3
_FULL_RANGE_FRACTION = 1 / 4
_STARTUP_FRAME_COUNT = 50
_MIN_STARTUP_WINDOW_FRACTION = 1 / 8
_MAX_LEVEL = 255


class ToneMapper:
    """Maps the range of values that a video uses to 0..255.

    The window is set by the first frame and then held, because scaling each frame by itself would
    change the whole background whenever a hot object enters. It is set again only when a third of
    the pixels fall outside it, or if an early frame uses little of it: a thermal camera's first
    frames can be uncalibrated noise.
    """

    def __init__(self) -> None:
        self._window: tuple[float, float] | None = None
        self._frame_count = 0

    def convert_image(self, image: Array) -> Array:
        """Return `image` as uint8."""
        if image.dtype == np.uint8:
            return image
        values = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
        samples = values.ravel()[:: (values.size // _SAMPLE_COUNT) | 1]
        if self._window is None or self._is_clipped(samples, self._window):
            self._window = _choose_window(samples, image.dtype)
        elif self._frame_count < _STARTUP_FRAME_COUNT:
            self._window = _narrow_window(self._window, _choose_window(samples, image.dtype))
        self._frame_count += 1
        low, high = self._window or (0, _get_full_scale(image.dtype))
        levels = (values - low) * np.float32(_MAX_LEVEL / (high - low))
        converted: Array = np.clip(np.rint(levels), 0, _MAX_LEVEL).astype(np.uint8)
        return converted

    @staticmethod
    def _is_clipped(samples: Array, window: tuple[float, float]) -> bool:
        is_outside = (samples < window[0]) | (samples > window[1])
        return bool(is_outside.mean() > _MAX_CLIPPED_FRACTION)


def _narrow_window(
    window: tuple[float, float], candidate: tuple[float, float] | None
) -> tuple[float, float]:
    """Return `candidate` if it is much narrower than `window`, and otherwise `window`."""
    if candidate is None:
        return window
    fraction = (candidate[1] - candidate[0]) / (window[1] - window[0])
    return candidate if fraction < _MIN_STARTUP_WINDOW_FRACTION else window


def _get_full_scale(dtype: np.dtype[np.generic]) -> float:
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype.name).max)


def _choose_window(samples: Array, dtype: np.dtype[np.generic]) -> tuple[float, float] | None:
    """Return the values for black and white, or None for a uniform frame, which has no range."""
    low, high = map(float, np.percentile(samples, _PERCENTILES))
    span = high - low
    if span == 0:
        return None
    full_scale = _get_full_scale(dtype)
    if low >= 0 and high <= full_scale and span >= _FULL_RANGE_FRACTION * full_scale:
        return 0, full_scale
    margin = _MARGIN_FRACTION * span
    if dtype.kind != "f":
        # More than one level for each count would only amplify noise.
        margin = max(margin, (_MAX_LEVEL - span) / 2)
    return low - margin, high + margin
