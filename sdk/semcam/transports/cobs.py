"""Frames packets in a byte stream, with Consistent Overhead Byte Stuffing (COBS).

A zero byte precedes and follows each frame, so line noise corrupts only the frames that it hits.
"""

from semcam.wire.packet import MAX_BYTES

_DELIMITER = b"\0"
_MAX_BLOCK_BYTES = 254


def compute_overhead_bytes(size: int) -> int:
    """Return the most that framing adds to a packet of `size` bytes."""
    return 3 + size // _MAX_BLOCK_BYTES


def encode_frame(packet: bytes) -> bytes:
    r"""Return the frame of `packet`, with both delimiters.

    >>> encode_frame(b"a\0bc")
    b'\x00\x02a\x03bc\x00'
    """
    frame = bytearray(_DELIMITER)
    for segment in packet.split(_DELIMITER):
        for start in range(0, len(segment) + 1, _MAX_BLOCK_BYTES):
            block = segment[start : start + _MAX_BLOCK_BYTES]
            frame.append(len(block) + 1)
            frame += block
    return bytes(frame + _DELIMITER)


class FrameDecoder:
    """Decodes a byte stream that arrives in chunks of any size."""

    def __init__(self) -> None:
        self._incomplete_frame = b""

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the packets that `chunk` completes. Malformed frames are dropped."""
        *frames, incomplete_frame = (self._incomplete_frame + chunk).split(_DELIMITER)
        self._incomplete_frame = incomplete_frame[: 2 * MAX_BYTES]
        return [packet for frame in frames if (packet := _decode_frame(frame))]


def _decode_frame(frame: bytes) -> bytes | None:
    packet = bytearray()
    offset = 0
    while offset < len(frame):
        code = frame[offset]
        packet += frame[offset + 1 : offset + code]
        offset += code
        if code <= _MAX_BLOCK_BYTES and offset < len(frame):
            packet.append(0)
    if offset > len(frame):
        return None
    return bytes(packet)
