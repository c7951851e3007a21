import random
import subprocess

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam import InputError
from semcam.sources import CorruptFrame, open_source
from semcam.sources.decoding import convert_to_bgr
from semcam.sources.h264 import FrameGapDetector
from semcam.sources.tone_mapping import ToneMapper
from support.processes import require_program
from support.streams import compute_mean_difference

DATAGRAM_BYTES = 7 * 188


def encode_test_pattern(path, options):
    source = "-v error -f lavfi -i testsrc2=size=160x120:rate=25:duration=4"
    coding = f"-c:v libx264 -threads 1 -preset veryfast -g 10 {options}"
    subprocess.run([require_program("ffmpeg"), *source.split(), *coding.split(), path], check=True)
    return path


def read_packets(path):
    with av.open(str(path)) as container:
        return [(bytes(packet), packet.is_keyframe) for packet in container.demux() if packet.size]


@pytest.mark.parametrize("options", ["-bf 0", "-bf 2", "-bf 3 -x264-params open-gop=1:b-adapt=0"])
def test_video_file_lost_datagrams_gives_only_exact_frames(tmp_path, options):
    path = encode_test_pattern(tmp_path / "clip.ts", options)
    expected = {round(frame.timestamp_s * 25): frame.image for frame in open_source(path)}
    assert len(expected) == 100
    content = path.read_bytes()
    offsets = range(len(content) // 5 // 188 * 188, len(content) * 9 // 10, DATAGRAM_BYTES)
    for offset in random.Random(1).sample(offsets, 15):
        path.write_bytes(content[:offset] + content[offset + DATAGRAM_BYTES :])
        frames = list(open_source(path))
        assert 75 <= len(frames) < 100
        for frame in frames:
            assert np.array_equal(frame.image, expected[round(frame.timestamp_s * 25)])


def test_video_file_corrupt_frames_keep_their_timestamps(tmp_path):
    path = encode_test_pattern(tmp_path / "clip.ts", "-bf 0")
    content = path.read_bytes()
    offset = len(content) // 2 // 188 * 188
    path.write_bytes(content[:offset] + content[offset + DATAGRAM_BYTES :])
    source = open_source(path)
    frames = list(source.read_all_frames())
    corrupt_s = [frame.timestamp_s for frame in frames if isinstance(frame, CorruptFrame)]
    assert 1.5 < corrupt_s[0] <= corrupt_s[-1] < 2.9
    assert frames[-1].timestamp_s == pytest.approx(3.96)
    assert f"without {len(corrupt_s)} corrupt" in source.damage


@pytest.mark.parametrize(
    "options",
    [
        "-profile:v baseline",
        "-bf 3 -x264-params open-gop=1:cqm=jvt",
        "-pix_fmt yuv444p -x264-params intra-refresh=1:slices=3",
        "-flags +ildct",
    ],
)
def test_frame_gap_detector_intact_stream_has_no_gap(tmp_path, options):
    packets = read_packets(encode_test_pattern(tmp_path / "clip.h264", options))
    detector = FrameGapDetector(None)
    assert [detector.detect_gap(*packet) for packet in packets] == [False] * 100


def test_frame_gap_detector_lost_frame_is_reported_at_the_next(tmp_path):
    packets = read_packets(encode_test_pattern(tmp_path / "clip.h264", "-bf 0"))
    del packets[14]
    detector = FrameGapDetector(None)
    assert np.flatnonzero([detector.detect_gap(*packet) for packet in packets]).tolist() == [14]


@given(st.binary(max_size=40), st.binary(max_size=8))
def test_frame_gap_detector_any_first_frame_has_no_gap(parameters, slice_header):
    detector = FrameGapDetector(b"\0\0\1\x67" + parameters)
    assert not detector.detect_gap(b"\0\0\1\x41" + slice_header, is_keyframe=False)


@pytest.mark.parametrize(
    ("suffix", "dtype", "offset", "gain"),
    [
        (".png", np.uint16, 29000, 8),
        (".pgm", np.uint16, 0, 16),
        (".tif", np.float32, 280, 0.1),
        (".mkv", np.uint16, 29000, 8),
    ],
)
def test_open_source_radiometric_frames_keep_contrast_and_background(
    tmp_path, suffix, dtype, offset, gain
):
    scene = np.tile(np.arange(160), (120, 1))
    with_object = scene.copy()
    with_object[:20, :20] = 255
    with_object[-1, -1] = 0
    for index, image in enumerate([scene, with_object]):
        name = f"{index}{'.png' if suffix == '.mkv' else suffix}"
        cv2.imwrite(str(tmp_path / name), (offset + gain * image).astype(dtype))
    path = tmp_path
    if suffix == ".mkv":
        path = tmp_path / "clip.mkv"
        options = ["-v", "error", "-i", tmp_path / "%d.png", "-c:v", "ffv1", path]
        subprocess.run([require_program("ffmpeg"), *options], check=True)
    first, second = (frame.image for frame in open_source(path, fps=1))
    assert np.ptp(first) > 200
    assert second[:20, :20].min() == 255
    assert np.array_equal(first[20:-1], second[20:-1])


def test_tone_mapper_scene_leaves_the_window_sets_a_new_one():
    scene = np.tile(np.arange(0, 1600, 10, np.uint16), (120, 1))
    mapper = ToneMapper()
    assert (
        compute_mean_difference(
            mapper.convert_image(scene + 29000), mapper.convert_image(scene + 35000)
        )
        < 1
    )


@pytest.mark.parametrize(("frame_count", "expected_range"), [(1, 213), (60, 6)])
def test_tone_mapper_full_range_noise_is_replaced_only_at_startup(frame_count, expected_range):
    noise = np.random.default_rng(0).integers(0, 65535, (120, 160), np.uint16)
    scene = np.tile(np.arange(29000, 30600, 10, np.uint16), (120, 1))
    mapper = ToneMapper()
    for _ in range(frame_count):
        mapper.convert_image(noise)
    assert np.ptp(mapper.convert_image(scene)) == expected_range


def test_open_source_fps_is_text_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="--fps must be between 1/3600 and 1000, not '5'"):
        open_source(tmp_path, fps="5")


def test_convert_to_bgr_interlaced_frame_has_no_combing(tmp_path):
    path = encode_test_pattern(tmp_path / "clip.mp4", "-vf scroll=h=0.1,interlace -flags +ildct")
    with av.open(str(path)) as container:
        frame = next(container.decode(video=0))
    stored = frame.to_ndarray(format="bgr24")
    image = convert_to_bgr(frame, ToneMapper())
    assert image.shape == stored.shape
    assert (
        compute_mean_difference(image[::2], image[1::2])
        < compute_mean_difference(stored[::2], stored[1::2]) / 4
    )
