import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from semcam.wire.background_layers import get_layers
from support.streams import EMPTY_STREET


@given(st.tuples(st.integers(1, 300), st.integers(1, 300)))
def test_layer_any_size_join_inverts_split(size):
    image = cv2.resize(EMPTY_STREET, size)
    base_layer, enhancement_layer = get_layers(size)
    assert np.array_equal(enhancement_layer.join(enhancement_layer.split(image)), image)
    assert len(base_layer.split(image)) == enhancement_layer.start
