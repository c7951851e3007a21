"""Ignore zones and privacy zones."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semcam import InputError, Segmenter, Sensor
from semcam.cli.sensor_options import parse_zones
from semcam.perception.zone_mask import ZoneMask
from semcam.sources.synthetic import Street
from support.streams import (
    EMPTY_STREET,
    collect_packets,
    compute_mean_difference,
    create_receiver,
    encode_frames,
)
from support.synthetic_scenes import shift_image

LOWER_HALF = (0, 0.5, 1, 1)
coordinates = st.floats(0, 1)


@pytest.mark.parametrize("use_external_mask", [False, True])
@pytest.mark.parametrize("size", [(320, 240), (1501, 901)])
def test_sensor_privacy_zone_content_does_not_change_packets(size, use_external_mask):
    width, height = size
    private_area = np.s_[
        int(0.4 * height) : int(0.9 * height) + 1, int(0.3 * width) : int(0.6 * width) + 1
    ]

    def generate_frames(seed):
        rng = np.random.default_rng(seed)
        for index, frame in enumerate(Street(size, seconds=4, fps=8)):
            image = shift_image(frame.image, index % 3, 0)
            image[private_area] = rng.integers(0, 256, image[private_area].shape)
            frame.mask[private_area] = rng.integers(0, 9)
            yield frame._replace(image=image, mask=frame.mask if use_external_mask else None)

    first, second = (
        encode_frames(generate_frames(seed), Sensor(privacy=[(0.3, 0.4, 0.6, 0.9)], seed=0))
        for seed in (1, 2)
    )
    assert first == second
    scene = create_receiver(collect_packets(first)).render(3.8)
    assert scene.objects
    assert np.median(scene.image[private_area]) == pytest.approx(128, abs=6)


def test_sensor_privacy_zone_does_not_modify_input_frame():
    frame = EMPTY_STREET.copy()
    Sensor(privacy=[LOWER_HALF]).push(frame, 0)
    assert np.array_equal(frame, EMPTY_STREET)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(coordinates, coordinates), min_size=3, max_size=3),
    st.integers(8, 90),
    st.integers(8, 90),
)
def test_zone_mask_any_triangle_covers_every_touched_pixel(corners, width, height):
    try:
        zone_mask = ZoneMask([], [corners, corners])
    except InputError:  # the corners lie on a line
        return
    zone_mask.set_image_size((width, height))
    inside = np.random.default_rng(0).dirichlet((0.2, 0.2, 0.2), 500) @ np.array(corners)
    x, y = np.minimum(inside * (width, height), (width - 1, height - 1)).astype(int).T
    assert (zone_mask.apply_privacy_mask(np.zeros((height, width, 3), np.uint8))[y, x] == 128).all()


@pytest.mark.parametrize("use_external_mask", [False, True])
def test_sensor_ignore_zone_drops_objects_and_keeps_background(street, use_external_mask):
    frames = [frame if use_external_mask else frame._replace(mask=None) for frame in street[:250]]
    receiver = create_receiver(
        collect_packets(encode_frames(frames, Sensor(ignore=[LOWER_HALF], seed=0)))
    )
    boxes = [item.box for frame in frames for item in receiver.objects(frame.timestamp_s)]
    assert 100 < max(box[3] for box in boxes) < 125
    assert compute_mean_difference(receiver.render(9.9).image[120:], EMPTY_STREET[120:]) < 6


def test_segmenter_ignore_polygon_excludes_its_pixels(street):
    corners = [(0, 0), (1, 1), (0, 1)]
    segmenter = Segmenter(ignore=[corners], sensing_rate=3)
    foreground = np.any([segmenter.apply(frame.image) for frame in street[:150]], 0)
    zone = cv2.fillPoly(np.zeros((240, 320), np.uint8), [np.array(corners) * (319, 239)], (1,))
    assert foreground.any()
    assert not foreground[zone > 0].any()


@pytest.mark.parametrize(
    ("zones", "cause"),
    [
        ([(10, 10, 200, 100)], "not pixels"),
        ([(0.5, 0.5, 0.2, 0.2)], "x0 < x1"),
        ([(0, 0, float("nan"), 1)], "from 0 to 1"),
        ((0, 0, 1, 1), "each zone"),
        ([[(0, 0), (1, 1)]], "three or more"),
        ([[(0, 0), (1, 0), (0, 1), (1, 1)]], "corners in order"),
        ([[(0, 0), (0.5, 0.5), (1, 1)]], "no area"),
        ("0,0,1,1", "a list"),
    ],
)
def test_sensor_invalid_zone_raises_error_naming_option(zones, cause):
    with pytest.raises(InputError, match=cause) as error:
        Sensor(privacy=zones)
    assert "privacy" in str(error.value)


@given(
    st.lists(st.tuples(coordinates, coordinates), min_size=2),
    st.sampled_from([",", ", ", " ", ";"]),
)
def test_parse_zones_formatted_corners_round_trip(corners, separator):
    numbers = [number for corner in corners for number in corner]
    (zone,) = parse_zones([separator.join(map(str, numbers))], "--privacy")
    assert np.ravel(zone).tolist() == numbers
    assert np.shape(zone) == ((4,) if len(corners) == 2 else (len(corners), 2))


@given(st.text() | st.text("0123456789.,-e na"))
def test_parse_zones_any_text_returns_zone_or_raises_input_error(text):
    try:
        zones = parse_zones([text], "--ignore")
    except InputError as error:
        zones = str(error)
    assert "--ignore" in zones or np.size(zones) >= 4
