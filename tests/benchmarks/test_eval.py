"""Runs `semcam eval` on a short synthetic scene."""

import functools
import json
import math
import subprocess
import sys

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from semcam import InputError, Segmenter, SemcamError, Sensor
from semcam.inference.bundle import Bundle
from semcam.sources import Frame
from semcam.sources.synthetic import Street
from semcam_bench import cli
from semcam_bench.evaluations import interfaces, links, segmentation, server
from semcam_bench.evaluations.counting import AxisLine, count_true_crossings
from semcam_bench.evaluations.sampling import compute_cost_ratio
from semcam_bench.harness.command import report_results
from semcam_bench.harness.cvml import read_tracks
from semcam_bench.harness.policy_evaluation import TrialResult
from semcam_bench.harness.streams import StreamRates, compute_rates
from semcam_runtime.playback.video_writer import write_video

FPS = 30
LEAD_IN_FRAMES = 45


def write_scene(directory, frame_count):
    """Write a CDnet directory and CVML tracks: an empty street, then traffic."""
    street = Street()
    frames = [Frame(street.background, 0, np.zeros(street.background.shape[:2], np.uint8))] * 15
    frames += [street.render_frame(8 + index / FPS) for index in range(frame_count - len(frames))]
    (directory / "input").mkdir()
    (directory / "groundtruth").mkdir()
    xml = []
    for index, (image, _, mask) in enumerate(frames):
        cv2.imwrite(f"{directory}/input/{index:04}.jpg", image)
        cv2.imwrite(f"{directory}/groundtruth/{index:04}.png", (mask > 0) * np.uint8(255))
        xml.append("<frame>")
        for track_id in np.unique(mask[mask > 0]):
            x, y, width, height = cv2.boundingRect((mask == track_id).astype(np.uint8))
            box = f'<box xc="{x + width / 2}" yc="{y + height / 2}" w="{width}" h="{height}"/>'
            xml.append(f'<object id="{track_id}">{box}</object>')
        xml.append("</frame>")
    (directory / "tracks.xml").write_text(f"<dataset>{''.join(xml)}</dataset>")
    (directory / "temporalROI.txt").write_text(f"{LEAD_IN_FRAMES + 1} {frame_count}")
    timed_images = ((index / FPS, frame.image) for index, frame in enumerate(frames))
    write_video(directory / "video.mp4", timed_images, 1)
    return directory


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("scene"), frame_count=90)


@pytest.fixture
def run_eval(tmp_path):
    """Return a function that runs an evaluation in this process and returns its JSON."""

    def run(*arguments):
        json_path = tmp_path / "results.json"
        command = [*map(str, arguments), "--json", str(json_path)]
        result = CliRunner().invoke(cli.evaluations, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(json_path.read_text())

    return run


@pytest.fixture
def signs_directory(tmp_path):
    """Two classes whose test images are identical, so at most one can be classified correctly."""
    for path in ("train/0", "train/1", "test/0", "test/1"):
        (tmp_path / "signs" / path).mkdir(parents=True)
        cv2.imwrite(f"{tmp_path}/signs/{path}/0.png", Street().background[:40, :40])
    return tmp_path / "signs"


def list_imported_modules(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_eval_help_lists_every_evaluation():
    output = CliRunner().invoke(cli.evaluations, ["--help"]).output
    expected = (
        "appearance counting drawing interfaces jitter links paper precision quality sampling "
        "segmentation sensing server signs signs-digital signs-unknown tracking"
    )
    assert set(expected.split()) <= set(output.split())


def test_eval_command_import_loads_no_numerical_library():
    modules = list_imported_modules("import semcam_bench.cli, semcam_bench.suite.cli")
    assert not modules & {"numpy", "cv2", "av", "onnxruntime"}


def test_eval_precision_import_does_not_load_torch():
    assert "torch" not in list_imported_modules("import semcam_bench.evaluations.precision")


def test_eval_missing_dependency_names_the_extra(run_eval, scene, monkeypatch):
    monkeypatch.setitem(sys.modules, "motmetrics", None)
    monkeypatch.delitem(sys.modules, "semcam_bench.evaluations.tracking", raising=False)
    monkeypatch.delattr("semcam_bench.evaluations.tracking", raising=False)
    with pytest.raises(SemcamError, match=r"motmetrics.*\[bench\]"):
        run_eval("tracking", scene / "video.mp4", scene / "tracks.xml")


@pytest.mark.parametrize("name", ["video.mp4", "temporalROI.txt"])
def test_eval_json_path_is_an_input_is_refused(scene, name):
    result = CliRunner().invoke(cli.evaluations, ["quality", str(scene), "--json", scene / name])
    assert isinstance(result.exception, InputError)


def test_report_results_numpy_and_non_finite_values_are_strict_json(tmp_path, capsys):
    with report_results(tmp_path / "a.json", inputs=[]) as results:
        results["scene"] = {"iou": np.float32(0.5), "ratios": [math.nan, np.float64(math.inf)]}
    expected = {"scene": {"iou": 0.5, "ratios": [None, None]}}
    assert json.loads((tmp_path / "a.json").read_text()) == expected
    assert capsys.readouterr().out == "scene\n  iou: 0.5\n  ratios: [nan, inf]\n"


def test_report_results_failed_evaluation_keeps_previous_file(tmp_path):
    json_path = tmp_path / "a.json"
    json_path.write_text("{}")
    with pytest.raises(InputError), report_results(json_path, inputs=[]):
        raise InputError("bad scene")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_compute_rates_lead_in_is_counted_separately():
    stream = [(0, [bytes(100)]), (1, [bytes(10), bytes(20)]), (3, [bytes(30)])]
    assert compute_rates(stream, lead_in_frames=1) == StreamRates(
        lead_in_bytes=100, bitrate=240, bitrate_with_udp=240 + 8 * 28 * 1.5, packet_rate=1.5
    )


def test_compute_cost_ratio_unreachable_iou_is_omitted():
    create_result = functools.partial(TrialResult, packet_rate=0, radiated_w=0, drawn_w=0)
    baselines = [create_result(iou=0.5, bitrate=100), create_result(iou=0.7, bitrate=300)]
    candidates = [create_result(iou=0.6, bitrate=150), create_result(iou=0.8, bitrate=1)]
    assert compute_cost_ratio(candidates, baselines, "bitrate") == pytest.approx(0.75)


def test_count_true_crossings_oscillation_within_hysteresis_is_not_counted():
    tracks = [{1: (x - 5, 0, x + 5, 20)} for x in (20, 55, 45, 55, 80, 20)]
    assert count_true_crossings(tracks, AxisLine("x", 0.5), (100, 100)) == 2
    assert count_true_crossings(tracks, AxisLine("y", 0.5), (100, 100)) == 0


@pytest.mark.parametrize("text", ["", "<a/>", "<frame><object id='1'><box/></object></frame>"])
def test_read_tracks_invalid_file_raises_input_error(tmp_path, text):
    (tmp_path / "tracks.xml").write_text(text)
    with pytest.raises(InputError, match=r"tracks\.xml"):
        read_tracks(tmp_path / "tracks.xml")


def test_score_segmenter_30_fps_video_uses_its_frame_rate(scene, monkeypatch):
    frame_rates = []

    def create_segmenter(**options):
        frame_rates.append(options["fps"])
        return Segmenter(**options)

    monkeypatch.setattr(segmentation, "Segmenter", create_segmenter)
    assert segmentation.score_segmenter(scene) > 0.85
    assert frame_rates == [pytest.approx(FPS, rel=0.005)]


def test_eval_segmentation_street_scores_both_methods(run_eval, scene):
    results = run_eval("segmentation", scene)
    assert results["semcam"]["f_measure"][str(scene)] > 0.85
    assert results["opencv_knn"]["mean_f_measure"] > 0.5


def test_eval_quality_street_loses_iou_on_the_lossy_link(run_eval, scene):
    results = run_eval("quality", scene)[str(scene)]
    assert results["iou"] > 0.7
    assert results["iou"] > results["lossy_iou"] > results["lossy_iou_without_playout_delay"]


def test_eval_appearance_outline_detail_has_larger_color_error(run_eval, scene):
    normal = run_eval("appearance", scene)[str(scene)]
    outline = run_eval("appearance", scene, "--detail", "outline")[str(scene)]
    assert normal["median_delta_e"] < 15 < outline["median_delta_e"]


def test_eval_tracking_street_matches_most_boxes(run_eval, scene):
    pytest.importorskip("motmetrics", reason="MOTA needs the bench extra")
    results = run_eval("tracking", scene / "video.mp4", scene / "tracks.xml")
    assert results["sensor"]["idf1"] > 0.6
    assert results["receiver"]["idf1"] > 0.5


def test_eval_counting_street_is_close_to_ground_truth(run_eval, scene):
    counts = run_eval("counting", scene / "video.mp4", scene / "tracks.xml").values()
    assert sum(line["true"] for line in counts) >= 3
    assert all(abs(line["receiver"] - line["true"]) <= 1 for line in counts)
    assert all(abs(line["sensor"] - line["true"]) <= 1 for line in counts)


def test_eval_precision_built_in_bundle_scores_masks_and_signs(run_eval, scene, signs_directory):
    results = run_eval("precision", Bundle().directory, signs_directory, scene)
    assert results["mean_f_measure"] > 0.85
    assert results["sign_accuracy"] in (0, 0.5)


def test_eval_jitter_ideal_link_loses_no_frame(run_eval, scene):
    results = run_eval("jitter", scene)[str(scene)]
    assert results["ideal link"]["iou"] > 0.6
    assert results["ideal link"]["lost_frames"] == 0


def test_eval_sensing_street_reports_size_and_time_ratio(run_eval, scene):
    (results,) = run_eval("sensing", scene / "video.mp4").values()
    assert (results["width"], results["height"]) == (320, 240)
    assert results["time_ratio"] == pytest.approx(results["push_ms"] / results["knn_ms"])


@pytest.mark.parametrize("name", ["unlimited", "nb-iot"])
def test_encode_idle_scene_cached_observation_matches_seeing_sensor(name):
    link = links.LINK_PROFILES[name]
    image = Street().background[:96, :128]
    empty_mask = np.zeros(image.shape[:2], bool)
    timestamps_s = range(420)
    sensor = Sensor(link=link, seed=0)
    expected = [
        (timestamp_s, packet)
        for timestamp_s in timestamps_s
        for packet in sensor.push(image, timestamp_s, empty_mask)
    ]
    assert sensor.blind_reason is None
    assert expected[-1][0] > 120
    assert list(links.encode_idle_scene(link, image, timestamps_s)) == expected


@pytest.mark.slow
def test_eval_links_rate_limit_delays_the_background(run_eval, scene, monkeypatch):
    evaluate_scene = functools.partial(links.evaluate_scene, idle_days=0.01)
    monkeypatch.setattr(links, "evaluate_scene", evaluate_scene)
    results = run_eval("links", scene)
    assert results["unlimited"]["base_layer_s"] < 1 < results["meshtastic"]["base_layer_s"]
    assert results["unlimited"]["iou"] > 0.7


@pytest.mark.slow
def test_eval_sampling_one_bundle_gives_one_ratio(run_eval, scene):
    (ratio,) = run_eval("sampling", scene)["geometric_mean"]["k_sac_over_threshold_bits"]
    assert 0.5 < ratio < 1.5


@pytest.mark.slow
def test_eval_drawing_real_footage_has_high_ap(run_eval, real_scenes, monkeypatch):
    pytest.importorskip("transformers", reason="the detector needs the label extra")
    from semcam_bench.evaluations import drawing

    benchmark = functools.partial(drawing.RateDistortionBenchmark, scored_frame_count=3)
    monkeypatch.setattr(drawing, "RateDistortionBenchmark", benchmark)
    video = real_scenes / "pedestrians/video.mp4"
    (results,) = run_eval("drawing", video, "--default-only").values()
    assert results["object_ap"] > 0.5
    assert 500 < results["bitrate"] < 1500


@pytest.mark.slow
def test_eval_server_three_cameras_receives_every_packet(run_eval, scene, monkeypatch):
    config = functools.partial(server.LoadConfig, ramp_up_s=1, warm_up_s=1)
    monkeypatch.setattr(server, "LoadConfig", config)
    options = ["--cameras", 3, "--watched", 1, "--counted", 1, "--seconds", 4]
    results = run_eval("server", scene / "video.mp4", *options)
    assert results["packets_received"] == results["packets_sent"] > 30
    assert results["viewer_fps"] > 0


@pytest.mark.slow
def test_eval_interfaces_small_inputs_times_every_command_and_route(scene, signs_directory):
    config = interfaces.InterfacesConfig(
        clip_duration_s=1, sign_counts=(2,), camera_and_day_counts=((2, 1),)
    )
    results = interfaces.evaluate_interfaces(scene / "video.mp4", signs_directory, config)
    assert [len(times) for times in results["video_commands_s"].values()] == [6] * 4
    assert list(results["sign_commands_s"]["2 signs"]) == ["encode", "decode", "map"]
    assert len(results["routes_ms"]["2 cameras, 1 days"]) == 9


@pytest.mark.slow
@pytest.mark.usefixtures("_fake_training_clock")
def test_eval_paper_short_training_writes_plots_and_results(run_eval, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib", reason="the plots need the bench extra")
    from semcam_bench.evaluations import paper
    from semcam_bench.paper import frame_decoder
    from semcam_export.data.map_dataset import MapDatasetConfig
    from semcam_runtime import Sampler

    monkeypatch.setattr(frame_decoder, "FAST_SAMPLER", Sampler(steps=1, guidance=0))
    config = functools.partial(
        paper.PaperConfig,
        scoring_episode_count=1,
        synthetic_traffic=MapDatasetConfig(scene_count=3),
    )
    monkeypatch.setattr(paper, "PaperConfig", config)
    options = ["--minutes", 0.05, "--decoder-minutes", 0.05, "--widths", "8,8,16", "--steps", 3]
    results = run_eval("paper", write_scene(tmp_path, 245), "-o", tmp_path / "out", *options)
    assert results == json.loads((tmp_path / "out/results.json").read_text())
    assert len([cv2.imread(str(path)).shape for path in tmp_path.glob("out/*.png")]) == 7
    assert results["policies"]["steady"]["period 5"]["sampled share"] == pytest.approx(0.2)
    for scores in results["reconstruction"]["steady"].values():
        assert scores["PSNR"] > 15
        assert 0.5 < scores["SSIM"] < 1
    for energies_j in results["radiated joules"].values():
        assert energies_j["sampled maps"] <= energies_j["all maps"]
