"""Packs records into as few packets as the MTU and the rate limits allow."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar, cast

from semcam.link.rate_limiter import RateLimiter
from semcam.wire.dct_patch import Patch
from semcam.wire.packet import SEQUENCE_BITS, TIMESTAMP_LOW_BITS, PacketBuilder
from semcam.wire.records import (
    MAX_OMITTED_COUNT,
    TICKS_PER_S,
    Appearance,
    Blind,
    Block,
    Header,
    Motion,
    OmittedCount,
    Record,
    ShapeUpdate,
    Span,
    TimeDelta,
)
from semcam.wire.shape import BITMAP_SIZES, Shape

RecordT = TypeVar("RecordT", bound=Record)

_MIN_SPAN_CELLS = 4


@dataclass(frozen=True)
class BatchConfig:
    """How a batch of transmit slots fills its packets."""

    burst_fraction: float = 0.25
    """The fraction of its packet that a single-packet batch may fill in its first slot."""
    omitted_count_interval_fraction: float = 0.2
    """The minimum interval between `OmittedCount` records, as a fraction of the batch."""


_DEFAULT_BATCH_CONFIG = BatchConfig()


class EncodedPacket(NamedTuple):
    """A packet's bytes, and its records with their ticks."""

    packet: bytes
    records: list[tuple[int, Record]]


class Packetizer:
    """Buffers the records of one transmit slot, or of a batch of slots, until they are flushed.

    Args:
        header: The header of the first packet.
        batch_s: The delay until the flush. Records may use the tokens that accrue until then.
    """

    def __init__(
        self,
        header: Header,
        tick: int,
        rate_limiter: RateLimiter,
        batch_s: float = 0,
        config: BatchConfig = _DEFAULT_BATCH_CONFIG,
    ) -> None:
        self.batch_s = batch_s
        self._config = config
        self._rate_limiter = rate_limiter
        self._time_to_flush_s = batch_s
        self._tick = tick
        self._written_tick = tick
        self._reserved_bytes = 0
        self._blind_record: Blind | None = None
        self._blind_tick = tick
        self._finished_packets: list[EncodedPacket] = []
        self._builder = PacketBuilder(header)
        self._records: list[tuple[int, Record]] = []

    @property
    def tick(self) -> int:
        """The timestamp of the records that are added next."""
        return self._tick

    @property
    def time_to_flush_s(self) -> float:
        return self._time_to_flush_s

    @property
    def packet_sizes(self) -> list[int]:
        return [*(len(finished.packet) for finished in self._finished_packets), len(self._builder)]

    @property
    def size(self) -> int:
        """The total size of the packets, in bytes."""
        return sum(self.packet_sizes)

    @property
    def is_empty(self) -> bool:
        return not (self._finished_packets or self._records)

    @property
    def has_blind_record(self) -> bool:
        """Whether the latest `Blind` record in these packets has a reason."""
        return self._blind_record is not None

    @property
    def later_slot_bytes(self) -> int:
        """The bytes that a single-packet batch must leave for its remaining slots."""
        wait_s = self._time_to_flush_s
        mtu = self._rate_limiter.mtu
        if not wait_s or self._rate_limiter.get_available_bytes([mtu], wait_s):
            return 0
        return math.ceil(mtu * (1 - self._config.burst_fraction) * wait_s / self.batch_s)

    @property
    def fill_ratio(self) -> float:
        """The fill ratio of the rate limits after these packets, from 0 to 1."""
        link_ratio = self._rate_limiter.get_fill_ratio(self.size)
        later_slot_bytes = self.later_slot_bytes
        if not later_slot_bytes:
            return link_ratio
        free_fraction = 1 - (later_slot_bytes + self.size) / self._rate_limiter.mtu
        return min(link_ratio, free_fraction / self._config.burst_fraction)

    def advance(self, elapsed_s: float) -> None:
        self._time_to_flush_s = max(self._time_to_flush_s - elapsed_s, 0)

    def start_slot(self, tick: int) -> None:
        """Timestamp the following records with `tick`."""
        self._tick = tick

    def reserve(self, byte_count: int) -> None:
        """Make `add` leave `byte_count` bytes free, in place of any earlier reservation."""
        self._reserved_bytes = byte_count

    def end_batch(self) -> None:
        """Make the flush due now, and release the reserved bytes."""
        self._time_to_flush_s = 0
        self._reserved_bytes = 0

    def is_flush_due(self, call_interval_s: float) -> bool:
        """Return whether a packet is full, or this is the call nearest to the batch's end."""
        return bool(self._finished_packets) or self._time_to_flush_s <= call_interval_s / 2

    def is_affordable(self, min_bytes: int = 0) -> bool:
        """Return whether the rate limits allow these packets now.

        Args:
            min_bytes: A single packet counts as at least this large.
        """
        *finished_sizes, open_size = self.packet_sizes
        required_bytes = open_size if finished_sizes else max(open_size, min_bytes)
        return self._rate_limiter.get_available_bytes(finished_sizes) >= required_bytes

    def add(self, record: RecordT, degrade_to_fit: bool = False) -> RecordT | None:
        """Add a record, and return the version that was packed, or None if none fits.

        A record that exceeds the MTU is packed at a lower quality.

        Args:
            degrade_to_fit: Also lower the quality of a record that exceeds the rate limits.
        """
        sizes = self.packet_sizes
        self._builder.max_bytes = self._get_available_bytes(sizes[:-1]) - self._reserved_bytes
        if self._append_record(record):
            return record
        if next_packet_bytes := self._get_available_bytes(sizes):
            builder = PacketBuilder(
                self._build_next_header(), self._rate_limiter.mtu - self._reserved_bytes
            )
            blind_record = self._blind_record if self._tick > self._blind_tick else None
            if blind_record and not builder.add(blind_record):
                return None
            packed = next(filter(builder.add, _iterate_qualities(record)), None)
            if packed is None:
                return None
            if packed is not record and self._append_record(packed):
                return packed
            if len(builder) + self._reserved_bytes <= next_packet_bytes:
                self._start_packet(builder, [blind_record, packed] if blind_record else [packed])
                return packed
        if degrade_to_fit or self.is_empty:
            return next(filter(self._append_record, _iterate_qualities(record)), None)
        return None

    def add_blind_record(self, record: Blind) -> bool:
        """Add a record that each later packet of the batch repeats. Return whether it fits."""
        previous_record = self._blind_record
        self._blind_record = None
        if self.add(record) is None:
            self._blind_record = previous_record
            return False
        self._blind_record = record if record.reason else None
        self._blind_tick = self._tick
        return True

    def finish(self) -> list[EncodedPacket]:
        """Return the packets so far. More records can still be added."""
        return [*self._finished_packets, EncodedPacket(self._builder.finish(), self._records)]

    def _get_available_bytes(self, pending_sizes: list[int]) -> int:
        return self._rate_limiter.get_available_bytes(pending_sizes, self._time_to_flush_s)

    def _append_record(self, record: Record) -> bool:
        """Add a record to the open packet, and return whether it fits."""
        if self._tick == self._written_tick:
            fits = self._builder.add(record)
        else:
            fits = self._builder.add(TimeDelta(self._tick - self._written_tick), record)
        if fits:
            self._written_tick = self._tick
            self._records.append((self._tick, record))
        return fits

    def _start_packet(self, builder: PacketBuilder, records: list[Record]) -> None:
        """Finish the open packet, and continue with `builder`, which holds `records`."""
        self._finished_packets = self.finish()
        self._builder = builder
        self._written_tick = self._tick
        self._records = [(self._tick, record) for record in records]

    def _build_next_header(self) -> Header:
        header = self._builder.header
        return replace(
            header,
            sequence=(header.sequence + 1) % (1 << SEQUENCE_BITS),
            timestamp_low=self._tick % (1 << TIMESTAMP_LOW_BITS),
            parameters=None,
        )


class OmittedCountNotice:
    """Reports how many objects the rate limits exclude.

    Each new packetizer gets the count, unless it is 0 and unchanged. A batch also gets changes.
    """

    RECORD_BYTES = 3

    def __init__(self, config: BatchConfig) -> None:
        self._config = config
        self._sent_count: int | None = 0
        self._sent_tick = 0

    def write(self, packetizer: Packetizer, count: int, *, is_first_slot: bool) -> None:
        count = min(count, MAX_OMITTED_COUNT)
        has_changed = count != self._sent_count
        if is_first_slot:
            is_due = has_changed or count > 0
        else:
            min_interval_s = self._config.omitted_count_interval_fraction * packetizer.batch_s
            elapsed_ticks = packetizer.tick - self._sent_tick
            is_due = has_changed and elapsed_ticks >= min_interval_s * TICKS_PER_S
        if is_due and packetizer.add(OmittedCount(count)):
            self._sent_count = count
            self._sent_tick = packetizer.tick

    def roll_back(self) -> None:
        self._sent_count = None


def _iterate_qualities(record: RecordT) -> Iterator[RecordT]:
    """Yield `record`, and then versions of it in descending quality."""
    version: Record | None = record
    while version:
        yield cast("RecordT", version)
        version = _lower_quality(version)


def _lower_quality(record: Record) -> Record | None:
    """Return a smaller version of `record`, or None if there is none."""
    if isinstance(record, Appearance | Block) and any(record.patch.ac_levels):
        return replace(record, patch=_truncate_coefficients(record.patch))
    if isinstance(record, ShapeUpdate) and record.shape.side > BITMAP_SIZES[0]:
        side = BITMAP_SIZES[BITMAP_SIZES.index(record.shape.side) - 1]
        return replace(record, shape=Shape.from_mask(record.shape.to_mask(), side))
    if isinstance(record, Motion) and max(record.x.length, record.y.length) > _MIN_SPAN_CELLS:
        return replace(record, x=_halve_resolution(record.x), y=_halve_resolution(record.y))
    return None


def _truncate_coefficients(patch: Patch) -> Patch:
    ac_levels = tuple(plane[: len(plane) * 2 // 3] for plane in patch.ac_levels)
    return replace(patch, ac_levels=ac_levels)


def _halve_resolution(span: Span) -> Span:
    if span.length <= _MIN_SPAN_CELLS:
        return span
    level = span.level - 1
    start = span.start // 2
    stop = (span.start + span.length + 1) // 2
    length = min(stop - start, 1 << level)
    return Span(
        level=level,
        start=start if start >= 0 else stop - length,
        length=length,
        speed=int(span.speed / 2),
        growth=int(span.growth / 2),
    )
