"""The paper's change detection: the change degree between an object's true mask and others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from semcam.encoder.objects.measurement import ObjectMeasurement
from semcam.encoder.objects.state import TransmitState
from semcam.imaging.masks import draw_semantic_map
from semcam.inference.base import Engine
from semcam.stream.object_history import PredictedObject
from semcam.stream.prediction import to_box
from semcam.types import Array

SIDE = 32
"""The side, in pixels, of the maps that are compared."""


class Distortions(NamedTuple):
    """The change degrees (1 - Dice) between an object's true mask and four others."""

    predicted: float
    """The mask that the receiver predicts."""
    after_motion: float
    """The receiver's shape, aligned with the object."""
    after_shape: float
    """A new shape in the true box."""
    since_sent: float
    """The receiver's shape in the box that was last sent."""


def measure_distortions(
    engine: Engine, objects: Sequence[tuple[ObjectMeasurement, TransmitState, PredictedObject]]
) -> list[Distortions]:
    """Return the distortions of each object, from one batched inference."""
    if not objects:
        return []
    maps = np.array([_draw_map_pairs(*item) for item in objects], np.float32)
    degrees = engine.run({"maps": maps.reshape(-1, 2, SIDE * SIDE)})["degree"]
    return [Distortions(*row) for row in degrees.reshape(len(objects), -1).tolist()]


def _draw_map_pairs(
    measurement: ObjectMeasurement, state: TransmitState, prediction: PredictedObject
) -> list[list[Array]]:
    """Return the true map paired with the map of each field of `Distortions`."""
    truth = (np.array(measurement.region.box), measurement.region.mask)
    sent_mask = prediction.shape.to_mask()
    true_map, *other_maps = _draw_maps(
        truth,
        (prediction.box, sent_mask),
        (to_box(state.compute_box_state(with_new_shape=False)), sent_mask),
        (np.array(measurement.box), measurement.shape.to_mask()),
    )
    # The sent box may be far away, so it gets its own window and does not shrink the others.
    since_sent_pair = _draw_maps(truth, (state.sent_box, sent_mask))
    return [*([true_map, other_map] for other_map in other_maps), since_sent_pair]


def _draw_maps(*boxed_masks: tuple[Array, Array]) -> list[Array]:
    """Draw each mask in its box, in the smallest window of the frame that holds all boxes."""
    boxes = np.array([box for box, _ in boxed_masks])
    window_origin = boxes[:, :2].min(axis=0).clip(0)
    window_size = boxes[:, 2:].max(axis=0).clip(0, 1) - window_origin
    offset = np.concatenate([window_origin, window_origin])
    scale = np.concatenate([window_size, window_size])
    return [
        draw_semantic_map([((box - offset) / scale, mask)], (SIDE, SIDE))
        for box, mask in boxed_masks
    ]
