"""The interface of a packet transport."""

from collections.abc import Callable
from typing import Protocol

from semcam.system.health import Health
from semcam.transports.address import Address

Send = Callable[[bytes], bool]
"""Sends a packet, and returns whether it was sent."""


class Transport(Protocol):
    """One end of a link. Neither sending nor receiving blocks."""

    address: Address
    health: Health

    def send(self, packet: bytes) -> bool: ...

    def receive(self) -> list[tuple[bytes, Send]]:
        """Return the received packets, each with a function that replies to its sender."""

    def close(self) -> None: ...
