"""A receiver's encrypted requests for a photo and for background blocks."""

import random

import cv2
import numpy as np
import pytest

from semcam import PacketError, Sensor
from semcam_runtime import Receiver
from support.streams import (
    EMPTY_STREET,
    compute_mean_difference,
    create_receiver,
    create_timestamps,
)

KEY = bytes(range(32))


def create_photo_request(sensor):
    receiver = create_receiver(sensor.push(EMPTY_STREET, 0), key=KEY)
    return receiver.downlink(receiver.photo_request())


def test_photo_request_lossy_link_delivers_masked_photo_within_bitrate():
    sensor = Sensor(key=KEY, photos=True, bitrate=8000, privacy=[(0, 0, 0.3, 0.3)])
    receiver = Receiver(key=KEY)
    rng = random.Random(0)
    sent_bytes = 0
    for frame_index, time_s in enumerate(create_timestamps(60, fps=5)):
        for packet in sensor.push(EMPTY_STREET, time_s):
            sent_bytes += len(packet)
            if rng.random() > 0.2:
                receiver.feed(packet)
        if receiver.photo:
            break
        if frame_index % 25 == 5:
            sensor.feed(receiver.downlink(receiver.photo_request()))
    photo = cv2.imdecode(np.frombuffer(receiver.photo.jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert 8 * sent_bytes <= 8000 * (time_s + 2)
    assert compute_mean_difference(photo[80:], EMPTY_STREET[80:]) < 5
    assert compute_mean_difference(photo[:64, :80], 128) < 1


def test_photo_request_photos_disabled_raises():
    sensor = Sensor(key=KEY)
    request = create_photo_request(sensor)
    with pytest.raises(PacketError, match="does not allow"):
        sensor.feed(request)


def test_photo_request_replayed_before_or_after_reboot_raises():
    sensor = Sensor(key=KEY, photos=True)
    request = create_photo_request(sensor)
    sensor.feed(request)
    rebooted_sensor = Sensor(key=KEY, photos=True)
    for target in (sensor, rebooted_sensor):
        target.push(EMPTY_STREET, 1)
        with pytest.raises(PacketError, match="not fresh"):
            target.feed(request)


def test_background_request_late_receiver_completes_background():
    sensor = Sensor(key=KEY)
    receiver = Receiver(key=KEY)
    for time_s in create_timestamps(30, fps=5):
        for packet in sensor.push(EMPTY_STREET, time_s):
            if time_s > 8:
                receiver.feed(packet)
        if time_s == 22:
            sensor.feed(receiver.downlink(receiver.background_request()))
    assert receiver.background_request() is None
