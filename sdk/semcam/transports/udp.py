"""Sends each packet as one UDP datagram."""

import contextlib
import functools
import socket
import threading
from typing import Any

from semcam.errors import InputError
from semcam.system.health import Health
from semcam.transports.address import Address
from semcam.transports.base import Send
from semcam.wire.packet import MAX_BYTES

_RECEIVE_BUFFER_BYTES = 8 << 20  # The kernel may grant less.
_MAX_DATAGRAMS_PER_CALL = 2000
_DEFAULT_LOOKUP_INTERVAL_S = 300
_FIRST_LOOKUP_TIMEOUT_S = 1
_MIN_RETRY_DELAY_S = 5
_MAX_RETRY_DELAY_S = 60

_Endpoint = tuple[socket.AddressFamily, Any]


def _resolve_endpoints(host: str, port: int) -> list[_Endpoint]:
    """Return a host's socket addresses, IPv4 first, as a server listens on that by default."""
    records = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
    endpoints = [(family, socket_address) for family, *_, socket_address in records]
    return sorted(endpoints, key=lambda endpoint: endpoint[0] != socket.AF_INET)


def resolve_address(host: str, port: int) -> _Endpoint:
    """Return the address family and socket address to listen on."""
    return _resolve_endpoints(host, port)[0]


class _UdpTransport:
    """Holds one non-blocking socket for each address family in use."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.health = Health(address)
        self._sockets: dict[socket.AddressFamily, socket.socket] = {}

    def receive(self) -> list[tuple[bytes, Send]]:
        received: list[tuple[bytes, Send]] = []
        for family, udp_socket in self._sockets.items():
            with contextlib.suppress(OSError):
                for _ in range(_MAX_DATAGRAMS_PER_CALL):
                    packet, sender = udp_socket.recvfrom(MAX_BYTES + 1)
                    reply = functools.partial(self._send_to_any, [(family, sender)])
                    received.append((packet, reply))
        return received

    def close(self) -> None:
        for udp_socket in self._sockets.values():
            udp_socket.close()

    def _get_socket(self, family: socket.AddressFamily) -> socket.socket:
        if family not in self._sockets:
            self._sockets[family] = socket.socket(family, socket.SOCK_DGRAM)
            self._sockets[family].setblocking(False)
        return self._sockets[family]

    def _send_to_any(self, endpoints: list[_Endpoint], packet: bytes) -> bool:
        """Send to the first reachable endpoint. An IPv6-only network has no route to IPv4."""
        errors = []
        for family, socket_address in endpoints:
            try:
                self._get_socket(family).sendto(packet, socket_address)
            except OSError as error:
                errors.append(error)
            else:
                self.health.record_success()
                return True
        if errors:
            self.health.record_failure(errors[0])
        return False


class UdpSender(_UdpTransport):
    """Resolves the server's name periodically on a thread, because a DNS lookup can block."""

    def __init__(self, address: Address, lookup_interval_s: float | None = None) -> None:
        super().__init__(address)
        self._lookup_interval_s = lookup_interval_s or _DEFAULT_LOOKUP_INTERVAL_S
        self._endpoints: list[_Endpoint] = []
        self._closed = threading.Event()
        self._first_lookup_done = threading.Event()
        threading.Thread(target=self._run_resolver, name="resolver", daemon=True).start()
        self._first_lookup_done.wait(_FIRST_LOOKUP_TIMEOUT_S)

    def send(self, packet: bytes) -> bool:
        return self._send_to_any(self._endpoints, packet)

    def close(self) -> None:
        self._closed.set()
        super().close()

    def _run_resolver(self) -> None:
        retry_delay_s = _MIN_RETRY_DELAY_S
        while not self._closed.is_set():
            try:
                self._endpoints = _resolve_endpoints(self.address.host, self.address.port)
            except (OSError, UnicodeError) as error:
                if not self._endpoints:  # Otherwise the previous addresses stay in use.
                    self.health.record_failure(error)
            self._first_lookup_done.set()
            self._closed.wait(self._lookup_interval_s if self._endpoints else retry_delay_s)
            retry_delay_s = min(2 * retry_delay_s, _MAX_RETRY_DELAY_S)


class UdpListener(_UdpTransport):
    """The server's end, which can only reply to a received packet."""

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        try:
            family, socket_address = resolve_address(address.host, address.port)
            udp_socket = self._get_socket(family)
            udp_socket.bind(socket_address)
        except (OSError, UnicodeError) as error:
            self.close()
            raise InputError(f"cannot listen on {address}: {error}") from None
        with contextlib.suppress(OSError):
            udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)

    def send(self, packet: bytes) -> bool:
        return False
