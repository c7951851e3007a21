import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semcam import PacketError
from semcam.wire.packet import (
    MIN_MTU,
    Packet,
    PacketBuilder,
    compute_checksum,
    parse_packet,
    strip_checksum,
)
from semcam.wire.records import INTERVALS_S, Departure, Header, StreamParameters
from support.strategies import build_packet, headers, records


@given(headers(), st.lists(records, max_size=8))
def test_packet_any_records_round_trip(header, requested_records):
    data, added_records = build_packet(header, requested_records)
    assert parse_packet(data) == Packet(header, added_records)


@given(headers(), st.lists(records, max_size=3), st.data())
def test_parse_packet_truncated_or_padded_raises(header, requested_records, data):
    packet, _ = build_packet(header, requested_records)
    truncated = packet[: data.draw(st.integers(0, len(packet) - 1))]
    padded_body = strip_checksum(packet) + bytes(data.draw(st.integers(1, 4)))
    for corrupt_packet in (truncated, padded_body + compute_checksum(padded_body)):
        with pytest.raises(PacketError):
            parse_packet(corrupt_packet)


@settings(max_examples=500)
@given(st.integers(0x20, 0x3F), st.binary(min_size=3, max_size=200))
def test_parse_packet_random_body_round_trips_or_raises_packet_error(first_byte, payload):
    body = bytes([first_byte]) + payload
    packet = None
    with contextlib.suppress(PacketError):
        packet = parse_packet(body + compute_checksum(body))
    if packet is not None:
        data, _ = build_packet(packet.header, packet.records)
        assert parse_packet(data) == packet


def test_parse_packet_other_version_names_the_version():
    with pytest.raises(PacketError, match="format 2"):
        parse_packet(bytes([2 << 5, 0, 0, 0, 0, 0]))


@pytest.mark.parametrize("heartbeat_s", INTERVALS_S)
@pytest.mark.parametrize("timestamp_high", [0, 10_986_328, 2**27 - 1, 1 - 2**27])
def test_packet_builder_any_stream_parameters_fit_min_mtu(heartbeat_s, timestamp_high):
    parameters = StreamParameters(
        epoch=65535, view=255, size=(8192, 4320), timestamp_high=timestamp_high
    )
    header = Header(
        epoch_low=15,
        sequence=63,
        timestamp_low=16383,
        heartbeat_s=heartbeat_s,
        parameters=parameters,
    )
    assert len(PacketBuilder(header).finish()) <= MIN_MTU


def test_packet_builder_records_over_max_bytes_adds_none():
    header = Header(epoch_low=0, sequence=0, timestamp_low=0, heartbeat_s=1)
    builder = PacketBuilder(header, max_bytes=MIN_MTU)
    assert builder.add(Departure(1))
    assert not builder.add(*(Departure(1000 * index) for index in range(20)))
    assert len(builder) == len(builder.finish())
    assert parse_packet(builder.finish()).records == (Departure(1),)
