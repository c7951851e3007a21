import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam.stream.prediction import Predictor, to_box, to_motion


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0.02, 1), st.floats(-0.3, 0.3))
def test_to_motion_any_box_is_accurate_to_a_sixteenth_of_its_side(x, y, side, speed):
    box = np.array([x, y, x, y]) * (1 - side) + (0, 0, side, side)
    state = np.array([*box[:2] + side / 2, side, side, speed, 0, 0, 0])
    motion = to_motion(object_id=1, state=state, size=(1920, 1080), refresh_s=1)
    assert to_box(Predictor().predict(motion, 0)) == pytest.approx(box, abs=side / 16)
    moved_box = box + np.array([speed, 0, speed, 0]) / 2
    assert to_box(Predictor().predict(motion, 0.5)) == pytest.approx(moved_box, abs=side / 10)


def test_predictor_shrinking_box_keeps_30_percent_of_its_size():
    state = np.array([0.5, 0.5, 0.25, 0.25, 0, 0, -0.5, -0.5])
    motion = to_motion(object_id=1, state=state, size=(320, 240), refresh_s=2)
    assert Predictor().predict(motion, elapsed_s=2)[2:4] == pytest.approx([0.075, 0.075])
