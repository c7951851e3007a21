"""`semcam decode`."""

import os

import typer

from semcam.cli.options import EngineName, Models, Output, RecordingPath, choose_output
from semcam.errors import InputError
from semcam_runtime.cli.options import Guidance, PaperSampler, Steps, choose_sampler

app = typer.Typer()

_MAX_THREAD_COUNT = 4  # the models are too small to use more


@app.command()
def decode(
    path: RecordingPath,
    output: Output = None,
    models: Models = None,
    engine: EngineName = None,
    steps: Steps = None,
    guidance: Guidance = None,
    paper: PaperSampler = False,
) -> None:
    """Render a recording as a video."""
    from semcam.cli import console
    from semcam.inference.loader import open_bundle
    from semcam.recording import Recording
    from semcam.stream.statistics import compute_statistics
    from semcam_runtime import Receiver
    from semcam_runtime.playback.player import play_recording
    from semcam_runtime.playback.video_writer import write_video
    from semcam_runtime.rendering.overlay import draw_overlay

    recording = Recording(path)
    sampler = choose_sampler(steps, guidance, paper)
    output = choose_output(output, path, "-decoded.mp4")
    statistics = compute_statistics(
        console.track_progress(recording.read_entries(), "Reading", None)
    )
    if not statistics.sizes:
        raise InputError(f"{path} holds no picture: it is cut off or damaged before its first")
    size = statistics.sizes[0]
    frame_count = statistics.totals.frames
    loader = open_bundle(models, engine or "auto", min(os.cpu_count() or 1, _MAX_THREAD_COUNT))
    scenes = play_recording(recording, Receiver(models=loader, sampler=sampler), statistics)
    scenes = console.track_progress(scenes, "Decoding", frame_count or None)
    images = ((time_s, draw_overlay(scene, size)) for time_s, scene in scenes)
    write_video(output, images, recording.pixel_aspect)
    console.print_damage_warnings(recording, statistics.unreadable_packets)
    console.print_rows(
        console.format_summary(statistics.totals) | {"wrote": f"{output}, {size[0]}x{size[1]}"}
    )
