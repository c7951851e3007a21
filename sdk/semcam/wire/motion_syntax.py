"""The bitstream syntax of a motion record's two spans. The y span is conditioned on the x span."""

from semcam.errors import PacketError
from semcam.wire.range_coder import FrequencyTable, RangeDecoder, RangeEncoder
from semcam.wire.records import MAX_LEVEL, MAX_SPEED, Span
from semcam.wire.tables import TABLES

_X_LENGTH_TABLE, _Y_LENGTH_TABLE = TABLES["length"]
_X_SPEED_TABLE, *_Y_SPEED_TABLES = TABLES["speed"]


def write_spans(encoder: RangeEncoder, x: Span, y: Span) -> None:
    """Write the spans of one motion record."""
    encoder.write_symbol(TABLES["grid"][0], x.level)
    encoder.write_signed(TABLES["grid_step"][0], y.level - x.level)
    _write_extent(encoder, x, _X_LENGTH_TABLE)
    _write_extent(encoder, y, _Y_LENGTH_TABLE)
    encoder.write_signed(_X_SPEED_TABLE, x.speed)
    encoder.write_signed(_select_table(_Y_SPEED_TABLES, x.speed), y.speed)
    encoder.write_signed(_select_table(TABLES["growth"], abs(x.speed) + abs(y.speed)), x.growth)
    residual = y.growth - _predict_y_growth(x.growth, x.length, y.length)
    encoder.write_signed(_select_table(TABLES["growth_step"], x.growth), residual)


def read_spans(decoder: RangeDecoder) -> tuple[Span, Span]:
    """Return the x and y spans of one motion record, or raise `PacketError`."""
    x_level = decoder.read_symbol(TABLES["grid"][0])
    y_level = x_level + decoder.read_signed(TABLES["grid_step"][0])
    if not 0 <= y_level <= MAX_LEVEL:
        raise PacketError(f"a span's grid level must be 0 to {MAX_LEVEL}, got {y_level}")
    x_start, x_length = _read_extent(decoder, x_level, _X_LENGTH_TABLE)
    y_start, y_length = _read_extent(decoder, y_level, _Y_LENGTH_TABLE)
    x_speed = decoder.read_signed(_X_SPEED_TABLE)
    y_speed = decoder.read_signed(_select_table(_Y_SPEED_TABLES, x_speed))
    x_growth = decoder.read_signed(_select_table(TABLES["growth"], abs(x_speed) + abs(y_speed)))
    residual = decoder.read_signed(_select_table(TABLES["growth_step"], x_growth))
    y_growth = _predict_y_growth(x_growth, x_length, y_length) + residual
    if abs(y_growth) > MAX_SPEED:
        raise PacketError(f"a span's growth must be within {MAX_SPEED} of zero, got {y_growth}")
    x = Span(level=x_level, start=x_start, length=x_length, speed=x_speed, growth=x_growth)
    y = Span(level=y_level, start=y_start, length=y_length, speed=y_speed, growth=y_growth)
    return x, y


def _write_extent(encoder: RangeEncoder, span: Span, length_table: FrequencyTable) -> None:
    """Write the span's length and one cell in the frame: its first, or else its last."""
    overhangs = span.start < 0
    cell = span.start + span.length - 1 if overhangs else span.start
    encoder.write_unsigned(length_table, span.length)
    encoder.write_symbol(TABLES["overhang"][0], overhangs)
    encoder.write_bits(span.level, cell)


def _read_extent(
    decoder: RangeDecoder, level: int, length_table: FrequencyTable
) -> tuple[int, int]:
    """Return a span's start and length."""
    length = decoder.read_unsigned(length_table)
    overhangs = decoder.read_symbol(TABLES["overhang"][0])
    cell = decoder.read_bits(level)
    start = cell - length + 1 if overhangs else cell
    if not 0 < length <= 1 << level or (overhangs and start >= 0):
        raise PacketError(f"a span with start {start} and length {length} is invalid at {level=}")
    return start, length


def _select_table(tables: list[FrequencyTable], context_value: int) -> FrequencyTable:
    """Return the table whose context is the bit length of `context_value`."""
    return tables[min(context_value.bit_length(), len(tables) - 1)]


def _predict_y_growth(x_growth: int, x_length: int, y_length: int) -> int:
    """Assume a constant aspect ratio, as of an object that approaches the camera."""
    growth = (2 * x_growth * y_length + x_length) // (2 * x_length)
    return min(max(growth, -MAX_SPEED), MAX_SPEED)
