"""The settings of a sensor, shared by the Python API, the command line and TOML files.

This module imports no large library, because `semcam --help` reads it.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from msgspec import Meta

from semcam.validation import validate_option

if TYPE_CHECKING:
    from semcam.encoder.policy import Policy
    from semcam.inference.loader import Models
    from semcam.link.profiles import LinkProfile
    from semcam.perception.zone_mask import Zone

Detail = Literal["outline", "normal", "rich"]
Predictor = Literal["learned", "constant-velocity"]
Fidelity = Annotated[float, Meta(ge=0.1, le=10)]
MaxError = Annotated[float, Meta(ge=0.1, le=1)]
SensingRate = Annotated[float, Meta(gt=0)] | None

DEFAULT_POLICY = "k-sac"
_CONSTRAINED_FIELDS = {
    "detail": Detail,
    "predictor": Predictor,
    "fidelity": Fidelity,
    "max_error": MaxError,
    "sensing_rate": SensingRate,
}


class SensorConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The settings of a `Sensor`, whose docstring describes each field.

    Bounded numbers and choices are validated here. The link, the policy, the zones and the models
    are validated by the classes that they configure, when the sensor is created.

    >>> SensorConfig(predictor="Constant_Velocity").predictor
    'constant-velocity'
    >>> SensorConfig(fidelity=0)
    Traceback (most recent call last):
    semcam.errors.InputError: fidelity must be a finite number at least 0.1 and at most 10, not 0
    """

    link: "str | LinkProfile | None" = None
    mtu: int | None = None
    bitrate: float | None = None
    packet_rate: float | None = None
    daily_bytes: float | None = None
    heartbeat: float | None = None
    detail: str = "normal"
    fidelity: Fidelity = 1.0
    max_error: MaxError = 0.35
    policy: "str | Policy" = DEFAULT_POLICY
    predictor: str = "learned"
    ignore: "Iterable[Zone]" = ()
    privacy: "Iterable[Zone]" = ()
    sensing_rate: SensingRate = None
    models: "Models" = None
    engine: str = "auto"

    def __post_init__(self) -> None:
        for name, option_type in _CONSTRAINED_FIELDS.items():
            value = validate_option(name, getattr(self, name), option_type)
            msgspec.structs.force_setattr(self, name, value)

    def resolve_link(self) -> "LinkProfile":
        """Return the profile of `link`, with the five fields that override it applied."""
        from semcam.link.profiles import resolve_link_profile

        return resolve_link_profile(
            self.link,
            mtu=self.mtu,
            bitrate=self.bitrate,
            packet_rate=self.packet_rate,
            daily_bytes=self.daily_bytes,
            heartbeat=self.heartbeat,
        )

    def replace_link(self, link: "LinkProfile") -> "SensorConfig":
        """Return a copy that has exactly this link, with no field that overrides it."""
        return msgspec.structs.replace(
            self,
            link=link,
            mtu=None,
            bitrate=None,
            packet_rate=None,
            daily_bytes=None,
            heartbeat=None,
        )

    def list_changed_fields(self) -> list[str]:
        """Return the names of the fields that differ from their defaults."""
        return [
            name
            for name in self.__struct_fields__
            if getattr(self, name) != getattr(DEFAULT_CONFIG, name)
        ]


DEFAULT_CONFIG = SensorConfig()
