import numpy as np
import pytest

from semcam.imaging.masks import compute_change_degree
from semcam.perception.segmentation.external_mask import find_regions
from semcam.perception.segmentation.regions import (
    MAX_OBJECTS,
    find_connected_regions,
    split_region,
)


def test_change_degree_empty_or_disjoint_masks_is_zero_or_one():
    empty = np.zeros((2, 2), bool)
    left = np.array([[True, False], [True, False]])
    assert compute_change_degree(empty, empty) == compute_change_degree(left, left) == 0
    assert compute_change_degree(left, ~left) == compute_change_degree(left, empty) == 1


@pytest.mark.parametrize(("dtype", "value"), [(bool, True), (np.uint8, 255), (np.int64, 1)])
def test_find_regions_binary_mask_returns_connected_components(dtype, value):
    mask = np.zeros((10, 20), dtype)
    mask[1:4, 2:6] = mask[5:10, 10:20] = value
    boxes = [list(region.box) for region in find_regions(mask)]
    assert boxes == [[0.5, 0.5, 1, 1], [0.1, 0.1, 0.3, 0.4]]


def test_find_regions_instance_ids_separate_touching_and_join_disconnected_objects():
    labels = np.full((10, 20), -1, np.int64)
    labels[:, :4] = labels[:, 8:10] = 7
    labels[:, 4:8] = 2**40
    assert [list(region.box) for region in find_regions(labels)] == [
        [0, 0, 0.5, 1],
        [0.2, 0, 0.4, 1],
    ]


def test_find_regions_too_many_objects_keeps_largest():
    labels = np.arange(1, 2501).reshape(50, 50).repeat(2, 0).repeat(2, 1)
    labels[:10, :10] = 5
    regions = find_regions(labels)
    assert len(regions) == MAX_OBJECTS
    assert regions[0].mask.shape == (10, 10)


def test_find_regions_id_1_with_kind_is_one_object():
    labels = np.zeros((10, 20), np.int32)
    labels[:, :4] = labels[:, 8:12] = 1
    assert [region.kind for region in find_regions(labels, {1: "person"})] == ["person"]


def test_split_region_keeps_all_pixels_and_returns_none_for_empty_box():
    mask = np.zeros((40, 100), np.uint8)
    mask[10:30, 10:70] = 255
    boxes = [(0.1, 0.25, 0.3, 0.75), (0.3, 0.25, 0.7, 0.75), (0.8, 0, 1, 1)]
    *parts, empty_part = split_region(find_connected_regions(mask, 1)[0], boxes)
    assert [part.box for part in parts] == boxes[:2]
    assert empty_part is None
