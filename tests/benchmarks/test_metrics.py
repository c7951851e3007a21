import math

import numpy as np
import pytest

from semcam_bench.metrics.average_precision import ObjectBox, compute_average_precision
from semcam_bench.metrics.masks import GroundTruthMask, MaskOverlap

CLASSES = ("person", "vehicle")


def generate_image(rng):
    """Return random ground truth and detections. Objects overlap in pairs that share `ignored`."""
    objects = []
    detections = []
    for cell in range(4):
        ignored = bool(rng.random() < 0.25)
        for _ in range(rng.integers(3)):
            box = np.array([100 * cell, 0, 100 * cell + 30, 30]) + rng.normal(0, 3, 4)
            objects.append(ObjectBox(tuple(box), rng.choice(CLASSES), ignored=ignored))
            for _ in range(rng.integers(4)):
                detection = ObjectBox(
                    box=tuple(box + rng.normal(0, 3, 4)),
                    object_class=rng.choice(CLASSES),
                    score=rng.random(),
                    ignored=bool(rng.random() < 0.2),
                )
                detections.append(detection)
    return objects, detections


def build_coco_dataset(images):
    """Give each class its own COCO image, so that one category pools the classes."""
    from pycocotools.coco import COCO

    annotations = []
    for image_index, items in enumerate(images):
        for item in items:
            x0, y0, x1, y1 = item.box
            annotation = {
                "id": len(annotations) + 1,
                "image_id": len(CLASSES) * image_index + CLASSES.index(item.object_class),
                "category_id": 1,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "score": item.score,
                "area": 0 if item.ignored else 1,  # COCO ignores what is outside its area range.
                "iscrowd": 0,
            }
            annotations.append(annotation)
    dataset = COCO()
    dataset.dataset = {
        "images": [{"id": index} for index in range(len(CLASSES) * len(images))],
        "categories": [{"id": 1}],
        "annotations": annotations,
    }
    dataset.createIndex()
    return dataset


def compute_coco_ap(ground_truth, detections):
    from pycocotools.cocoeval import COCOeval

    evaluator = COCOeval(build_coco_dataset(ground_truth), build_coco_dataset(detections), "bbox")
    object_count = sum(not item.ignored for objects in ground_truth for item in objects)
    evaluator.params.iouThrs = np.array([0.5])
    # One recall threshold for each object gives the exact area, not a 101-point estimate.
    evaluator.params.recThrs = (np.arange(object_count) + 0.5) / object_count
    evaluator.params.areaRng = [[0.5, 2]]
    evaluator.params.maxDets = [100]
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"].mean()


@pytest.mark.parametrize("seed", range(10))
def test_average_precision_random_detections_equals_pycocotools(seed):
    pytest.importorskip("pycocotools", reason="the reference needs the bench extra")
    rng = np.random.default_rng(seed)
    ground_truth, detections = zip(*(generate_image(rng) for _ in range(12)), strict=True)
    expected = compute_coco_ap(ground_truth, detections)
    assert 0.1 < expected < 0.9
    assert compute_average_precision(ground_truth, detections) == pytest.approx(expected)


def test_average_precision_false_positive_between_matches_is_interpolated():
    objects = [ObjectBox((index, 0, index + 1, 1), "person") for index in range(4)]
    detections = [
        ObjectBox(objects[0].box, "person", score=0.9),
        ObjectBox(objects[1].box, "vehicle", score=0.8),
        ObjectBox(objects[2].box, "person", score=0.7),
    ]
    assert compute_average_precision([objects], [detections]) == pytest.approx((1 + 2 / 3) / 4)


def test_average_precision_no_detections_is_zero():
    assert compute_average_precision([[ObjectBox((0, 0, 1, 1), "person")]], [[]]) == 0


def test_average_precision_detection_closer_to_ignored_object_is_not_scored():
    """COCO would match it to the moving car. PASCAL VOC also takes the highest IoU."""
    moving = ObjectBox((0, 0, 10, 10), "vehicle")
    parked = ObjectBox((2, 0, 12, 10), "vehicle", ignored=True)
    assert compute_average_precision([[moving, parked]], [[ObjectBox(parked.box, "vehicle")]]) == 0


def test_mask_overlap_cdnet_labels_sums_scored_pixels_over_frames():
    ground_truth = GroundTruthMask.from_label(np.array([255, 255, 50, 0, 85, 170]))
    overlap = MaskOverlap()
    assert math.isnan(overlap.iou)
    overlap.update(np.ones(6, bool), ground_truth)  # 2 true positives and 2 false positives.
    overlap.update(None, ground_truth)  # 2 false negatives.
    assert overlap.iou == pytest.approx(2 / 6)
    assert overlap.f_measure == pytest.approx(0.5)


def test_score_tracks_miss_false_positive_and_id_switch_each_cost_one_error():
    pytest.importorskip("motmetrics", reason="MOTA needs the bench extra")
    from semcam_bench.evaluations.tracking import score_tracks

    box = (0, 0, 10, 10)
    predictions = [{1: box}, {}, {1: box, 3: (6, 0, 16, 10)}, *[{2: box}] * 7]
    assert score_tracks([{9: box}] * 10, predictions) == {
        "mota": pytest.approx(0.7),
        "idf1": pytest.approx(0.7),
        "num_objects": 10,
        "num_misses": 1,
        "num_false_positives": 1,
        "num_switches": 1,
    }
