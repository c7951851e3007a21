"""The CPU time of encoding, and its energy where a power meter can be read."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import cv2

from semcam import Sensor, SignEncoder
from semcam.inference.loader import EngineLoader
from semcam.sources import Frame
from semcam.system.power import EnergyMeter, measure_energy
from semcam_bench.baselines.video_codecs import CodecConfig

VIDEO_BASELINE = CodecConfig("x264, fast", scale=1, fps=10, crf=38)
_MIN_MEASUREMENT_S = 2  # Long enough for a slow meter to settle.
_SIGNS_PER_RUN = 200


@dataclass(frozen=True)
class EncodingCost:
    """The measured cost of one frame or sign. Energies are keyed by what each meter covers."""

    cpu_ms: float
    joules: dict[str, float]
    joules_above_idle: dict[str, float]


@dataclass(frozen=True)
class EnergyResults:
    """Each meter's source and idle power, and the costs of "semcam", "video" and "sign"."""

    meters: dict[str, str]
    idle_watts: dict[str, float]
    costs: dict[str, EncodingCost]


def measure_frame_energy(
    frames: list[Frame], loader: EngineLoader, meters: list[EnergyMeter]
) -> EnergyResults:
    """Run semcam's sensor, the video baseline and the sign encoder in turn, each on one core."""
    cv2.setNumThreads(1)
    with measure_energy(meters) as idle_joules:
        if meters:
            time.sleep(_MIN_MEASUREMENT_S)
    idle_watts = {name: joules / _MIN_MEASUREMENT_S for name, joules in idle_joules.items()}
    sign_encoder = SignEncoder(models=loader)
    crop = frames[0].image[:80, :80]

    def run_sensor() -> None:
        sensor = Sensor(models=loader, key=bytes(32))
        for frame in frames:
            sensor.push(*frame)

    def run_video_encoder() -> None:
        VIDEO_BASELINE.encode(frames)

    def run_sign_encoder() -> None:
        for _ in range(_SIGNS_PER_RUN):
            sign_encoder.encode(crop)

    return EnergyResults(
        meters={meter.scope: meter.source for meter in meters},
        idle_watts=idle_watts,
        costs={
            "semcam": _measure_cost(run_sensor, len(frames), meters, idle_watts),
            "video": _measure_cost(run_video_encoder, len(frames), meters, idle_watts),
            "sign": _measure_cost(run_sign_encoder, _SIGNS_PER_RUN, meters, idle_watts),
        },
    )


def _measure_cost(
    run: Callable[[], None],
    items_per_run: int,
    meters: list[EnergyMeter],
    idle_watts: Mapping[str, float],
) -> EncodingCost:
    run()  # Warm-up.
    item_count = 0
    start_s = time.perf_counter()
    start_cpu_s = time.process_time()
    with measure_energy(meters) as total_joules:
        while (elapsed_s := time.perf_counter() - start_s) < _MIN_MEASUREMENT_S:
            run()
            item_count += items_per_run
    return EncodingCost(
        cpu_ms=1000 * (time.process_time() - start_cpu_s) / item_count,
        joules={name: joules / item_count for name, joules in total_joules.items()},
        joules_above_idle={
            name: (joules - idle_watts[name] * elapsed_s) / item_count
            for name, joules in total_joules.items()
        },
    )
