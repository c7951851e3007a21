"""Remembers the latest packets, so that one that was never transmitted can be rolled back."""

from collections import deque
from collections.abc import Sequence

from semcam.encoder.packetizer import EncodedPacket

_MAX_PACKETS = 256


class PacketHistory:
    """Maps the bytes of each recent packet to its records."""

    def __init__(self) -> None:
        self._packets: deque[EncodedPacket] = deque(maxlen=_MAX_PACKETS)
        self._latest_flush: list[bytes] = []

    def record_flush(self, packets: Sequence[EncodedPacket]) -> None:
        self._packets += packets
        self._latest_flush = [encoded.packet for encoded in packets]

    def pop_packet(self, packet: bytes) -> EncodedPacket | None:
        """Remove and return the entry for `packet`, or return None if there is none."""
        for encoded in self._packets:
            if encoded.packet == packet:
                self._packets.remove(encoded)
                return encoded
        return None

    def is_in_latest_flush(self, packet: bytes) -> bool:
        return packet in self._latest_flush

    def clear(self) -> None:
        self._packets.clear()
