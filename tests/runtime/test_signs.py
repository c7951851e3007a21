"""Tests of sign codes, reports, the sign map and the `signs` commands."""

import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam import InputError, PacketError, SignEncoder, SymbolEncoder
from semcam.signs.code import LATENT_COUNT, CodeLayout, SignCode, get_bit_depths
from semcam.signs.report import Report
from semcam.signs.satellite import SatelliteLink
from semcam.sources import read_crop
from semcam_runtime import SignDecoder, SignMap, SymbolDecoder
from support.streams import compute_mean_difference, run_semcam
from support.synthetic_signs import draw_keep_right, draw_limit, draw_no_entry, draw_parking

ENCODER = SignEncoder()
DECODER = SignDecoder()
ORIGIN = (52.52, 13.405)
METERS_PER_DEGREE = 111_195


def offset_position(north_m=0.0, east_m=0.0):
    latitude, longitude = ORIGIN
    meters_per_degree_east = METERS_PER_DEGREE * math.cos(math.radians(latitude))
    return latitude + north_m / METERS_PER_DEGREE, longitude + east_m / meters_per_degree_east


@given(st.integers(2, 1024), st.integers(8, 128), st.integers(0), st.floats(0, 1))
def test_layout_round_trip_keeps_label_and_bounds_latent_error(class_count, size, seed, confidence):
    layout = CodeLayout(class_count)
    latents = np.random.default_rng(seed).uniform(-1, 1, LATENT_COUNT)
    code = SignCode(seed % class_count, confidence, latents)
    content = layout.pack(code, size)
    assert content == layout.pack(code, 128)[:size]
    actual = layout.unpack(content)
    assert (actual.label, actual.confidence >= 0.5) == (code.label, confidence >= 0.5)
    max_errors = 0.5 ** get_bit_depths(8 * size - layout.header_bit_count)
    assert (abs(actual.latents - latents) <= max_errors + 1e-6).all()


@given(st.binary(max_size=140))
def test_decoder_arbitrary_bytes_decode_or_raise_packet_error(content):
    try:
        sign = DECODER.decode(content)
    except PacketError:
        assert not 8 <= len(content) <= 128 or content[0] >> 2 >= len(DECODER.classes)
    else:
        assert (sign.image.shape, sign.image.dtype) == ((34, 34, 3), np.uint8)


@given(
    st.floats(-90, 90),
    st.floats(-180, 180),
    st.floats(0, 360),
    st.binary(min_size=8, max_size=32),
    st.integers(0),
)
def test_report_round_trip_keeps_fields_and_detects_bit_flip(
    latitude, longitude, heading, code, bit_index
):
    content = Report("abcdef", latitude, longitude, heading, 1.8e9, code).to_bytes()
    actual = Report.from_bytes(content)
    assert len(content) <= 51
    assert (actual.latitude, actual.longitude) == pytest.approx((latitude, longitude), abs=1e-7)
    assert abs((actual.heading - heading + 180) % 360 - 180) < 0.71
    assert (actual.code, actual.timestamp) == (code, 1.8e9)
    damaged = int.from_bytes(content, "big") ^ 1 << bit_index % (8 * len(content))
    with pytest.raises(PacketError):
        Report.from_bytes(damaged.to_bytes(len(content), "big"))


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x,
        lambda x: cv2.cvtColor(x, cv2.COLOR_BGR2GRAY),
        lambda x: cv2.cvtColor(x, cv2.COLOR_BGR2BGRA),
        lambda x: cv2.resize(x, (1500, 1300)),
        lambda x: cv2.resize(x, (22, 22), interpolation=cv2.INTER_AREA),
        lambda x: x[12:-12, 12:-12],
        lambda x: np.pad(x, ((25, 25), (25, 25), (0, 0)), "edge"),
    ],
)
def test_encoder_any_crop_format_gives_same_class(transform):
    sign = DECODER.decode(ENCODER.encode(transform(draw_no_entry())))
    assert (sign.name, sign.known) == ("No entry", True)


def test_decoder_longer_code_lowers_image_error():
    small = cv2.resize(draw_keep_right(), (34, 34), interpolation=cv2.INTER_AREA)
    codes = [SignEncoder(size).encode(small) for size in (8, 32, 128)]
    assert list(map(len, codes)) == [8, 32, 128]
    errors = [compute_mean_difference(DECODER.decode(code).image, small) for code in codes]
    assert errors[0] > errors[1] > errors[2] < 20


def test_encoder_noise_or_blank_crop_is_unknown():
    rng = np.random.default_rng(0)
    crops = [rng.integers(0, 256, (40, 40, 3), np.uint8) for _ in range(10)]
    crops += [np.full((30, 30), level, np.uint8) for level in (0, 128, 255)]
    assert not any(DECODER.decode(ENCODER.encode(crop)).known for crop in crops)


def test_encoder_gtsrb_validation_signs_are_known_and_correct(real_scenes):
    paths = sorted(real_scenes.parent.glob("signs/gtsrb/val/*/*"))[::4]
    signs = [DECODER.decode(ENCODER.encode(cv2.imread(str(path)))) for path in paths]
    expected_labels = np.array([int(path.parent.name) for path in paths])
    assert np.mean([sign.label for sign in signs] == expected_labels) > 0.97
    assert np.mean([sign.known for sign in signs]) > 0.97


@pytest.mark.parametrize("size", [7, 129, 11.5, "32", True, None])
def test_encoder_invalid_size_raises_input_error(size):
    with pytest.raises(InputError, match="8 to 128"):
        SignEncoder(size)


def test_decoder_report_from_other_model_raises_with_model_id():
    foreign = Report("012345", *ORIGIN, 0, 1.8e9, ENCODER.encode(draw_no_entry())).to_bytes()
    for decode in (DECODER.decode, SignMap().add):
        with pytest.raises(PacketError, match="model 012345"):
            decode(foreign)


def test_sign_map_repeated_reports_merge_and_sort_by_distance(tmp_path):
    observations = [
        (draw_no_entry(), offset_position(100), 0),
        (draw_no_entry(), offset_position(106, 4), 355),
        (draw_no_entry(), offset_position(100), 180),
        (draw_keep_right(), offset_position(100), 0),
        (draw_keep_right(), offset_position(50), 0),
        (draw_keep_right(), offset_position(-50), 0),
        (draw_keep_right(), offset_position(20, 200), 0),
        (draw_keep_right(), offset_position(900), 0),
        (np.zeros((30, 30), np.uint8), offset_position(70), 0),
    ]
    with SignMap(tmp_path / "signs.db") as sign_map:
        for crop, position, heading in observations * 2:
            sign_map.add(ENCODER.report(crop, *position, heading, 1.8e9))
    with SignMap(tmp_path / "signs.db") as sign_map:
        ahead = [(sign.name, sign.reports) for sign in sign_map.ahead(*ORIGIN, 10)]
        features = sign_map.geojson()["features"]
    assert ahead == [("Keep right", 1), ("Keep right", 1), ("No entry", 2)]
    assert len(features) == 7
    assert features[0]["geometry"]["coordinates"] == pytest.approx(offset_position(103, 2)[::-1])


def test_sign_map_concurrent_writers_count_each_report_once(tmp_path):
    reports = [ENCODER.report(draw_no_entry(), *ORIGIN, 0, 1.8e9 + n) for n in range(40)]
    with SignMap(tmp_path / "signs.db") as first, SignMap(tmp_path / "signs.db") as second:

        def add_reports(sign_map):
            for report in reports:
                sign_map.add(report)

        with ThreadPoolExecutor(3) as executor:
            list(executor.map(add_reports, (first, first, second)))
        assert [sign.reports for sign in first.signs()] == [40]


def test_read_crop_transparent_pixels_become_white(tmp_path):
    expected = draw_no_entry()
    expected[:10] = 255
    opacity = np.where((expected == 255).all(2), 0, 255).astype(np.uint8)
    cv2.imwrite(str(tmp_path / "a.png"), np.dstack([expected & opacity[..., None], opacity]))
    assert np.array_equal(read_crop(tmp_path / "a.png"), expected)


def test_sign_map_reports_across_date_line_merge():
    sign_map = SignMap()
    for longitude in (179.99995, -179.99995):
        sign_map.add(ENCODER.report(draw_no_entry(), 0, longitude, 90))
    assert [sign.reports for sign in sign_map.ahead(0, 179.999, 90)] == [2]


def test_sign_map_non_database_file_raises_input_error(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, and it must stay as it is" * 10)
    with pytest.raises(InputError, match="cannot open"):
        SignMap(tmp_path / "notes.txt")


@pytest.mark.parametrize("hops", [1, 2])
def test_satellite_link_sample_statistics_match_link_budget(hops):
    link = SatelliteLink(hops=hops)
    symbols = np.ones((100, 1000), np.complex64)
    received, gain = link.transmit(symbols, 16.3, np.random.default_rng(0))
    assert np.var(received - gain) == pytest.approx(1, rel=0.02)
    snr = np.abs(gain) ** 2
    if hops == 1:
        assert snr.mean() == pytest.approx(10, rel=0.03)
        assert np.mean(snr < 1) == pytest.approx(1 - math.exp(-0.1), rel=0.05)
    else:
        assert 2 < snr.mean() < 10 / 3  # the harmonic mean of two equal hops bounds it


def test_symbol_decoder_at_15_dbm_recovers_class():
    symbols = SymbolEncoder(64).encode(draw_keep_right())
    received, gain = SatelliteLink().transmit(symbols, 15, np.random.default_rng(0))
    sign = SymbolDecoder().decode(received, gain, noise_power=1)
    assert (len(symbols), sign.name, sign.image.shape) == (288, "Keep right", (34, 34))


def test_signs_commands_bad_file_in_directory_does_not_stop_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("crops/left").mkdir(parents=True)
    cv2.imwrite("crops/left/a.PNG", draw_no_entry())
    cv2.imwrite("crops/b.jpg", draw_keep_right())
    Path("crops/broken.png").write_text("no")
    assert (
        "broken.png"
        in run_semcam("signs", "encode", "crops", "--size", 11, expected_exit_code=1).stderr
    )
    assert Path("crops-codes/left/a.sign").stat().st_size == 11
    lines = run_semcam(
        "signs", "decode", "crops-codes", "--json", "-o", "drawn"
    ).stdout.splitlines()
    assert [json.loads(line)["name"] for line in lines] == ["Keep right", "No entry"]
    assert cv2.imread("drawn/left/a-generated.png").shape == (34, 34, 3)

    run_semcam("signs", "encode", "crops/b.jpg", "--at", "-33.9, 151.2, 90")
    actual = json.loads(
        run_semcam("signs", "map", "m.db", "b.report", "--ahead=-33.9,151.199,90").stdout
    )
    assert actual["features"][0]["properties"]["name"] == "Keep right"
    assert (
        "not an image"
        in run_semcam("signs", "encode", "crops/b.jpg", "-o", "c.png", expected_exit_code=1).stderr
    )
    run_semcam("signs", "encode", "crops/b.jpg", "-o", "new/")
    assert Path("new/b.sign").exists()
    shutil.copy("crops/b.jpg", "crops/b.jpeg")
    assert (
        "both" in run_semcam("signs", "encode", "crops", "-o", "again", expected_exit_code=1).stderr
    )


def test_signs_encode_whole_frame_fails_and_writes_nothing(tmp_path):
    frame = np.full((720, 1280, 3), 120, np.uint8)
    frame[200:320, 900:1020] = draw_no_entry()
    cv2.imwrite(str(tmp_path / "frame.png"), frame)
    result = run_semcam(
        "signs", "encode", tmp_path / "frame.png", "-o", tmp_path / "a.sign", expected_exit_code=1
    )
    assert "1280x720 image looks like a whole frame" in result.stderr
    assert not (tmp_path / "a.sign").exists()


def test_signs_encode_large_crop_of_known_sign_succeeds(tmp_path):
    cv2.imwrite(str(tmp_path / "crop.png"), cv2.resize(draw_no_entry(), (900, 700)))
    run_semcam("signs", "encode", tmp_path / "crop.png", "-o", tmp_path / "a.sign")
    assert DECODER.decode((tmp_path / "a.sign").read_bytes()).name == "No entry"


def test_signs_commands_unknown_sign_is_counted_on_stderr(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("crops").mkdir()
    cv2.imwrite("crops/known.png", draw_no_entry())
    cv2.imwrite("crops/blank.png", np.zeros((40, 40), np.uint8))
    result = run_semcam("signs", "encode", "crops", "--at", "1,2,3")
    assert "1 of 2 images are not crops of a known sign" in result.stderr
    result = run_semcam("signs", "map", "map.db", "crops-codes")
    assert "left out 1 of 2 reports" in result.stderr
    assert len(json.loads(result.stdout)["features"]) == 1


def test_signs_encode_output_linked_to_input_is_refused(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), draw_no_entry())
    cv2.imwrite(str(tmp_path / "b.png"), draw_keep_right())
    original = (tmp_path / "b.png").read_bytes()
    (tmp_path / "a.sign").symlink_to(tmp_path / "b.png")
    assert (
        "input"
        in run_semcam("signs", "encode", tmp_path, "-o", tmp_path, expected_exit_code=1).stderr
    )
    assert (tmp_path / "b.png").read_bytes() == original


@pytest.mark.parametrize("size", [8, 32, 128])
@pytest.mark.parametrize("text", ["3.5t", "7.5t", "2.8m", "40", "90", "110", "35", "BUS"])
def test_encoder_limit_outside_classes_is_unknown(text, size, request):
    if text == "90" and cv2.__version__.startswith("4."):
        reason = "the classifier reads 90 in OpenCV 4's stroke font as 50"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert not DECODER.decode(SignEncoder(size).encode(draw_limit(text))).known


@pytest.mark.parametrize("speed", [30, 50, 80, 120])
def test_encoder_known_limit_in_same_style_is_known(speed):
    sign = DECODER.decode(ENCODER.encode(draw_limit(str(speed))))
    assert (sign.name, sign.known) == (f"Speed limit ({speed}km/h)", True)


def test_encoder_parking_sign_is_unknown():
    assert not DECODER.decode(ENCODER.encode(draw_parking())).known


def test_encoder_held_out_chinese_classes_are_unknown(real_scenes):
    paths = [
        path
        for class_name in ("00", "14", "16", "17", "35", "43")
        for path in real_scenes.parent.glob(f"signs/tsrd17/*/{class_name}/*")
    ]
    signs = [DECODER.decode(ENCODER.encode(cv2.imread(str(path)))) for path in paths]
    assert np.mean([sign.known for sign in signs]) <= 0.05
