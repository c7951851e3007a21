"""Fitting the range coder's frequency tables."""

import json

from semcam.wire.range_coder import TOTAL_BITS
from semcam.wire.tables import PATH, TABLES
from semcam_export.tables import fit_tables, format_tables
from support.streams import collect_packets


def test_fit_tables_street_packets_give_valid_skewed_tables(street_stream):
    fitted = fit_tables(collect_packets(street_stream))
    for name, tables in TABLES.items():
        assert list(map(len, fitted[name])) == [len(table.frequencies) for table in tables]
        assert all(sum(row) == 1 << TOTAL_BITS and min(row) > 0 for row in fitted[name])
    assert fitted["cell"][63][1] > 3500
    assert fitted["cell"][0][0] > 3500


def test_fit_tables_street_packets_count_signed_and_unsigned_fields(street_stream):
    prior = fit_tables([])
    fitted = fit_tables(collect_packets(street_stream))
    assert fitted["era"] != prior["era"]
    assert fitted["index"] != prior["index"]


def test_format_tables_shipped_tables_reproduce_their_file():
    text = PATH.read_text()
    assert format_tables(json.loads(text)) == text
