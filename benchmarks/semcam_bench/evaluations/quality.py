"""Bit rate and mask IoU on a labelled scene, over an ideal link and a lossy one."""

import statistics
from dataclasses import asdict
from pathlib import Path

from semcam import Sensor
from semcam.link.simulator import LinkModel
from semcam_bench.harness.scenes import Labels, read_frames, read_labels
from semcam_bench.harness.streams import (
    IDEAL_LINK,
    SimulatedConnection,
    Stream,
    compute_rates,
    encode_stream,
)
from semcam_bench.metrics.masks import GroundTruthMask, MaskOverlap
from semcam_runtime import Receiver

LOSSY_LINK = LinkModel(loss=0.2, duplicate_probability=0.1, jitter_s=0.3)
"""Loses, duplicates and reorders packets."""


def evaluate_scene(scene: Path, seed_count: int = 5) -> dict[str, float]:
    """Return the rates and the mask IoU. A lossy link's IoU is the mean of `seed_count` runs."""
    labels = read_labels(scene)
    stream = encode_stream(read_frames(scene), Sensor())

    def compute_lossy_iou(playout_delay_s: float) -> float:
        return statistics.fmean(
            compute_mask_iou(stream, labels, LOSSY_LINK, seed, playout_delay_s)
            for seed in range(seed_count)
        )

    return {
        **asdict(compute_rates(stream, lead_in_frames=min(labels))),
        "iou": compute_mask_iou(stream, labels, IDEAL_LINK),
        "lossy_iou": compute_lossy_iou(playout_delay_s=LOSSY_LINK.jitter_s),
        "lossy_iou_without_playout_delay": compute_lossy_iou(playout_delay_s=0),
    }


def compute_mask_iou(
    stream: Stream,
    labels: Labels,
    link_model: LinkModel,
    seed: int = 0,
    playout_delay_s: float = 0,
) -> float:
    """Return the IoU of the receiver's masks over the labelled frames.

    Each frame is rendered from the packets that were sent up to its timestamp and have arrived
    `playout_delay_s` later.
    """
    receiver = Receiver()
    connection = SimulatedConnection(receiver, link_model, seed)
    overlap = MaskOverlap()
    for index, (timestamp_s, packets) in enumerate(stream):
        connection.transmit(packets, timestamp_s, wait_s=playout_delay_s)
        if index in labels:
            rendered = receiver.render(timestamp_s)
            mask = None if rendered is None else rendered.mask
            overlap.update(mask, GroundTruthMask.from_label(labels[index]))
    return overlap.iou
