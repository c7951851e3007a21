"""Common causes of false and missed detections, simulated on synthetic and real backgrounds."""

import cv2
import numpy as np
import pytest

from semcam import Sensor
from semcam.imaging.masks import compute_change_degree
from semcam.sources import open_source
from semcam.wire.packet import parse_packet
from support.streams import EMPTY_STREET, compute_bitrate, compute_mean_difference
from support.synthetic_scenes import (
    CAR,
    DISTURBANCES,
    PEDESTRIAN,
    RED_CAR,
    Scenario,
    apply_gain,
    paste_sprites,
    shift_image,
    simulate_infrared,
)

PARKING_AREA = np.s_[160:190, 140:205]


@pytest.fixture(scope="module", params=["street", "HighwayI"])
def background(request):
    if request.param == "street":
        return EMPTY_STREET
    video = request.getfixturevalue("real_scenes") / request.param / "video.mp4"
    return np.median([frame.image for frame in open_source(video)][::20], 0).astype(np.uint8)


def start_scenario(image, **options):
    return Scenario(Sensor(seed=0, **options)).run_frames(7, lambda _: image, fps=5)


def park_car(background):
    scenario = start_scenario(background).run_frames(
        3, lambda t: paste_sprites(background, (CAR, 70 * t - 70, 160))
    )
    return scenario, paste_sprites(background, (CAR, 140, 160))


def test_sensor_parked_car_keeps_id_and_costs_under_5_bits_per_second(background):
    scenario, parked = park_car(background)
    scenario.run_frames(590, lambda _: parked, fps=1)
    assert all(
        [item.id for item in items] == [1] for t, items in scenario.objects_by_time.items() if t > 9
    )
    assert compute_change_degree(scenario.scene.mask, (parked != background).any(2)) < 0.1
    empty = start_scenario(background).run_frames(593, lambda _: background, fps=1)
    assert compute_bitrate(scenario.stream, 40) - compute_bitrate(empty.stream, 40) < 5


def test_sensor_parked_car_survives_traffic_dusk_and_infrared_and_leaves_no_ghost(background):
    scenario, parked = park_car(background)
    scenario.run_frames(5, lambda _: parked).run_frames(
        5, lambda t: paste_sprites(parked, (RED_CAR, 90 * t - 70, 172))
    )
    scenario.run_frames(30, lambda t: apply_gain(parked, 1 - t / 60), fps=3).run_frames(
        70, lambda _: simulate_infrared(parked), 2
    )
    assert [item.id for item in scenario.scene.objects] == [1]
    scenario.run_frames(
        4, lambda t: simulate_infrared(paste_sprites(background, (CAR, 140 + 60 * t, 160)))
    )
    scenario.run_frames(10, lambda _: simulate_infrared(background), fps=5)
    assert scenario.get_object_ids() == {1, 2}
    assert not scenario.scene.objects
    assert (
        compute_mean_difference(
            scenario.scene.image[PARKING_AREA], simulate_infrared(background)[PARKING_AREA]
        )
        < 12
    )


def test_sensor_car_in_first_frame_leaves_no_ghost(background):
    scenario = start_scenario(paste_sprites(background, (CAR, 140, 160)))
    assert (
        compute_mean_difference(scenario.scene.image[PARKING_AREA], background[PARKING_AREA]) > 20
    )
    scenario.run_frames(
        4, lambda t: paste_sprites(background, (CAR, 140 + 60 * t, 160))
    ).run_frames(8, lambda _: background, 5)
    assert scenario.get_object_ids(8)
    assert not scenario.get_object_ids(11)
    assert compute_mean_difference(scenario.scene.image[PARKING_AREA], background[PARKING_AREA]) < 6


@pytest.mark.parametrize("name", DISTURBANCES)
def test_sensor_disturbance_adds_no_false_objects_and_detects_car(background, name):
    scenario = start_scenario(background)
    disturb = DISTURBANCES[name]
    scenario.run_frames(8, lambda t: disturb(background, t, scenario.rng))
    assert len(scenario.get_object_ids()) <= (name == "insects")
    scenario.run_frames(
        2, lambda t: disturb(paste_sprites(background, (CAR, 70 * t, 160)), 8 + t, scenario.rng)
    )
    car = max(scenario.scene.objects, key=lambda item: item.box[2] - item.box[0])
    assert car.box == pytest.approx((135, 160, 135 + CAR.shape[1], 160 + len(CAR)), abs=9)


def test_sensor_camera_shake_keeps_bitrate_low_and_image_sharp(background):
    scenario = start_scenario(background)
    before = scenario.scene.image
    scenario.run_frames(15, lambda t: DISTURBANCES["shaking mast"](background, t, scenario.rng))
    assert compute_bitrate(scenario.stream, 8) < 100
    assert compute_mean_difference(scenario.scene.image, before) < 1


def test_sensor_repeated_camera_drift_keeps_view_aligned(background):
    scenario = start_scenario(background)
    before = scenario.scene.image
    scenario.run_frames(90, lambda t: shift_image(background, 0, 0.7 * (t % 8)), fps=5)
    assert compute_mean_difference(scenario.scene.image, before) < 1


@pytest.mark.parametrize(
    "compute_offset",
    [lambda t: (90, 30), lambda t: (20, 0), lambda t: (50 * min(t, 2), 0)],
    ids=["far", "a little", "slowly"],
)
def test_sensor_turned_camera_sends_new_background(background, compute_offset):
    scenario = start_scenario(background).run_frames(
        14, lambda t: shift_image(background, *compute_offset(t)), fps=10
    )
    assert not scenario.get_object_ids()
    assert (
        compute_mean_difference(scenario.scene.image, shift_image(background, *compute_offset(14)))
        < 6
    )


def test_sensor_flash_keeps_view(background):
    scenario = start_scenario(background).run_frames(
        3, lambda t: np.full_like(background, 255) if t < 0.2 else background
    )
    stream_parameters = (
        parse_packet(p).header.parameters for _, packets in scenario.stream for p in packets
    )
    assert len({item.view for item in stream_parameters if item}) == 1
    assert not scenario.get_object_ids()


def test_sensor_crossing_pedestrians_keep_ids(background):
    other = np.dstack([255 - PEDESTRIAN[..., :3], PEDESTRIAN[..., 3]])
    scenario = start_scenario(background)
    scenario.run_frames(
        6,
        lambda t: paste_sprites(
            background, (PEDESTRIAN, 80 + 25 * t, 150), (other, 230 - 25 * t, 156)
        ),
    )
    assert scenario.get_object_ids() == {1, 2}
    first, last = (
        sorted(scenario.objects_by_time[t], key=lambda item: item.box)
        for t in list(scenario.objects_by_time)[-70::69]
    )
    assert [item.id for item in first] == [item.id for item in last][::-1]


def test_sensor_pedestrian_behind_pillar_keeps_id(background):
    pillar = np.full((240, 36, 4), (60, 90, 120, 1), np.uint8)
    scenario = start_scenario(paste_sprites(background, (pillar, 150, 0)))
    scenario.run_frames(
        6, lambda t: paste_sprites(background, (PEDESTRIAN, 90 + 25 * t, 150), (pillar, 150, 0))
    )
    assert scenario.get_object_ids() == {1}
    assert scenario.scene.objects[0].box[0] > 220


@pytest.mark.parametrize("width", [12, 60, 120])
def test_sensor_car_behind_wall_keeps_id(background, width):
    wall = np.full((80, width, 4), (150, 170, 190, 1), np.uint8)
    scenario = start_scenario(paste_sprites(background, (wall, 110, 130)))
    scenario.run_frames(
        5, lambda t: paste_sprites(background, (CAR, 70 * t - 70, 160), (wall, 110, 130))
    )
    assert scenario.get_object_ids() == scenario.get_object_ids(11.5) == {1}


@pytest.mark.parametrize("stays", [True, False])
def test_sensor_parked_car_behind_truck_is_hidden_and_keeps_id(background, stays):
    scenario, parked = park_car(background)
    truck = cv2.resize(RED_CAR, (150, 75), interpolation=cv2.INTER_NEAREST)
    scenario.run_frames(2, lambda _: parked).run_frames(
        3, lambda t: paste_sprites(parked, (truck, 83 * t - 150, 125))
    )
    behind = parked if stays else background
    scenario.run_frames(10, lambda _: paste_sprites(behind, (truck, 99, 125)), fps=5)
    assert 1 not in scenario.get_object_ids(22)
    scenario.run_frames(5, lambda t: paste_sprites(behind, (truck, 99 + 83 * t, 125)))
    assert scenario.get_object_ids(29.5) == ({1} if stays else set())


def test_sensor_parked_car_survives_video_dropout(background):
    scenario, parked = park_car(background)
    scenario.run_frames(3, lambda _: parked).run_frames(3, lambda _: parked * 0).run_frames(
        3, lambda _: parked
    )
    assert scenario.get_object_ids(18) == {1}


def test_sensor_touching_cars_and_pedestrian_are_separated_and_classified(background):
    def draw_traffic(t):
        x = 50 * t
        return paste_sprites(
            background, (PEDESTRIAN, 250 - x / 2, 90), (CAR, x, 150), (RED_CAR, x + 42, 162)
        )

    scenario = start_scenario(background).run_frames(3, draw_traffic)
    assert sorted(item.kind for item in scenario.scene.objects) == ["person", "vehicle", "vehicle"]


@pytest.mark.parametrize("fps", [0.5, 4])
def test_sensor_low_frame_rate_reports_objects(background, fps):
    scenario = start_scenario(background).run_frames(
        4, lambda t: paste_sprites(background, (CAR, 20 + 60 * t, 160)), fps
    )
    assert all(
        scenario.objects_by_time[time_s]
        for time_s in list(scenario.objects_by_time)[-int(2 * fps) :]
    )
