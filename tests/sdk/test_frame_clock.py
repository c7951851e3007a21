import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam.daemon.frame_clock import FrameClock


def assign_timestamps(arrivals_s, source_times_s, is_recorded=False):
    clock = FrameClock()
    pairs = zip(arrivals_s, source_times_s, strict=True)
    return np.array([clock.assign_timestamp(*pair, is_recorded) for pair in pairs])


def deliver_in_bursts(times_s, period_s):
    return [math.ceil(time_s / period_s + 1e-9) * period_s + 1e-4 * time_s for time_s in times_s]


@pytest.mark.parametrize("period_s", [0.3, 2, 4.5])
def test_frame_clock_bursts_keep_source_spacing(period_s):
    times_s = np.arange(900) / 15
    actual = assign_timestamps(deliver_in_bursts(times_s, period_s), times_s + 777)
    assert np.diff(actual) == pytest.approx(1 / 15, rel=0.021)


def test_frame_clock_playlist_backlog_keeps_source_spacing():
    times_s = np.arange(1800) / 15
    arrivals_s = np.maximum(deliver_in_bursts(times_s, 6), 18 + times_s / 4)
    actual = assign_timestamps(arrivals_s, times_s, is_recorded=True)
    assert np.diff(actual) == pytest.approx(1 / 15, rel=0.021)


def test_frame_clock_stall_then_backlog_keeps_source_spacing():
    times_s = np.arange(1500) / 25
    arrivals_s = np.where((times_s > 20) & (times_s < 24), 24, times_s)
    actual = assign_timestamps(arrivals_s, times_s)
    assert np.diff(actual) == pytest.approx(1 / 25, rel=0.021)


@pytest.mark.parametrize("fps", [2, 7, 15, 30, 50])
def test_frame_clock_generated_timestamps_follow_arrivals(fps):
    arrivals_s = np.arange(60 * fps) / fps
    actual = assign_timestamps(arrivals_s, np.arange(60 * fps) / 25)
    assert np.diff(actual[20 * fps :]) == pytest.approx(1 / fps)
    assert actual[-1] == pytest.approx(arrivals_s[-1])


@pytest.mark.parametrize("rate", [0.995, 1.005])
def test_frame_clock_drifting_source_stays_near_real_time(rate):
    generator = random.Random(1)
    times_s = np.arange(6000) / 10
    arrivals_s = [time_s + generator.uniform(0, 0.09) for time_s in times_s]
    actual = assign_timestamps(arrivals_s, times_s * rate)
    assert np.diff(actual) == pytest.approx(0.1, rel=0.026)
    assert actual == pytest.approx(times_s, abs=0.3)


@pytest.mark.parametrize("jump_s", [-5000, 5000])
def test_frame_clock_source_discontinuity_is_closed(jump_s):
    times_s = np.arange(200) / 10
    actual = assign_timestamps(times_s, times_s + jump_s * (times_s > 10))
    assert actual == pytest.approx(times_s)


def test_frame_clock_untimed_bursts_are_spread():
    times_s = np.arange(420) / 7
    steps_s = np.diff(assign_timestamps(deliver_in_bursts(times_s, 1), [None] * 420)[140:])
    assert np.median(steps_s) == pytest.approx(1 / 7, rel=0.2)
    assert 0.1 < steps_s.min() < steps_s.max() < 0.3


def test_frame_clock_untimed_stall_stays_a_gap():
    arrivals_s = np.arange(300) / 10 + 4 * (np.arange(300) > 150)
    assert assign_timestamps(arrivals_s, [None] * 300) == pytest.approx(arrivals_s)


@given(st.lists(st.tuples(st.floats(0, 40), st.none() | st.floats(-100, 100)), min_size=1))
def test_frame_clock_any_input_gives_ordered_timestamps(frames):
    steps_s, source_times_s = zip(*frames, strict=True)
    actual = assign_timestamps(np.cumsum(steps_s), source_times_s)
    assert np.isfinite(actual).all()
    assert (np.diff(actual) >= 0).all()
