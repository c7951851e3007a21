"""The duration of each command and HTTP route, at a typical size and at about ten times that.

A command's duration includes its start-up. An I/O baseline only reads, or reads and writes, the
same video.
"""

import functools
import itertools
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from semcam.counting.rules import Event
from semcam.errors import InputError
from semcam.imaging.transforms import get_size, resize
from semcam.recording import Recording
from semcam.sources import open_source
from semcam.types import Array
from semcam_bench.harness.command import Results
from semcam_bench.harness.looping import get_looped_image
from semcam_bench.harness.scenes import estimate_fps
from semcam_bench.harness.server_process import ServerClient, run_server
from semcam_bench.harness.timing import time_call, time_python_process
from semcam_runtime.counting.repository import EventRepository
from semcam_runtime.counting.stream_counter import CountingResults, Span
from semcam_runtime.playback.video_writer import write_video
from semcam_runtime.server.storage.database import ServerDatabase
from semcam_runtime.server.storage.segment_writer import SegmentWriter

_DAY_S = 86400
_IO_BASELINE_SCRIPT = """
import sys, pathlib, semcam.sources as sources, semcam_runtime.playback.video_writer as video
frames = sources.open_source(sys.argv[1])
if sys.argv[2:]:
    video.write_video(pathlib.Path(sys.argv[2]), ((f.timestamp_s, f.image) for f in frames), 1)
else:
    sum(1 for _ in frames)
"""

_time_command = functools.partial(time_python_process, "-m", "semcam")
_time_io_baseline = functools.partial(time_python_process, "-c", _IO_BASELINE_SCRIPT)


@dataclass(frozen=True)
class InterfacesConfig:
    """The input sizes to time."""

    clip_duration_s: float = 20
    sign_counts: tuple[int, ...] = (1, 200, 2000)
    camera_and_day_counts: tuple[tuple[int, int], ...] = ((50, 7), (500, 70))
    crossings_per_day: int = 10_000


def evaluate_interfaces(video: Path, signs_directory: Path, config: InterfacesConfig) -> Results:
    """Time the commands on `video` and on the PNG crops in `signs_directory`, then the routes."""
    crop_paths = sorted(signs_directory.rglob("*.png"))
    if not crop_paths:
        raise InputError(f"{signs_directory} contains no PNG file")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        recording = directory / "clip.semcam"
        video_results = {
            name: _time_video_commands(frames, recording)
            for name, frames in _generate_variants(video, config.clip_duration_s)
        }
        sign_results = {
            f"{count} signs": _time_sign_commands(crop_paths, count, directory / f"signs-{count}")
            for count in config.sign_counts
        }
        route_results = {
            f"{camera_count} cameras, {day_count} days": _time_routes(
                recording, directory / f"data-{camera_count}", camera_count, day_count, config
            )
            for camera_count, day_count in config.camera_and_day_counts
        }
    return {
        "video_commands_s": video_results,
        "sign_commands_s": sign_results,
        "routes_ms": route_results,
    }


def _generate_variants(
    video: Path, duration_s: float
) -> Iterator[tuple[str, Iterator[tuple[float, Array]]]]:
    """Yield the name and the timestamped images of each scaled-up variant of the video's start."""
    fps = estimate_fps(open_source(video))
    frames = itertools.takewhile(lambda frame: frame.timestamp_s < duration_s, open_source(video))
    images = [frame.image for frame in frames]
    width, height = get_size(images[0])
    get_image = functools.partial(get_looped_image, images)

    def get_upscaled_image(index: int) -> Array:
        return resize(get_image(index), (3 * width, 3 * height))

    def get_tiled_image(index: int) -> Array:
        tiles = [get_image(index + tile * 2 * len(images) // 9) for tile in range(9)]
        return np.vstack([np.hstack(tiles[start : start + 3]) for start in (0, 3, 6)])

    def generate_frames(
        image_at: Callable[[int], Array], length_factor: int = 1
    ) -> Iterator[tuple[float, Array]]:
        return ((index / fps, image_at(index)) for index in range(length_factor * len(images)))

    yield "original", generate_frames(get_image)
    yield "10x duration", generate_frames(get_image, length_factor=10)
    yield "9x pixels", generate_frames(get_upscaled_image)
    yield "9x pixels and objects", generate_frames(get_tiled_image)


def _time_video_commands(
    frames: Iterator[tuple[float, Array]], recording: Path
) -> dict[str, float]:
    source = recording.with_name("source.mp4")
    decoded = recording.with_name("decoded.mp4")
    write_video(source, frames, 1)
    return {
        "encode": _time_command("encode", source, "-o", recording),
        "read_baseline": _time_io_baseline(source),
        "decode": _time_command("decode", recording, "-o", decoded),
        "copy_baseline": _time_io_baseline(decoded, source),
        "inspect": _time_command("inspect", recording),
        "count": _time_command("count", recording, "--line", "middle=0,0.6,1,0.6"),
    }


def _time_sign_commands(crop_paths: list[Path], count: int, directory: Path) -> dict[str, float]:
    crops = directory / "crops"
    codes = directory / "codes"
    crops.mkdir(parents=True)
    for index in range(count):
        shutil.copyfile(crop_paths[index % len(crop_paths)], crops / f"{index}.png")
    return {
        "encode": _time_command("signs", "encode", crops, "-o", codes, "--at", "52,13,90"),
        "decode": _time_command("signs", "decode", codes, "-o", directory / "decoded"),
        "map": _time_command("signs", "map", directory / "map.db", codes),
    }


def _time_routes(
    recording: Path,
    data_directory: Path,
    camera_count: int,
    day_count: int,
    config: InterfacesConfig,
) -> dict[str, float]:
    database = ServerDatabase(data_directory)
    for index in range(camera_count):
        database.add_camera(database.create_camera_config(str(index)))
    now_s = time.time()
    start_s = now_s - day_count * _DAY_S
    _store_recording(database, recording, now_s - config.clip_duration_s)
    _store_crossings(
        database, np.linspace(start_s, now_s, config.crossings_per_day * day_count).tolist()
    )
    routes = {
        "rules_baseline": "/api/cameras/0/rules",
        "cameras": "/api/cameras",
        "metrics": "/metrics",
        "live_snapshot": "/api/cameras/0/snapshot.jpg",
        "recorded_snapshot": f"/api/cameras/0/snapshot.jpg?at={now_s - 1}",
        "counts_today": "/api/cameras/0/counts?every=900",
        "counts_all": f"/api/cameras/0/counts?every=3600&start={start_s}",
        "events_newest": f"/api/cameras/0/events?start={start_s}",
        "events_csv": f"/api/cameras/0/events.csv?start={start_s}",
    }
    with run_server(data_directory, database.read_token()) as client:
        return {name: _time_route_ms(client, route) for name, route in routes.items()}


def _store_recording(database: ServerDatabase, recording: Path, start_s: float) -> None:
    segment_writer = SegmentWriter(database.recordings_directory / "0")
    for timestamp_s, packet in Recording(recording):
        if packet is not None:
            segment_writer.add_packet(start_s + timestamp_s, packet)
    segment_writer.flush(None)


def _store_crossings(database: ServerDatabase, times_s: list[float]) -> None:
    repository = EventRepository(database.connection, "0")
    events = [Event(time_s, "crossing", "gate", "vehicle", "in", count=1) for time_s in times_s]
    with database.connection:
        repository.declare_rules(["gate"], [])
        repository.add_results(CountingResults(events, [Span("gate", times_s[0], times_s[-1])]))


def _time_route_ms(client: ServerClient, route: str) -> float:
    """Return the shortest duration of three requests."""
    durations_s = []
    for _ in range(3):
        time.sleep(0.1)  # Otherwise the server reuses the frame that it rendered last.
        durations_s.append(time_call(lambda: client.fetch_route(route)))
    return 1000 * min(durations_s)
