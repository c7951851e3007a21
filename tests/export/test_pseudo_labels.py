"""DETR and SAM 2 on real footage. These tests need the label extra, and download 320 MB."""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("transformers", reason="labelling needs the label extra")

from semcam import InputError
from semcam.recording import Recording
from semcam.sources import open_source
from semcam.wire.records import KINDS
from semcam_export.data.labelled_frames import LabelledScene, read_labelled_frames
from semcam_export.data.pseudo_labels import write_pseudo_labels
from semcam_export.data.video import read_labeller_names
from support.streams import create_receiver, save_video


@pytest.mark.parametrize(
    "source", ["HighwayI", pytest.param("HighwayI/video.mp4", marks=pytest.mark.slow)]
)
def test_write_pseudo_labels_highway_yields_vehicle_cutouts(real_scenes, tmp_path, source):
    output_directory = tmp_path / "out"
    assert write_pseudo_labels(real_scenes / source, output_directory, frame_count=5) == 5
    cutouts = LabelledScene.from_frames(read_labelled_frames(output_directory)).cutouts
    assert sum(cutout.kind_index == KINDS.index("vehicle") for cutout in cutouts) >= 3
    assert len(read_labeller_names(output_directory)) == 2
    with pytest.raises(InputError, match="already exists"):
        write_pseudo_labels(real_scenes / source, output_directory, frame_count=5)


def test_own_model_example_hallway_video_sends_people(real_scenes, tmp_path):
    frames = itertools.islice(open_source(real_scenes / "CAVIAR1/video.mp4"), 300, 310)
    shifted_frames = [frame._replace(timestamp_s=frame.timestamp_s - 12) for frame in frames]
    video = save_video(tmp_path / "hall.mp4", shifted_frames)
    example = Path(__file__).parents[2] / "examples/own_model.py"
    subprocess.run([sys.executable, example, video, tmp_path / "hall.semcam"], check=True)
    packets = [entry.packet for entry in Recording(tmp_path / "hall.semcam") if entry.packet]
    assert {item.kind for item in create_receiver(packets).objects(0.3)} == {"person"}
