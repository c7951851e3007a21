"""The receiving end of one camera's encrypted link."""

from dataclasses import replace

from semcam.link.encryption import PacketCipher
from semcam.link.replay_filter import ReplayFilter
from semcam.wire.messages import Request, write_message


class SecureChannel:
    """Holds the uplink `cipher`, rejects replays, and encrypts downlink requests."""

    def __init__(self, key: bytes) -> None:
        self.cipher = PacketCipher(key)
        self.last_received_number = 0
        self._downlink_cipher = PacketCipher(key, "down")
        self._replay_filter = ReplayFilter()

    def admit_number(self, number: int) -> None:
        """Accept the sequence number of a decrypted packet, or raise `ReplayError`."""
        self.last_received_number = self._replay_filter.accept_number(number).last

    def encrypt_request(self, request: Request) -> bytes:
        """Encrypt `request` with the last received number, which proves that it is fresh."""
        request = replace(request, last_received_number=self.last_received_number)
        return self._downlink_cipher.encrypt(write_message(request))
