"""Runs the measurements of `semcam bench` in order."""

from collections.abc import Sequence
from pathlib import Path

from semcam.cli import console
from semcam.cli.options import require_extra
from semcam.errors import InputError
from semcam.inference.bundle import Bundle
from semcam.inference.factory import list_working_engines
from semcam.inference.loader import open_bundle
from semcam.sources import Frame, Source, open_source
from semcam.sources.synthetic import Street
from semcam.system import board
from semcam.system.power import find_meters
from semcam_bench.suite.cases import generate_cases, select_workloads
from semcam_bench.suite.energy import measure_frame_energy
from semcam_bench.suite.latency import measure_cold_starts_s, time_case_in_subprocess
from semcam_bench.suite.link_budget import estimate_link_costs
from semcam_bench.suite.rate_distortion import RateDistortionBenchmark
from semcam_bench.suite.report import Report, describe_machine

_MIN_CLIP_FRAMES = 3
_MAX_CLIP_BYTES = 600e6
_MAX_CLIP_DURATION_S = 25


def run_suite(
    video: Path | None,
    *,
    bundle_directories: Sequence[Path | None],
    link_name: str,
    battery_wh: float,
    rate_distortion_lead_in_s: float | None,
) -> Report:
    """Measure `video`, or the built-in scene if it is None.

    Args:
        bundle_directories: None stands for the built-in bundle.
        rate_distortion_lead_in_s: None skips the comparison with video codecs.
    """
    source = open_source(video) if video else Street(seconds=_MAX_CLIP_DURATION_S)
    engines = list_working_engines(Bundle(bundle_directories[0]))
    loader = open_bundle(bundle_directories[0], engines[0])
    frames = _read_clip(source)
    if len(frames) < _MIN_CLIP_FRAMES:
        raise InputError(f"{video} must have {_MIN_CLIP_FRAMES} frames or more, got {len(frames)}")
    rate_distortion = None
    if rate_distortion_lead_in_s is not None:
        # Created first, so that a missing extra or an unsuitable video fails early.
        with require_extra("label"):
            rate_distortion = RateDistortionBenchmark(source, rate_distortion_lead_in_s)

    cases = list(generate_cases(select_workloads(video), bundle_directories, engines))
    timings = [
        time_case_in_subprocess(case)
        for case in console.track_progress(cases, "Timing", len(cases))
    ]
    conditions = board.read_operating_conditions()
    energy = measure_frame_energy(frames, loader, find_meters())
    cold_starts_s = measure_cold_starts_s(bundle_directories[0], engines[0])
    points = []
    if rate_distortion is not None:
        points = list(
            console.track_progress(rate_distortion.measure_points(loader), "Comparing", None)
        )
    return Report(
        machine=describe_machine(),
        conditions=conditions,
        timings=timings,
        cold_starts_s=cold_starts_s,
        energy=energy,
        link=link_name,
        outlooks=estimate_link_costs(frames, loader, energy, link_name, battery_wh),
        rates=points,
    )


def _read_clip(source: Source) -> list[Frame]:
    """Read the start of `source` into memory, without its masks."""
    frames = []
    for image, timestamp_s, _ in source:
        frames.append(Frame(image, timestamp_s))
        is_full = len(frames) * image.nbytes > _MAX_CLIP_BYTES or timestamp_s > _MAX_CLIP_DURATION_S
        if is_full and len(frames) >= _MIN_CLIP_FRAMES:
            break
    return frames
