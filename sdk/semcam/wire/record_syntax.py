"""The bitstream syntax of a packet's records."""

from typing import NamedTuple

from semcam.errors import PacketError
from semcam.wire.motion_syntax import read_spans, write_spans
from semcam.wire.range_coder import RangeDecoder, RangeEncoder
from semcam.wire.records import (
    BLIND_CODES,
    ID_BITS,
    INTERVALS_S,
    KINDS,
    Appearance,
    Blind,
    Block,
    Departure,
    Motion,
    ObjectRecord,
    OmittedCount,
    Record,
    ShapeUpdate,
    Sleep,
    TimeDelta,
)
from semcam.wire.tables import TABLES
from semcam.wire.texture_syntax import read_patch, read_shape, write_patch, write_shape

SLEEP_BITS = 26

_END_MARKER = 0
_TYPE_CODES = {
    Motion: 1,
    ShapeUpdate: 2,
    Appearance: 3,
    Departure: 4,
    Block: 5,
    Sleep: 6,
    Blind: 6,
    OmittedCount: 7,
    TimeDelta: 8,
}
# A Blind record is written as two Sleep records, so that a parser without it reads a short sleep,
# which is also unobserved time. The first exceeds any real sleep, and the second overrides it.
_FIRST_BLIND_VALUE = 0x3B11D00

# The contexts of a patch's quantizer index and levels.
_APPEARANCE_CONTEXT = 0
_BLOCK_CONTEXT = 1
_GRAY_DC_LEVELS = (0, 0, 0)


class CodingContext(NamedTuple):
    """The values from a packet's earlier records that the next record is predicted from."""

    previous_type: int = _END_MARKER
    previous_id: int | None = None
    previous_block: Block | None = None

    def advance_past(self, record: Record) -> "CodingContext":
        """Return the context of the record that follows `record`."""
        object_id = record.id if isinstance(record, ObjectRecord) else self.previous_id
        block = record if isinstance(record, Block) else self.previous_block
        return CodingContext(_TYPE_CODES[type(record)], object_id, block)


def write_end(encoder: RangeEncoder, context: CodingContext) -> None:
    """Write the marker that ends a packet's records."""
    encoder.write_symbol(TABLES["type"][context.previous_type], _END_MARKER)


def write_record(encoder: RangeEncoder, record: Record, context: CodingContext) -> None:
    """Write the type code and the fields of `record`."""
    encoder.write_symbol(TABLES["type"][context.previous_type], _TYPE_CODES[type(record)])
    match record:
        case Block():
            _write_block(encoder, record, context.previous_block)
        case Sleep():
            encoder.write_bits(SLEEP_BITS, record.seconds)
        case Blind():
            _write_blind(encoder, record)
        case OmittedCount():
            encoder.write_unsigned(TABLES["left_out"][0], record.count)
        case TimeDelta():
            encoder.write_unsigned(TABLES["later"][0], record.ticks)
        case _:
            _write_object_record(encoder, record, context.previous_id)


def read_record(decoder: RangeDecoder, context: CodingContext) -> Record | None:
    """Return the next record, or None at the end marker."""
    type_code = decoder.read_symbol(TABLES["type"][context.previous_type])
    if type_code == _END_MARKER:
        return None
    if type_code == _TYPE_CODES[Block]:
        return _read_block(decoder, context.previous_block)
    if type_code == _TYPE_CODES[Sleep]:
        return _read_sleep_or_blind(decoder)
    if type_code == _TYPE_CODES[OmittedCount]:
        return OmittedCount(decoder.read_unsigned(TABLES["left_out"][0]))
    if type_code == _TYPE_CODES[TimeDelta]:
        return TimeDelta(decoder.read_unsigned(TABLES["later"][0]))
    return _read_object_record(decoder, type_code, context.previous_id)


def _write_object_record(
    encoder: RangeEncoder, record: ObjectRecord, previous_id: int | None
) -> None:
    if previous_id is None:
        encoder.write_unsigned(TABLES["id"][0], record.id)
    else:
        type_code = _TYPE_CODES[type(record)]
        encoder.write_signed(TABLES["id_step"][type_code - 1], record.id - previous_id)
    match record:
        case Motion():
            write_spans(encoder, record.x, record.y)
            encoder.write_symbol(TABLES["refresh"][0], INTERVALS_S.index(record.refresh_s))
        case ShapeUpdate():
            encoder.write_symbol(TABLES["kind"][0], KINDS.index(record.kind))
            if record.kind == "person":
                encoder.write_bits(1, record.widening)
            write_shape(encoder, record.shape)
        case Appearance():
            patch = record.patch
            encoder.write_symbol(TABLES["coarseness"][_APPEARANCE_CONTEXT], patch.quantizer_index)
            write_patch(encoder, patch, _APPEARANCE_CONTEXT, predicted_dc_levels=_GRAY_DC_LEVELS)


def _read_object_record(
    decoder: RangeDecoder, type_code: int, previous_id: int | None
) -> ObjectRecord:
    if previous_id is None:
        object_id = decoder.read_unsigned(TABLES["id"][0])
    else:
        object_id = previous_id + decoder.read_signed(TABLES["id_step"][type_code - 1])
    if not 0 <= object_id < 1 << ID_BITS:
        raise PacketError(f"an object ID must be 0 to {(1 << ID_BITS) - 1}, got {object_id}")
    if type_code == _TYPE_CODES[Motion]:
        x, y = read_spans(decoder)
        refresh_s = INTERVALS_S[decoder.read_symbol(TABLES["refresh"][0])]
        return Motion(id=object_id, x=x, y=y, refresh_s=refresh_s)
    if type_code == _TYPE_CODES[ShapeUpdate]:
        kind = KINDS[decoder.read_symbol(TABLES["kind"][0])]
        widening = kind == "person" and bool(decoder.read_bits(1))
        return ShapeUpdate(id=object_id, kind=kind, shape=read_shape(decoder), widening=widening)
    if type_code == _TYPE_CODES[Appearance]:
        quantizer_index = decoder.read_symbol(TABLES["coarseness"][_APPEARANCE_CONTEXT])
        patch = read_patch(decoder, quantizer_index, _APPEARANCE_CONTEXT, _GRAY_DC_LEVELS)
        return Appearance(id=object_id, patch=patch)
    return Departure(object_id)


def _write_blind(encoder: RangeEncoder, record: Blind) -> None:
    sleep_code = _TYPE_CODES[Sleep]
    encoder.write_bits(SLEEP_BITS, _FIRST_BLIND_VALUE + BLIND_CODES.index(record.reason))
    encoder.write_symbol(TABLES["type"][sleep_code], sleep_code)
    encoder.write_bits(SLEEP_BITS, int(record.reason is not None))


def _read_sleep_or_blind(decoder: RangeDecoder) -> Sleep | Blind:
    value = decoder.read_bits(SLEEP_BITS)
    blind_code = value - _FIRST_BLIND_VALUE
    if not 0 <= blind_code < len(BLIND_CODES):
        return Sleep(value)
    reason = BLIND_CODES[blind_code]
    sleep_code = _TYPE_CODES[Sleep]
    next_code = decoder.read_symbol(TABLES["type"][sleep_code])
    if next_code != sleep_code or decoder.read_bits(SLEEP_BITS) != int(reason is not None):
        raise PacketError(f"the Blind record with code {blind_code} lacks its second half")
    return Blind(reason)


def _write_block(encoder: RangeEncoder, block: Block, previous: Block | None) -> None:
    patch = block.patch
    if previous is None:
        encoder.write_unsigned(TABLES["index"][0], block.index)
        has_new_quantizer = True
    else:
        encoder.write_signed(TABLES["index_step"][0], block.index - previous.index - 1)
        has_new_quantizer = patch.quantizer_index != previous.patch.quantizer_index
        encoder.write_symbol(TABLES["coarseness_changed"][0], has_new_quantizer)
    if has_new_quantizer:
        encoder.write_symbol(TABLES["coarseness"][_BLOCK_CONTEXT], patch.quantizer_index)
    predicted_dc_levels = previous.patch.dc_levels if previous else _GRAY_DC_LEVELS
    write_patch(encoder, patch, _BLOCK_CONTEXT, predicted_dc_levels)


def _read_block(decoder: RangeDecoder, previous: Block | None) -> Block:
    if previous is None:
        index = decoder.read_unsigned(TABLES["index"][0])
    else:
        index = previous.index + 1 + decoder.read_signed(TABLES["index_step"][0])
    if index < 0:
        raise PacketError(f"the block index {index} is outside the background")
    if previous is None or decoder.read_symbol(TABLES["coarseness_changed"][0]):
        quantizer_index = decoder.read_symbol(TABLES["coarseness"][_BLOCK_CONTEXT])
    else:
        quantizer_index = previous.patch.quantizer_index
    predicted_dc_levels = previous.patch.dc_levels if previous else _GRAY_DC_LEVELS
    patch = read_patch(decoder, quantizer_index, _BLOCK_CONTEXT, predicted_dc_levels)
    return Block(index=index, patch=patch)
