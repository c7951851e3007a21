"""Draws the foreground mask of any frame, including one that the frame sampler skipped."""

from collections.abc import Sequence

import numpy as np

from semcam.imaging.masks import draw_semantic_map
from semcam.imaging.transforms import downscale_fast, get_size, resize, threshold_image
from semcam.perception.segmentation.foreground import ForegroundDetector
from semcam.perception.segmentation.regions import draw_regions
from semcam.perception.tracking.track import Track
from semcam.types import Array


def predict_foreground_mask(
    frame: Array, elapsed_s: float, detector: ForegroundDetector, tracks: Sequence[Track]
) -> Array:
    """Return the mask of `frame`, which is `elapsed_s` later than the detector's last frame."""
    stabilizer = detector.stabilizer
    if elapsed_s:
        if stabilizer.offset_fraction:
            stabilizer.estimate_motion(downscale_fast(frame, detector.working_size))
        shapes = (
            (np.add(track.region.box, np.multiply(track.velocity, elapsed_s)), track.region.mask)
            for track in tracks
            if not track.unseen_s
        )
        mask = draw_semantic_map(shapes, detector.grid) * np.uint8(255)
    else:
        mask = draw_regions(detector.regions, detector.grid)
    return threshold_image(resize(stabilizer.unstabilize_image(mask), get_size(frame)), 127)
