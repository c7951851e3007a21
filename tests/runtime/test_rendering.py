"""The images that a receiver renders."""

import cv2
import numpy as np

from semcam import Sensor
from semcam.imaging.masks import compute_change_degree
from semcam.sources import Frame
from semcam_bench.evaluations.appearance import FramePair, measure_appearance
from support.streams import (
    EMPTY_STREET,
    collect_packets,
    create_box_frame,
    create_receiver,
    create_timestamps,
    encode_frames,
)

RED = (30, 30, 200)
BLUE = (200, 60, 30)


def test_renderer_street_objects_have_accurate_and_stable_colors(street, street_stream):
    receiver = create_receiver(collect_packets(street_stream))
    pairs = []
    for frame in street[300:450]:
        scene = receiver.render(frame.timestamp_s)
        pairs.append(FramePair(frame.image, scene.image, frame.mask > 0, scene.mask))
    metrics = measure_appearance(pairs, 1 / 25)
    assert metrics["median_delta_e"] < 10
    assert metrics["pixel_change_ratio"] < 1.5


def test_renderer_pixels_around_objects_have_no_halo(street_stream):
    receiver = create_receiver(collect_packets(street_stream))
    background = receiver.render(100).image
    for timestamp_s in (12.1, 15.3, 18.5, 21.7):
        scene = receiver.render(timestamp_s)
        distance_px = cv2.distanceTransform((~scene.mask).view(np.uint8), cv2.DIST_L2, 3)
        # A darker pixel is a shadow, so only brightening counts.
        brightening = (scene.image.astype(int) - background).max(2).clip(0)
        assert brightening[(distance_px > 2) & (distance_px < 6)].mean() < 1.5
        assert np.array_equal(scene.image[distance_px > 20], background[distance_px > 20])


def test_renderer_reversed_render_order_gives_identical_images(street_stream):
    packets = collect_packets(street_stream)
    timestamps = create_timestamps(1.2, fps=25, start_s=12)
    forward_receiver = create_receiver(packets)
    backward_receiver = create_receiver(packets)
    expected = {time_s: forward_receiver.render(time_s).image for time_s in timestamps}
    for time_s in timestamps[::-3]:
        assert np.array_equal(backward_receiver.render(time_s).image, expected[time_s])


def create_crossing_frame(time_s):
    shift_px = 20 * time_s
    far = create_box_frame(time_s, (60 + shift_px, 100, 130 + shift_px, 150), color=BLUE)
    near = create_box_frame(
        time_s, (190 - shift_px, 130, 260 - shift_px, 190), background=far.image, color=RED
    )
    return Frame(near.image, time_s, np.where(near.mask, 1, far.mask))


def test_renderer_overlapping_objects_draws_the_nearer_on_top():
    # The objects overlap only after the last packet, so the receiver has both complete shapes.
    stream = encode_frames(map(create_crossing_frame, create_timestamps(1.4)))
    scene = create_receiver(collect_packets(stream)).render(2.6)
    far, near = scene.objects
    overlap = scene.image[136:146, round(near.box[0]) + 6 : round(far.box[2]) - 6]
    blue, _, red = overlap.mean((0, 1))
    assert red > 2 * blue


def test_renderer_large_object_at_720p_has_sharp_edges():
    road = np.full((720, 1280, 3), 160, np.uint8)
    frames = [
        create_box_frame(time_s, (300 + time_s, 200, 700 + time_s, 600), background=road, color=RED)
        for time_s in create_timestamps(1, fps=5)
    ]
    image = create_receiver(collect_packets(encode_frames(frames))).render(0.8).image
    green_row = image[400, 260:400, 1].astype(int)
    assert np.abs(green_row[8:] - green_row[:-8]).max() > 0.6 * (160 - RED[1])


def create_pedestrian_frame(time_s):
    mask = np.zeros(EMPTY_STREET.shape[:2], np.uint8)
    x = round(40 + 75 * time_s)
    cv2.line(mask, (x, 98), (x, 140), color=1, thickness=16)
    for direction in (-1, 1):
        foot_x = round(x + direction * 20 * np.sin(np.pi * time_s / 0.54))
        cv2.line(mask, (x, 140), (foot_x, 186), color=1, thickness=8)
    image = EMPTY_STREET.copy()
    image[mask > 0] = 30
    return Frame(image, time_s, mask.astype(np.int32))


def compute_leg_error(frames, kind):
    """Return 1 - Dice of the rendered legs after the first 30 frames, for an object class."""
    sensor = Sensor(seed=0, fidelity=0.1, max_error=1)
    stream = [(frame.timestamp_s, sensor.push(*frame, kinds={1: kind})) for frame in frames]
    receiver = create_receiver(collect_packets(stream))
    leg_rows = slice(165, 190)
    images = [receiver.render(frame.timestamp_s).image for frame in frames[30:]]
    actual = np.array([image[leg_rows].max(2) < 60 for image in images])
    expected = np.array([frame.mask[leg_rows] for frame in frames[30:]])
    return compute_change_degree(actual, expected)


def test_gait_person_between_shape_updates_matches_source_legs_better_than_rigid_object():
    frames = list(map(create_pedestrian_frame, create_timestamps(3, fps=30)))
    assert compute_leg_error(frames, "person") < 0.75 * compute_leg_error(frames, "other")
