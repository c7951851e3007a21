"""Stream statistics: byte and packet counts, duration, and bits by record type."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from semcam.errors import PacketError
from semcam.link.profiles import MAX_BATCH_S
from semcam.recording import Entry
from semcam.stream.timeline import to_ticks
from semcam.types import Size
from semcam.wire.messages import PhotoPart, is_control_message, read_message
from semcam.wire.packet import TIMESTAMP_LOW_BITS, Packet, parse_packet
from semcam.wire.records import (
    TICKS_PER_S,
    Appearance,
    Blind,
    Block,
    Departure,
    Motion,
    OmittedCount,
    ShapeUpdate,
    Sleep,
    TimeDelta,
)

# The categories are public: they are the keys of `bits` in `semcam inspect --json`.
_CATEGORIES_BY_RECORD_TYPE = {
    Motion: "motion",
    ShapeUpdate: "outline",
    Appearance: "look",
    Departure: "departure",
    Block: "background",
    Sleep: "header",
    Blind: "header",
    OmittedCount: "header",
    TimeDelta: "header",
}


@dataclass
class StreamTotals:
    """Running counts of a stream's packets, bytes and frames."""

    packets: int = 0
    byte_count: int = 0
    frames: int = 0
    raw_bytes: int = 0
    """The size of the frames without compression, at three bytes per pixel."""
    _first_packet_s: float = math.inf
    _last_packet_s: float = -math.inf
    _frame_interval_sum_s: float = 0.0
    _last_frame_s: float | None = None

    def add_packet(self, packet: bytes, time_s: float) -> None:
        self.packets += 1
        self.byte_count += len(packet)
        self._first_packet_s = min(self._first_packet_s, time_s)
        self._last_packet_s = max(self._last_packet_s, time_s)

    def add_frame(self, time_s: float, size: Size) -> None:
        width, height = size
        self.frames += 1
        self.raw_bytes += 3 * width * height
        if self._last_frame_s is not None:
            self._frame_interval_sum_s += max(time_s - self._last_frame_s, 0)
        self._last_frame_s = time_s

    @property
    def duration_s(self) -> float:
        """The frame count times the mean frame interval, or else the time span of the packets."""
        if self.frames > 1:
            return self._frame_interval_sum_s * self.frames / (self.frames - 1)
        return max(self._last_packet_s - self._first_packet_s, 0)

    def compute_rate(self, amount: float) -> float | None:
        """Return `amount` per second, or None if the duration is zero."""
        return amount / self.duration_s if self.duration_s else None


def _create_bit_counter() -> Counter[str]:
    return Counter(dict.fromkeys(_CATEGORIES_BY_RECORD_TYPE.values(), 0))


@dataclass
class StreamStatistics:
    """The summary of a recording."""

    totals: StreamTotals = field(default_factory=StreamTotals)
    bits: Counter[str] = field(default_factory=_create_bit_counter)
    """Bits by category. "header" includes stream parameters, checksums and padding."""
    sizes: list[Size] = field(default_factory=list)
    """The frame sizes, in order of first appearance."""
    largest_packet: int = 0
    batch_s: float = 0.0
    """The longest delay of a batched packet, measured against the frame timestamps."""
    unreadable_packets: int = 0


def compute_statistics(entries: Iterable[Entry]) -> StreamStatistics:
    """Summarize the packets and frames of a recording."""
    statistics = StreamStatistics()
    frame_size = (0, 0)
    last_frame_s = None
    for timestamp_s, data in entries:
        if data is None:
            statistics.totals.add_frame(timestamp_s, frame_size)
            last_frame_s = timestamp_s
            continue
        try:
            packet = read_message(data) if is_control_message(data) else parse_packet(data)
        except PacketError:
            statistics.unreadable_packets += 1
            continue
        statistics.totals.add_packet(data, timestamp_s)
        statistics.largest_packet = max(statistics.largest_packet, len(data))
        if not isinstance(packet, Packet):
            category = "photo" if isinstance(packet, PhotoPart) else "totals"
            statistics.bits[category] += 8 * len(data)
            continue
        _count_bits(statistics.bits, packet, byte_count=len(data))
        if last_frame_s is not None:
            delay_s = _compute_batch_delay_s(packet, last_frame_s)
            statistics.batch_s = max(statistics.batch_s, delay_s)
        if packet.header.parameters:
            frame_size = packet.header.parameters.size
            if frame_size not in statistics.sizes:
                statistics.sizes.append(frame_size)
    return statistics


def _count_bits(bits_by_category: Counter[str], packet: Packet, byte_count: int) -> None:
    record_bits = [round(bits) for bits in packet.record_bits]
    bits_by_category["header"] += 8 * byte_count - sum(record_bits)
    for record, bits in zip(packet.records, record_bits, strict=True):
        bits_by_category[_CATEGORIES_BY_RECORD_TYPE[type(record)]] += bits


def _compute_batch_delay_s(packet: Packet, last_frame_s: float) -> float:
    """Return the time from a batched packet's timestamp to the last frame, or 0 if not batched."""
    if not any(isinstance(record, TimeDelta) for record in packet.records):
        return 0
    delay_ticks = (to_ticks(last_frame_s) - packet.header.timestamp_low) % (1 << TIMESTAMP_LOW_BITS)
    delay_s = delay_ticks / TICKS_PER_S
    return delay_s if delay_s <= MAX_BATCH_S else 0
