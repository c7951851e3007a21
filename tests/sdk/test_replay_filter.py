"""Replay protection by sequence number."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam.link.replay_filter import ReplayError, ReplayFilter


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 900))))
def test_replay_filter_any_order_accepts_each_number_once(arrivals):
    replay_filter = ReplayFilter()
    accepted = set()
    for boot_index, packet_index in arrivals:
        number = boot_index << 40 | packet_index
        if number in accepted:
            with pytest.raises(ReplayError):
                replay_filter.accept_number(number)
        else:
            assert replay_filter.accept_number(number).first <= number
        accepted.add(number)


def test_replay_filter_number_older_than_window_raises():
    replay_filter = ReplayFilter()
    replay_filter.accept_number(0)
    replay_filter.accept_number(2000)
    assert replay_filter.accept_number(2000 - 1023).last == 2000
    with pytest.raises(ReplayError):
        replay_filter.accept_number(2000 - 1024)
