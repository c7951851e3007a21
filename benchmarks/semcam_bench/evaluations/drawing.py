"""Object AP and rendering time for several diffusion step counts and guidance scales."""

import statistics
import time
from pathlib import Path

import cv2

from semcam import Sensor
from semcam.inference.loader import EngineLoader
from semcam.sources import open_source
from semcam_bench.harness.streams import SimulatedConnection, Stream, encode_stream
from semcam_bench.suite.rate_distortion import RateDistortionBenchmark
from semcam_runtime import Receiver, Sampler

_ALTERNATIVE_SAMPLERS = (
    Sampler(guidance=0),
    Sampler(guidance=0.5),
    Sampler(steps=2),
    Sampler(steps=4),
    Sampler(steps=4, guidance=4),
    Sampler(steps=25, guidance=4, ancestral=True),
)
_TIMED_DURATION_S = 10


def evaluate_video(
    video: Path, loader: EngineLoader, *, lead_in_s: float, default_only: bool
) -> dict[str, dict[str, float]]:
    """Return the bit rate, object AP and milliseconds a frame of each diffusion sampler."""
    cv2.setNumThreads(1)
    benchmark = RateDistortionBenchmark(open_source(video), lead_in_s)
    stream = encode_stream(open_source(video), Sensor(models=loader))
    samplers = [Sampler()]
    if not default_only:
        samplers += _ALTERNATIVE_SAMPLERS
    results = {}
    for sampler in samplers:
        point = benchmark.measure_semcam(loader, {}, sampler)
        receiver = Receiver(models=loader, sampler=sampler)
        results[str(sampler)] = {
            "bitrate": point.bitrate,
            "object_ap": point.object_ap,
            "frame_ms": _time_receiver_ms(stream, receiver, lead_in_s),
        }
    return results


def _time_receiver_ms(stream: Stream, receiver: Receiver, lead_in_s: float) -> float:
    """Return the mean time a frame of `feed` and `render`, in the 10 s after the lead-in."""
    connection = SimulatedConnection(receiver)
    durations_s = []
    for timestamp_s, packets in stream:
        if timestamp_s >= lead_in_s + _TIMED_DURATION_S:
            break
        start_s = time.perf_counter()
        connection.transmit(packets, timestamp_s)
        if timestamp_s > lead_in_s:
            receiver.render(timestamp_s)
            durations_s.append(time.perf_counter() - start_s)
    return 1000 * statistics.fmean(durations_s)
