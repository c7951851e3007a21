import shutil
import wave

import cv2
import numpy as np
import pytest

from semcam import InputError
from semcam.sources import Frame, list_images, open_source
from support.streams import compute_mean_difference, save_video

FORMATS = [
    ("clip.mp4", "libx264"),
    ("clip.MOV", "libx264"),
    ("clip.mkv", "libx264"),
    ("clip.avi", "libx264"),
    ("clip.avi", "mpeg4"),
    ("clip.avi", "mjpeg"),
    ("clip.webm", "libvpx-vp9"),
]


@pytest.mark.parametrize(("name", "codec"), FORMATS)
def test_video_file_each_format_gives_frames_and_timestamps(tmp_path, street, name, codec):
    source = open_source(save_video(tmp_path / name, street[:20], codec))
    frames = list(source)
    assert [frame.timestamp_s for frame in frames] == pytest.approx([i / 25 for i in range(20)])
    assert compute_mean_difference(frames[-1].image, street[19].image) < 8
    assert (source.damage, source.frame_count) == (None, 20)


@pytest.mark.parametrize(("name", "codec"), FORMATS)
def test_video_file_truncated_gives_the_rest_and_reports_damage(tmp_path, street, name, codec):
    options = {"movflags": "+faststart"} if name.lower()[-3:] in ("mp4", "mov") else {}
    path = save_video(tmp_path / name, street[:120], codec, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    source = open_source(path)
    assert 5 < len(list(source)) < 120
    assert "damaged" in source.damage


def test_video_file_variable_rate_keeps_timestamps_and_closes_jumps(tmp_path, street):
    timestamps_s = [5, 5.04, 5.3, 5.31, 65, 90_000, 90_000.5]
    path = save_video(
        tmp_path / "vfr.mkv", [Frame(street[0].image, stamp) for stamp in timestamps_s]
    )
    actual = [frame.timestamp_s for frame in open_source(path)]
    assert actual == pytest.approx([0, 0.04, 0.3, 0.31, 60, 60.04, 60.54])
    assert [frame.timestamp_s for frame in open_source(path, fps=2)] == [0, 0.5, 1, 1.5, 2, 2.5, 3]


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_video_file_rotation_metadata_matches_opencv(tmp_path, street, rotation):
    path = save_video(tmp_path / "phone.mp4", street[:2], rotation=rotation)
    image = next(iter(open_source(path))).image
    assert image.shape[:2] == ((240, 320) if rotation == 180 else (320, 240))
    capture = cv2.VideoCapture(str(path))
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    assert compute_mean_difference(image, capture.read()[1]) < 3


def test_video_file_name_with_colons_or_percent_signs_opens(tmp_path, street, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "gate:12:00 100%d é.mp4"
    shutil.copy(save_video(tmp_path / "plain.mp4", street[:3]), path)
    assert len(list(open_source(path.relative_to(tmp_path)))) == 3


def test_video_file_latin1_tags_opens(tmp_path, street):
    path = save_video(tmp_path / "clip.avi", street[:3], "mjpeg")
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Tür!".encode("latin-1")))
    assert len(list(open_source(path))) == 3


@pytest.mark.parametrize("stems", [("0.25", "0.5", "10.0"), ("a1800000000.25", "a1800000000.5")])
def test_list_images_timestamp_names_sort_by_value(tmp_path, stems):
    for stem in stems:
        (tmp_path / f"{stem}.png").touch()
    assert tuple(path.stem for path in list_images(tmp_path)) == stems


def test_image_directory_mixed_case_and_depth_gives_natural_order(tmp_path):
    images = {
        "Frame1.PNG": np.full((8, 9), 10, np.uint8),
        "frame2.png": np.full((8, 9, 4), 20, np.uint8),
        "FRAME10.JPG": np.full((8, 9, 3), 30, np.uint8),
        "frame011.tif": np.full((8, 9, 3), 40 * 257, np.uint16),
    }
    for name, image in images.items():
        cv2.imwrite(str(tmp_path / name), image)
    for name in ("._Frame1.PNG", "Thumbs.db", "frame3.png"):
        (tmp_path / name).write_bytes(b"not an image")
    source = open_source(tmp_path, fps=2)
    actual = [(frame.image.shape, frame.image.mean(), frame.timestamp_s) for frame in source]
    assert actual == [((8, 9, 3), *pair) for pair in ((10, 0), (20, 0.5), (30, 1.5), (40, 2))]
    assert "frame3.png" in source.damage
    with pytest.raises(InputError, match="--fps"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.mp4", None, "does not exist"),
        ("empty.mp4", b"", "is empty"),
        ("page.mp4", b"<html>404</html>", "not a video"),
        ("notes.txt", b"Some notes on the camera.\n" * 500, "not a video"),
        ("", None, "holds no images"),
    ],
)
def test_open_source_invalid_input_names_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        list(open_source(tmp_path / name))


def test_video_file_raw_mjpeg_requires_fps(tmp_path, street):
    path = tmp_path / "clip.mjpeg"
    path.write_bytes(b"".join(cv2.imencode(".jpg", f.image)[1].tobytes() for f in street[:4]))
    with pytest.raises(InputError, match="--fps"):
        open_source(path)
    assert [frame.timestamp_s for frame in open_source(path, 2)] == [0, 0.5, 1, 1.5]


def test_open_source_audio_only_is_refused(tmp_path):
    with wave.open(str(tmp_path / "sound.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    with pytest.raises(InputError, match="not a video"):
        open_source(tmp_path / "sound.wav")
