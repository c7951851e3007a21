"""Control messages: packets that carry totals, photo fragments or a receiver's requests."""

import struct
from dataclasses import dataclass
from typing import Literal

from semcam.errors import PacketError
from semcam.wire.packet import MAX_BYTES, compute_checksum, verify_checksum
from semcam.wire.records import BLIND_CODES, BlindReason

ZONE_STATES = ("unknown", "empty", "occupied")
COUNT_MODULUS = 1 << 16
MAX_PHOTO_BYTES = (1 << 16) - 1
MAX_RANGES = 6

_MARKER = 0xD0
_ENVELOPE_BYTES = 3  # The first byte and the checksum.
_TOTALS_TYPE = 0
_PHOTO_PART_TYPE = 1
_PHOTO_REQUEST_TYPE = 2
_BLOCKS_REQUEST_TYPE = 3
_TOTALS_TYPES_BY_BLIND_CODE = (_TOTALS_TYPE, *range(9, 8 + len(BLIND_CODES)))
_ZONE_FLAG = 0x80

_TOTALS_HEADER = struct.Struct(">IIIH")
_LINE_COUNTS = struct.Struct(">6H")
_ZONE_STATUS = struct.Struct(">BB")
_PART_HEADER = struct.Struct(">HHH")
_REQUEST_HEADER = struct.Struct(">QH")
_RANGE = struct.Struct(">HH")

PART_OVERHEAD = _ENVELOPE_BYTES + _PART_HEADER.size
"""The bytes of a `PhotoPart` packet that are not JPEG content."""

Ranges = tuple[tuple[int, int], ...]
"""Half-open (start, stop) ranges."""


@dataclass(frozen=True)
class TotalsMessage:
    """A sensor's counts since boot. They are cumulative, so any message replaces lost ones."""

    boot_id: int
    """A random ID that changes with each boot."""
    uptime_s: int
    observed_s: int
    max_interval_s: int
    """The maximum interval until the next message."""
    lines: dict[str, tuple[int, ...]]
    """Each line's forward and backward crossings per object class, modulo `COUNT_MODULUS`."""
    zones: dict[str, tuple[str, int]]
    """Each zone's state and object count."""
    blind_reason: BlindReason | None = None
    """The reason that the sensor cannot see at `uptime_s`, or None if it can."""


@dataclass(frozen=True)
class PhotoPart:
    """A fragment of a JPEG file of `size` bytes. `content` begins at byte offset `start`."""

    photo_id: int
    size: int
    start: int
    content: bytes


@dataclass(frozen=True)
class Request:
    """A request for a photo's bytes or background blocks. Without `ranges`, for a new photo."""

    subject: Literal["photo", "blocks"]
    last_received_number: int = 0
    """The sequence number of the latest encrypted packet, which proves the request fresh."""
    target_id: int = 0
    """The photo ID, or the background's view ID."""
    ranges: Ranges = ()


ControlMessage = TotalsMessage | PhotoPart | Request


def is_control_message(packet: bytes) -> bool:
    """Return whether the first byte of `packet` marks a control message."""
    return bool(packet) and packet[0] & 0xF0 == _MARKER


def write_message(message: ControlMessage) -> bytes:
    """Serialize `message` as a packet.

    >>> read_message(write_message(Request("blocks", 7, 1, ((20, 320),))))
    Request(subject='blocks', last_received_number=7, target_id=1, ranges=((20, 320),))
    """
    match message:
        case TotalsMessage():
            message_type = _TOTALS_TYPES_BY_BLIND_CODE[BLIND_CODES.index(message.blind_reason)]
            payload = _pack_totals(message)
        case PhotoPart():
            message_type = _PHOTO_PART_TYPE
            payload = _PART_HEADER.pack(message.photo_id, message.size, message.start)
            payload += message.content
        case Request():
            is_photo = message.subject == "photo"
            message_type = _PHOTO_REQUEST_TYPE if is_photo else _BLOCKS_REQUEST_TYPE
            payload = _REQUEST_HEADER.pack(message.last_received_number, message.target_id)
            payload += b"".join(_RANGE.pack(start, stop) for start, stop in message.ranges)
    body = bytes([_MARKER | message_type]) + payload
    return body + compute_checksum(body)


def read_message(packet: bytes) -> ControlMessage:
    """Parse a control message, or raise `PacketError`."""
    if not _ENVELOPE_BYTES <= len(packet) <= MAX_BYTES:
        raise PacketError(
            f"a control message must have {_ENVELOPE_BYTES} to {MAX_BYTES} bytes, got {len(packet)}"
        )
    if not is_control_message(packet):
        raise PacketError(f"the packet is not a control message: its first byte is {packet[0]:#x}")
    body = verify_checksum(packet)
    message_type = body[0] - _MARKER
    payload = body[1:]
    try:
        if message_type in _TOTALS_TYPES_BY_BLIND_CODE:
            blind_code = _TOTALS_TYPES_BY_BLIND_CODE.index(message_type)
            return _unpack_totals(payload, BLIND_CODES[blind_code])
        if message_type == _PHOTO_PART_TYPE:
            return _unpack_photo_part(payload)
        if message_type == _PHOTO_REQUEST_TYPE:
            return _unpack_request(payload, "photo")
        if message_type == _BLOCKS_REQUEST_TYPE:
            return _unpack_request(payload, "blocks")
    except (struct.error, UnicodeDecodeError, IndexError) as error:
        raise PacketError(f"the control message of type {message_type} is malformed") from error
    raise PacketError(f"the control message has the unknown type {message_type}")


def _pack_totals(totals: TotalsMessage) -> bytes:
    payload = _TOTALS_HEADER.pack(
        totals.boot_id, totals.uptime_s, totals.observed_s, totals.max_interval_s
    )
    for name, counts in totals.lines.items():
        payload += _pack_name(name, flags=0)
        payload += _LINE_COUNTS.pack(*counts)
    for name, (state, count) in totals.zones.items():
        payload += _pack_name(name, flags=_ZONE_FLAG)
        payload += _ZONE_STATUS.pack(ZONE_STATES.index(state), count)
    return payload


def _pack_name(name: str, flags: int) -> bytes:
    encoded = name.encode()
    return bytes([flags | len(encoded)]) + encoded


def _unpack_totals(payload: bytes, blind_reason: BlindReason | None) -> TotalsMessage:
    boot_id, uptime_s, observed_s, interval_s = _TOTALS_HEADER.unpack_from(payload)
    lines = {}
    zones = {}
    offset = _TOTALS_HEADER.size
    while offset < len(payload):
        is_zone, name_length = divmod(payload[offset], _ZONE_FLAG)
        offset += 1
        name = payload[offset : offset + name_length].decode()
        offset += name_length
        if is_zone:
            state_index, count = _ZONE_STATUS.unpack_from(payload, offset)
            zones[name] = (ZONE_STATES[state_index], count)
            offset += _ZONE_STATUS.size
        else:
            lines[name] = _LINE_COUNTS.unpack_from(payload, offset)
            offset += _LINE_COUNTS.size
    return TotalsMessage(
        boot_id=boot_id,
        uptime_s=uptime_s,
        observed_s=observed_s,
        max_interval_s=interval_s,
        lines=lines,
        zones=zones,
        blind_reason=blind_reason,
    )


def _unpack_photo_part(payload: bytes) -> PhotoPart:
    photo_id, size, start = _PART_HEADER.unpack_from(payload)
    content = payload[_PART_HEADER.size :]
    stop = start + len(content)
    if not start < stop <= size:
        raise PacketError(f"the byte range {start}:{stop} is invalid for a photo of {size} bytes")
    return PhotoPart(photo_id=photo_id, size=size, start=start, content=content)


def _unpack_request(payload: bytes, subject: Literal["photo", "blocks"]) -> Request:
    last_received_number, target_id = _REQUEST_HEADER.unpack_from(payload)
    return Request(
        subject=subject,
        last_received_number=last_received_number,
        target_id=target_id,
        ranges=tuple(_RANGE.iter_unpack(payload[_REQUEST_HEADER.size :])),
    )
