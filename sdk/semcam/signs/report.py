"""The sign report format: a sign code with a geolocation, a timestamp and the encoder's ID."""

import binascii
import struct
from dataclasses import dataclass

from semcam.errors import InputError, PacketError
from semcam.inference.bundle import Bundle
from semcam.signs.code import MIN_BYTES
from semcam.validation import is_number

VERSION = 1
MAX_CODE_BYTES = 32
"""The longest code in a report, which makes the report 51 bytes."""
_MARKER = 0xF0
_HEADER = struct.Struct(">B3siiBI")
_CRC_BYTES = 2
_UNITS_PER_DEGREE = 10**7
_HEADING_STEPS = 256


def get_model_id(bundle: Bundle) -> str:
    """Return the ID of the sign encoder's weights, which is the same in every export precision."""
    model = bundle.get_model("sign_encoder")
    return (model.original_weights_sha256 or model.weights.sha256)[:6]


def check_geolocation(latitude: float, longitude: float, heading: float) -> None:
    """Raise `InputError` unless each argument is a number of degrees in its range."""
    for name, value, limit in (
        ("latitude", latitude, 90),
        ("longitude", longitude, 180),
        ("heading", heading, 360),
    ):
        if not (is_number(value) and -limit <= value <= limit):
            raise InputError(f"{name} must be from {-limit} to {limit} degrees, got {value!r}")


def is_report(content: bytes) -> bool:
    """Return whether `content` has a report's marker and a valid CRC, in any format version."""
    return (
        len(content) > _CRC_BYTES and content[0] & _MARKER == _MARKER and _compute_crc(content) == 0
    )


@dataclass(frozen=True)
class Report:
    """The fields of a sign report. Angles are in degrees, and `timestamp` is in Unix time."""

    model: str
    """The encoder's ID, from `get_model_id`."""
    latitude: float
    longitude: float
    heading: float
    timestamp: float
    code: bytes

    def __post_init__(self) -> None:
        check_geolocation(self.latitude, self.longitude, self.heading)
        if not (is_number(self.timestamp) and 0 <= self.timestamp < 1 << 32):
            raise InputError(f"timestamp must be Unix time in seconds, got {self.timestamp!r}")

    def to_bytes(self) -> bytes:
        header = _HEADER.pack(
            _MARKER | VERSION,
            bytes.fromhex(self.model),
            round(float(self.latitude) * _UNITS_PER_DEGREE),
            round(float(self.longitude) * _UNITS_PER_DEGREE),
            round(float(self.heading) / 360 * _HEADING_STEPS) % _HEADING_STEPS,
            int(self.timestamp),
        )
        body = header + self.code
        return body + _compute_crc(body).to_bytes(_CRC_BYTES, "big")

    @classmethod
    def from_bytes(cls, content: bytes) -> "Report":
        """Parse a report, or raise `PacketError`."""
        if not is_report(content):
            raise PacketError("not a sign report, or damaged: the marker or the CRC is invalid")
        version = content[0] - _MARKER
        if version != VERSION:
            raise PacketError(f"the report has format version {version}, expected {VERSION}")
        code = content[_HEADER.size : -_CRC_BYTES]
        if not MIN_BYTES <= len(code) <= MAX_CODE_BYTES:
            raise PacketError(f"a report must have 27 to 51 bytes, got {len(content)}")
        _, model_id, latitude, longitude, heading, timestamp = _HEADER.unpack_from(content)
        try:
            return cls(
                model=model_id.hex(),
                latitude=latitude / _UNITS_PER_DEGREE,
                longitude=longitude / _UNITS_PER_DEGREE,
                heading=heading * 360 / _HEADING_STEPS,
                timestamp=timestamp,
                code=code,
            )
        except InputError as error:
            raise PacketError(f"the report's {error}") from None


def _compute_crc(content: bytes) -> int:
    return binascii.crc_hqx(content, 0xFFFF)
