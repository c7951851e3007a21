"""The limits of a link, and presets for common low-bandwidth networks."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from semcam.errors import InputError
from semcam.link.airtime import compute_lora_airtime
from semcam.validation import is_number
from semcam.wire.packet import MAX_BYTES, MIN_MTU
from semcam.wire.records import INTERVALS_S

MAX_BATCH_S = 30
_FIELD_RANGES = {
    "mtu": (MIN_MTU, math.inf, "bytes"),
    "bitrate": (1, math.inf, "bit/s"),
    "packet_rate": (0.0001, math.inf, "packets a second"),
    "daily_bytes": (1, math.inf, "bytes"),
    "heartbeat": (1, INTERVALS_S[-1], "s"),
    "batch": (0, MAX_BATCH_S, "s"),
    "overhead": (0, MAX_BYTES, "bytes"),
    "duty_cycle": (0.001, 1, "of the time"),
    "daily_airtime": (0.001, 86400, "s"),
    "billing_unit": (1, MAX_BYTES, "bytes"),
}


@dataclass(frozen=True)
class LinkProfile:
    """The limits of a link. Each counts a packet with its `overhead`, and None disables it."""

    mtu: int = 200
    """The largest packet, in bytes, without the overhead."""
    bitrate: float | None = None
    packet_rate: float | None = None
    """Packets per second."""
    daily_bytes: float | None = None
    """The billed bytes in any 24 hours."""
    heartbeat: float = 10
    """The maximum interval between packets, in seconds, where the rate limits allow it."""
    batch: float = 0
    """The maximum duration that one packet covers, in seconds."""
    overhead: int = 0
    """The bytes that the link adds to each packet."""
    duty_cycle: float | None = None
    """The fraction of any hour that the radio may transmit, measured by `airtime`."""
    airtime: Callable[[int], float] | None = None
    """Returns the time on air, in seconds, of a frame of that many bytes."""
    daily_airtime: float | None = None
    """The seconds that the radio may transmit in any 24 hours, measured by `airtime`."""
    billing_unit: int = 1
    """The carrier rounds each packet up to a multiple of this many bytes."""

    def __post_init__(self) -> None:
        for name in _FIELD_RANGES:
            self._normalize_field(name)
        min_daily_bytes = 2 * self.compute_billed_bytes(self.max_packet_bytes)
        if self.daily_bytes is not None and self.daily_bytes < min_daily_bytes:
            raise InputError(f"daily_bytes must hold two whole packets, {min_daily_bytes} bytes")
        if self.duty_cycle and not self._fits_two_packets(3600 * self.duty_cycle):
            raise InputError("duty_cycle needs an airtime above 0 that allows two packets an hour")
        if self.daily_airtime and not self._fits_two_packets(self.daily_airtime):
            raise InputError("daily_airtime needs an airtime above 0 that allows two packets a day")

    @property
    def max_packet_bytes(self) -> int:
        """The largest packet that both the link and the packet format allow, in bytes."""
        return int(min(self.mtu, MAX_BYTES))

    def compute_billed_bytes(self, size: int) -> int:
        """Return the bytes that the carrier bills for a packet of `size` bytes."""
        return math.ceil((size + self.overhead) / self.billing_unit) * self.billing_unit

    def _normalize_field(self, name: str) -> None:
        """Check a field's range, and store it as a built-in int or float."""
        value: Any = getattr(self, name)
        if value is None and getattr(LinkProfile, name) is None:
            return
        minimum, maximum, unit = _FIELD_RANGES[name]
        if not (is_number(value) and minimum <= value <= maximum):
            bounds = f"at least {minimum:g}"
            if maximum < math.inf:
                bounds = f"{minimum:g} to {maximum:g}"
            raise InputError(f"{name} must be a finite number, {bounds} {unit}, not {value!r}")
        object.__setattr__(self, name, int(value) if value == int(value) else float(value))

    def _fits_two_packets(self, total_airtime_s: float) -> bool:
        if not callable(self.airtime):
            return False
        airtime_s = self.airtime(self.max_packet_bytes + self.overhead)
        return is_number(airtime_s) and 0 < airtime_s <= total_airtime_s / 2


@dataclass(frozen=True)
class _LorawanRegion:
    """One band of the LoRaWAN Regional Parameters, at 125 kHz."""

    payload_bytes: dict[int, int]
    """The largest repeater-compatible application payload, by spreading factor."""
    duty_cycle: float | None


# Under a dwell time of 400 ms, SF10 carries 11 bytes, which is below `MIN_MTU`.
_DWELL_LIMITED_PAYLOAD_BYTES = {7: 222, 8: 125, 9: 53}
_LORAWAN_REGIONS = {
    "eu868": _LorawanRegion({7: 222, 8: 222, 9: 115, 10: 51, 11: 51, 12: 51}, duty_cycle=0.01),
    "us915": _LorawanRegion(_DWELL_LIMITED_PAYLOAD_BYTES, duty_cycle=None),
    "au915": _LorawanRegion(_DWELL_LIMITED_PAYLOAD_BYTES, duty_cycle=None),
    "as923": _LorawanRegion(_DWELL_LIMITED_PAYLOAD_BYTES, duty_cycle=0.01),
}
_LORAWAN_NAME = re.compile(
    rf"lorawan(?P<region>{'|'.join(_LORAWAN_REGIONS)})?(?:sf(?P<sf>\d\d?))?(?P<private>private)?"
)
_FAIR_USE_AIRTIME_S = 30  # The daily uplink limit of The Things Network.
# A class A device cannot transmit until its second receive window has closed. That window opens
# 6 s after an uplink on a network whose first receive delay is 5 s.
_CLASS_A_PACKET_RATE = 1 / 7


def _create_lorawan_profile(
    region_name: str, spreading_factor: int | None, private: bool = False
) -> LinkProfile:
    """Return a LoRaWAN profile. The default spreading factor is the region's highest."""
    region = _LORAWAN_REGIONS[region_name]
    max_spreading_factor = max(region.payload_bytes)
    if spreading_factor is None:
        spreading_factor = max_spreading_factor
    if spreading_factor not in region.payload_bytes:
        raise InputError(
            f"link must have sf7 to sf{max_spreading_factor} in {region_name}, "
            f"not sf{spreading_factor}"
        )
    return LinkProfile(
        mtu=region.payload_bytes[spreading_factor],
        packet_rate=None if region.duty_cycle else _CLASS_A_PACKET_RATE,
        heartbeat=3600,
        overhead=13,
        duty_cycle=region.duty_cycle,
        airtime=partial(
            compute_lora_airtime,
            spreading_factor=spreading_factor,
            bandwidth_hz=125e3,
            preamble_symbols=8,
        ),
        daily_airtime=None if private else _FAIR_USE_AIRTIME_S,
    )


PRESETS = {
    # A frame has at most 255 bytes: 16 of header, 8 of protobuf fields on the private port,
    # and 12 of public-key encryption in a direct message.
    "meshtastic": LinkProfile(
        mtu=219,
        heartbeat=300,
        batch=20,
        overhead=36,
        duty_cycle=0.1,
        airtime=partial(
            compute_lora_airtime, spreading_factor=11, bandwidth_hz=250e3, preamble_symbols=16
        ),
    ),
    "lorawan": _create_lorawan_profile("eu868", spreading_factor=12),
    "lorawan-sf9": _create_lorawan_profile("eu868", spreading_factor=9),
    "lorawan-sf7": _create_lorawan_profile("eu868", spreading_factor=7),
    "nb-iot": LinkProfile(mtu=512, packet_rate=1, heartbeat=300, batch=2, overhead=28),
    "iridium": LinkProfile(mtu=340, packet_rate=1 / 20, heartbeat=3600, batch=20, billing_unit=50),
}


def resolve_link_profile(link: str | LinkProfile | None, **options: Any) -> LinkProfile:
    """Return a preset or a profile, with the `options` that are not None.

    >>> resolve_link_profile("NB-IoT", heartbeat=60, mtu=None).heartbeat
    60
    >>> resolve_link_profile("lorawan-us915-sf9").mtu
    53
    """
    base = _find_preset(link) if isinstance(link, str) else (link or LinkProfile())
    if not isinstance(base, LinkProfile):
        raise InputError(
            f"link must be one of {', '.join(PRESETS)}, or "
            f"lorawan[-{'|-'.join(_LORAWAN_REGIONS)}][-sfN][-private], not {link!r}"
        )
    overrides = {name: value for name, value in options.items() if value is not None}
    profile = replace(base, **overrides)
    if link and profile.mtu > base.mtu:
        raise InputError(f"mtu must be at most {base.mtu} bytes on this link, not {profile.mtu}")
    return profile


def _find_preset(name: str) -> LinkProfile | None:
    name = _normalize_name(name)
    if match := _LORAWAN_NAME.fullmatch(name):
        return _create_lorawan_profile(
            match["region"] or "eu868",
            spreading_factor=int(match["sf"]) if match["sf"] else None,
            private=bool(match["private"]),
        )
    presets = {_normalize_name(key): preset for key, preset in PRESETS.items()}
    presets["iridiumsbd"] = presets["iridium"]
    return presets.get(name)


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
