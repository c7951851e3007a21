import numpy as np
import pytest

from semcam.imaging.boxes import compute_intersections, compute_iou
from semcam.imaging.masks import draw_semantic_map
from semcam.imaging.transforms import crop_and_resize, inpaint_image, resize


def test_boxes_overlapping_and_disjoint_have_exact_iou_and_intersections():
    boxes = [(0, 0, 2, 2), (1, 0, 3, 2), (5, 5, 6, 6)]
    assert [compute_iou(boxes[0], box) for box in boxes] == pytest.approx([1, 1 / 3, 0])
    assert compute_intersections(boxes[:2], boxes).tolist() == [[4, 2, 0], [2, 4, 0]]


def test_resize_one_axis_grows_averages_the_other():
    stripes = np.tile(np.array([0, 0, 0, 200], np.uint8), (2, 2))
    assert resize(stripes, (2, 4)).tolist() == [[50, 50]] * 4


def test_crop_and_resize_box_outside_image_replicates_the_border():
    image = np.array([[10, 20, 30, 40]], np.uint8)
    crop = crop_and_resize(image, np.array([-0.5, 0, 0.5, 1]), size=(4, 1))
    assert crop.tolist() == [[10, 10, 10, 20]]


def test_inpaint_image_zero_weight_takes_the_known_color():
    image = np.full((8, 8, 3), 200, np.uint8)
    image[:, 4:] = 0
    assert inpaint_image(image, weight=image[..., 0] > 0) == pytest.approx(200, abs=0.01)


def test_draw_semantic_map_box_past_the_border_is_clipped():
    soft_mask = np.full((4, 4), 255, np.uint8)
    semantic_map = draw_semantic_map([(np.array([0.5, -1, 2, 0.5]), soft_mask)], size=(4, 2))
    assert semantic_map.astype(int).tolist() == [[0, 0, 1, 1], [0, 0, 0, 0]]
