"""Privacy zones follow the scene when the camera moves, and hide everything if they cannot."""

import cv2
import msgspec
import numpy as np
import pytest

from semcam import Sensor
from semcam.perception.state import decode_image
from semcam.perception.zone_mask import ZoneMask
from semcam.sensor_state import SensorState
from semcam.sources import Frame
from semcam.wire.records import Motion
from semcam_runtime import Receiver
from support.streams import (
    EMPTY_STREET,
    collect_packets,
    collect_records,
    create_receiver,
    create_timestamps,
    encode_frames,
)
from support.synthetic_scenes import shift_image, simulate_infrared

ZONE = (0.5, 0.3, 0.75, 0.6)
PRIVATE_AREA = np.s_[72:144, 160:240]
SCENE = EMPTY_STREET.copy()
SCENE[PRIVATE_AREA] = (255, 0, 255)
NUDGED_SCENE = shift_image(SCENE, 32, 0)


def count_private_pixels(image):
    blue, green, red = cv2.split(image.astype(np.int16))
    return np.count_nonzero(np.minimum(blue, red) - green > 120)


def create_frames(image, start_s, duration_s, mask=None):
    return [Frame(image, time_s, mask) for time_s in create_timestamps(duration_s, 4, start_s)]


def mask_after_motion(first_image, second_image, zone=ZONE):
    zone_mask = ZoneMask([], [zone])
    zone_mask.set_image_size((320, 240))
    zone_mask.align(first_image, 0)
    zone_mask.align(second_image, 0.1)
    return zone_mask.is_aligned, zone_mask.apply_privacy_mask(second_image)


@pytest.mark.parametrize(
    ("shift", "degrees", "zoom"),
    [((10, -7), 0, 1), ((32, 0), 0, 1), ((-80, 20), 0, 1), ((5, 5), 6, 1), ((0, 0), 0, 1.25)],
)
def test_zone_mask_camera_moves_hides_the_private_area_and_little_else(shift, degrees, zoom):
    matrix = cv2.getRotationMatrix2D((160, 120), degrees, zoom)
    matrix[:, 2] += shift
    moved = cv2.warpAffine(SCENE, matrix, (320, 240), borderMode=cv2.BORDER_REFLECT)
    is_aligned, masked_image = mask_after_motion(SCENE, moved)
    assert is_aligned
    assert count_private_pixels(masked_image) == 0
    assert np.mean((masked_image == moved).all(2)) > 0.7


def test_zone_mask_zone_at_the_border_continues_beyond_it():
    _, masked_image = mask_after_motion(
        EMPTY_STREET, shift_image(EMPTY_STREET, -32, 0), (0.95, 0.3, 1, 0.6)
    )
    assert (masked_image[72:144, 272:] == 128).all()


def test_zone_mask_infrared_switch_keeps_the_zone_in_position():
    is_aligned, masked_image = mask_after_motion(EMPTY_STREET, simulate_infrared(EMPTY_STREET))
    assert is_aligned
    assert np.array_equal(masked_image[:, :150], simulate_infrared(EMPTY_STREET)[:, :150])


@pytest.mark.parametrize("mask", [None, np.zeros((240, 320), bool)])
def test_sensor_nudged_camera_sends_no_private_background(mask):
    frames = create_frames(SCENE, 0, 3, mask) + create_frames(NUDGED_SCENE, 3, 20, mask)
    sensor = Sensor(privacy=[ZONE], seed=0)
    scene = create_receiver(collect_packets(encode_frames(frames, sensor))).render(22.5)
    assert scene.status == "live"
    assert count_private_pixels(scene.image) == 0
    background = decode_image(SensorState.from_bytes(sensor.state()).perception.view.background)
    assert np.median(background[80:136, 245:270]) == pytest.approx(128, abs=6)


def test_sensor_shaking_camera_sends_no_private_pixels_and_no_objects():
    offsets = np.random.default_rng(0).uniform(-10, 10, (40, 2))
    frames = create_frames(SCENE, 0, 2)
    frames += [Frame(shift_image(SCENE, *offset), 2 + i / 8) for i, offset in enumerate(offsets)]
    packets = collect_packets(encode_frames(frames, Sensor(privacy=[ZONE], seed=0)))
    assert count_private_pixels(create_receiver(packets).render(6.8).image) == 0
    assert collect_records(packets, Motion) == []


def test_sensor_nudged_camera_drops_external_objects_in_the_private_area():
    mask = np.zeros((240, 320), bool)
    mask[90:130, 250:270] = True
    frames = create_frames(SCENE, 0, 1, np.zeros_like(mask)) + create_frames(
        NUDGED_SCENE, 1, 2, mask
    )
    packets = collect_packets(encode_frames(frames, Sensor(privacy=[ZONE], seed=0)))
    assert collect_records(packets, Motion) == []


def test_sensor_photo_of_a_skipped_frame_after_a_nudge_has_no_private_pixels():
    sensor = Sensor(privacy=[ZONE], photos=True, sensing_rate=0.01, seed=0)
    receiver = Receiver()
    sensor.push(SCENE, 0)
    sensor.feed(receiver.downlink(receiver.photo_request()))
    for packet in collect_packets(encode_frames(create_frames(NUDGED_SCENE, 0.25, 30), sensor)):
        receiver.feed(packet)
    photo = cv2.imdecode(np.frombuffer(receiver.photo.jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert count_private_pixels(photo) == 0
    assert photo.std() > 10


@pytest.mark.parametrize("has_registration", [True, False])
def test_sensor_nudged_while_off_restores_the_zone_in_the_scene(has_registration):
    sensor = Sensor(privacy=[ZONE], seed=0)
    encode_frames(create_frames(SCENE, 0, 2), sensor)
    state = SensorState.from_bytes(sensor.state())
    if not has_registration:  # as version 0.1.0 saved it
        state.perception = msgspec.structs.replace(state.perception, registration=None)
    sensor = Sensor(privacy=[ZONE], state=state.to_bytes(), seed=1)
    packets = collect_packets(encode_frames(create_frames(NUDGED_SCENE, 100, 20), sensor))
    scene = create_receiver(packets).render(119)
    assert count_private_pixels(scene.image) == 0
    assert np.median(scene.image[80:136, 245:270]) == pytest.approx(128, abs=6)


def test_sensor_unrecognized_view_is_blind_until_the_scene_returns():
    other_view = cv2.resize(SCENE[50:170, 130:290][::-1], (320, 240))
    frames = create_frames(SCENE, 0, 6) + create_frames(other_view, 6, 3)
    frames += create_frames(SCENE, 9, 2)
    receiver = create_receiver(
        collect_packets(encode_frames(frames, Sensor(privacy=[ZONE], seed=0)))
    )
    assert [receiver.timeline.get_blind_reason(tick) for tick in (800, 1000)] == ["moved", None]
    assert count_private_pixels(receiver.render(10).image) == 0
