"""The data volume and energy of semcam and of video on a link. The radio is always modelled."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from semcam import LinkProfile, Sensor
from semcam.inference.loader import EngineLoader
from semcam.link.encryption import ENCRYPTION_OVERHEAD_BYTES
from semcam.link.profiles import PRESETS
from semcam.link.rate_limiter import RateLimiter
from semcam.sources import Frame
from semcam_bench.harness.looping import get_looped_image
from semcam_bench.harness.streams import UDP_OVERHEAD_BYTES, encode_stream
from semcam_bench.suite.energy import VIDEO_BASELINE, EnergyResults

LINKS = {"wifi": LinkProfile(mtu=1200, overhead=UDP_OVERHEAD_BYTES), **PRESETS}

_HOUR_S = 3600
_MONTH_S = 30 * 86400
_LEAD_IN_S = 10
_MIN_CLIP_DURATION_S = 24
# Assumed where the board has no power meter.
_IDLE_POWER_W = 5.0
_BUSY_CORE_POWER_W = 1.5


@dataclass(frozen=True)
class _RadioModel:
    """The assumed power of a transmitting radio, its wake-up time for each packet, and its rate."""

    power_w: float
    wake_up_s: float
    bitrate: float


_LORA_POWER_W = 0.15
_RADIO_MODELS = {
    "wifi": _RadioModel(power_w=1.0, wake_up_s=0.002, bitrate=10e6),
    "nb-iot": _RadioModel(power_w=0.7, wake_up_s=0.05, bitrate=60e3),
    "iridium": _RadioModel(power_w=1.0, wake_up_s=5, bitrate=math.inf),
}


@dataclass(frozen=True)
class LinkEstimate:
    """One sender's cost if the clip's activity continued day and night.

    Attributes:
        bitrate: Includes encryption and the link's headers.
        carried: Whether the traffic is within the link's rate limits. If not, there is no radio
            energy or battery life.
        computing_is: "measured" or "modelled".
    """

    sender: str
    bitrate: float
    carried: bool
    mb_a_month: float
    computing_j_an_hour: float
    computing_is: str
    radio_j_an_hour: float | None
    battery_days: float | None


@dataclass(frozen=True)
class _Traffic:
    """The sizes on the link of the packets that are sent in every `period_s`."""

    packet_sizes: list[int]
    period_s: float
    carried: bool


def fragment_messages(message_sizes: Iterable[int], link: LinkProfile) -> list[int]:
    """Return the size of each packet that the messages need, with encryption and link headers."""
    max_payload = link.max_packet_bytes - ENCRYPTION_OVERHEAD_BYTES
    return [
        min(size - offset, max_payload) + ENCRYPTION_OVERHEAD_BYTES + link.overhead
        for size in message_sizes
        for offset in range(0, size, max_payload)
    ]


def estimate_link_costs(
    frames: list[Frame],
    loader: EngineLoader,
    energy: EnergyResults,
    link_name: str,
    battery_wh: float,
) -> list[LinkEstimate]:
    """Return the estimates for semcam and for the video baseline, in that order."""
    link = LINKS[link_name]
    fps = (len(frames) - 1) / frames[-1].timestamp_s
    frames = _extend_clip(frames, fps)
    traffic_by_sender = {
        "semcam": _estimate_semcam_traffic(frames, loader, link),
        "video": _estimate_video_traffic(frames, link),
    }
    estimates = []
    for sender, traffic in traffic_by_sender.items():
        cost = energy.costs[sender]
        is_measured = "board" in energy.idle_watts
        if is_measured:
            computing_w = energy.idle_watts["board"] + cost.joules_above_idle["board"] * fps
        else:
            computing_w = _IDLE_POWER_W + _BUSY_CORE_POWER_W * cost.cpu_ms / 1000 * fps
        radio_j = sum(_estimate_packet_energy_j(link_name, size) for size in traffic.packet_sizes)
        radio_w = radio_j / traffic.period_s
        bytes_per_s = sum(traffic.packet_sizes) / traffic.period_s
        estimate = LinkEstimate(
            sender=sender,
            bitrate=8 * bytes_per_s,
            carried=traffic.carried,
            mb_a_month=bytes_per_s * _MONTH_S / 1e6,
            computing_j_an_hour=computing_w * _HOUR_S,
            computing_is="measured" if is_measured else "modelled",
            radio_j_an_hour=radio_w * _HOUR_S if traffic.carried else None,
            battery_days=battery_wh / (computing_w + radio_w) / 24 if traffic.carried else None,
        )
        estimates.append(estimate)
    return estimates


def _estimate_semcam_traffic(
    frames: list[Frame], loader: EngineLoader, link: LinkProfile
) -> _Traffic:
    """Return semcam's traffic, which its own rate limiter keeps within the link's limits."""
    if link.duty_cycle or link.batch > _LEAD_IN_S / 2:
        # A short clip yields too few packets on such a link, so assume that it is saturated.
        limits = RateLimiter(link).limits.values()
        period_s = max(limit.cost(link.max_packet_bytes) / limit.rate_per_s for limit in limits)
        return _Traffic([link.max_packet_bytes + link.overhead], period_s, carried=True)
    stream = encode_stream(frames, Sensor(models=loader, link=link, key=bytes(32)))
    packet_sizes = [
        len(packet) + link.overhead
        for timestamp_s, packets in stream
        if timestamp_s > _LEAD_IN_S
        for packet in packets
    ]
    return _Traffic(packet_sizes, frames[-1].timestamp_s - _LEAD_IN_S, carried=True)


def _estimate_video_traffic(frames: list[Frame], link: LinkProfile) -> _Traffic:
    batch_sizes = Counter[float]()
    for timestamp_s, packet in VIDEO_BASELINE.encode(frames):
        if timestamp_s > _LEAD_IN_S:
            batch_key = timestamp_s // link.batch if link.batch else timestamp_s
            batch_sizes[batch_key] += len(packet)
    packet_sizes = fragment_messages(batch_sizes.values(), link)
    period_s = frames[-1].timestamp_s - _LEAD_IN_S
    carried = all(
        sum(limit.cost(size - link.overhead) for size in packet_sizes)
        <= limit.rate_per_s * period_s
        for limit in RateLimiter(link).limits.values()
    )
    return _Traffic(packet_sizes, period_s, carried)


def _extend_clip(frames: list[Frame], fps: float) -> list[Frame]:
    """Loop a short clip, so that the initial background is not counted as steady traffic."""
    if frames[-1].timestamp_s >= _MIN_CLIP_DURATION_S:
        return frames
    images = [frame.image for frame in frames]
    frame_count = math.ceil(_MIN_CLIP_DURATION_S * fps)
    return [Frame(get_looped_image(images, index), index / fps) for index in range(frame_count)]


def _estimate_packet_energy_j(link_name: str, packet_size: int) -> float:
    compute_airtime_s = LINKS[link_name].airtime
    if compute_airtime_s:
        return _LORA_POWER_W * compute_airtime_s(packet_size)
    radio = _RADIO_MODELS[link_name]
    return radio.power_w * (radio.wake_up_s + 8 * packet_size / radio.bitrate)
