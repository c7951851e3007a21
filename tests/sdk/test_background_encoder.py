"""The blocks that `BackgroundEncoder` selects."""

import pytest

from semcam import LinkProfile
from semcam.encoder.background import BackgroundEncoder, BackgroundEncoderConfig
from semcam.encoder.packetizer import Packetizer
from semcam.link.rate_limiter import RateLimiter
from semcam.wire.records import Header
from support.streams import EMPTY_STREET

IMAGE = EMPTY_STREET[::2, ::2]
BASE_INDICES = list(range(20))
ENHANCEMENT_INDICES = list(range(20, 100))
CONFIG = BackgroundEncoderConfig()


def create_encoder():
    encoder = BackgroundEncoder((160, 120), CONFIG, is_burst_allowed=True, heartbeat_s=10)
    encoder.update(IMAGE)
    return encoder


def create_packetizer():
    return Packetizer(Header(0, 0, 0, 1), 0, RateLimiter(LinkProfile()))


def write_blocks(encoder):
    """Return the indices of the blocks that one call writes."""
    packetizer = create_packetizer()
    encoder.write(packetizer, max_bytes=10_000)
    return [block.index for packet in packetizer.finish() for _, block in packet.records]


def stream_blocks(encoder, image, duration_s):
    """Supply an estimate each second, with no awake time for repeats. Return the indices."""
    indices = []
    for _ in range(duration_s):
        encoder.advance(1, awake_s=0, is_scene_active=False)
        encoder.update(image.copy())
        indices += write_blocks(encoder)
    return indices


@pytest.fixture
def complete_encoder():
    encoder = create_encoder()
    stream_blocks(encoder, IMAGE, 20)
    return encoder


def test_background_encoder_new_view_sends_each_layer_once_in_order():
    encoder = create_encoder()
    assert write_blocks(encoder) == BASE_INDICES
    assert stream_blocks(encoder, IMAGE, 1) == []
    assert stream_blocks(encoder, IMAGE, 20) == ENHANCEMENT_INDICES
    assert not encoder.triggers_packet


def test_background_encoder_change_is_sent_only_if_persistent(complete_encoder):
    changed = IMAGE.copy()
    changed[:16, :16] = 0
    assert stream_blocks(complete_encoder, changed, 2) == []
    assert stream_blocks(complete_encoder, IMAGE, 2) == []
    assert stream_blocks(complete_encoder, changed, 6) == [0, 20]


def test_background_encoder_marked_blocks_are_sent_again(complete_encoder):
    complete_encoder.mark_unsent(30, 33)
    assert complete_encoder.triggers_packet
    assert stream_blocks(complete_encoder, IMAGE, 2) == [30, 31, 32]


def test_background_encoder_active_scene_repeats_base_layer_each_cycle(complete_encoder):
    cycle_s = CONFIG.active_base_cycle_s
    for _ in range(2):
        complete_encoder.advance(cycle_s / 2, awake_s=cycle_s / 2, is_scene_active=True)
    assert set(BASE_INDICES) <= set(write_blocks(complete_encoder))


def test_background_encoder_replaced_scene_is_outdated(complete_encoder):
    assert not complete_encoder.is_outdated
    complete_encoder.update(IMAGE // 4)
    assert complete_encoder.is_outdated


def test_background_encoder_restored_resends_only_buffered_blocks(complete_encoder):
    complete_encoder.mark_unsent(3, 5)
    packetizer = create_packetizer()
    complete_encoder.write(packetizer, max_bytes=10_000)
    saved = complete_encoder.save_state(packetizer)
    restored = BackgroundEncoder.from_state(saved, CONFIG, heartbeat_s=10)
    assert stream_blocks(restored, IMAGE, 5) == [3, 4]
