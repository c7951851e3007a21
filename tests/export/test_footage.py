"""The footage tools that need no PyTorch."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from semcam.sources import Frame
from semcam_export.data.stabilization import stabilize_frames
from semcam_export.data.video import subsample_evenly
from support.streams import compute_mean_difference


def test_stabilize_frames_shifted_frames_align_with_first(street):
    image = street[0].image
    *_, last = stabilize_frames(Frame(np.roll(image, shift, axis=1), shift) for shift in range(4))
    assert compute_mean_difference(last.image[:, :300], image[:, :300]) < 1


def test_stabilize_frames_fixed_camera_leaves_frames_unchanged(street):
    for stabilized, frame in zip(stabilize_frames(street[100:130]), street[100:130], strict=True):
        assert np.array_equal(stabilized.image, frame.image)


@given(st.integers(0, 500), st.integers(1, 40))
def test_subsample_evenly_any_length_leaves_no_long_gap(total, count):
    kept = subsample_evenly(range(total), count)
    assert len(kept) == min(total, count)
    for first, second in itertools.pairwise([*kept, total]):
        assert 0 < second - first <= max(2 * total / count, 1)
