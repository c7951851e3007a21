"""Synthetic frames, video files, and helpers that encode and decode them.

A `stream` is a list with one `(timestamp_s, packets)` pair for each frame.
"""

import subprocess
import sys
from fractions import Fraction

import av
import numpy as np

from semcam import Sensor
from semcam.imaging.masks import compute_change_degree
from semcam.sources import Frame
from semcam.sources.synthetic import Street
from semcam.wire.packet import parse_packet
from semcam_runtime import Receiver

EMPTY_STREET = Street().background


def create_box_frame(timestamp_s, *boxes, background=EMPTY_STREET, color=(30, 30, 200)):
    """Return a frame with solid `boxes` on `background`. Its mask has instance IDs from 2."""
    image = background.copy()
    instance_ids = np.zeros(background.shape[:2], np.int32)
    for instance_id, box in enumerate(boxes, start=2):
        x0, y0, x1, y1 = (max(round(edge), 0) for edge in box)
        image[y0:y1, x0:x1] = color
        instance_ids[y0:y1, x0:x1] = instance_id
    return Frame(image, timestamp_s, instance_ids)


def create_timestamps(duration_s, fps=10, start_s=0):
    return [start_s + index / fps for index in range(round(duration_s * fps))]


def encode_frames(frames, sensor=None):
    """Push `frames` through `sensor`, or a seeded default sensor, and return the stream."""
    if sensor is None:
        sensor = Sensor(seed=0)
    return [(frame.timestamp_s, sensor.push(*frame)) for frame in frames]


def collect_packets(stream, start_s=-np.inf, stop_s=np.inf):
    return [
        packet
        for timestamp_s, packets in stream
        if start_s <= timestamp_s < stop_s
        for packet in packets
    ]


def collect_records(packets, record_class):
    return [
        record
        for packet in packets
        for record in parse_packet(packet).records
        if isinstance(record, record_class)
    ]


def create_receiver(packets, **options):
    receiver = Receiver(**options)
    for packet in packets:
        receiver.feed(packet)
    return receiver


def compute_bitrate(stream, start_s):
    byte_count = sum(map(len, collect_packets(stream, start_s)))
    last_timestamp_s, _ = stream[-1]
    return 8 * byte_count / (last_timestamp_s - start_s)


def compute_mean_difference(first, second):
    return np.abs(first.astype(float) - second).mean()


def compute_mask_error(frames, stream):
    """Return 1 - Dice between the masks that `stream` decodes to and those of `frames`."""
    receiver = create_receiver(collect_packets(stream))
    actual = np.array([receiver.render(frame.timestamp_s).mask for frame in frames])
    expected = np.array([frame.mask > 0 for frame in frames])
    return compute_change_degree(actual, expected)


def save_video(path, frames, codec="libx264", rotation=0, options=None, fps=25, aspect=1):
    """Write `frames` with PyAV alone, so that the file does not depend on semcam's writer."""
    height, width = frames[0].image.shape[:2]
    time_base = Fraction(1, fps if path.suffix == ".avi" else 1000)
    with av.open(str(path), "w", options=options or {}) as container:
        video_stream = container.add_stream(codec, rate=fps)
        context = video_stream.codec_context
        context.width = width
        context.height = height
        context.pix_fmt = _select_pixel_format(codec, width, height)
        context.time_base = time_base
        context.sample_aspect_ratio = Fraction(aspect)
        if rotation:
            video_stream.set_display_rotation(rotation)
        for frame in frames:
            video_frame = av.VideoFrame.from_ndarray(frame.image, "bgr24")
            video_frame.pts = round(frame.timestamp_s / time_base)
            video_frame.time_base = time_base
            container.mux(video_stream.encode(video_frame))
        container.mux(video_stream.encode(None))
    return path


def _select_pixel_format(codec, width, height):
    if codec == "mjpeg":
        return "yuvj420p"
    if width % 2 or height % 2:  # 4:2:0 subsampling needs even dimensions.
        return "yuv444p"
    return "yuv420p"


def load_video(path):
    with av.open(str(path)) as container:
        return [
            Frame(frame.to_ndarray(format="bgr24"), frame.time)
            for frame in container.decode(video=0)
        ]


def run_semcam(*arguments, expected_exit_code=0):
    command = [sys.executable, "-m", "semcam", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == expected_exit_code, result.stderr
    return result
