"""Encodes frames to packets, and delivers packets to a receiver over a simulated link."""

import random
from collections.abc import Iterable
from dataclasses import dataclass

from semcam import Sensor
from semcam.errors import InputError
from semcam.link.simulator import LinkModel, LinkSimulator
from semcam.sources import Frame
from semcam_runtime import Receiver
from semcam_runtime.playback.simulation import transmit_packets

Stream = list[tuple[float, list[bytes]]]
"""Each frame's timestamp in seconds, and the packets that the sensor returned for it."""

IDEAL_LINK = LinkModel()
UDP_OVERHEAD_BYTES = 28  # The IPv4 and UDP headers.


def encode_stream(frames: Iterable[Frame], sensor: Sensor) -> Stream:
    """Push each frame to `sensor`, with its mask if it has one."""
    return [(frame.timestamp_s, sensor.push(*frame)) for frame in frames]


@dataclass(frozen=True)
class StreamRates:
    """The size of a stream's lead-in, and its rates a second after the lead-in."""

    lead_in_bytes: int
    bitrate: float
    bitrate_with_udp: float
    packet_rate: float


def compute_rates(stream: Stream, lead_in_frames: int) -> StreamRates:
    """Return the rates of `stream` after its first `lead_in_frames` frames."""
    lead_in = stream[:lead_in_frames]
    scored = stream[lead_in_frames:]
    if len(scored) < 2:
        raise InputError(
            f"the video must have 2 frames after its lead-in of {lead_in_frames} frames, "
            f"got {len(stream)} frames in total"
        )
    sizes = [len(packet) for _, packets in scored for packet in packets]
    duration_s = scored[-1][0] - scored[0][0]
    return StreamRates(
        lead_in_bytes=sum(len(packet) for _, packets in lead_in for packet in packets),
        bitrate=8 * sum(sizes) / duration_s,
        bitrate_with_udp=8 * (sum(sizes) + UDP_OVERHEAD_BYTES * len(sizes)) / duration_s,
        packet_rate=len(sizes) / duration_s,
    )


class SimulatedConnection:
    """A simulated link that ends at `receiver`."""

    def __init__(
        self, receiver: Receiver, link_model: LinkModel = IDEAL_LINK, seed: int = 0
    ) -> None:
        self._receiver = receiver
        self._link = LinkSimulator(link_model, random.Random(seed))

    def transmit(self, packets: Iterable[bytes], timestamp_s: float, wait_s: float = 0) -> None:
        """Send `packets` at `timestamp_s`, and feed the receiver all that arrive in `wait_s`."""
        transmit_packets(packets, self._link, self._receiver, timestamp_s, wait_s)
