"""Live mask IoU over a link that delays each packet by 2 to 10 s, and over an ideal link.

Each rendered frame is scored against the label of the timestamp that it shows.
"""

from pathlib import Path

from semcam import Sensor
from semcam.link.simulator import LinkModel
from semcam_bench.harness.command import Results
from semcam_bench.harness.scenes import Labels, read_frames, read_labels
from semcam_bench.harness.streams import IDEAL_LINK, SimulatedConnection, Stream, encode_stream
from semcam_bench.metrics.masks import GroundTruthMask, MaskOverlap
from semcam_runtime import Receiver

JITTER_LINK = LinkModel(delay_s=2, jitter_s=8)
_SEED_COUNT = 5


def evaluate_scene(scene: Path) -> Results:
    """Return the live playback metrics of the ideal link, and of five seeds of `JITTER_LINK`."""
    labels = read_labels(scene)
    stream = encode_stream(read_frames(scene), Sensor())
    results = {"ideal link": _score_live_playback(stream, labels, IDEAL_LINK, seed=0)}
    for seed in range(_SEED_COUNT):
        results[f"jitter, seed {seed}"] = _score_live_playback(stream, labels, JITTER_LINK, seed)
    return results


def _score_live_playback(
    stream: Stream, labels: Labels, link_model: LinkModel, seed: int
) -> dict[str, float]:
    receiver = Receiver()
    connection = SimulatedConnection(receiver, link_model, seed)
    frame_interval_s = stream[1][0] - stream[0][0]
    overlap = MaskOverlap()
    lost_frames = 0
    for now_s, packets in stream:
        connection.transmit(packets, now_s)
        rendered = receiver.render(now=now_s)
        if rendered is None:
            continue
        if rendered.status == "lost":
            lost_frames += 1
        index = round(rendered.timestamp / frame_interval_s)
        if index in labels:
            overlap.update(rendered.mask, GroundTruthMask.from_label(labels[index]))
    return {"iou": overlap.iou, "playout_delay_s": receiver.delay_s, "lost_frames": lost_frames}
