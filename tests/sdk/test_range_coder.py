import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam.wire.range_coder import FrequencyTable, RangeDecoder, RangeEncoder

SKEWED_TABLE = FrequencyTable([4000, 1, 60, 30, 5])


@given(st.lists(st.tuples(st.integers(-15, 15), st.integers(0, 30), st.integers(0, 2**30))))
def test_range_coder_signed_values_and_bits_round_trip(items):
    encoder = RangeEncoder()
    for value, bit_count, bits in items:
        encoder.write_signed(SKEWED_TABLE, value)
        encoder.write_bits(bit_count, bits % 2**bit_count)
    decoder = RangeDecoder(encoder.finish())
    for value, bit_count, bits in items:
        assert decoder.read_signed(SKEWED_TABLE) == value
        assert decoder.read_bits(bit_count) == bits % 2**bit_count
    decoder.finish()


def test_range_coder_skewed_symbols_cost_within_two_bytes_of_entropy():
    symbols = random.Random(0).choices(range(5), SKEWED_TABLE.frequencies, k=5000)
    encoder = RangeEncoder()
    for symbol in symbols:
        encoder.write_symbol(SKEWED_TABLE, symbol)
    probabilities = np.array(SKEWED_TABLE.frequencies)[symbols] / 4096
    entropy_bytes = -np.log2(probabilities).sum() / 8
    assert entropy_bytes <= len(encoder.finish()) <= entropy_bytes + 2


@pytest.mark.parametrize("frequencies", [[4096, 0], [4000, 95]])
def test_frequency_table_zero_or_wrong_sum_raises(frequencies):
    with pytest.raises(ValueError, match="sum to 4096"):
        FrequencyTable(frequencies)
