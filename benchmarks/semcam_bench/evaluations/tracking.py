"""MOTA and IDF1 at box IoU 0.5, by py-motmetrics, at the sensor and at the receiver."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import motmetrics
import numpy as np

from semcam import Sensor
from semcam.imaging.boxes import compute_iou
from semcam.imaging.transforms import get_size
from semcam.inference.loader import open_bundle
from semcam.perception.pipeline import Perception
from semcam.sources import Frame, open_source
from semcam_bench.harness.cvml import BoxesById, check_frame_count, read_tracks
from semcam_bench.harness.streams import SimulatedConnection
from semcam_runtime import Receiver

_MATCH_IOU = 0.5
_METRICS = ["mota", "idf1", "num_objects", "num_misses", "num_false_positives", "num_switches"]


def evaluate_video(video: Path, tracks_path: Path) -> dict[str, dict[str, float]]:
    """Score every frame of `video`, the first included, against the CVML file `tracks_path`."""
    ground_truth = read_tracks(tracks_path)
    return {
        "sensor": score_tracks(ground_truth, list(track_at_sensor(open_source(video)))),
        "receiver": score_tracks(ground_truth, list(track_at_receiver(open_source(video)))),
    }


def track_at_sensor(frames: Iterable[Frame]) -> Iterator[BoxesById]:
    """Yield the tracker's boxes for each frame, extrapolated where the frame sampler skips it."""
    perception = Perception(open_bundle().load_engine("segmenter"))
    observation = None
    observed_s = 0.0
    for frame in frames:
        new_observation = perception.process(frame.image, frame.timestamp_s, frame.mask)
        if new_observation is not None:
            observation = new_observation
            observed_s = frame.timestamp_s
        width, height = get_size(frame.image)
        boxes = {}
        for track in observation.tracks if observation else ():
            observed_box = track.box if track.unseen_s else track.whole.box
            displacement = np.multiply(track.velocity, frame.timestamp_s - observed_s)
            x0, y0, x1, y1 = np.add(observed_box, displacement)
            boxes[track.id] = (x0 * width, y0 * height, x1 * width, y1 * height)
        yield boxes


def track_at_receiver(frames: Iterable[Frame]) -> Iterator[BoxesById]:
    """Yield the receiver's boxes for each frame, from the packets sent up to that frame."""
    sensor = Sensor()
    receiver = Receiver()
    connection = SimulatedConnection(receiver)
    for frame in frames:
        connection.transmit(sensor.push(*frame), frame.timestamp_s)
        yield {item.id: item.box for item in receiver.objects(frame.timestamp_s)}


def score_tracks(
    ground_truth: list[BoxesById], predictions: Sequence[BoxesById]
) -> dict[str, float]:
    """Return MOTA, IDF1 and the error counts. Both arguments hold one entry for each frame."""
    check_frame_count(ground_truth, len(predictions))
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    for true_boxes, predicted_boxes in zip(ground_truth, predictions, strict=True):
        ious = np.array(
            [
                [compute_iou(true_box, predicted_box) for predicted_box in predicted_boxes.values()]
                for true_box in true_boxes.values()
            ]
        )
        distances = np.where(ious < _MATCH_IOU, np.nan, 1 - ious)
        accumulator.update(list(true_boxes), list(predicted_boxes), distances)
    table = motmetrics.metrics.create().compute(accumulator, metrics=_METRICS)
    return {name: table[name].iloc[0].item() for name in _METRICS}
