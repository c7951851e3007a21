"""The segmentation baseline: OpenCV's KNN background subtractor with post-processing."""

import cv2
import numpy as np

from semcam.types import Array

_SHADOW_VALUE = 127
_CLOSING_KERNEL = np.ones((5, 5), np.uint8)


class KnnSubtractor:
    """Drops shadow pixels, then applies a 5x5 median filter and a 5x5 morphological closing."""

    def __init__(self) -> None:
        self._subtractor = cv2.createBackgroundSubtractorKNN()

    def apply(self, frame: Array) -> Array:
        """Return a uint8 mask that is 255 on the foreground of `frame`."""
        raw_mask = self._subtractor.apply(frame)
        _, mask = cv2.threshold(raw_mask, _SHADOW_VALUE, 255, cv2.THRESH_BINARY)
        return cv2.morphologyEx(cv2.medianBlur(mask, 5), cv2.MORPH_CLOSE, _CLOSING_KERNEL)
