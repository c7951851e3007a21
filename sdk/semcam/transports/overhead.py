"""Counts a transport's headers and periodic traffic against a link's rate limits.

The sizes are modelled from the protocols. They were not measured on a carrier's bill.
"""

import math
from dataclasses import dataclass, replace

from semcam.errors import InputError
from semcam.link.profiles import LinkProfile
from semcam.transports import cobs
from semcam.transports.address import Address, get_ip_version

_DAY_S = 86400
_IPV4_HEADER_BYTES = 20
_IPV6_HEADER_BYTES = 40
_UDP_HEADER_BYTES = 8
_TCP_HEADER_BYTES = 32  # With the timestamp option.
_TLS_RECORD_BYTES = 29  # TLS 1.2 with AES-GCM. TLS 1.3 adds 22.
_PUBLISH_HEADER_BYTES = 5  # The packet type, the remaining length and the topic's length.
_TOPIC_SUFFIX_BYTES = len("/0123456789ab/up")
_PING_BYTES = 2
_CONNECTION_BYTES = {"mqtt": 1500, "mqtts": 8000}
_DNS_LOOKUP_BYTES = 400  # Queries and responses for the A and AAAA records.
_REFRESH_QUOTA_FRACTION = 0.1


@dataclass(frozen=True)
class TransportPlan:
    """The settings with which a sensor and its transport together keep to a link's limits."""

    link: LinkProfile
    """The profile to give the sensor."""
    refresh_interval_s: int | None = None
    """The MQTT keep-alive or the interval between DNS lookups, for `open_transport`."""
    connection_bytes: int = 0
    """The traffic of one start. One start a day is reserved, and the daemon charges the others."""


def plan_transport(link: LinkProfile, address: Address) -> TransportPlan:
    """Return the settings for sending over `link` to `address`.

    >>> plan_transport(LinkProfile(), Address.parse("udp://192.0.2.1")).link.overhead
    28
    """
    if address.scheme == "serial":
        return _plan_serial(link)
    # A host name may resolve to either version, so it is charged the larger header.
    is_ipv4 = get_ip_version(address.host) == 4
    ip_header_bytes = _IPV4_HEADER_BYTES if is_ipv4 else _IPV6_HEADER_BYTES
    if address.scheme == "udp":
        return _plan_udp(link, address, ip_header_bytes)
    return _plan_mqtt(link, address, ip_header_bytes)


def _plan_serial(link: LinkProfile) -> TransportPlan:
    framing_bytes = cobs.compute_overhead_bytes(link.max_packet_bytes)
    mtu = link.mtu
    if link.airtime:
        # The framed packet must fit in one radio frame.
        mtu = link.max_packet_bytes - framing_bytes
    return TransportPlan(replace(link, mtu=mtu, overhead=link.overhead + framing_bytes))


def _plan_udp(link: LinkProfile, address: Address, ip_header_bytes: int) -> TransportPlan:
    link = replace(link, overhead=max(link.overhead, ip_header_bytes + _UDP_HEADER_BYTES))
    if get_ip_version(address.host):
        return TransportPlan(link)
    interval_s = _choose_interval(
        link, _DNS_LOOKUP_BYTES, min_s=max(300, 12 * link.heartbeat), max_s=_DAY_S
    )
    lookup_count = math.ceil(_DAY_S / interval_s) + 1  # One is for a restart.
    return TransportPlan(
        link=_reserve_daily_bytes(link, lookup_count * _DNS_LOOKUP_BYTES, address),
        refresh_interval_s=interval_s,
        connection_bytes=_DNS_LOOKUP_BYTES,
    )


def _plan_mqtt(link: LinkProfile, address: Address, ip_header_bytes: int) -> TransportPlan:
    ack_bytes = ip_header_bytes + _TCP_HEADER_BYTES
    segment_bytes = ack_bytes
    if address.scheme == "mqtts":
        segment_bytes += _TLS_RECORD_BYTES
    topic_bytes = len(address.topic_prefix.encode()) + _TOPIC_SUFFIX_BYTES
    packet_overhead = segment_bytes + _PUBLISH_HEADER_BYTES + topic_bytes + ack_bytes
    link = replace(link, overhead=max(link.overhead, packet_overhead))
    # The client pings once per keep-alive even while it publishes, as QoS 0 has no response.
    ping_bytes = 2 * (segment_bytes + _PING_BYTES) + ack_bytes
    # Hosted brokers commonly refuse a keep-alive above 1200 s.
    interval_s = _choose_interval(link, ping_bytes, min_s=max(60, link.heartbeat), max_s=1200)
    connection_bytes = _CONNECTION_BYTES[address.scheme]
    fixed_bytes = ping_bytes * math.ceil(_DAY_S / interval_s) + connection_bytes
    return TransportPlan(
        link=_reserve_daily_bytes(link, fixed_bytes, address),
        refresh_interval_s=interval_s,
        connection_bytes=connection_bytes,
    )


def _choose_interval(link: LinkProfile, exchange_bytes: int, min_s: float, max_s: float) -> int:
    """Return the interval at which a periodic exchange takes a small part of `daily_bytes`."""
    interval_s = min_s
    if link.daily_bytes:
        exchanges_per_day = link.daily_bytes * _REFRESH_QUOTA_FRACTION / exchange_bytes
        interval_s = max(interval_s, _DAY_S / exchanges_per_day)
    return math.ceil(min(interval_s, max_s))


def _reserve_daily_bytes(link: LinkProfile, reserved_bytes: int, address: Address) -> LinkProfile:
    if link.daily_bytes is None:
        return link
    min_daily_bytes = reserved_bytes + 2 * link.compute_billed_bytes(link.max_packet_bytes)
    if link.daily_bytes < min_daily_bytes:
        raise InputError(
            f"daily_bytes must be at least {min_daily_bytes} for {address}, whose own traffic is "
            f"{reserved_bytes} bytes a day; udp:// to an IP address has none"
        )
    return replace(link, daily_bytes=link.daily_bytes - reserved_bytes)
