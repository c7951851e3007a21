"""Reading COCO directories, and the labels that the segmenter gets for stationary objects."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semcam import InputError
from semcam_export.data.augmentation.copy_paste import CopyPasteSampler
from semcam_export.data.coco import read_coco_cameras
from semcam_export.data.instance_codes import IGNORE_CODE, create_instance_code, get_class_name
from semcam_export.data.labelled_frames import LabelledFrame, LabelledScene

CATEGORIES = [{"id": 1, "name": "Bus"}, {"id": 2, "name": "kangaroo"}]


def write_coco_directory(directory, annotations, file_names=("a/0.png",), encoding="utf-8"):
    for name in file_names:
        path = directory / "images" / name.replace("\\", "/")
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), np.full((60, 80, 3), 100, np.uint8))
    images = [{"id": index, "file_name": name} for index, name in enumerate(file_names)]
    document = {"images": images, "annotations": annotations, "categories": CATEGORIES}
    (directory / "annotations.json").write_text(json.dumps(document), encoding)
    return directory


def create_annotation(x, y, width, height, **fields):
    polygon = [x, y, x + width, y, x + width, y + height, x, y + height]
    defaults = {"image_id": 0, "category_id": 1, "segmentation": [polygon]}
    return defaults | {"bbox": [x, y, width, height]} | fields


def test_read_coco_cameras_annotations_give_classes_and_ignored_regions(tmp_path):
    annotations = [
        create_annotation(5, 5, 10, 10),
        create_annotation(25, 5, 10, 10, category_id=2),
        create_annotation(45, 5, 10, 10, iscrowd=1, segmentation={"counts": [], "size": [60, 80]}),
        create_annotation(65, 5, 10, 10, segmentation=[]),
    ]
    write_coco_directory(tmp_path, annotations, encoding="utf-8-sig")
    ((frame,),) = read_coco_cameras(tmp_path)
    bus, unknown_class, crowd, box_only = frame.instance_codes[10, 10::20].tolist()
    assert [get_class_name(bus), get_class_name(unknown_class)] == ["bus", "other"]
    assert [crowd, box_only] == [IGNORE_CODE, IGNORE_CODE]
    assert not frame.instance_codes[20:].any()


def test_read_coco_cameras_subdirectories_are_separate_cameras(tmp_path):
    write_coco_directory(tmp_path, [], file_names=("a/0.png", "b\\0.png", "a/1.png"))
    assert [len(frames) for frames in read_coco_cameras(tmp_path)] == [2, 1]


def test_read_coco_cameras_missing_field_raises(tmp_path):
    write_coco_directory(tmp_path, [{"image_id": 0, "category_id": 1}])
    with pytest.raises(InputError, match="bbox"):
        list(read_coco_cameras(tmp_path))


@settings(max_examples=25)
@given(st.integers(0, 50), st.integers(0, 30), st.integers(4, 29), st.integers(4, 29))
def test_read_coco_cameras_rectangle_is_drawn_within_one_pixel(
    tmp_path_factory, x, y, width, height
):
    annotations = [create_annotation(x, y, width, height)]
    directory = write_coco_directory(tmp_path_factory.mktemp("coco"), annotations)
    ((frame,),) = read_coco_cameras(directory)
    actual = cv2.boundingRect(frame.foreground_mask.view(np.uint8))
    assert actual == pytest.approx((x, y, width, height), abs=1)


def test_copy_paste_sampler_parked_car_has_box_and_is_never_foreground():
    code = create_instance_code("car", 0)
    image = np.full((200, 200, 3), 100, np.uint8)
    image[80:120, 70:130] = 220
    instance_codes = np.zeros((200, 200), np.uint16)
    instance_codes[80:120, 70:130] = code
    frame = LabelledFrame(image, instance_codes, stationary_codes=frozenset([code]))
    sampler = CopyPasteSampler([LabelledScene.from_frames([frame] * 3)])
    rng = np.random.default_rng(0)
    samples = [sampler.create_sample(128, rng) for _ in range(30)]
    samples_with_car = [sample for sample in samples if code in sample.boxes]
    assert len(samples_with_car) > 10
    assert all(code in sample.stationary_codes for sample in samples_with_car)
