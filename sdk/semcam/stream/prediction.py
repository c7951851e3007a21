"""Quantization of object states into motion records, and their extrapolation over time.

A *state* is eight numbers in normalized coordinates: a box's center x and y, its width and height,
and the rate of change per second of each of those four.
"""

import functools
import math
from bisect import bisect_right

import numpy as np

from semcam.inference.base import Engine
from semcam.types import Array, Size
from semcam.wire.records import MAX_LENGTH, MAX_LEVEL, MAX_SPEED, SPEED_STEP, Motion, Span

KNOTS_S = (0, 0.125, 0.25, 0.5, 0.75, 1, 1.5, 2, 3)
"""The times after a record for which the learned predictor outputs a box."""
MAX_GAP_S = 3
"""The predictor ignores a previous record that is more than this much older than the latest."""
_MIN_LENGTH_FRACTION = 0.3  # The format's limit on how far extrapolation shrinks a box.
_CENTER_SIZE_TO_CORNERS = np.array(
    [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]
)


def to_box(state: Array) -> Array:
    """Return the box (x0, y0, x1, y1) of `state`."""
    return np.asarray(state[..., :4] @ _CENTER_SIZE_TO_CORNERS)


def to_motion(
    object_id: int, state: Array, size: Size, refresh_s: int, cells: float = 16
) -> Motion:
    """Quantize `state` on grids that give each side of its box `cells` to twice as many cells."""
    width, height = size
    return Motion(
        id=object_id,
        x=_to_span(state[0::2], frame_length_px=width, min_cells=cells),
        y=_to_span(state[1::2], frame_length_px=height, min_cells=cells),
        refresh_s=refresh_s,
    )


def _to_span(axis_state: Array, frame_length_px: int, min_cells: float) -> Span:
    center, side, speed, growth = axis_state.tolist()
    ideal_level = math.ceil(math.log2(min_cells / max(side, 1e-6)))
    level = max(min(ideal_level, MAX_LEVEL, frame_length_px.bit_length()), 0)
    grid_cells = 1 << level
    start = min(round((center - side / 2) * grid_cells), grid_cells - 1)
    stop = max(round((center + side / 2) * grid_cells), start + 1, 1)
    length = min(stop - start, MAX_LENGTH, grid_cells)
    if start < 0:  # Such a span is coded by its last cell, which must be inside the frame.
        start = min(stop, grid_cells) - length
    return Span(
        level=level,
        start=start,
        length=length,
        speed=_quantize_rate(speed * grid_cells),
        growth=_quantize_rate(growth * grid_cells),
    )


def _quantize_rate(cells_per_s: float) -> int:
    return min(max(round(cells_per_s / SPEED_STEP), -MAX_SPEED), MAX_SPEED)


def to_state(motion: Motion) -> Array:
    """Dequantize `motion` into a state."""
    x = motion.x
    y = motion.y
    state_in_cells = [
        [x.start + x.length / 2, y.start + y.length / 2],
        [x.length, y.length],
        [x.speed * SPEED_STEP, y.speed * SPEED_STEP],
        [x.growth * SPEED_STEP, y.growth * SPEED_STEP],
    ]
    cell_size = [0.5**x.level, 0.5**y.level]
    return np.ravel(np.array(state_in_cells) * cell_size)


class Predictor:
    """Extrapolates motions with the learned model's `engine`, or else at constant velocity.

    >>> motion = Motion(1, Span(5, 8, 16, 2, 0), Span(5, 0, 16, 0, 0), 2)
    >>> to_box(Predictor().predict(motion, 1.0)).tolist()
    [0.375, 0.0, 0.875, 0.5]
    """

    def __init__(self, engine: Engine | None = None) -> None:
        self._engine = engine

    def predict(
        self, motion: Motion, elapsed_s: float, previous: Motion | None = None, gap_s: float = 0
    ) -> Array:
        """Return the state `elapsed_s` after `motion`. `previous` is the record `gap_s` before."""
        if gap_s > MAX_GAP_S:
            previous = None
            gap_s = 0
        knot_states = _predict_knot_states(self._engine, motion, previous, gap_s)
        knot_index = min(bisect_right(KNOTS_S, elapsed_s), len(KNOTS_S) - 1) - 1
        state: Array = knot_states[knot_index].copy()
        state[:4] += state[4:] * (elapsed_s - KNOTS_S[knot_index])
        min_size = knot_states[0, 2:4] * _MIN_LENGTH_FRACTION
        np.maximum(state[2:4], min_size, out=state[2:4])
        return state


@functools.lru_cache(maxsize=512)
def _predict_knot_states(
    engine: Engine | None, motion: Motion, previous: Motion | None, gap_s: float
) -> Array:
    """Return the state at each knot but the last, with the rates that lead to the next knot."""
    state = to_state(motion)
    is_stationary = not state[4:].any()
    if engine is None or is_stationary:  # The model's output would make a parked object drift.
        boxes = state[:4] + np.outer(KNOTS_S, state[4:])
    else:
        previous_state = to_state(previous or motion)
        records = np.array([[[*state, 0], [*previous_state, gap_s]]], np.float32)
        boxes = engine.run({"records": records})["path"][0].astype(float)
    rates = np.diff(boxes, axis=0) / np.diff(KNOTS_S)[:, None]
    return np.hstack([boxes[:-1], rates])
