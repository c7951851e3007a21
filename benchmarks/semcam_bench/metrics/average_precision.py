"""Average precision (AP) of detections at box IoU 0.5, pooled over the object classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from semcam.imaging.boxes import compute_iou

_MATCH_IOU = 0.5


@dataclass(frozen=True)
class ObjectBox:
    """A ground-truth object or a detection.

    Attributes:
        box: The corners x0, y0, x1, y1.
        ignored: An ignored ground-truth object need not be detected, and a detection that matches
            it is not scored. An ignored detection is not a false positive if it matches nothing.
    """

    box: tuple[float, float, float, float]
    object_class: str
    score: float = 1.0
    ignored: bool = False


def compute_average_precision(
    ground_truth: Sequence[Sequence[ObjectBox]], detections: Sequence[Sequence[ObjectBox]]
) -> float:
    """Return the area under the interpolated precision-recall curve.

    Both arguments hold one sequence for each image. `ground_truth` must contain an object that
    is not ignored.

    >>> car = ObjectBox((0, 0, 1, 1), "vehicle")
    >>> compute_average_precision([[car], [car]], [[car], []])
    0.5
    """
    matches = [
        match
        for image_objects, image_detections in zip(ground_truth, detections, strict=True)
        for match in _match_detections(image_objects, image_detections)
    ]
    object_count = sum(not item.ignored for objects in ground_truth for item in objects)
    is_true_positive = np.array([is_match for _, is_match in sorted(matches, reverse=True)], bool)
    precision = np.cumsum(is_true_positive) / np.arange(1, len(matches) + 1)
    interpolated_precision = np.maximum.accumulate(precision[::-1])[::-1]
    return float(interpolated_precision[is_true_positive].sum() / object_count)


def _match_detections(
    objects: Sequence[ObjectBox], detections: Sequence[ObjectBox]
) -> Iterator[tuple[float, bool]]:
    """Yield the score of each scored detection in one image, and whether it is a true positive.

    In order of decreasing score, each detection takes the unmatched object of its class that has
    the highest IoU with it.
    """
    unmatched = list(objects)
    for detection in sorted(detections, key=lambda item: item.score, reverse=True):
        ious = [
            compute_iou(detection.box, item.box)
            if item.object_class == detection.object_class
            else 0
            for item in unmatched
        ]
        if max(ious, default=0) >= _MATCH_IOU:
            matched = unmatched.pop(int(np.argmax(ious)))
            if not matched.ignored:
                yield detection.score, True
        elif not detection.ignored:
            yield detection.score, False
