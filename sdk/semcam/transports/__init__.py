"""Packet transports: UDP, MQTT and serial."""

from semcam.transports.address import Address
from semcam.transports.base import Send, Transport

__all__ = ["Send", "Transport", "open_transport"]


def open_transport(
    address: Address,
    camera: str | None,
    refresh_interval_s: int | None = None,
) -> Transport:
    """Open one end of a transport.

    Args:
        camera: A sensor's name in MQTT topics, or None for the server's end.
        refresh_interval_s: The MQTT keep-alive or the interval between DNS lookups.
    """
    if address.scheme == "udp":
        from semcam.transports.udp import UdpListener, UdpSender

        return UdpSender(address, refresh_interval_s) if camera else UdpListener(address)
    if address.scheme == "serial":
        from semcam.transports.serial_port import SerialTransport

        return SerialTransport(address)
    from semcam.transports.mqtt import MqttTransport

    return MqttTransport(address, camera, keepalive_s=refresh_interval_s)
