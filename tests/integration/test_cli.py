import contextlib
import csv
import json
import os
import pty
import random
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from semcam import Sensor
from semcam.link.simulator import LinkModel, LinkSimulator
from semcam.recording import RecordingWriter
from semcam.sources import open_source
from semcam.sources.synthetic import Street
from semcam_runtime import Receiver
from semcam_runtime.cli.simulate import run_simulation
from support.streams import (
    collect_packets,
    compute_mean_difference,
    load_video,
    run_semcam,
    save_video,
)

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def encode_and_decode(frames, **options):
    save_video(Path("in.mp4"), frames, **options)
    run_semcam("encode", "in.mp4", "-o", "clip.semcam")
    run_semcam("decode", "clip.semcam", "-o", "out.mp4")
    return load_video("out.mp4")


def test_encode_decode_street_reproduces_video_and_statistics(street):
    decoded = encode_and_decode(street[:200])
    assert [frame.timestamp_s for frame in decoded] == pytest.approx([i / 25 for i in range(200)])
    assert compute_mean_difference(decoded[-1].image[20:], street[199].image[20:]) < 9
    label_region = np.s_[:10, :50]
    assert (
        compute_mean_difference(decoded[-1].image[label_region], street[199].image[label_region])
        > 40
    )
    with av.open("out.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, container.duration) == (
            "h264",
            "yuv420p",
            8_000_000,
        )
        assert "Generated" in container.metadata["comment"]
    fields = json.loads(run_semcam("inspect", "clip.semcam", "--json").stdout)
    assert (fields["frames"], fields["duration_s"], fields["sizes"]) == (
        200,
        pytest.approx(8),
        [[320, 240]],
    )
    assert (
        sum(fields["bits"].values()) == 8 * fields["bytes"] == pytest.approx(8 * fields["bitrate"])
    )
    assert (
        f"{fields['bytes']:,} bytes in {fields['packets']} packets"
        in run_semcam("inspect", "clip.semcam").stdout
    )
    assert (
        f"{200 * 320 * 240 * 3:,} bytes uncompressed" in run_semcam("inspect", "clip.semcam").stdout
    )


@pytest.mark.parametrize("size", [(321, 241), (1278, 718), (240, 426)])
def test_decode_odd_size_and_variable_rate_keeps_both(size):
    timestamps_s = [0, 0.033, 0.1, 0.5, 0.512, 3]
    decoded = encode_and_decode(list(map(Street(size).render_frame, timestamps_s)))
    assert [frame.timestamp_s for frame in decoded] == pytest.approx(timestamps_s)
    assert decoded[0].image.shape == (size[1], size[0], 3)


@pytest.mark.parametrize(("rotation", "expected"), [(0, 2), (90, 0.5)])
def test_decode_non_square_pixels_keeps_aspect_ratio(street, rotation, expected):
    encode_and_decode(street[:3], rotation=rotation, aspect=2)
    with av.open("out.mp4") as container:
        assert float(container.streams.video[0].sample_aspect_ratio) == expected


def test_decode_batched_link_draws_the_objects(street):
    save_video(Path("in.mp4"), street[:300])
    run_semcam("encode", "in.mp4", "--link", "NB-IoT", "--policy", "threshold", "--fidelity", 2)
    assert json.loads(run_semcam("inspect", "in.semcam", "--json").stdout)["packets"] <= 12 + 2 + 2
    run_semcam("decode", "in.semcam")
    decoded = load_video("in-decoded.mp4")
    assert len(decoded) == 300
    for index in (230, 260, 299):
        inside = street[index].mask > 0
        source = street[index].image
        error = compute_mean_difference(decoded[index].image[inside], source[inside])
        assert error < 0.6 * compute_mean_difference(Street().background[inside], source[inside])


def test_decode_changing_image_size_uses_the_first(street):
    Path("frames").mkdir()
    for index, frame in enumerate(street[:6]):
        cv2.imwrite(f"frames/{index}.png", frame.image if index < 3 else frame.image[::2, ::2])
    assert "6 frames, 3.0 s" in run_semcam("encode", "frames", "--fps", 2).stdout
    run_semcam("decode", "frames.semcam")
    assert [frame.image.shape for frame in load_video("frames-decoded.mp4")] == [(240, 320, 3)] * 6


def test_encode_decode_truncated_input_warns_and_keeps_the_rest(street):
    def truncate_file(path):
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])

    truncate_file(save_video(Path("in.mkv"), street[:200]))
    assert "in.mkv is damaged" in run_semcam("encode", "in.mkv", "-o", "clip.semcam").stderr
    truncate_file(Path("clip.semcam"))
    assert "cut off" in run_semcam("decode", "clip.semcam", "-o", "out.mp4").stderr
    assert 25 < len(load_video("out.mp4")) < 200


def test_decode_recording_without_frames_plays_by_arrival(street_stream):
    with RecordingWriter("server.semcam") as writer:
        for time_s, _ in street_stream[:125] + street_stream[300:325]:
            for packet in collect_packets(street_stream, time_s, time_s + 0.01):
                writer.add_packet(packet, 1.8e9 + time_s)
        writer.add_packet(b"junk", 1.8e9 + 13)
    assert "skipped 1 packets" in run_semcam("decode", "server.semcam", "-o", "out.mp4").stderr
    decoded = load_video("out.mp4")
    assert decoded[-1].timestamp_s == pytest.approx(13, abs=0.2)
    assert decoded[150].image.mean() < 0.6 * decoded[60].image.mean()


def test_simulate_lossy_link_shows_three_panels(street):
    save_video(Path("in.mp4"), street[:150])
    result = run_semcam(
        "simulate", "in.mp4", "--rate", 4000, "--loss", 0.2, "--delay", 0.5, "--seed", 2
    )
    assert "lost    0 packets" not in result.stdout
    frames = load_video("in-simulated.mp4")
    assert (len(frames), frames[0].image.shape) == (150, (240, 960, 3))
    assert frames[5].image[20:, 640:].max() < 10  # No packet has arrived yet.
    assert compute_mean_difference(frames[-1].image[20:, :320], street[149].image[20:]) < 6
    assert frames[-1].image[20:, 320:640].max() > 200
    assert compute_mean_difference(frames[-1].image[20:, 640:], street[149].image[20:]) < 30


def test_demo_terminal_shows_progress_bar():
    controller, terminal = pty.openpty()
    command = [sys.executable, "-m", "semcam", "demo", "--seconds", "2"]
    subprocess.run(
        command, stderr=terminal, check=True, env=os.environ | {"TERM": "xterm"}, timeout=120
    )
    assert b"Simulating" in os.read(controller, 4096)
    assert len(load_video("semcam-demo.mp4")) == 50
    os.close(controller)
    os.close(terminal)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("encode missing.mp4 -o kept.mp4", "missing.mp4 does not exist"),
        ("encode kept.mp4 -o new.semcam", "not a video"),
        ("encode in.mp4 -o in.mp4", "is the input too"),
        ("encode unreadable --fps 5 -o unreadable/1.png", "is the input too"),
        ("encode in.mp4 -o no/new.semcam", "cannot write no/new.semcam"),
        ("encode in.mp4 --mtu 5", "at least 18"),
        ("encode unreadable --fps 5 -o kept.mp4", "none of the images"),
        ("encode in.mp4 --privacy 10,10,90,90", "not pixels"),
        ("encode in.mp4 --ignore 0,0,1", "--ignore takes"),
        ("simulate in.mp4 --sensing-rate 0", "above 0"),
        ("decode in.mp4 -o kept.mp4", "not a semcam recording"),
        ("decode empty.semcam", "holds no picture"),
        ("inspect missing.semcam", "does not exist"),
        ("simulate in.mp4 --loss 20", "between 0 and 1"),
        ("simulate in.mp4 -o out.gif", "must end in"),
        ("simulate in.mp4 --models unreadable", "not a model bundle"),
    ],
)
def test_command_failure_prints_one_line_and_changes_no_file(street, command, cause):
    def read_files():
        return {path: path.read_bytes() for path in Path().rglob("*.*")}

    save_video(Path("in.mp4"), street[:3])
    RecordingWriter("empty.semcam").close()
    Path("kept.mp4").write_text("existing content")
    Path("unreadable").mkdir()
    Path("unreadable/1.png").write_bytes(b"\x89PNG\r\n\x1a\n broken")
    before = read_files()
    (line,) = run_semcam(*command.split(), expected_exit_code=1).stderr.splitlines()
    assert cause in line
    assert read_files() == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_command_stopped_by_signal_leaves_no_file(stop):
    command = [sys.executable, "-m", "semcam", "demo", "--seconds", "3600"]
    # A test run in the background inherits these signals as ignored.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL)) as run:
        while run.poll() is None and not any(Path().iterdir()):
            time.sleep(0.05)
        run.send_signal(stop)
    assert run.returncode == 128 + stop
    assert not any(Path().iterdir())


def test_encode_privacy_option_masks_the_zone(street):
    save_video(Path("in.mp4"), street[:150])
    run_semcam(
        "encode", "in.mp4", "--privacy", "0,0,0.5,1", "--sensing-rate", 5, "-o", "clip.semcam"
    )
    run_semcam("decode", "clip.semcam", "-o", "out.mp4")
    image = load_video("out.mp4")[-1].image
    assert compute_mean_difference(image[30:, :150], 128) < 6
    assert compute_mean_difference(image[30:, 170:], street[149].image[30:, 170:]) < 10


def test_help_option_imports_no_large_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "semcam", "--help"],
        capture_output=True,
        text=True,
    )
    assert all(
        command in result.stdout for command in ("demo", "encode", "decode", "simulate", "inspect")
    )
    assert not {"numpy", "cv2", "av", "torch"} & set(result.stderr.split())


def test_firmware_example_video_sends_udp_stream(street):
    save_video(Path("in.mp4"), street[:40])
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        example = [
            sys.executable,
            ROOT / "examples/firmware.py",
            "in.mp4",
            *map(str, server.getsockname()),
            "camera.key",
        ]
        Path("camera.key").write_text("ab" * 32)
        subprocess.run(example, check=True)
        server.setblocking(False)
        receiver = Receiver(key=b"\xab" * 32)
        with contextlib.suppress(BlockingIOError):
            while True:
                receiver.feed(server.recv(2000))
    assert compute_mean_difference(receiver.render().image, street[0].image) < 20


def test_encode_corrupt_video_is_not_observed(street):
    content = save_video(Path("in.ts"), street[:100]).read_bytes()
    offset = len(content) * 2 // 3 // 188 * 188
    Path("in.ts").write_bytes(content[:offset] + content[offset + 7 * 188 :])
    intact_fraction = len(list(open_source("in.ts"))) / 100
    assert intact_fraction < 0.8
    assert "corrupt frame" in run_semcam("encode", "in.ts").stderr
    table = run_semcam("count", "in.semcam", "--line", "road=0.5,0,0.5,1").stdout
    observed = float(next(csv.DictReader(table.splitlines()))["observed"])
    assert observed == pytest.approx(intact_fraction, abs=0.15)


def test_simulate_corrupt_frames_are_reported_to_the_sensor(street):
    Path("frames").mkdir()
    for index, frame in enumerate(street[:4]):
        cv2.imwrite(f"frames/{index}.png", frame.image)
    for index in range(4, 20):
        Path(f"frames/{index}.png").write_bytes(b"corrupt")
    sensor = Sensor(seed=0)
    link = LinkSimulator(LinkModel(), random.Random(0))
    run_simulation(open_source("frames", fps=5), Path("out.mp4"), sensor, link, Receiver())
    assert sensor.blind_reason == "corrupt"
    assert len(load_video("out.mp4")) == 20
