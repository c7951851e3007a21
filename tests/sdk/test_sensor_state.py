"""Saved states that cannot be used."""

import zlib

import msgspec
import pytest

from semcam import Sensor
from semcam.sensor_state import SensorState
from support.streams import EMPTY_STREET


@pytest.mark.parametrize(
    "body", [zlib.compress(msgspec.msgpack.encode({"timestamp": 1})), zlib.compress(b"\xc1"), b"x"]
)
def test_sensor_state_with_another_schema_is_not_restored(body):
    state = b"semcam state 1\n" + zlib.crc32(body).to_bytes(4, "little") + body
    assert not Sensor(state=state).restored


def test_sensor_state_with_an_unreadable_image_sends_what_a_new_sensor_does():
    sensor = Sensor(seed=0)
    sensor.push(EMPTY_STREET, 0)
    state = SensorState.from_bytes(sensor.state())
    state.perception.view.latest_sample = b"not an image"
    sensor = Sensor(state=state.to_bytes(), seed=0)
    assert not sensor.restored
    assert sensor.push(EMPTY_STREET, 0) == Sensor(seed=0).push(EMPTY_STREET, 0)
