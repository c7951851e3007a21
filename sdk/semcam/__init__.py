"""The sensor SDK, and the code that the receiver shares with it."""

from typing import TYPE_CHECKING

from semcam._lazy import create_lazy_getattr
from semcam.errors import BundleError, EngineError, InputError, PacketError, SemcamError

if TYPE_CHECKING:
    from semcam.counting.rules import Line, Zone
    from semcam.counting.totals_sensor import TotalsSensor
    from semcam.encoder.policy import PeriodicPolicy, ThresholdPolicy
    from semcam.link.encryption import read_key
    from semcam.link.profiles import LinkProfile
    from semcam.perception.segmenter import Segmenter
    from semcam.sensor import Sensor
    from semcam.signs.encoder import SignEncoder, SymbolEncoder

__all__ = [
    "BundleError",
    "EngineError",
    "InputError",
    "Line",
    "LinkProfile",
    "PacketError",
    "PeriodicPolicy",
    "Segmenter",
    "SemcamError",
    "Sensor",
    "SignEncoder",
    "SymbolEncoder",
    "ThresholdPolicy",
    "TotalsSensor",
    "Zone",
    "read_key",
]

__getattr__ = create_lazy_getattr(
    __name__,
    {
        "Line": "counting.rules",
        "LinkProfile": "link.profiles",
        "PeriodicPolicy": "encoder.policy",
        "Segmenter": "perception.segmenter",
        "Sensor": "sensor",
        "SignEncoder": "signs.encoder",
        "SymbolEncoder": "signs.encoder",
        "ThresholdPolicy": "encoder.policy",
        "TotalsSensor": "counting.totals_sensor",
        "Zone": "counting.rules",
        "read_key": "link.encryption",
    },
)
