"""Feeds one scene to many encoders in parallel, and scores each at its own receiver."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from semcam.channel import Radio
from semcam.encoder.config import EncoderConfig
from semcam.encoder.encoder import Encoder
from semcam.imaging.masks import draw_semantic_map
from semcam.imaging.transforms import get_size
from semcam.inference.loader import open_bundle
from semcam.perception.pipeline import Observation, Perception
from semcam.perception.tracking.track import TrackSnapshot
from semcam.stream.prediction import Predictor
from semcam.stream.reassembler import StreamReassembler
from semcam.stream.timeline import to_ticks
from semcam_bench.harness.scenes import attach_true_masks, read_frames, read_labels
from semcam_bench.metrics.masks import GroundTruthMask, MaskOverlap

_RADIO = Radio()


@dataclass(frozen=True)
class ObservedFrame:
    """Perception's output for one frame, which all trials share.

    Attributes:
        observation: None if the frame sampler skipped the frame.
        ground_truth: None during the lead-in.
    """

    timestamp_s: float
    observation: Observation[TrackSnapshot] | None
    ground_truth: GroundTruthMask | None


def observe_scene(scene: Path, use_true_masks: bool) -> Iterator[ObservedFrame]:
    """Run perception on `scene`, with its ground-truth masks or the built-in segmentation."""
    labels = read_labels(scene)
    frames = read_frames(scene)
    if use_true_masks:
        frames = attach_true_masks(frames, labels)
    perception = Perception(open_bundle().load_engine("segmenter"))
    for index, frame in enumerate(frames):
        ground_truth = GroundTruthMask.from_label(labels[index]) if index in labels else None
        observation = perception.process(frame.image, frame.timestamp_s, frame.mask)
        yield ObservedFrame(frame.timestamp_s, observation, ground_truth)


@dataclass(frozen=True)
class TrialResult:
    """A trial's quality and cost after the lead-in. Both powers are modelled.

    Attributes:
        radiated_w: The paper's Eq. 17, applied to the packets' bytes.
        drawn_w: The power drawn from the battery, with packet overhead and radio wake-ups.
    """

    iou: float
    bitrate: float
    packet_rate: float
    radiated_w: float
    drawn_w: float


class PolicyTrial:
    """One encoder configuration, and the receiver state that its packets produce.

    Args:
        gains_db: The channel gain at each frame, which is reported to the encoder. Default: 0 dB.
    """

    def __init__(self, config: EncoderConfig, gains_db: Iterable[float] = ()) -> None:
        self._encoder = Encoder(config, random.Random(0))
        self._gains_db = iter(gains_db)
        self._stream = StreamReassembler(Predictor(config.engines.predictor))
        self._overlap = MaskOverlap()
        self._scored_s = 0.0
        self._packet_sizes: list[int] = []
        self._radiated_j = 0.0
        self._drawn_j = 0.0

    def process_frame(self, frame: ObservedFrame, elapsed_s: float) -> None:
        """Encode and decode `frame`, and score it if it is labelled."""
        gain_db = next(self._gains_db, 0.0)
        self._encoder.advance(elapsed_s)
        self._encoder.report_snr(gain_db)
        if frame.observation is not None:
            self._encoder.observe(frame.observation)
        packets = self._encoder.encode(frame.timestamp_s)
        for packet in packets:
            self._stream.feed(packet)
        if frame.ground_truth is not None:
            self._scored_s += elapsed_s
            self._record_cost([len(packet) for packet in packets], gain_db)
            self._record_overlap(frame.timestamp_s, frame.ground_truth)

    def get_result(self) -> TrialResult:
        """Return the means over the labelled frames so far."""
        return TrialResult(
            iou=self._overlap.iou,
            bitrate=8 * sum(self._packet_sizes) / self._scored_s,
            packet_rate=len(self._packet_sizes) / self._scored_s,
            radiated_w=self._radiated_j / self._scored_s,
            drawn_w=self._drawn_j / self._scored_s,
        )

    def _record_cost(self, packet_sizes: list[int], gain_db: float) -> None:
        if packet_sizes:
            self._packet_sizes += packet_sizes
            self._radiated_j += _RADIO.radiated_j(8 * sum(packet_sizes), gain_db)
            self._drawn_j += _RADIO.drawn_j(packet_sizes, gain_db)

    def _record_overlap(self, timestamp_s: float, ground_truth: GroundTruthMask) -> None:
        tick = to_ticks(timestamp_s)
        epoch_state = self._stream.find_timeline(tick)
        objects = epoch_state[0].objects.predict_objects(tick) if epoch_state else []
        shapes = ((item.box, item.shape.to_mask()) for item in objects)
        mask = draw_semantic_map(shapes, get_size(ground_truth.foreground))
        self._overlap.update(mask, ground_truth)


def run_trials(frames: Iterable[ObservedFrame], trials: Iterable[PolicyTrial]) -> None:
    """Give each frame to every trial."""
    trials = list(trials)
    previous_s = None
    for frame in frames:
        elapsed_s = 0 if previous_s is None else frame.timestamp_s - previous_s
        for trial in trials:
            trial.process_frame(frame, elapsed_s)
        previous_s = frame.timestamp_s


def interpolate_min_cost(points: Sequence[tuple[float, float]], target_iou: float) -> float:
    """Return the lowest cost at which one point, or a mixture of two, reaches `target_iou`.

    Each point is an IoU and its cost. The result is NaN if no point reaches `target_iou`.

    >>> interpolate_min_cost([(0.5, 100), (0.6, 400), (0.7, 300)], 0.6)
    200.0
    """
    single_costs = [cost for iou, cost in points if iou >= target_iou]
    if not single_costs:
        return math.nan
    mixture_costs = [
        low_cost + (high_cost - low_cost) * (target_iou - low_iou) / (high_iou - low_iou)
        for low_iou, low_cost in points
        for high_iou, high_cost in points
        if low_iou <= target_iou < high_iou
    ]
    return round(min(mixture_costs + single_costs), 12)
