"""Demuxes a network stream on its own thread, so that each packet's true arrival time is known."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

import av
from av.container import InputContainer

from semcam.sources.live.camera import get_boot_time_s

_MAX_BUFFER_BYTES = 32 << 20
_MAX_BUFFER_PACKETS = 4096


class PacketReader:
    """Buffers the packets of one stream. A full buffer stops the reading, and discards nothing.

    The reader owns `container` and closes it, which is safe only on the thread that reads it.
    """

    def __init__(self, container: InputContainer, stream_index: int, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._condition = threading.Condition()
        self._packets: deque[tuple[av.Packet[Any], float]] = deque()
        self._buffered_bytes = 0
        self._error: Exception | None = None
        self._is_closed = False
        self._thread = threading.Thread(
            target=self._read_packets, args=(container, stream_index), daemon=True
        )
        self._thread.start()

    def __iter__(self) -> "Iterator[tuple[av.Packet[Any] | None, float]]":
        """Yield each packet with its arrival time, and then None, which flushes a decoder."""
        while True:
            with self._condition:
                # Audio keeps a connection alive after its video has stopped.
                if not self._condition.wait_for(self._is_readable, self._timeout_s):
                    raise TimeoutError(f"it has sent no video for {self._timeout_s:g} s")
                if not self._packets:
                    break
                packet, arrival_s = self._packets.popleft()
                self._buffered_bytes -= packet.size
                self._condition.notify_all()
            yield packet, arrival_s
        yield None, get_boot_time_s()
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        """Make the thread close the container, once its current read returns."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def _is_readable(self) -> bool:
        return self._is_closed or bool(self._packets)

    def _is_writable(self) -> bool:
        is_full = (
            self._buffered_bytes >= _MAX_BUFFER_BYTES or len(self._packets) >= _MAX_BUFFER_PACKETS
        )
        return self._is_closed or not is_full

    def _read_packets(self, container: InputContainer, stream_index: int) -> None:
        try:
            with container:
                for packet in container.demux():
                    with self._condition:
                        if packet.stream_index == stream_index and packet.size:
                            self._packets.append((packet, get_boot_time_s()))
                            self._buffered_bytes += packet.size
                            self._condition.notify_all()
                        self._condition.wait_for(self._is_writable)
                        if self._is_closed:
                            return
        except Exception as error:  # The consumer's thread raises it.
            self._error = error
        finally:
            self.close()
