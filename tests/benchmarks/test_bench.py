import json
from dataclasses import replace

import pytest

from semcam.inference.bundle import Bundle
from semcam.sources import Frame, open_source
from semcam_bench.baselines.video_codecs import CodecConfig
from semcam_bench.suite import link_budget
from semcam_bench.suite.cases import WORKLOADS, generate_cases
from semcam_bench.suite.energy import EncodingCost, EnergyResults
from semcam_bench.suite.latency import summarize_durations
from semcam_bench.suite.link_budget import LINKS, estimate_link_costs, fragment_messages
from semcam_bench.suite.rate_distortion import RatePoint, find_pareto_front
from support.streams import compute_mean_difference, run_semcam, save_video


def test_bench_command_video_writes_documented_json_keys_and_escaped_html(tmp_path, street):
    pytest.importorskip("matplotlib")
    video = save_video(tmp_path / "<b>$road$.mp4", street[:40])
    options = ["--json", tmp_path / "a.json", "--html", tmp_path / "a.html", "--link", "LoRaWAN"]
    assert "end to end" in run_semcam("bench", video, *options).stdout
    results = json.loads((tmp_path / "a.json").read_text())
    assert (
        " ".join(results) == "machine conditions timings cold_starts_s energy link outlooks rates"
    )
    assert " ".join(results["timings"][0]) == (
        "stage scene engine mean_ms median_ms p95_ms p99_ms per_s peak_mb"
    )
    assert ", ".join(timing["stage"] for timing in results["timings"][:8]) == (
        "opencv knn, segmenter, sensor, receiver, end to end, sealing, sign encoding, sign decoding"
    )
    assert " ".join(results["energy"]) == "meters idle_watts costs"
    assert " ".join(results["energy"]["costs"]["sign"]) == "cpu_ms joules joules_above_idle"
    semcam_estimate, video_estimate = results["outlooks"]
    assert " ".join(semcam_estimate) == (
        "sender bitrate carried mb_a_month computing_j_an_hour computing_is radio_j_an_hour "
        "battery_days"
    )
    # LoRaWAN's slowest data rate is 250 bit/s, and its duty cycle is 1%.
    assert 0 < semcam_estimate["bitrate"] < 2.5 < video_estimate["bitrate"]
    assert video_estimate["carried"] is False
    assert video_estimate["battery_days"] is None
    page = (tmp_path / "a.html").read_text()
    assert "<svg" in page
    assert "<td>&lt;b&gt;$road$.mp4" in page


def test_summarize_durations_1_to_101_ms_gives_their_quantiles():
    case = next(generate_cases(WORKLOADS, [None], ["cpu"]))
    timing = summarize_durations(case, [milliseconds / 1000 for milliseconds in range(1, 102)])
    actual = [timing.mean_ms, timing.median_ms, timing.p95_ms, timing.p99_ms, timing.per_s]
    assert actual == pytest.approx([51, 51, 96, 100, 1000 / 51])


@pytest.mark.parametrize("codec", ["x264", "x265", "SVT-AV1"])
def test_codec_config_5_fps_round_trips_every_fifth_frame(street, codec):
    config = CodecConfig(codec, scale=1, fps=5, crf=30)
    packets = config.encode(street[200:225])
    assert [timestamp_s for timestamp_s, _ in packets] == pytest.approx([8, 8.2, 8.4, 8.6, 8.8])
    *_, last_frame = config.decode(packets)
    assert compute_mean_difference(last_frame.to_ndarray(format="bgr24"), street[220].image) < 6


def test_fragment_messages_over_mtu_adds_overhead_to_each_packet():
    assert fragment_messages([40], LINKS["lorawan"]) == [51 + 13, 3 + 14 + 13]


@pytest.mark.parametrize("link_name", LINKS)
def test_estimate_link_costs_any_link_divides_battery_by_total_power(
    street, link_name, monkeypatch
):
    monkeypatch.setattr(link_budget, "_MIN_CLIP_DURATION_S", 12)
    frames = [Frame(street[0].image[:64, :64], float(second)) for second in range(13)]
    cost = EncodingCost(cpu_ms=100, joules={"board": 9}, joules_above_idle={"board": 2})
    unmetered = EnergyResults(meters={}, idle_watts={}, costs={"semcam": cost, "video": cost})
    metered = replace(unmetered, idle_watts={"board": 4})
    for energy, method, power_w in [(unmetered, "modelled", 5.15), (metered, "measured", 6)]:
        estimate, _ = estimate_link_costs(frames, Bundle(), energy, link_name, battery_wh=240)
        assert estimate.computing_is == method
        assert estimate.computing_j_an_hour == pytest.approx(3600 * power_w)
        total_w = power_w + estimate.radio_j_an_hour / 3600
        assert estimate.battery_days == pytest.approx(10 / total_w)


def test_find_pareto_front_dominated_point_is_dropped_for_its_sender_only():
    points = [
        RatePoint("a", "best", object_ap=0.9, bitrate=300, link_bitrates={}),
        RatePoint("a", "dominated", object_ap=0.4, bitrate=200, link_bitrates={}),
        RatePoint("a", "cheapest", object_ap=0.5, bitrate=100, link_bitrates={}),
        RatePoint("b", "only", object_ap=0.1, bitrate=900, link_bitrates={}),
    ]
    assert [point.setting for point in find_pareto_front(points)] == ["cheapest", "best", "only"]


@pytest.mark.slow
def test_rate_distortion_real_footage_scores_every_sender(real_scenes, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    from semcam_bench.suite import plots, rate_distortion

    monkeypatch.setattr(rate_distortion, "_MAX_DURATION_S", 5)
    monkeypatch.setattr(rate_distortion, "_SCALES_AND_FRAME_RATES", [(1, 5)])
    source = open_source(real_scenes / "HighwayI/video.mp4")
    benchmark = rate_distortion.RateDistortionBenchmark(source, lead_in_s=3, scored_frame_count=3)
    points = list(benchmark.measure_points(Bundle()))
    senders = {point.sender for point in points}
    assert senders == {"semcam", "x264", "x265", "SVT-AV1", "JPEG on motion"}
    assert all(point.link_bitrates["nb-iot"] > point.bitrate > 0 for point in points)
    assert 0.3 < max(point.object_ap for point in points) <= 1
    plots.plot_rate_distortion(points, "nb-iot").savefig(tmp_path / "rates.png")
