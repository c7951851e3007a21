"""Parses the webhook bodies of The Things Stack, ChirpStack 3 and 4, and RockBLOCK."""

import re
from base64 import b64decode
from dataclasses import dataclass
from datetime import datetime, timezone
from urllib.parse import parse_qsl

import msgspec

from semcam.errors import InputError

# LoRaWAN gives port 0 to MAC commands, and ports from 200 to its own packages and tests.
_APPLICATION_PORTS = range(1, 200)
_TWO_DIGIT_YEAR_PATTERN = re.compile(r"\d\d-\d\d-\d\d ")


@dataclass(frozen=True)
class GatewayMessage:
    packet: bytes
    """Empty if the message carries no application payload."""
    device_name: str = ""
    received_at_s: float | None = None
    """The Unix time at which the network received it, if the message has a valid one."""


class _Device(msgspec.Struct):
    device_id: str = ""
    name: str = msgspec.field(default="", name="deviceName")


class _ThingsStackUplink(msgspec.Struct):
    frm_payload: bytes = b""
    f_port: int | None = None
    received_at: object = None


class _JsonMessage(msgspec.Struct):
    # The Things Stack
    end_device_ids: _Device = msgspec.field(default_factory=_Device)
    uplink_message: _ThingsStackUplink | None = None
    received_at: object = None
    # ChirpStack 4, then 3
    device_info: _Device = msgspec.field(default_factory=_Device, name="deviceInfo")
    time: object = None
    device_name: str = msgspec.field(default="", name="deviceName")
    published_at: object = msgspec.field(default=None, name="publishedAt")
    port: int | None = msgspec.field(default=None, name="fPort")
    # RockBLOCK
    imei: str | int = ""
    transmit_time: object = None
    data: str | None = None
    """Base64 from ChirpStack, and hexadecimal from RockBLOCK."""


def parse_message(content_type: str, body: bytes) -> GatewayMessage:
    """Parse a request's body. Any type but JSON or a form is taken as a bare packet.

    Raises:
        InputError: The body is not valid for its content type.
    """
    try:
        match content_type.partition(";")[0].strip().lower():
            case "application/json":
                return _parse_json(body)
            case "application/x-www-form-urlencoded":  # RockBLOCK
                form = dict(parse_qsl(body.decode(), keep_blank_values=True))
                received_at_s = _parse_timestamp(form.get("transmit_time"))
                packet = bytes.fromhex(form["data"])
                return GatewayMessage(packet, form.get("imei", ""), received_at_s)
    except (msgspec.DecodeError, ValueError, KeyError, RecursionError) as error:
        raise InputError(
            f"the message cannot be read ({error}); send a bare packet as application/octet-stream"
        ) from None
    return GatewayMessage(body)


def _parse_json(body: bytes) -> GatewayMessage:
    message = msgspec.json.decode(body, type=_JsonMessage)
    if message.imei:
        packet = bytes.fromhex(message.data or "")
        return GatewayMessage(packet, str(message.imei), _parse_timestamp(message.transmit_time))
    if uplink := message.uplink_message:
        packet = uplink.frm_payload
        port = uplink.f_port
        timestamp = uplink.received_at or message.received_at
    else:
        packet = b64decode(message.data or "", validate=True)
        port = message.port
        timestamp = message.time or message.published_at
    if port is not None and port not in _APPLICATION_PORTS:
        packet = b""
    name = message.end_device_ids.device_id or message.device_info.name or message.device_name
    return GatewayMessage(packet, name, _parse_timestamp(timestamp))


def _parse_timestamp(text: object) -> float | None:
    """Parse RFC 3339, or RockBLOCK's UTC time. A bad timestamp must not cost the packet.

    >>> _parse_timestamp("27-01-01 00:00:00"), _parse_timestamp("2027-01-01T00:00:00.500000000Z")
    (1798761600.0, 1798761600.5)
    """
    if not isinstance(text, str):
        return None
    if _TWO_DIGIT_YEAR_PATTERN.match(text):
        text = f"20{text.replace(' ', 'T', 1)}"
    try:
        parsed = msgspec.convert(text, datetime)
    except (msgspec.ValidationError, ValueError):
        return None
    return parsed.replace(tzinfo=parsed.tzinfo or timezone.utc).timestamp()
