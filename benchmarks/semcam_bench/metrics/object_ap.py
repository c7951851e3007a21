"""Object AP: whether a detector still finds a video's moving objects after transmission."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from semcam.errors import InputError
from semcam.imaging.transforms import compute_color_distance, crop_and_resize, get_size, resize
from semcam.types import Array
from semcam_bench.metrics.average_precision import ObjectBox, compute_average_precision

_MIN_GROUND_TRUTH_SCORE = 0.8
_MIN_PIXEL_DIFFERENCE = 20
_MIN_CHANGED_FRACTION = 0.2
_MIN_NORMALIZED_AREA = 0.03**2


class ApEvaluator:
    """Scores received images against model-labelled ground truth.

    The ground truth is DETR's confident detections of people and vehicles in `source_images`.
    Small objects are ignored, as are those that match the median image, such as parked cars.
    """

    def __init__(self, source_images: Sequence[Array]) -> None:
        from semcam_export.teacher import Teacher  # Needs the label extra.

        self._teacher = Teacher()
        self._image_sizes = [get_size(image) for image in source_images]
        background = np.median(source_images, axis=0).astype(np.uint8)
        self._ground_truth = [self._label_image(image, background) for image in source_images]
        if all(item.ignored for objects in self._ground_truth for item in objects):
            raise InputError("the detector finds no moving person or vehicle in the video")

    def score_images(self, images: Sequence[Array]) -> float:
        """Return the AP of `images`, which correspond one to one to the source images."""
        detections = [
            self._detect_objects(resize(image, size, cv2.INTER_CUBIC))
            for image, size in zip(images, self._image_sizes, strict=True)
        ]
        return compute_average_precision(self._ground_truth, detections)

    def _detect_objects(self, image: Array) -> list[ObjectBox]:
        objects = []
        for detection in self._teacher.detect(image):
            x0, y0, x1, y1 = detection.box
            is_small = (x1 - x0) * (y1 - y0) < _MIN_NORMALIZED_AREA
            ignored = bool(is_small or detection.kind == "other")
            objects.append(ObjectBox((x0, y0, x1, y1), detection.kind, detection.score, ignored))
        return objects

    def _label_image(self, image: Array, background: Array) -> list[ObjectBox]:
        change_mask = (
            compute_color_distance(image, background) > _MIN_PIXEL_DIFFERENCE
        ) * np.uint8(255)
        objects = []
        for item in self._detect_objects(image):
            changed_fraction = (
                crop_and_resize(change_mask, np.array(item.box), (16, 16)).mean() / 255
            )
            is_static = changed_fraction <= _MIN_CHANGED_FRACTION
            if is_static or item.score < _MIN_GROUND_TRUTH_SCORE:
                item = replace(item, ignored=True)
            objects.append(item)
        return objects
