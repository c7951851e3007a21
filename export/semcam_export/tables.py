"""Fits the range coder's frequency tables to the packets that a sensor sends for some footage.

    python -m semcam_export.tables FOOTAGE...

This overwrites `semcam/wire/tables.json`, which changes the packet format.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from semcam import Sensor
from semcam.types import Array
from semcam.wire.packet import parse_packet, write_header
from semcam.wire.range_coder import TOTAL_BITS, FrequencyTable, RangeEncoder
from semcam.wire.record_syntax import CodingContext, write_end, write_record
from semcam.wire.tables import PATH, TABLES
from semcam_export.data.video import read_footage

# The probability mass to spread uniformly over a field's symbols, by table name. Short clips have
# few samples of IDs, clocks and idle time, and any header must fit in the smallest packet.
_UNIFORM_FRACTIONS = {
    "coarseness": 0.1,
    "era": 0.75,
    "grid": 0.05,
    "heartbeat": 0.4,
    "id": 0.8,
    "id_step": 0.03,
    "index": 0.5,
    "kind": 0.6,
    "refresh": 0.15,
    "type": 0.1,
}
_PSEUDOCOUNT = 0.3

FittedTables = dict[str, list[list[int]]]
"""The symbol frequencies of each context, by table name."""


class _SymbolCounter(RangeEncoder):
    """Counts the symbols of each table instead of encoding them."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[tuple[FrequencyTable, int]] = Counter()

    def write_symbols(self, tables: Iterable[FrequencyTable], symbols: Iterable[int]) -> None:
        self.counts.update(zip(tables, symbols, strict=True))

    def write_unsigned(self, table: FrequencyTable, value: int) -> None:
        self.write_symbols([table], [value.bit_length()])

    def write_signed_run(self, tables: Iterable[FrequencyTable], values: Iterable[int]) -> None:
        self.write_symbols(tables, map(int.bit_length, values))

    def count_packet(self, data: bytes) -> None:
        packet = parse_packet(data)
        write_header(self, packet.header)
        context = CodingContext()
        for record in packet.records:
            write_record(self, record, context)
            context = context.advance_past(record)
        write_end(self, context)

    def get_counts(self, table: FrequencyTable) -> Array:
        return np.array([self.counts[table, symbol] for symbol in range(len(table.frequencies))])


def fit_tables(packets: Iterable[bytes]) -> FittedTables:
    """Return the smoothed frequencies of the symbols in `packets`."""
    counter = _SymbolCounter()
    for packet in packets:
        counter.count_packet(packet)
    fitted_tables = {}
    for name, tables in TABLES.items():
        uniform_fraction = _UNIFORM_FRACTIONS.get(name, 0)
        fitted_tables[name] = [
            _fit_frequencies(counter.get_counts(table), uniform_fraction) for table in tables
        ]
    return fitted_tables


def format_tables(fitted_tables: FittedTables) -> str:
    """Return the content of `tables.json`, with one line for each context."""
    entries = []
    for name, rows in fitted_tables.items():
        lines = ",\n  ".join(map(json.dumps, rows))
        entries.append(f'"{name}": [\n  {lines}\n]')
    return "{\n" + ",\n".join(entries) + "\n}\n"


def _fit_frequencies(counts: Array, uniform_fraction: float) -> list[int]:
    """Return positive integer frequencies that sum to the range coder's total."""
    smoothed_counts = counts + _PSEUDOCOUNT
    probabilities = (1 - uniform_fraction) * smoothed_counts / smoothed_counts.sum()
    probabilities += uniform_fraction / len(counts)
    total = 1 << TOTAL_BITS
    frequencies = 1 + (probabilities * (total - len(counts))).astype(int)
    frequencies[frequencies.argmax()] += total - frequencies.sum()
    return list(frequencies.tolist())


def _encode_footage(paths: Iterable[Path]) -> Iterator[bytes]:
    for path in paths:
        sensor = Sensor(seed=0)
        for frame in read_footage(path):
            yield from sensor.push(frame.image, frame.timestamp_s, frame.mask)


def main(arguments: Sequence[str]) -> None:
    """Refit the tables to the footage paths in `arguments`."""
    if not arguments:
        sys.exit(__doc__)
    packets = _encode_footage(map(Path, arguments))
    PATH.write_text(format_tables(fit_tables(packets)))


if __name__ == "__main__":
    main(sys.argv[1:])
