"""COBS framing for serial links."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam.transports.cobs import FrameDecoder, compute_overhead_bytes, encode_frame

PACKETS = st.one_of(
    st.binary(min_size=1, max_size=40), st.integers(250, 770).map(lambda size: b"x" * size)
)


@pytest.mark.parametrize(
    ("packet", "stuffed"),
    [
        (b"\0", b"\x01\x01"),
        (b"\x11\x22\0\x33", b"\x03\x11\x22\x02\x33"),
        (b"\x11\0\0\0", b"\x02\x11\x01\x01\x01"),
        (b"x" * 255, b"\xff" + b"x" * 254 + b"\x02x"),
    ],
)
def test_encode_frame_known_packet_matches_cobs(packet, stuffed):
    assert encode_frame(packet) == b"\0" + stuffed + b"\0"
    assert FrameDecoder().feed(b"\0" + stuffed + b"\0") == [packet]


@given(PACKETS)
def test_compute_overhead_bytes_is_a_tight_upper_bound(packet):
    max_frame_bytes = len(packet) + compute_overhead_bytes(len(packet))
    assert len(encode_frame(packet)) <= max_frame_bytes
    assert len(encode_frame(b"x" * len(packet))) == max_frame_bytes


@given(st.lists(st.tuples(st.binary(max_size=9), PACKETS), max_size=5), st.integers(1, 300))
def test_frame_decoder_noise_and_any_chunk_size_recovers_packets_in_order(pairs, chunk_size):
    stream = b"".join(noise + encode_frame(packet) for noise, packet in pairs)
    decoder = FrameDecoder()
    decoded = []
    for offset in range(0, len(stream), chunk_size):
        decoded += decoder.feed(stream[offset : offset + chunk_size])
    remaining = iter(decoded)  # `in` consumes the iterator, so this tests for a subsequence.
    assert all(packet in remaining for _, packet in pairs)


def test_frame_decoder_truncated_frame_is_dropped():
    assert FrameDecoder().feed(b"\0\x05ab" + encode_frame(b"next")) == [b"next"]
