import cv2
import numpy as np

from semcam.wire.shape import Shape


def test_shape_disc_round_trips_95_percent_of_pixels():
    disc = cv2.circle(np.zeros((90, 90), np.uint8), (45, 45), 44, 255, -1)
    soft_mask = Shape.from_mask(disc, side=16).to_mask((90, 90))
    assert np.mean((soft_mask > 127) == (disc > 0)) > 0.95
