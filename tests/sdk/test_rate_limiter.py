"""The token buckets of a link, and their level after a damaged state."""

import pytest

from semcam import LinkProfile, Sensor
from semcam.link.profiles import resolve_link_profile
from semcam.link.rate_limiter import RateLimiter
from support.streams import EMPTY_STREET

SMALL_FRAME = EMPTY_STREET[::4, ::4]


def test_get_available_bytes_subtracts_overhead_and_pending_packets():
    limiter = RateLimiter(LinkProfile(mtu=100, bitrate=600, overhead=10))  # A 150-byte burst.
    assert limiter.get_available_bytes() == 100
    assert limiter.get_available_bytes(pending=[100]) == 30
    assert limiter.get_available_bytes(pending=[100], after_s=60) == 30


def test_refund_tokens_restores_only_daily_bytes():
    limiter = RateLimiter(LinkProfile(bitrate=800, daily_bytes=80_000))
    limiter.consume_tokens([150])
    limiter.refund_tokens([150])
    assert limiter.limits["daily"].is_full
    assert limiter.limits["bitrate"].tokens == 50


@pytest.mark.parametrize("preset", ["meshtastic", "lorawan", "nb-iot", "iridium"])
def test_drain_tokens_blocks_packets_until_refilled(preset):
    limiter = RateLimiter(resolve_link_profile(preset))
    limiter.drain_tokens()
    assert limiter.get_available_bytes() == 0
    limiter.refill(86400)
    assert limiter.get_available_bytes() == limiter.mtu


@pytest.mark.parametrize("kept_bytes", [0, 100])
def test_sensor_boot_loop_with_truncated_state_keeps_daily_limit(kept_bytes):
    daily_bytes = 1000
    sent_bytes = 0
    state = None
    for boot_index in range(30):
        sensor = Sensor(daily_bytes=daily_bytes, state=state, seed=0)
        packets = sensor.push(SMALL_FRAME, 60 * boot_index) + sensor.sleep(60)
        sent_bytes += sum(map(len, packets))
        state = sensor.state()[:kept_bytes]
    assert 0 < sent_bytes <= daily_bytes


def test_sensor_damaged_state_sends_again_after_refill():
    sensor = Sensor(link="nb-iot", daily_bytes=2_000_000, state=b"damaged", seed=0)
    assert not sensor.push(SMALL_FRAME, 0)
    assert any(sensor.push(SMALL_FRAME, time_s) for time_s in range(1, 20))
