"""Color accuracy and temporal stability of the rendered objects.

An object is a connected component of the ground-truth mask. Its color in either image is the mean
over those pixels, so an object that is rendered with a position error includes some background.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from semcam import Sensor
from semcam.errors import InputError
from semcam.perception.segmentation.regions import find_connected_regions
from semcam.perception.tracking.tracker import Tracker
from semcam.types import Array
from semcam_bench.harness.scenes import estimate_fps, read_frames, read_labels
from semcam_bench.harness.streams import SimulatedConnection
from semcam_export.data.video import FOREGROUND_LABEL
from semcam_runtime import Receiver

_MIN_OBJECT_PIXELS = 50


class FramePair(NamedTuple):
    """A source frame and its rendering, each with its boolean object mask."""

    source: Array
    rendered: Array
    true_mask: Array
    rendered_mask: Array


def evaluate_scene(scene: Path, detail: str) -> dict[str, float]:
    """Score `scene` as sent at the `detail` level, with the built-in segmentation."""
    frame_interval_s = 1 / estimate_fps(read_frames(scene))
    return measure_appearance(_render_scene(scene, Sensor(detail=detail)), frame_interval_s)


def measure_appearance(pairs: Iterable[FramePair], frame_interval_s: float) -> dict[str, float]:
    """Return the median color error (CIE76 Delta E), and three measures of flicker.

    Each ratio is the rendering's change between consecutive frames over the source's.
    """
    tracker = Tracker()
    color_errors = []
    color_changes = []
    pixel_changes = []
    previous_pair = None
    previous_colors: dict[int, Array] = {}
    for pair in pairs:
        regions = find_connected_regions(pair.true_mask * np.uint8(255), _MIN_OBJECT_PIXELS)
        tracker.update(regions, frame_interval_s, is_external=True)
        colors = _compute_object_colors(pair, tracker)
        for track_id, lab in colors.items():
            color_errors.append(np.linalg.norm(lab[0] - lab[1]))
            if track_id in previous_colors:
                color_changes.append(np.linalg.norm(lab - previous_colors[track_id], axis=1))
        if previous_pair is not None:
            pixel_changes.append(_sum_pixel_changes(previous_pair, pair))
        previous_pair = pair
        previous_colors = colors
    if not color_changes:
        raise InputError("no labelled object was rendered in two consecutive frames")
    source_change, true_mask_change, rendered_mask_change = np.mean(color_changes, axis=0)
    source_pixel_change, rendered_pixel_change = np.sum(pixel_changes, axis=0)
    return {
        "median_delta_e": float(np.median(color_errors)),
        "color_change_ratio_in_true_mask": float(true_mask_change / source_change),
        "color_change_ratio_in_rendered_mask": float(rendered_mask_change / source_change),
        "pixel_change_ratio": float(rendered_pixel_change / source_pixel_change),
    }


def _compute_object_colors(pair: FramePair, tracker: Tracker) -> dict[int, Array]:
    """Return three mean CIELAB colors for each visible track, by track ID.

    They are of the source in the true mask, the rendering in the true mask, and the rendering in
    its own mask.
    """
    colors = {}
    for track in tracker.confirmed_tracks:
        window = track.region.window
        rendered_mask = pair.rendered_mask[window]
        if track.unseen_s or not rendered_mask.any():
            continue
        samples = [
            (pair.source, track.region.mask),
            (pair.rendered, track.region.mask),
            (pair.rendered, rendered_mask),
        ]
        means = [cv2.mean(image[window], mask.view(np.uint8))[:3] for image, mask in samples]
        colors[track.id] = cv2.cvtColor(np.array([means], np.float32) / 255, cv2.COLOR_BGR2Lab)[0]
    return colors


def _sum_pixel_changes(previous: FramePair, current: FramePair) -> tuple[int, int]:
    """Return the absolute change of the source and of the rendering, within both true masks."""
    mask = current.true_mask & previous.true_mask
    source_change = cv2.absdiff(current.source, previous.source)[mask].sum()
    rendered_change = cv2.absdiff(current.rendered, previous.rendered)[mask].sum()
    return int(source_change), int(rendered_change)


def _render_scene(scene: Path, sensor: Sensor) -> Iterator[FramePair]:
    labels = read_labels(scene)
    receiver = Receiver()
    connection = SimulatedConnection(receiver)
    for index, frame in enumerate(read_frames(scene)):
        connection.transmit(sensor.push(*frame), frame.timestamp_s)
        if index in labels and (rendered := receiver.render(frame.timestamp_s)):
            yield FramePair(
                frame.image, rendered.image, labels[index] == FOREGROUND_LABEL, rendered.mask
            )
