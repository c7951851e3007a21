"""The packetizer, given arbitrary records of the packet format."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from semcam.encoder.packetizer import Packetizer
from semcam.link.profiles import LinkProfile
from semcam.link.rate_limiter import RateLimiter
from semcam.stream.prediction import to_motion
from semcam.wire.dct_patch import Patch, to_spectrum
from semcam.wire.packet import MIN_MTU, parse_packet
from semcam.wire.records import Appearance, Header, TimeDelta
from support.strategies import ANY_SIZE, build_packet, headers, records

HEADER = Header(epoch_low=0, sequence=0, timestamp_low=0, heartbeat_s=1)


def create_packetizer(header, profile):
    return Packetizer(header, header.timestamp_low, RateLimiter(profile))


@given(
    headers(), st.lists(records, max_size=10), st.integers(MIN_MTU, 80), st.integers(MIN_MTU, 400)
)
def test_packetizer_any_records_respects_mtu_and_rate_limit(header, requested, mtu, max_bytes):
    max_bytes = max(max_bytes, mtu)
    packetizer = create_packetizer(header, LinkProfile(mtu, bitrate=4 * max_bytes))
    requested = [record for record in requested if not isinstance(record, TimeDelta)]
    packed = [record for record in map(packetizer.add, requested) if record]
    packets = [encoded.packet for encoded in packetizer.finish()]
    assert max(map(len, packets)) <= mtu
    assert sum(map(len, packets)) == packetizer.size <= max_bytes
    assert [record for packet in packets for record in parse_packet(packet).records] == packed


def test_packetizer_appearance_over_mtu_drops_ac_levels():
    noise = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    patch = Patch.from_spectrum(to_spectrum(noise), quantizer_index=0)
    packed = create_packetizer(HEADER, LinkProfile(MIN_MTU)).add(Appearance(id=1, patch=patch))
    assert packed == Appearance(id=1, patch=replace(patch, ac_levels=packed.patch.ac_levels))
    assert 0 < len(packed.patch.ac_levels[0]) < len(patch.ac_levels[0])


@given(
    st.tuples(*[st.floats(-2, 3)] * 2, *[st.floats(0, 3)] * 2, *[st.floats(-1e4, 1e4)] * 4),
    ANY_SIZE,
    st.integers(8, 31),
)
def test_packetizer_motion_of_any_state_round_trips_exact_or_degraded(state, size, cells):
    motion = to_motion(object_id=1, state=np.array(state), size=size, refresh_s=2, cells=cells)
    data, _ = build_packet(HEADER, [motion])
    assert parse_packet(data).records == (motion,)
    packetizer = create_packetizer(HEADER, LinkProfile(MIN_MTU))
    if packed := packetizer.add(motion):
        assert parse_packet(packetizer.finish()[-1].packet).records == (packed,)
