"""Keys and packet encryption."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam import InputError, PacketError, Sensor, read_key
from semcam.link.encryption import PacketCipher
from semcam.wire.packet import compute_checksum
from support.streams import EMPTY_STREET, collect_packets, create_receiver, encode_frames

KEY = bytes(range(32))
OTHER_KEY = bytes(32)
PACKETS = st.binary(min_size=1, max_size=300).map(lambda body: body + compute_checksum(body))


@given(PACKETS)
def test_packet_cipher_round_trips_with_at_most_14_more_bytes(packet):
    cipher = PacketCipher(KEY)
    encrypted = cipher.encrypt(packet)
    assert len(encrypted) - len(packet) <= 14
    assert PacketCipher(KEY).decrypt(encrypted) == (packet, cipher.first_sequence_number)


@given(PACKETS, st.integers(0))
def test_try_decrypt_flipped_bit_wrong_key_or_direction_returns_none(packet, bit_index):
    encrypted = PacketCipher(KEY).encrypt(packet)
    corrupted = bytearray(encrypted)
    corrupted[bit_index // 8 % len(encrypted)] ^= 1 << bit_index % 8
    assert PacketCipher(KEY).try_decrypt(bytes(corrupted)) is None
    assert PacketCipher(KEY, "down").try_decrypt(encrypted) is None
    assert PacketCipher(OTHER_KEY).try_decrypt(encrypted) is None


def test_sensor_encrypted_packets_keep_to_mtu_and_bitrate(street):
    stream = encode_frames(street[:250], Sensor(key=KEY, mtu=51, bitrate=1000))
    packets = collect_packets(stream)
    assert max(map(len, packets)) <= 51
    assert 8 * sum(map(len, packets)) <= 1000 * (10 + 2)
    assert create_receiver(packets, key=KEY).objects(9.9)


def test_receiver_replayed_plaintext_or_foreign_packet_raises():
    authentic = Sensor(key=KEY).push(EMPTY_STREET, 0)
    plaintext = Sensor().push(EMPTY_STREET, 0)
    foreign = Sensor(key=OTHER_KEY).push(EMPTY_STREET, 0)
    receiver = create_receiver(authentic, key=KEY)
    for packet in authentic + plaintext + foreign:
        with pytest.raises(PacketError):
            receiver.feed(packet)
    assert receiver.render(0).status == "live"


def test_sensor_same_state_restored_repeatedly_never_repeats_a_nonce():
    sensor = Sensor(key=KEY, seed=0)
    packets = sensor.push(EMPTY_STREET, 0)
    state = sensor.state()
    for _ in range(10):
        sensor = Sensor(key=KEY, seed=0, state=state)
        packets += sensor.push(EMPTY_STREET, 0) + sensor.sleep(60)
    assert len({packet[:7] for packet in packets}) == len(packets) > 10
    assert create_receiver(packets, key=KEY).render(0).status == "asleep"


@pytest.mark.parametrize("options", [{"key": b"short"}, {"key": "0" * 32}, {"key": KEY, "mtu": 31}])
def test_sensor_unusable_key_raises(options):
    with pytest.raises(InputError, match="key"):
        Sensor(**options)


def test_read_key_bom_whitespace_and_upper_case_are_accepted(tmp_path):
    (tmp_path / "key").write_text(f" {KEY.hex().upper()}\n\n", "utf-8-sig", newline="\r\n")
    assert read_key(tmp_path / "key") == KEY
