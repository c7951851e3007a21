"""Builds and parses a packet: one plain byte, a range-coded header and records, and a checksum."""

import binascii
from dataclasses import dataclass, field

from semcam.errors import PacketError
from semcam.imaging.transforms import is_supported_size
from semcam.wire.range_coder import RangeDecoder, RangeEncoder
from semcam.wire.record_syntax import CodingContext, read_record, write_end, write_record
from semcam.wire.records import INTERVALS_S, Header, Record, StreamParameters
from semcam.wire.tables import TABLES

VERSION = 1
MIN_MTU = 18
MAX_BYTES = 1200
MAX_RECORDS = 255
EPOCH_LOW_BITS = 4
EPOCH_BITS = 16
VIEW_BITS = 8
SEQUENCE_BITS = 6
TIMESTAMP_LOW_BITS = 14

_MIN_BYTES = 5
_VERSION_SHIFT = 5
_EPOCH_HIGH_BITS = EPOCH_BITS - EPOCH_LOW_BITS
_DIMENSION_BITS = 13
_PARAMETERS_FLAG = 1 << EPOCH_LOW_BITS


@dataclass(frozen=True)
class Packet:
    """A parsed packet."""

    header: Header
    records: tuple[Record, ...]
    record_bits: tuple[float, ...] = field(default=(), compare=False)
    """The coded size of each record, for statistics."""


class PacketBuilder:
    """Builds one packet of at most `max_bytes` bytes. `len()` gives its size so far."""

    def __init__(self, header: Header, max_bytes: int = MAX_BYTES) -> None:
        self.header = header
        self.max_bytes = min(max_bytes, MAX_BYTES)
        self.record_count = 0
        self._encoder = RangeEncoder()
        self._context = CodingContext()
        write_header(self._encoder, header)
        self._byte_count = self._compute_byte_count(self._encoder, self._context)

    def __len__(self) -> int:
        return self._byte_count

    def add(self, *records: Record) -> bool:
        """Add all of `records` and return True, or add none if they do not all fit."""
        encoder = self._encoder.copy()
        context = self._context
        for record in records:
            write_record(encoder, record, context)
            context = context.advance_past(record)
        record_count = self.record_count + len(records)
        byte_count = self._compute_byte_count(encoder, context)
        if record_count > MAX_RECORDS or byte_count > self.max_bytes:
            return False
        self.record_count = record_count
        self._encoder = encoder
        self._context = context
        self._byte_count = byte_count
        return True

    def finish(self) -> bytes:
        """Return the packet. The builder is unchanged and can take more records."""
        first_byte = VERSION << _VERSION_SHIFT | self.header.epoch_low
        if self.header.parameters:
            first_byte |= _PARAMETERS_FLAG
        body = bytes([first_byte]) + _copy_with_end_marker(self._encoder, self._context).finish()
        return body + compute_checksum(body)

    def _compute_byte_count(self, encoder: RangeEncoder, context: CodingContext) -> int:
        checksum_bytes = 2 if self.header.parameters else 1
        return 1 + len(_copy_with_end_marker(encoder, context)) + checksum_bytes


def parse_packet(data: bytes) -> Packet:
    """Parse a packet, or raise `PacketError`."""
    if not _MIN_BYTES <= len(data) <= MAX_BYTES:
        raise PacketError(f"a packet must have {_MIN_BYTES} to {MAX_BYTES} bytes, got {len(data)}")
    version = data[0] >> _VERSION_SHIFT
    if version != VERSION:
        raise PacketError(f"the packet has format {version}; this semcam reads {VERSION}")
    body = verify_checksum(data)
    decoder = RangeDecoder(body[1:])
    header = _read_header(decoder, first_byte=body[0])
    context = CodingContext()
    records: list[Record] = []
    record_bits = []
    start_bit = decoder.bits_read
    while record := read_record(decoder, context):
        if len(records) == MAX_RECORDS:
            raise PacketError(f"the packet has more than {MAX_RECORDS} records")
        stop_bit = decoder.bits_read
        records.append(record)
        record_bits.append(stop_bit - start_bit)
        start_bit = stop_bit
        context = context.advance_past(record)
    decoder.finish()
    return Packet(header=header, records=tuple(records), record_bits=tuple(record_bits))


def compute_checksum(body: bytes) -> bytes:
    """Return the CRC-16 of `body`, or only its low byte if `body` has no stream parameters.

    Corrupt stream parameters would affect many later packets, so they get the stronger check.
    """
    crc = binascii.crc_hqx(body, 0xFFFF).to_bytes(2, "big")
    return crc if body[0] & _PARAMETERS_FLAG else crc[1:]


def strip_checksum(data: bytes) -> bytes:
    """Return a packet without its checksum."""
    checksum_bytes = 2 if data[0] & _PARAMETERS_FLAG else 1
    return data[:-checksum_bytes]


def verify_checksum(data: bytes) -> bytes:
    """Return a packet without its checksum, or raise `PacketError` if that does not match."""
    body = strip_checksum(data)
    if body + compute_checksum(body) != data:
        raise PacketError("the packet is damaged: its checksum does not match")
    return body


def write_header(encoder: RangeEncoder, header: Header) -> None:
    """Write the header fields that are not in the packet's first byte."""
    encoder.write_bits(SEQUENCE_BITS, header.sequence)
    encoder.write_bits(TIMESTAMP_LOW_BITS, header.timestamp_low)
    encoder.write_symbol(TABLES["heartbeat"][0], INTERVALS_S.index(header.heartbeat_s))
    if header.parameters:
        _write_parameters(encoder, header.parameters)


def _read_header(decoder: RangeDecoder, first_byte: int) -> Header:
    epoch_low = first_byte % (1 << EPOCH_LOW_BITS)
    sequence = decoder.read_bits(SEQUENCE_BITS)
    timestamp_low = decoder.read_bits(TIMESTAMP_LOW_BITS)
    heartbeat_s = INTERVALS_S[decoder.read_symbol(TABLES["heartbeat"][0])]
    parameters = _read_parameters(decoder, epoch_low) if first_byte & _PARAMETERS_FLAG else None
    return Header(
        epoch_low=epoch_low,
        sequence=sequence,
        timestamp_low=timestamp_low,
        heartbeat_s=heartbeat_s,
        parameters=parameters,
    )


def _write_parameters(encoder: RangeEncoder, parameters: StreamParameters) -> None:
    width, height = parameters.size
    encoder.write_bits(_EPOCH_HIGH_BITS, parameters.epoch >> EPOCH_LOW_BITS)
    encoder.write_bits(VIEW_BITS, parameters.view)
    encoder.write_bits(_DIMENSION_BITS, width - 1)
    encoder.write_bits(_DIMENSION_BITS, height - 1)
    encoder.write_signed(TABLES["era"][0], parameters.timestamp_high)
    encoder.write_bits(1, parameters.uses_learned_predictor)


def _read_parameters(decoder: RangeDecoder, epoch_low: int) -> StreamParameters:
    epoch_high = decoder.read_bits(_EPOCH_HIGH_BITS)
    view = decoder.read_bits(VIEW_BITS)
    width = decoder.read_bits(_DIMENSION_BITS) + 1
    height = decoder.read_bits(_DIMENSION_BITS) + 1
    if not is_supported_size((width, height)):
        raise PacketError(f"the packet's frame size of {width}x{height} is above 8K")
    timestamp_high = decoder.read_signed(TABLES["era"][0])
    uses_learned_predictor = bool(decoder.read_bits(1))
    return StreamParameters(
        epoch=epoch_high << EPOCH_LOW_BITS | epoch_low,
        view=view,
        size=(width, height),
        timestamp_high=timestamp_high,
        uses_learned_predictor=uses_learned_predictor,
    )


def _copy_with_end_marker(encoder: RangeEncoder, context: CodingContext) -> RangeEncoder:
    terminated = encoder.copy()
    write_end(terminated, context)
    return terminated
