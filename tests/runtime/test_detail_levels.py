"""The effect of a sensor's `detail` on what a receiver gets and renders."""

import cv2
import numpy as np
import pytest

from semcam import InputError, Sensor
from semcam.wire.records import Appearance, Block, ShapeUpdate
from semcam_runtime import Receiver
from support.streams import (
    EMPTY_STREET,
    collect_packets,
    collect_records,
    compute_bitrate,
    compute_mean_difference,
    create_box_frame,
    create_receiver,
    create_timestamps,
    encode_frames,
)

RED = (30, 30, 200)
BLUE = (200, 60, 30)
MAGENTA = (255, 0, 255)


def compute_foreground_error(receiver, frame):
    is_foreground = frame.mask > 0
    image = receiver.render(frame.timestamp_s).image
    return compute_mean_difference(image[is_foreground], frame.image[is_foreground])


def test_detail_higher_level_raises_bitrate_and_lowers_error(street):
    bitrates = []
    errors = []
    for detail in ("outline", "normal", "rich"):
        stream = encode_frames(street[:400], Sensor(detail=detail, seed=0))
        receiver = create_receiver(collect_packets(stream))
        bitrates.append(compute_bitrate(stream, start_s=11))
        frame_errors = [compute_foreground_error(receiver, frame) for frame in street[280:400:15]]
        errors.append(np.mean(frame_errors))
    assert bitrates[0] < bitrates[1] < bitrates[2]
    assert errors[0] > errors[1] > errors[2]


def encode_moving_box(color):
    frames = (
        create_box_frame(time_s, (20 + 25 * time_s, 90, 50 + 25 * time_s, 170), color=color)
        for time_s in create_timestamps(11)
    )
    return collect_packets(encode_frames(frames, Sensor(detail="outline", seed=0)))


def test_detail_outline_packets_do_not_depend_on_object_color():
    packets = encode_moving_box(RED)
    assert packets == encode_moving_box(BLUE)
    assert collect_records(packets, ShapeUpdate)
    assert not collect_records(packets, Appearance)
    assert len(create_receiver(packets).render(10.9).objects) == 1


@pytest.mark.parametrize(
    ("speed_px_per_s", "start_s", "timestamps"),
    [
        (20, 0, create_timestamps(14)),
        (8, 0, create_timestamps(14)),
        (20, 3, create_timestamps(14)),
        (2, 0, create_timestamps(132, fps=1 / 6)),
        (1.4, 0, [wake_s + t for wake_s in range(0, 200, 10) for t in create_timestamps(0.5)]),
    ],
)
def test_detail_outline_object_in_first_frame_stays_out_of_background(
    speed_px_per_s, start_s, timestamps
):
    sensor = Sensor(detail="outline", seed=0)
    receiver = Receiver()
    for time_s in timestamps:
        left = 20 + speed_px_per_s * max(time_s - start_s, 0)
        frame = create_box_frame(time_s, (left, 130, left + 20, 190), color=MAGENTA)
        packets = sensor.push(frame.image, time_s)
        for packet in packets:
            receiver.feed(packet)
        if collect_records(packets, Block):
            blue, green, red = cv2.split(receiver.render(time_s).image.astype(np.int16))
            assert (np.minimum(blue, red) - green).max() < 50
    assert compute_mean_difference(receiver.render(timestamps[-1] + 100).image, EMPTY_STREET) < 8


def test_detail_unknown_level_raises_with_valid_levels():
    with pytest.raises(InputError, match="one of normal, outline, rich"):
        Sensor(detail="high")
