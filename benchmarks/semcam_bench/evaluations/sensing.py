"""The time and memory of `Sensor.push` on one core, compared with OpenCV's KNN subtractor."""

import functools
import json
import pickle
import statistics
import subprocess
import sys
from pathlib import Path

import cv2

from semcam import Sensor
from semcam.imaging.transforms import get_size
from semcam.sources import open_source
from semcam_bench.baselines.knn_subtractor import KnnSubtractor
from semcam_bench.harness.command import Results
from semcam_bench.harness.timing import time_call

_SENSOR_ONLY_SCRIPT = """
import json, pickle, sys
from semcam import Sensor
from semcam_bench.harness.timing import read_peak_memory_mb

sensor = Sensor()
while sys.stdin.buffer.peek(1):
    sensor.push(*pickle.load(sys.stdin.buffer))
print(json.dumps(read_peak_memory_mb()))
"""


def evaluate_video(video: Path) -> Results:
    """Return the mean times over all frames, background initialization included."""
    cv2.setNumThreads(1)
    sensor = Sensor()
    subtractor = KnnSubtractor()
    push_durations_s = []
    knn_durations_s = []
    for image, timestamp_s, _ in open_source(video):
        knn_durations_s.append(time_call(functools.partial(subtractor.apply, image)))
        push_durations_s.append(time_call(functools.partial(sensor.push, image, timestamp_s)))
    width, height = get_size(image)
    return {
        "width": width,
        "height": height,
        "push_ms": 1000 * statistics.fmean(push_durations_s),
        "knn_ms": 1000 * statistics.fmean(knn_durations_s),
        "time_ratio": sum(push_durations_s) / sum(knn_durations_s),
        "peak_mb": _measure_peak_memory_mb(video),
    }


def _measure_peak_memory_mb(video: Path) -> float | None:
    """Return the peak memory of a process that holds only a sensor and its current frame."""
    command = [sys.executable, "-c", _SENSOR_ONLY_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin is not None
        for image, timestamp_s, _ in open_source(video):
            pickle.dump((image, timestamp_s), child.stdin, protocol=5)
        output, _ = child.communicate()
    peak_mb: float | None = json.loads(output)
    return peak_mb
