"""`.semcam` files: packets with their arrival times, and the camera's frame times.

The layout is in docs/file-formats.md. A file is an append-only list of independent chunks.
"""

import mmap
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import NamedTuple

from semcam.errors import InputError
from semcam.imaging.transforms import to_aspect_ratio
from semcam.validation import validate_timestamp
from semcam.wire.packet import MAX_BYTES

VERSION = 1
_MAGIC = b"\x89semcam"
_FILE_HEADER = _MAGIC + bytes([VERSION])
_CHUNK_MARKER = b"\xc5\x3a"
_CHUNK_HEADER = struct.Struct("<2sHI")  # The marker, the body's length and its CRC-32.
_ENTRY_HEADER = struct.Struct("<qh")  # Microseconds since the previous entry, and the length.
_ASPECT_RATIO = struct.Struct("<HH")
# A negative length marks an entry that is not a packet.
_FRAME_ENTRY = -1
_ASPECT_ENTRY = -2
_FLUSH_INTERVAL_US = 1_000_000
_FLUSH_THRESHOLD_BYTES = 1 << 15
_MAX_INFLATED_BYTES = 1 << 16


class Entry(NamedTuple):
    """A packet or a frame timestamp."""

    timestamp_s: float
    """A packet's arrival time, or a frame's timestamp on the sensor's clock."""
    packet: bytes | None
    """The packet, or None if the entry is a frame."""


class RecordedPacket(NamedTuple):
    """A packet and its arrival time."""

    timestamp_s: float
    packet: bytes


class RecordingWriter:
    """Appends to a recording, and creates the file if it does not exist.

    Buffered entries are written when they span a second, on `flush`, and on `close`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path)
        header = _read_header(path) if path.exists() else b""
        self._file = path.open("ab")
        self._file.write(_FILE_HEADER[len(header) :])
        self._file.flush()
        self._buffer = bytearray()
        self._first_us = 0
        self._previous_us = 0

    def add_packet(self, packet: bytes, received_at: float) -> None:
        """Record `packet` with its arrival time in seconds."""
        if len(packet) > MAX_BYTES:
            raise InputError(f"a packet has at most {MAX_BYTES} bytes, not {len(packet)}")
        self._add_entry(received_at, len(packet), packet)

    def add_frame(self, timestamp_s: float) -> None:
        """Record a frame, after the packets that it caused."""
        self._add_entry(timestamp_s, _FRAME_ENTRY, b"")

    def add_pixel_aspect(self, aspect: float) -> None:
        """Record a pixel's width over its height, for a camera whose pixels are not square."""
        ratio = to_aspect_ratio(aspect)
        content = _ASPECT_RATIO.pack(ratio.numerator, ratio.denominator)
        self._add_entry(self._previous_us / 1e6, _ASPECT_ENTRY, content)

    def flush(self) -> None:
        """Pass the buffered entries to the operating system as one chunk."""
        if self._buffer:
            body = zlib.compress(self._buffer)
            self._file.write(_CHUNK_HEADER.pack(_CHUNK_MARKER, len(body), zlib.crc32(body)) + body)
            self._file.flush()
            self._buffer.clear()
            self._previous_us = 0

    def close(self, sync: bool = True) -> None:
        """Flush and close the file. If `sync`, wait until it is on disk."""
        with self._file:
            self.flush()
            if sync:
                os.fsync(self._file.fileno())

    def __enter__(self) -> "RecordingWriter":
        return self

    def __exit__(
        self,
        exception_type: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def _add_entry(self, timestamp_s: float, length: int, content: bytes) -> None:
        time_us = round(validate_timestamp(timestamp_s) * 1e6)
        if not self._buffer:
            self._first_us = time_us
        self._buffer += _ENTRY_HEADER.pack(time_us - self._previous_us, length) + content
        self._previous_us = time_us
        buffered_us = abs(time_us - self._first_us)
        if buffered_us >= _FLUSH_INTERVAL_US or len(self._buffer) >= _FLUSH_THRESHOLD_BYTES:
            self.flush()


class Recording:
    """Iterates over a recording's packets, skipping any chunk that is truncated or damaged."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.damaged_bytes = 0
        """The number of bytes that the last iteration skipped."""
        self.pixel_aspect = 1.0
        """A pixel's width over its height, from the entries read so far."""
        if self.path.is_dir():
            raise InputError(f"{path} is a directory, not a file: specify one recording in it")
        if not self.path.exists():
            raise InputError(f"{path} does not exist")
        if not self.path.is_file():
            raise InputError(f"{path} is not a file")
        header = _read_header(self.path)
        if not header:
            raise InputError(f"{path} is empty")
        if header != _FILE_HEADER:
            raise InputError(f"{path} is truncated within its header, at {len(header)} bytes")

    def __iter__(self) -> Iterator[RecordedPacket]:
        for timestamp_s, packet in self.read_entries():
            if packet is not None:
                yield RecordedPacket(timestamp_s, packet)

    def read_entries(self) -> Iterator[Entry]:
        """Yield packets and frame times, in file order. A frame's `packet` is None."""
        with (
            self.path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            self.damaged_bytes = 0
            position = len(_FILE_HEADER)
            while position < len(data):
                try:
                    entries, position = self._read_chunk(data, position)
                except (struct.error, zlib.error, ValueError):
                    next_position = data.find(_CHUNK_MARKER, position + 1)
                    if next_position < 0:
                        next_position = len(data)
                    self.damaged_bytes += next_position - position
                    position = next_position
                else:
                    yield from entries

    def _read_chunk(self, data: mmap.mmap, position: int) -> tuple[list[Entry], int]:
        """Return the entries of the chunk at `position`, and the position of the next chunk."""
        marker, length, crc = _CHUNK_HEADER.unpack_from(data, position)
        start = position + _CHUNK_HEADER.size
        body = data[start : start + length]
        if marker != _CHUNK_MARKER or len(body) != length or zlib.crc32(body) != crc:
            raise ValueError(f"the chunk at byte {position} is truncated or corrupt")
        inflater = zlib.decompressobj()
        content = inflater.decompress(body, _MAX_INFLATED_BYTES)
        entries = []
        offset = 0
        time_us = 0
        while offset < len(content):
            delta_us, packet_length = _ENTRY_HEADER.unpack_from(content, offset)
            time_us += delta_us
            offset += _ENTRY_HEADER.size
            if packet_length == _ASPECT_ENTRY:
                width, height = _ASPECT_RATIO.unpack_from(content, offset)
                self.pixel_aspect = width / height if width and height else 1.0
                offset += _ASPECT_RATIO.size
            elif packet_length < 0:
                entries.append(Entry(timestamp_s=time_us / 1e6, packet=None))
            else:
                packet = content[offset : offset + packet_length]
                entries.append(Entry(timestamp_s=time_us / 1e6, packet=packet))
                offset += packet_length
        if offset != len(content) or not inflater.eof:
            raise ValueError(f"the chunk at byte {position} has an incomplete entry")
        return entries, start + length


def _read_header(path: Path) -> bytes:
    """Return the header, which may be truncated, or raise `InputError` for another format."""
    with path.open("rb") as file:
        header = file.read(len(_FILE_HEADER))
    if _FILE_HEADER.startswith(header):
        return header
    if header[:-1] == _MAGIC:
        raise InputError(f"{path} has recording format {header[-1]}; this semcam reads {VERSION}")
    raise InputError(f"{path} is not a semcam recording")
