import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam import PacketError
from semcam.wire.messages import (
    ZONE_STATES,
    ControlMessage,
    PhotoPart,
    Request,
    TotalsMessage,
    read_message,
    write_message,
)
from semcam.wire.packet import compute_checksum
from semcam.wire.records import BLIND_CODES

uint16 = st.integers(0, 2**16 - 1)
uint32 = st.integers(0, 2**32 - 1)
names = st.text(max_size=8)
totals_messages = st.builds(
    TotalsMessage,
    uint32,
    uint32,
    uint32,
    uint16,
    st.dictionaries(names, st.tuples(*[uint16] * 6), max_size=3),
    st.dictionaries(
        names, st.tuples(st.sampled_from(ZONE_STATES), st.integers(0, 255)), max_size=3
    ),
    st.sampled_from(BLIND_CODES),
)
photo_parts = st.builds(
    PhotoPart, uint16, st.just(2000), st.integers(0, 1900), st.binary(min_size=1, max_size=100)
)
requests = st.builds(
    Request,
    st.sampled_from(["photo", "blocks"]),
    st.integers(0, 2**64 - 1),
    uint16,
    st.lists(st.tuples(uint16, uint16), max_size=6).map(tuple),
)


@given(totals_messages | photo_parts | requests)
def test_control_message_any_fields_round_trip(message):
    assert read_message(write_message(message)) == message


@given(st.integers(0xD0, 0xD5) | st.integers(0xD6, 0xDF), st.binary(max_size=60))
def test_read_message_random_payload_parses_or_raises_packet_error(first_byte, payload):
    body = bytes([first_byte]) + payload
    try:
        message = read_message(body + compute_checksum(body))
    except PacketError:
        return
    assert isinstance(message, ControlMessage)
    assert read_message(write_message(message)) == message


@pytest.mark.parametrize(("start", "content"), [(8, b"abc"), (0, b"")])
def test_read_message_photo_part_empty_or_past_the_end_raises(start, content):
    packet = write_message(PhotoPart(photo_id=1, size=10, start=start, content=content))
    with pytest.raises(PacketError, match="photo of 10 bytes"):
        read_message(packet)
