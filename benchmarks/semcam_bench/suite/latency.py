"""The latency and peak memory of each case on one core, and cold start times."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from semcam.errors import SemcamError
from semcam_bench.harness.timing import read_peak_memory_mb, time_call, time_python_process
from semcam_bench.suite.cases import Case

_COLD_START_REPEATS = 3
_FIRST_FRAME_SCRIPT = """
import sys, numpy, semcam
sensor = semcam.Sensor(key=bytes(32), models=sys.argv[1] or None, engine=sys.argv[2])
sensor.push(numpy.zeros((720, 1280, 3), numpy.uint8), 0)
"""


@dataclass(frozen=True)
class Timing:
    """The latency statistics of one case.

    Attributes:
        scene: The workload's name, or "" for a stage that takes no frames.
        per_s: The throughput, in steps a second.
        peak_mb: The peak memory of the whole process, input frames included.
    """

    stage: str
    scene: str
    engine: str
    mean_ms: float
    median_ms: float
    p95_ms: float
    p99_ms: float
    per_s: float
    peak_mb: float | None


def time_case_in_subprocess(case: Case) -> Timing:
    """Time `case` in a new process, so that its peak memory excludes the other cases'."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_time_case, case).result()
        except BrokenExecutor:
            name = f"{case.stage} at {case.workload.name}" if case.workload else case.stage
            message = f"the process that timed {name!r} was killed, possibly for lack of memory"
            raise SemcamError(message) from None


def summarize_durations(case: Case, durations_s: Sequence[float]) -> Timing:
    """Return the statistics of the step durations of `case`, with this process's peak memory."""
    median_ms, p95_ms, p99_ms = 1000 * np.quantile(durations_s, (0.5, 0.95, 0.99))
    return Timing(
        stage=case.stage,
        scene=case.workload.name if case.workload else "",
        engine=case.engine,
        mean_ms=1000 * sum(durations_s) / len(durations_s),
        median_ms=median_ms,
        p95_ms=p95_ms,
        p99_ms=p99_ms,
        per_s=len(durations_s) / sum(durations_s),
        peak_mb=read_peak_memory_mb(),
    )


def _time_case(case: Case) -> Timing:
    cv2.setNumThreads(1)
    return summarize_durations(case, [time_call(step) for step in case.create_steps()])


def measure_cold_starts_s(bundle_directory: Path | None, engine: str) -> dict[str, float]:
    """Return the best of three times from process start to exit, so with a warm file cache."""
    commands = {
        "import semcam": ["-c", "import semcam"],
        "semcam --help": ["-m", "semcam", "--help"],
        "first frame": ["-c", _FIRST_FRAME_SCRIPT, str(bundle_directory or ""), engine],
    }
    return {
        name: min(time_python_process(*arguments) for _ in range(_COLD_START_REPEATS))
        for name, arguments in commands.items()
    }
