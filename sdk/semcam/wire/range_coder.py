"""A byte-wise range coder with static frequency tables, and the integer codes built on it."""

import functools
import math
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import accumulate, chain
from typing import Any

from semcam.errors import PacketError

TOTAL_BITS = 12
_INITIAL_RANGE = 1 << 32
_MIN_RANGE = 1 << 24  # A smaller range is renormalized by one byte.
_MAX_CHUNK_BITS = 12
_PADDING = bytes(3)  # The decoder reads this far past the encoder's last byte.

Interval = tuple[int, int, int]
"""A symbol's part of the range: (start, width, total_bits), in units of 2**-total_bits."""


class FrequencyTable:
    """The frequencies of the symbols 0, 1, ...: each at least 1, summing to 2**total_bits."""

    def __init__(self, frequencies: Sequence[int], total_bits: int = TOTAL_BITS) -> None:
        if min(frequencies) < 1 or sum(frequencies) != 1 << total_bits:
            raise ValueError(
                f"frequencies must be positive and sum to {1 << total_bits}, got {frequencies}"
            )
        self.frequencies = tuple(frequencies)
        self.total_bits = total_bits
        self.cumulative_frequencies = tuple(accumulate(frequencies))
        self.intervals: list[Interval] = [
            (stop - width, width, total_bits)
            for stop, width in zip(self.cumulative_frequencies, frequencies, strict=True)
        ]


@functools.cache
def _get_uniform_table(bit_count: int) -> FrequencyTable:
    return FrequencyTable([1] * (1 << bit_count), total_bits=bit_count)


_SIGN_TABLE = _get_uniform_table(1)


class RangeEncoder:
    """Encodes symbols and integers. `len()` is the number of bytes that `finish` would return."""

    def __init__(self, low: int = 0, range_size: int = _INITIAL_RANGE, shifts: int = 0) -> None:
        # `low` is an unbounded integer that holds all output so far, so carries need no handling.
        self._low = low
        self._range_size = range_size
        self._shifts = shifts

    def __len__(self) -> int:
        return self._shifts + 1

    def copy(self) -> "RangeEncoder":
        return RangeEncoder(self._low, self._range_size, self._shifts)

    def write_symbol(self, table: FrequencyTable, symbol: int) -> None:
        self.write_symbols((table,), (symbol,))

    def write_symbols(self, tables: Iterable[FrequencyTable], symbols: Iterable[int]) -> None:
        """Write each of `symbols` with the corresponding table."""
        self._encode_intervals(
            [table.intervals[symbol] for table, symbol in zip(tables, symbols, strict=True)]
        )

    def write_bits(self, count: int, value: int) -> None:
        """Write `value` as `count` equiprobable bits."""
        self._encode_intervals(_get_bit_intervals(count, value))

    def write_unsigned(self, table: FrequencyTable, value: int) -> None:
        """Write the bit length of `value` as a symbol, then the bits below its leading one."""
        self._encode_intervals(_get_unsigned_intervals(table, value))

    def write_signed(self, table: FrequencyTable, value: int) -> None:
        """Write the magnitude of `value` as unsigned, then a sign bit unless it is zero."""
        self.write_signed_run((table,), (value,))

    def write_signed_run(self, tables: Iterable[FrequencyTable], values: Iterable[int]) -> None:
        """Write each of `values` as signed with the corresponding table."""
        self._encode_intervals(chain.from_iterable(map(_get_signed_intervals, tables, values)))

    def finish(self) -> bytes:
        """Return the shortest bytes that, followed by zeros, lie in the final range."""
        rounded_up = (self._low + _MIN_RANGE - 1) // _MIN_RANGE
        return rounded_up.to_bytes(len(self), "big")

    def _encode_intervals(self, intervals: Iterable[Interval]) -> None:
        low = self._low
        range_size = self._range_size
        shifts = self._shifts
        for start, width, total_bits in intervals:
            unit = range_size >> total_bits
            low += unit * start
            range_size = unit * width
            while range_size < _MIN_RANGE:
                low <<= 8
                range_size <<= 8
                shifts += 1
        self._low = low
        self._range_size = range_size
        self._shifts = shifts


def _get_bit_intervals(count: int, value: int) -> list[Interval]:
    if not 0 <= value < 1 << count:
        raise ValueError(f"the value {value} does not fit in {count} bits")
    intervals = []
    while count:
        chunk_bits = min(count, _MAX_CHUNK_BITS)
        count -= chunk_bits
        chunk = (value >> count) & ((1 << chunk_bits) - 1)
        intervals.append((chunk, 1, chunk_bits))
    return intervals


def _get_unsigned_intervals(table: FrequencyTable, value: int) -> list[Interval]:
    bit_length = value.bit_length()
    intervals = [table.intervals[bit_length]]
    if bit_length > 1:
        suffix_bits = bit_length - 1
        intervals += _get_bit_intervals(suffix_bits, value - (1 << suffix_bits))
    return intervals


@functools.lru_cache(maxsize=4096)
def _get_signed_intervals(table: FrequencyTable, value: int) -> tuple[Interval, ...]:
    intervals = _get_unsigned_intervals(table, abs(value))
    if value != 0:
        intervals.append(_SIGN_TABLE.intervals[value < 0])
    return tuple(intervals)


class RangeDecoder:
    """Decodes what `RangeEncoder` writes. Bytes that no encoder produces raise `PacketError`."""

    def __init__(self, data: bytes) -> None:
        self._padded_length = len(data) + len(_PADDING)
        # Symbol decoding dominates a server's CPU time, and a generator keeps its state in
        # local variables, which are faster than attributes.
        self._generator = _decode_symbols(data + _PADDING)
        next(self._generator)
        self.read_symbol: Callable[[FrequencyTable], int] = self._generator.send

    @property
    def bits_read(self) -> float:
        """The fractional number of bits consumed. Parsing does not depend on it."""
        position, range_size, _ = self._generator.send(None)
        return float(8 * position - math.log2(range_size))

    def read_bits(self, count: int) -> int:
        value = 0
        while count > _MAX_CHUNK_BITS:
            count -= _MAX_CHUNK_BITS
            value |= self.read_symbol(_get_uniform_table(_MAX_CHUNK_BITS)) << count
        return value | self.read_symbol(_get_uniform_table(count))

    def read_unsigned(self, table: FrequencyTable) -> int:
        bit_length = self.read_symbol(table)
        if bit_length <= 1:
            return bit_length
        return (1 << (bit_length - 1)) | self.read_bits(bit_length - 1)

    def read_signed(self, table: FrequencyTable) -> int:
        # This runs for every DCT level, so `read_unsigned` is inlined.
        bit_length = self.read_symbol(table)
        if bit_length == 0:
            return 0
        magnitude = 1
        if bit_length > 1:
            magnitude = (1 << (bit_length - 1)) | self.read_bits(bit_length - 1)
        return -magnitude if self.read_symbol(_SIGN_TABLE) else magnitude

    def finish(self) -> None:
        """Raise `PacketError` unless the data ends exactly where the encoder would end it."""
        position, _, offset = self._generator.send(None)
        if position != self._padded_length or offset >= _MIN_RANGE:
            raise PacketError("the packet has trailing data after its end marker")


def _decode_symbols(data: bytes) -> Generator[Any, FrequencyTable | None, None]:
    """Yield the next symbol when sent a table, or (position, range size, offset) for None."""
    position = 4
    offset = int.from_bytes(data[:position], "big")
    range_size = _INITIAL_RANGE
    table = yield None
    try:
        while True:
            while table is not None:
                unit = range_size >> table.total_bits
                symbol = bisect_right(table.cumulative_frequencies, offset // unit)
                start, width, _ = table.intervals[symbol]
                offset -= unit * start
                range_size = unit * width
                while range_size < _MIN_RANGE:
                    offset = offset << 8 | data[position]
                    range_size <<= 8
                    position += 1
                table = yield symbol
            table = yield position, range_size, offset
    except IndexError:
        if range_size < _MIN_RANGE:
            raise PacketError("the packet is truncated") from None
        raise PacketError("the packet contains an invalid symbol") from None
