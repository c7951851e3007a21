"""A sensor's end of the secure channel: it encrypts packets and authenticates requests."""

from dataclasses import replace

from semcam.errors import InputError, PacketError
from semcam.link.encryption import ENCRYPTION_OVERHEAD_BYTES, PacketCipher
from semcam.link.profiles import LinkProfile
from semcam.link.replay_filter import ReplayError
from semcam.wire.messages import Request, read_message
from semcam.wire.packet import MIN_MTU


class SensorChannel:
    """Encrypts the uplink and decrypts the downlink. Without a key, bytes pass unchanged.

    Attributes:
        plaintext_link: The link's limits on packets before they are encrypted.
    """

    def __init__(self, link: LinkProfile, key: bytes | None) -> None:
        self.plaintext_link = link
        self._uplink: PacketCipher | None = None
        self._downlink: PacketCipher | None = None
        self._last_acknowledged_number = 0
        if key is not None:
            self._uplink = PacketCipher(key)
            self._downlink = PacketCipher(key, "down")
            self.plaintext_link = _subtract_encryption_overhead(link)

    def encrypt_packets(self, packets: list[bytes]) -> list[bytes]:
        """Return `packets` as they are to be transmitted."""
        if self._uplink is None:
            return packets
        return [self._uplink.encrypt(packet) for packet in packets]

    def decrypt_own_packet(self, packet: bytes) -> bytes:
        """Return the plaintext of a result of `encrypt_packets`, and other bytes unchanged."""
        if self._uplink is None:
            return packet
        decrypted = self._uplink.try_decrypt(packet)
        return packet if decrypted is None else decrypted[0]

    def read_request(self, downlink: bytes) -> Request:
        """Return the request in `downlink`. Raise `PacketError` if it is invalid or replayed."""
        if self._downlink is not None:
            downlink, _ = self._downlink.decrypt(downlink)
        request = read_message(downlink)
        if not isinstance(request, Request):
            raise PacketError("the packet is not a request")
        if self._uplink is not None:
            # A fresh request acknowledges a packet of this boot that no earlier request did.
            min_number = max(self._uplink.first_sequence_number, self._last_acknowledged_number + 1)
            if not min_number <= request.last_received_number < self._uplink.next_sequence_number:
                raise ReplayError("the request is not fresh: it acknowledges no new packet")
            self._last_acknowledged_number = request.last_received_number
        return request


def _subtract_encryption_overhead(link: LinkProfile) -> LinkProfile:
    min_mtu = MIN_MTU + ENCRYPTION_OVERHEAD_BYTES
    if link.max_packet_bytes < min_mtu:
        raise InputError(f"with a key, mtu must be at least {min_mtu}, not {link.mtu}")
    return replace(
        link,
        mtu=link.max_packet_bytes - ENCRYPTION_OVERHEAD_BYTES,
        overhead=link.overhead + ENCRYPTION_OVERHEAD_BYTES,
    )
