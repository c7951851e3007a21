"""Holds the published results. These run where SEMCAM_DATA names a directory of real footage."""

from pathlib import Path

import pytest

from semcam.sources import open_source
from semcam_bench.evaluations import counting, links, quality, segmentation
from semcam_bench.harness.cvml import read_tracks
from semcam_bench.harness.scenes import read_labels

VTEST_VIDEO = Path("/usr/share/doc/opencv-doc/examples/data/vtest.avi")


@pytest.fixture
def vtest_paths(real_scenes):
    """The video and the ground-truth tracks of PETS 2009."""
    clips = real_scenes.parent / "clips"
    for video in (clips / VTEST_VIDEO.name, VTEST_VIDEO):
        if video.exists():
            return video, clips / "vtest-tracks.xml"
    return pytest.skip("vtest.avi needs Debian's opencv-doc")


@pytest.mark.parametrize(("name", "min_iou"), [("highway", 0.88), ("pedestrians", 0.7)])
def test_quality_cdnet_scene_holds_published_rate_and_iou(real_scenes, name, min_iou):
    results = quality.evaluate_scene(real_scenes / name, seed_count=1)
    assert results["lead_in_bytes"] <= 12_000
    assert results["bitrate"] <= 1500
    assert results["packet_rate"] <= 5
    assert results["iou"] >= min_iou
    assert results["lossy_iou"] >= results["iou"] - 0.15


@pytest.mark.parametrize(
    ("link_name", "max_bitrate", "min_iou"),
    [("unlimited", 1200, 0.88), ("500 bit/s, 51 bytes", 525, 0.7)],
)
def test_links_highway_true_masks_holds_published_rate_and_iou(
    real_scenes, link_name, max_bitrate, min_iou
):
    scene = real_scenes / "highway"
    results = links.measure_busy_link(links.LINK_PROFILES[link_name], scene, read_labels(scene))
    assert results["bitrate"] <= max_bitrate
    assert results["iou"] >= min_iou


def test_tracking_vtest_holds_published_mota_and_idf1(vtest_paths):
    pytest.importorskip("motmetrics", reason="MOTA needs the bench extra")
    from semcam_bench.evaluations.tracking import score_tracks, track_at_sensor

    video, tracks_path = vtest_paths
    scores = score_tracks(read_tracks(tracks_path), list(track_at_sensor(open_source(video))))
    assert scores["mota"] >= 0.75
    assert scores["idf1"] >= 0.82


@pytest.mark.slow
def test_counting_vtest_holds_published_counts(vtest_paths):
    counts = counting.evaluate_video(*vtest_paths).values()
    assert [line["true"] for line in counts] == [19, 32, 32, 29, 34, 36, 14, 30, 18]
    assert sum(abs(line["receiver"] - line["true"]) for line in counts) <= 15
    assert sum(abs(line["sensor"] - line["true"]) for line in counts) <= 16


def test_segmentation_pedestrians_holds_published_f_measure(real_scenes):
    assert segmentation.score_segmenter(real_scenes / "pedestrians") >= 0.93


@pytest.mark.slow
def test_segmentation_cdnet_baseline_holds_published_mean_f_measure(real_scenes):
    names = ("highway", "pedestrians", "office", "PETS2006")
    scores = [segmentation.score_segmenter(real_scenes / name) for name in names]
    assert sum(scores) / len(scores) >= 0.95
    assert min(scores) >= 0.93


@pytest.mark.slow
def test_segmentation_snow_keeps_f_measure_and_bitrate(real_scenes):
    results = segmentation.measure_weather(real_scenes / "highway", "snow")
    assert results["f_measure"] >= 0.96
    assert results["bitrate"] <= 1500
