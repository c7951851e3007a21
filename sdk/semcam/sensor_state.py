"""A sensor's serialized state: a versioned magic string, a CRC-32, and deflated MessagePack."""

import zlib

import msgspec

from semcam.encoder.state import SavedEncoder
from semcam.perception.state import SavedPerception

_MAGIC = b"semcam state 1\n"
_CHECKSUM_BYTES = 4
_COMPRESSION_LEVEL = 3


class SensorState(msgspec.Struct):
    """What a sensor needs to resume after a reboot. The field names are serialized."""

    timestamp_s: float | None
    perception: SavedPerception
    encoder: SavedEncoder

    def to_bytes(self) -> bytes:
        """Return the serialized state."""
        body = zlib.compress(msgspec.msgpack.encode(self), _COMPRESSION_LEVEL)
        return _build_header(body) + body

    @classmethod
    def from_bytes(cls, content: bytes) -> "SensorState | None":
        """Return the state, or None if it is corrupt, truncated or of another version or schema."""
        body = content[len(_MAGIC) + _CHECKSUM_BYTES :]
        if not content.startswith(_build_header(body)):
            return None
        try:
            return msgspec.msgpack.decode(zlib.decompress(body), type=cls)
        except (zlib.error, msgspec.DecodeError):
            return None


def _build_header(body: bytes) -> bytes:
    return _MAGIC + zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "little")
