"""Object AP against bit rate for semcam, video codecs and JPEG snapshots."""

import itertools
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from semcam import Sensor
from semcam.errors import InputError
from semcam.imaging.transforms import compute_downscaled_size, get_size, resize
from semcam.inference.loader import EngineLoader
from semcam.sources import Frame, Source
from semcam.types import Array
from semcam_bench.baselines.knn_subtractor import KnnSubtractor
from semcam_bench.baselines.video_codecs import CodecConfig, TimedPacket
from semcam_bench.harness.streams import SimulatedConnection
from semcam_bench.metrics.object_ap import ApEvaluator
from semcam_bench.suite.link_budget import LINKS, fragment_messages
from semcam_runtime import Receiver, Sampler

_SENSOR_OPTIONS: tuple[dict[str, Any], ...] = (
    {"detail": "outline", "fidelity": 0.4},
    {"detail": "outline"},
    {"fidelity": 0.4},
    {},
    {"detail": "rich"},
    {"detail": "rich", "fidelity": 3},
)
_CRFS = {"x264": (35, 40, 45), "x265": (37, 42, 47), "SVT-AV1": (53, 58, 63)}
_SCALES_AND_FRAME_RATES = ((1, 5), (1, 10), (0.7, 6), (0.5, 15))
_SNAPSHOT_INTERVALS_S = (1, 0.2)
_JPEG_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 20, cv2.IMWRITE_JPEG_OPTIMIZE, 1)
_MIN_MOTION_FRACTION = 0.002
_TIMESTAMP_TOLERANCE_S = 0.001
_MAX_DURATION_S = 60
_MAX_PIXELS = 1280 * 720


@dataclass(frozen=True)
class RatePoint:
    """One operating point of a sender, measured after the lead-in.

    Attributes:
        bitrate: The payload's bit rate.
        link_bitrates: The bit rate with encryption and headers, by link name.
    """

    sender: str
    setting: str
    object_ap: float
    bitrate: float
    link_bitrates: dict[str, float]

    def get_bitrate(self, link_name: str | None) -> float:
        """Return the bit rate on a link, or the payload's if `link_name` is None."""
        return self.link_bitrates[link_name] if link_name else self.bitrate


def find_pareto_front(
    points: Sequence[RatePoint], link_name: str | None = None
) -> Iterator[RatePoint]:
    """Yield the points whose AP exceeds that of every cheaper point of the same sender."""
    for _, sender_points in itertools.groupby(points, lambda point: point.sender):
        best_ap = -1.0
        for point in sorted(sender_points, key=lambda point: point.get_bitrate(link_name)):
            if point.object_ap > best_ap:
                best_ap = point.object_ap
                yield point


class RateDistortionBenchmark:
    """Scores senders on the first minute of `source`, at up to 720p.

    Nothing in the first `lead_in_s` seconds is scored or counted.
    """

    def __init__(self, source: Source, lead_in_s: float, scored_frame_count: int = 32) -> None:
        frames = itertools.takewhile(lambda frame: frame.timestamp_s < _MAX_DURATION_S, source)
        self._frames = [
            Frame(resize(image, compute_downscaled_size(get_size(image), _MAX_PIXELS)), timestamp_s)
            for image, timestamp_s, _ in frames
        ]
        self._lead_in_s = lead_in_s
        self._duration_s = self._frames[-1].timestamp_s - lead_in_s
        if not self._duration_s >= 1:
            raise InputError(
                f"--lead-in must end at least 1 s before the clip does, at "
                f"{self._frames[-1].timestamp_s:g} s, got {lead_in_s:g}"
            )
        candidates = [frame for frame in self._frames if frame.timestamp_s > lead_in_s]
        # A regular stride could alias with a codec's frame rate.
        indices = np.random.default_rng(0).permutation(len(candidates))[:scored_frame_count]
        scored_frames = [candidates[index] for index in sorted(indices)]
        self._scored_timestamps_s = [frame.timestamp_s for frame in scored_frames]
        self._evaluator = ApEvaluator([frame.image for frame in scored_frames])

    def measure_points(self, loader: EngineLoader) -> Iterator[RatePoint]:
        """Yield every operating point, grouped by sender."""
        for options in _SENSOR_OPTIONS:
            yield self.measure_semcam(loader, options)
        for codec, crfs in _CRFS.items():
            for (scale, fps), crf in itertools.product(_SCALES_AND_FRAME_RATES, crfs):
                yield self.measure_codec(CodecConfig(codec, scale, fps, crf))
        for interval_s in _SNAPSHOT_INTERVALS_S:
            yield self.measure_snapshots(interval_s)

    def measure_semcam(
        self,
        loader: EngineLoader,
        sensor_options: Mapping[str, Any],
        sampler: Sampler | None = None,
    ) -> RatePoint:
        """Score a `Sensor` with the keyword arguments `sensor_options`."""
        sensor = Sensor(models=loader, **sensor_options)
        receiver = Receiver(models=loader, sampler=sampler)
        connection = SimulatedConnection(receiver)
        timed_packets = []
        images = []
        for image, timestamp_s, _ in self._frames:
            packets = sensor.push(image, timestamp_s)
            connection.transmit(packets, timestamp_s)
            timed_packets += [(timestamp_s, packet) for packet in packets]
            if timestamp_s in self._scored_timestamps_s:
                scene = receiver.render(timestamp_s)
                images.append(scene.image if scene else np.zeros_like(image))
        setting = ", ".join(f"{name} {value}" for name, value in sensor_options.items())
        return self._score_point("semcam", setting or "default", timed_packets, images)

    def measure_codec(self, config: CodecConfig) -> RatePoint:
        """Score one video codec configuration."""
        packets = config.encode(self._frames)
        displayed_indices = self._find_displayed_indices(packets)
        decoded = {
            index: frame.to_ndarray(format="bgr24")
            for index, frame in enumerate(config.decode(packets))
            if index in displayed_indices
        }
        images = [decoded[index] for index in displayed_indices]
        return self._score_point(config.codec, str(config), packets, images)

    def measure_snapshots(self, interval_s: float) -> RatePoint:
        """Score a camera that sends a JPEG on motion, at most once every `interval_s`."""
        subtractor = KnnSubtractor()
        snapshots: list[TimedPacket] = []
        for image, timestamp_s, _ in self._frames:
            has_motion = subtractor.apply(image).mean() > 255 * _MIN_MOTION_FRACTION
            if snapshots:
                elapsed_s = timestamp_s - snapshots[-1][0]
                if not has_motion or elapsed_s < interval_s - _TIMESTAMP_TOLERANCE_S:
                    continue
            snapshots.append((timestamp_s, cv2.imencode(".jpg", image, _JPEG_OPTIONS)[1].tobytes()))
        images = [
            np.asarray(cv2.imdecode(np.frombuffer(snapshots[index][1], np.uint8), cv2.IMREAD_COLOR))
            for index in self._find_displayed_indices(snapshots)
        ]
        return self._score_point("JPEG on motion", f"every {interval_s:g} s", snapshots, images)

    def _score_point(
        self, sender: str, setting: str, packets: Sequence[TimedPacket], images: Sequence[Array]
    ) -> RatePoint:
        sizes = [len(payload) for timestamp_s, payload in packets if timestamp_s > self._lead_in_s]
        return RatePoint(
            sender=sender,
            setting=setting,
            object_ap=self._evaluator.score_images(images),
            bitrate=8 * sum(sizes) / self._duration_s,
            link_bitrates={
                name: 8 * sum(fragment_messages(sizes, link)) / self._duration_s
                for name, link in LINKS.items()
            },
        )

    def _find_displayed_indices(self, packets: Sequence[TimedPacket]) -> list[int]:
        """Return the index of the latest of `packets` at each scored timestamp."""
        timestamps_s = [timestamp_s for timestamp_s, _ in packets]
        return [bisect_right(timestamps_s, scored_s) - 1 for scored_s in self._scored_timestamps_s]
