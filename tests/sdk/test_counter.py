"""Line and zone counting on synthetic tracks."""

import math

import msgspec
import numpy as np
import pytest

from semcam import InputError, Line, TotalsSensor, Zone
from semcam.counting.counter import Counter, CounterState
from semcam.counting.rules import Rules
from semcam.counting.track_linker import TrackObservation
from support.streams import (
    create_timestamps,
)

GATE = Line("gate", (0.5, 0.2, 0.5, 0.8))
BAY = Zone("bay", (0.4, 0.4, 0.6, 0.55))
FRAME_SIZE = 320, 240


LOT = Zone("lot", (0.05, 0.3, 0.95, 0.9))


def create_car(x, y=0.47, object_id=1):
    return TrackObservation(object_id, "vehicle", (x - 0.08, y - 0.06, x + 0.08, y + 0.06))


def run_counter(rule, scene, seconds):
    counter = Counter(Rules((rule,)) if isinstance(rule, Line) else Rules(zones=(rule,)))
    events = [
        e for t in create_timestamps(seconds, 5) for e in counter.update(t, scene(t), FRAME_SIZE)
    ]
    return [event.direction or event.state for event in events]


def interpolate_position(*points):
    """Return a function of time that interpolates (time, position) pairs."""
    return lambda t: float(np.interp(t, *zip(*points, strict=True)))


ROUND_TRIP = interpolate_position((0, 0.1), (4, 0.9), (8, 0.1))


PARK_AND_LEAVE = interpolate_position((0, 0.1), (2, 0.5), (20, 0.5), (22, 0.9))


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        (lambda t: [create_car(ROUND_TRIP(t))], ["forward", "backward"]),
        (lambda t: [create_car(ROUND_TRIP(t), y=0.9)], []),
        (lambda t: [create_car(PARK_AND_LEAVE(t) + 0.03 * math.sin(3 * t))], ["forward"]),
        (
            lambda t: (
                [create_car(0.5 + 0.03 * math.sin(3 * t), object_id=int(t))] if t % 4 < 1 else []
            ),
            [],
        ),
        (
            lambda t: (
                [create_car(PARK_AND_LEAVE(t) + 0.02 * math.sin(5 * t), object_id=int(t))]
                if t % 1 < 0.5
                else []
            ),
            ["forward"],
        ),
        (lambda t: [create_car(0.1 + t / 10)] if t < 4.3 else [], ["forward"]),
        (
            lambda t: (
                [create_car(0.1 + t / 10), create_car(0.9 - t / 10, object_id=2)] if t < 9 else []
            ),
            ["backward", "forward"],
        ),
    ],
    ids=["both ways", "past the end", "hovers", "blinks", "flickers", "lost after", "two"],
)
def test_line_counter_noisy_tracks_counts_each_crossing_once(scene, expected):
    assert sorted(run_counter(GATE, scene, 25)) == sorted(expected)


def test_zone_counter_car_parks_and_leaves_is_occupied_then_empty():
    assert run_counter(BAY, lambda t: [], 100) == []
    assert run_counter(BAY, lambda t: [create_car(PARK_AND_LEAVE(t))], 30) == ["occupied", "empty"]


def test_zone_counter_large_zone_is_empty_only_if_declared():
    assert run_counter(LOT, lambda t: [create_car(PARK_AND_LEAVE(t))] if t < 22 else [], 40) == [
        "occupied",
        "unknown",
    ]
    empty_lot = Zone("lot", LOT.points, empty=True)
    assert run_counter(
        empty_lot, lambda t: [create_car(PARK_AND_LEAVE(t))] if t < 22 else [], 40
    ) == ["occupied", "empty"]


def test_zone_counter_stationary_track_ends_becomes_unknown():
    assert run_counter(BAY, lambda t: [create_car(PARK_AND_LEAVE(t))] if t < 15 else [], 30) == [
        "occupied",
        "unknown",
    ]


@pytest.mark.parametrize(
    "create_rule",
    [
        lambda: Line("a", (0, 0, 320, 240)),
        lambda: Line("a", (0.5, 0.5, 0.5, 0.5)),
        lambda: Line("a\nb", (0, 0, 1, 1)),
        lambda: Zone("a", [(0, 0), (1, 1)]),
        lambda: Rules((GATE, GATE)),
        lambda: TotalsSensor([Line("long name " * 4, GATE.points)], link="lorawan"),
    ],
)
def test_rules_invalid_definition_raises_input_error(create_rule):
    with pytest.raises(InputError):
        create_rule()


def test_counter_restored_before_every_update_gives_the_same_events():
    rules = Rules((GATE,), (BAY,))
    continuous = Counter(rules)
    restored = Counter(rules)
    events = []
    for time_s in create_timestamps(30, 5):
        encoded = msgspec.msgpack.encode(restored.get_state())
        restored = Counter(rules)
        restored.set_state(msgspec.msgpack.decode(encoded, type=CounterState))
        objects = [create_car(PARK_AND_LEAVE(time_s))]
        expected = continuous.update(time_s, objects, FRAME_SIZE)
        assert restored.update(time_s, objects, FRAME_SIZE) == expected
        events += expected
    assert {event.direction or event.state for event in events} == {"occupied", "forward", "empty"}
