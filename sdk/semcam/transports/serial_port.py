"""Sends COBS-framed packets over a serial port, for a transparent radio modem."""

import os
import time

import serial

from semcam.errors import InputError
from semcam.system.health import Health
from semcam.transports.address import Address
from semcam.transports.base import Send
from semcam.transports.cobs import FrameDecoder, encode_frame

_RETRY_DELAY_S = 1
_MAX_BACKLOG_BYTES = 1024  # A packet behind a longer backlog would be stale when it was sent.
_READ_BYTES = 1 << 16


def parse_baud_rate(address: Address) -> int:
    text = address.options.get("baud", "9600")
    if not (text.isdecimal() and 50 <= int(text) <= 12_000_000):
        raise InputError(f"baud must be from 50 to 12000000, not {text!r}")
    return int(text)


class SerialTransport:
    """Opens the port when it appears, and reopens it after it was unplugged."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.health = Health(address)
        self._port = serial.Serial(baudrate=parse_baud_rate(address), timeout=0, exclusive=True)
        self._port.port = address.path
        self._frame_decoder = FrameDecoder()
        self._retry_at_s = 0.0

    def send(self, packet: bytes) -> bool:
        frame = encode_frame(packet)
        try:
            if self._ensure_open() and self._port.out_waiting < _MAX_BACKLOG_BYTES:
                # pyserial's `write` either reports a timeout for a frame that it did write, or,
                # with a timeout of 0, spins while the kernel's queue is full.
                # The next frame's leading delimiter ends a partially written one.
                return os.write(self._port.fileno(), frame) == len(frame)
        except BlockingIOError:
            pass  # The kernel's queue is full, and nothing was written.
        except OSError as error:
            self._handle_failure(error)
        return False

    def receive(self) -> list[tuple[bytes, Send]]:
        try:
            content = self._port.read(_READ_BYTES) if self._ensure_open() else b""
        except OSError as error:
            self._handle_failure(error)
            return []
        return [(packet, self.send) for packet in self._frame_decoder.feed(content)]

    def close(self) -> None:
        self._port.close()

    def _ensure_open(self) -> bool:
        if not self._port.is_open and time.monotonic() >= self._retry_at_s:
            self._port.open()
            self.health.record_success(announce=True)
        return self._port.is_open

    def _handle_failure(self, error: OSError) -> None:
        self.health.record_failure(error)
        self._port.close()
        self._retry_at_s = time.monotonic() + _RETRY_DELAY_S
