"""The validation of a sensor's options, and `SensorConfig`."""

import inspect

import msgspec
import numpy as np
import pytest

from semcam import InputError, Line, LinkProfile, Segmenter, SemcamError, Sensor, TotalsSensor
from semcam.counting.totals_sensor import CONFIG_FIELDS
from semcam.sensor_config import SensorConfig

OPTIONS = [
    (sensor_class, name)
    for sensor_class in (Sensor, TotalsSensor, Segmenter)
    for name in inspect.signature(sensor_class).parameters
]


@pytest.mark.parametrize(("sensor_class", "name"), OPTIONS)
@pytest.mark.parametrize(
    "value", ["5", object(), [None], float("nan")], ids=lambda value: type(value).__name__
)
def test_sensor_option_of_the_wrong_type_raises_a_semcam_error(sensor_class, name, value):
    options = {"lines": [Line("gate", ((0, 0), (1, 1)))]} if sensor_class is TotalsSensor else {}
    with pytest.raises(SemcamError):
        sensor_class(**options | {name: value})


def test_sensor_sensing_rate_as_text_names_the_option():
    with pytest.raises(InputError, match=r"sensing_rate .* not '5'"):
        Sensor(sensing_rate="5")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("fidelity", np.float32(0.5), 0.5),
        ("fidelity", np.int64(10), 10.0),
        ("max_error", 0.1, 0.1),
        ("sensing_rate", None, None),
        ("detail", "RICH", "rich"),
        ("predictor", "Constant Velocity", "constant-velocity"),
    ],
)
def test_sensor_config_valid_value_is_stored_in_canonical_form(name, value, expected):
    actual = getattr(SensorConfig(**{name: value}), name)
    assert actual == expected
    assert type(actual) is type(expected)


@pytest.mark.parametrize("name", ["fidelity", "max_error", "sensing_rate", "detail"])
@pytest.mark.parametrize(
    "value",
    [0, -1, True, float("inf"), np.float32("nan"), 10**400, np.eye(3), b"rich", 1j],
    ids=lambda value: type(value).__name__,
)
def test_sensor_config_invalid_value_raises_one_line_with_the_name(name, value):
    with pytest.raises(InputError, match=rf"\A{name} must be .+, not .+\Z"):
        SensorConfig(**{name: value})


def test_sensor_config_fields_match_the_keywords_of_both_sensors():
    defaults = msgspec.structs.asdict(SensorConfig())
    parameters = inspect.signature(Sensor).parameters
    assert {name: parameters[name].default for name in defaults} == defaults
    assert parameters.keys() - defaults.keys() == {"key", "photos", "state", "seed"}
    assert inspect.signature(TotalsSensor).parameters.keys() & defaults.keys() == set(CONFIG_FIELDS)


def test_sensor_config_replace_link_discards_the_overrides():
    config = SensorConfig(mtu=100, daily_bytes=50_000, detail="rich")
    link = LinkProfile(mtu=60, daily_bytes=30_000)
    assert config.replace_link(link).resolve_link() == link
    assert config.replace_link(link).list_changed_fields() == ["link", "detail"]
