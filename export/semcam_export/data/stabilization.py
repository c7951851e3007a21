"""Applies the sensor's stabilizer to hand-held footage, whose edges would look like objects."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from semcam.imaging.transforms import compute_downscaled_size, get_size, resize
from semcam.perception.background.stabilizer import Stabilizer
from semcam.sources import Frame

_MAX_TRACKING_PIXELS = 320 * 240


def stabilize_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Align each frame to the first. A change of resolution starts a new reference frame."""
    for frame_size, segment in groupby(frames, key=lambda frame: get_size(frame.image)):
        tracking_size = compute_downscaled_size(frame_size, _MAX_TRACKING_PIXELS)
        stabilizer = Stabilizer(tracking_size)
        for index, frame in enumerate(segment):
            image = resize(frame.image, tracking_size)
            if index == 0:
                stabilizer.set_reference_frame(image, np.full(image.shape[:2], 255, np.uint8))
            else:
                stabilizer.estimate_motion(image)
            yield frame._replace(image=stabilizer.stabilize_image(frame.image))
