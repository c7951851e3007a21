"""The time on air of a LoRa frame."""

import math

_LOW_DATA_RATE_SYMBOL_S = 0.016  # Longer symbols need the low data rate optimization.


def compute_lora_airtime(
    size: int, spreading_factor: int, bandwidth_hz: float, preamble_symbols: int
) -> float:
    """Return the seconds that `size` bytes take, with a header, a CRC and coding rate 4/5.

    >>> round(compute_lora_airtime(64, 12, 125e3, 8), 3)
    2.793
    """
    symbol_s = (1 << spreading_factor) / bandwidth_hz
    bits_per_symbol = spreading_factor
    if symbol_s > _LOW_DATA_RATE_SYMBOL_S:
        bits_per_symbol -= 2
    payload_bits = 8 * size - 4 * spreading_factor + 44
    block_count = max(math.ceil(payload_bits / (4 * bits_per_symbol)), 0)
    return (preamble_symbols + 4.25 + 8 + 5 * block_count) * symbol_s
