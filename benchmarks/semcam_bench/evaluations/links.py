"""Start-up time, idle cost and mask IoU under each link profile's rate limits."""

import math
import random
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from semcam import Sensor, ThresholdPolicy
from semcam.encoder.config import EncoderConfig, EncoderEngines
from semcam.encoder.encoder import Encoder
from semcam.imaging.transforms import get_size
from semcam.inference.loader import open_bundle
from semcam.link.profiles import PRESETS, LinkProfile, resolve_link_profile
from semcam.perception.pipeline import Perception
from semcam.types import Array
from semcam.wire.background_layers import get_layers
from semcam.wire.packet import parse_packet
from semcam.wire.records import Block
from semcam_bench.evaluations.quality import compute_mask_iou
from semcam_bench.harness.scenes import Labels, attach_true_masks, read_frames, read_labels
from semcam_bench.harness.streams import IDEAL_LINK, Stream, compute_rates, encode_stream

LINK_PROFILES = {
    "unlimited": LinkProfile(),
    "1,200 bit/s": LinkProfile(bitrate=1200),
    "500 bit/s, 51 bytes": LinkProfile(mtu=51, bitrate=500),
    **PRESETS,
    **{
        name: resolve_link_profile(name)
        for name in ("lorawan-sf7-private", "lorawan-sf9-private", "lorawan-private")
    },
}
_DAY_S = 86400
_MONTH_DAYS = 31
_IDLE_HEARTBEAT_COUNT = 48
_MIN_IDLE_DURATION_S = 7200
_START_UP_S = 60
_START_UP_FRAME_INTERVAL_S = 0.125
_IDLE_FRAME_INTERVAL_S = 1.0  # The lowest whole frame rate at which a sensor is not blind.


def evaluate_scene(scene: Path, idle_days: float | None = None) -> dict[str, dict[str, float]]:
    """Return the metrics of each link profile, idle on the first frame and busy on `scene`."""
    labels = read_labels(scene)
    first_image = next(read_frames(scene)).image
    return {
        name: measure_idle_link(link, first_image, idle_days)
        | measure_busy_link(link, scene, labels)
        for name, link in LINK_PROFILES.items()
    }


def measure_idle_link(
    link: LinkProfile, image: Array, days: float | None = None
) -> dict[str, float]:
    """Model a sensor that sees a static `image` with no objects.

    Args:
        days: The simulated period. The default is 48 heartbeats, and at least two hours.

    Returns:
        The time at which each background layer is complete (infinite if it never is), and the
        cost of the second half of the period, with the link's headers.
    """
    base_layer, enhancement_layer = get_layers(get_size(image))
    first_sent_s = np.full(enhancement_layer.stop, math.inf)
    if days is None:
        duration_s = max(_IDLE_HEARTBEAT_COUNT * link.heartbeat, _MIN_IDLE_DURATION_S)
    else:
        duration_s = days * _DAY_S
    second_half_bytes = 0
    for timestamp_s, packet in encode_idle_scene(link, image, create_idle_timestamps(duration_s)):
        if timestamp_s >= duration_s / 2:
            second_half_bytes += len(packet) + link.overhead
        for record in parse_packet(packet).records:
            if isinstance(record, Block):
                first_sent_s[record.index] = min(first_sent_s[record.index], timestamp_s)
    bytes_per_s = second_half_bytes / (duration_s / 2)
    return {
        "base_layer_s": float(first_sent_s[: base_layer.stop].max()),
        "enhancement_layer_s": float(first_sent_s.max()),
        "idle_bitrate": 8 * bytes_per_s,
        "idle_mb_per_month": bytes_per_s * _DAY_S * _MONTH_DAYS / 1e6,
    }


def create_idle_timestamps(duration_s: float) -> list[float]:
    """Return frame timestamps that are dense at first, to resolve the start-up times."""
    start_up = np.arange(0, _START_UP_S, _START_UP_FRAME_INTERVAL_S)
    idle = np.arange(_START_UP_S, duration_s, _IDLE_FRAME_INTERVAL_S)
    return [*start_up.tolist(), *idle.tolist()]


def encode_idle_scene(
    link: LinkProfile, image: Array, timestamps_s: Iterable[float]
) -> Iterator[tuple[float, bytes]]:
    """Yield the timestamped packets of a sensor that sees `image` at each of `timestamps_s`.

    Perception is most of the cost of a frame, and after the start-up its result is constant. From
    then on the encoder gets the last observation again. Without objects, the policy has no effect.
    """
    loader = open_bundle()
    perception = Perception(loader.load_engine("segmenter"))
    config = EncoderConfig(link=link, policy=ThresholdPolicy(), engines=EncoderEngines.load(loader))
    encoder = Encoder(config, random.Random(0))
    encoder.start_epoch()
    empty_mask = np.zeros(image.shape[:2], bool)
    observation = None
    previous_s = 0.0
    for timestamp_s in timestamps_s:
        encoder.advance(timestamp_s - previous_s)
        if timestamp_s < _START_UP_S:
            observation = perception.process(image, timestamp_s, empty_mask)
        if observation is not None:
            encoder.observe(observation)
        for packet in encoder.encode(timestamp_s):
            yield timestamp_s, packet
        previous_s = timestamp_s


def measure_busy_link(link: LinkProfile, scene: Path, labels: Labels) -> dict[str, float]:
    """Send `scene` with its ground-truth masks, and return the rates and the mask IoU.

    A link that batches is scored as a live viewer sees it: one batch behind the camera.
    """
    sensor = Sensor(link=link)
    stream = encode_stream(attach_true_masks(read_frames(scene), labels), sensor)
    rates = compute_rates(stream, lead_in_frames=min(labels))
    timestamps_s = [timestamp_s for timestamp_s, _ in stream]
    flush_s = timestamps_s[-1] + link.batch
    # Viewing one batch late is equivalent to each packet arriving one batch early.
    shifted_stream: Stream = [(timestamp_s, []) for timestamp_s in timestamps_s]
    for sent_s, packets in [*stream, (flush_s, sensor.tick(flush_s))]:
        index = min(bisect_left(timestamps_s, sent_s - link.batch), len(stream) - 1)
        shifted_stream[index][1].extend(packets)
    return {
        "bitrate": rates.bitrate,
        "packet_rate": rates.packet_rate,
        "iou": compute_mask_iou(shifted_stream, labels, IDEAL_LINK),
    }
