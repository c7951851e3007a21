"""Payload sizes, daily airtime, billing units and transport overhead."""

import pytest

from semcam import InputError, LinkProfile, Sensor
from semcam.link.profiles import resolve_link_profile
from semcam.link.rate_limiter import RateLimiter
from semcam.transports.address import Address
from semcam.transports.cobs import encode_frame
from semcam.transports.overhead import plan_transport
from support.streams import EMPTY_STREET, create_box_frame

DAY_S = 86400


def saturate_link(link, size):
    """Return how many packets of `size` the rate limits pass in the first 24 hours."""
    limiter = RateLimiter(link)
    packet_count = 0
    for _ in range(DAY_S // 20 + 1):
        if limiter.get_available_bytes() >= size:
            limiter.consume_tokens([size])
            packet_count += 1
        limiter.refill(20)
    return packet_count


def test_meshtastic_largest_direct_message_fills_lora_frame():
    link = resolve_link_profile("meshtastic")
    assert (link.mtu, link.mtu + link.overhead) == (219, 255)


@pytest.mark.parametrize("region", ["us915", "au915", "as923"])
@pytest.mark.parametrize(("suffix", "mtu"), [("", 53), ("-sf8", 125), ("-sf7", 222)])
def test_lorawan_dwell_limited_region_frame_is_under_400_ms(region, suffix, mtu):
    link = resolve_link_profile(f"lorawan-{region}{suffix}")
    assert link.mtu == mtu
    assert link.airtime(link.mtu + link.overhead) <= 0.4


@pytest.mark.parametrize("name", ["lorawan-us915-sf12", "lorawan-sf6", "lorawan-mars"])
def test_resolve_link_profile_unsupported_data_rate_raises(name):
    with pytest.raises(InputError, match="link must"):
        resolve_link_profile(name)


@pytest.mark.parametrize("name", ["lorawan", "lorawan-sf9", "lorawan-sf7", "lorawan-us915"])
def test_lorawan_saturated_uses_at_most_30_s_a_day(name):
    link = resolve_link_profile(name)
    airtime_s = link.airtime(link.mtu + link.overhead)
    assert 30 - airtime_s < saturate_link(link, link.mtu) * airtime_s <= 30
    assert saturate_link(resolve_link_profile(f"{name}-private"), link.mtu) * airtime_s > 700


def test_sensor_lorawan_busy_day_uses_at_most_30_s():
    sensor = Sensor(link="lorawan", seed=0)
    airtime_s = 0
    for time_s in range(0, DAY_S, 600):
        x = time_s // 600 * 7 % 60
        frame = create_box_frame(time_s, (x, 30, x + 15, 42), background=EMPTY_STREET[::4, ::4])
        airtime_s += sum(sensor.link.airtime(len(packet) + 13) for packet in sensor.push(*frame))
    assert 15 < airtime_s <= 30


@pytest.mark.parametrize(("size", "credits"), [(20, 1), (50, 1), (51, 2)])
def test_iridium_daily_bytes_counts_50_byte_credits(size, credits):
    packet_count = saturate_link(resolve_link_profile("iridium", daily_bytes=5000), size)
    assert 100 - credits <= packet_count * credits <= 100


@pytest.mark.parametrize(
    ("url", "overhead", "interval_s", "reserved_bytes"),
    [
        ("udp://192.0.2.1", 28, None, 0),
        ("udp://server.example", 48, 3600, 25 * 400),
        ("mqtt://192.0.2.1", 131, 300, 288 * 160 + 1500),
        ("mqtts://192.0.2.1", 160, 300, 288 * 218 + 8000),
    ],
)
def test_plan_transport_counts_headers_and_periodic_traffic(
    url, overhead, interval_s, reserved_bytes
):
    plan = plan_transport(resolve_link_profile("nb-iot", daily_bytes=2_000_000), Address.parse(url))
    assert (plan.link.overhead, plan.refresh_interval_s) == (overhead, interval_s)
    assert plan.link.daily_bytes == 2_000_000 - reserved_bytes


def test_plan_transport_quota_below_ping_traffic_raises():
    with pytest.raises(InputError, match="own traffic is 23696 bytes a day"):
        plan_transport(LinkProfile(daily_bytes=20_000), Address.parse("mqtts://192.0.2.1"))


def test_plan_transport_serial_frame_fits_radio_payload():
    link = plan_transport(
        resolve_link_profile("meshtastic"), Address.parse("serial:///dev/ttyUSB0")
    ).link
    assert len(encode_frame(b"x" * link.mtu)) == 219
