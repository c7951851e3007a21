"""Checks an installation: the board, engines, cameras, power meters and every model."""

import os
import platform
import shutil
import time
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

import cv2
import numpy as np

from semcam.errors import SemcamError
from semcam.inference.base import Engine
from semcam.inference.bundle import Bundle
from semcam.inference.comparison import compute_relative_error, create_example_inputs
from semcam.inference.factory import BACKENDS, list_installed_engines
from semcam.inference.loader import open_bundle
from semcam.inference.model_specs import MODEL_SPECS
from semcam.inference.onnx_runtime import OnnxEngine, import_onnxruntime
from semcam.system import board
from semcam.system.power import find_meters
from semcam.system.prerequisites import Finding, check_gpu_devices
from semcam.types import Array

# The tolerance of fp32 allows for a GPU's TF32 arithmetic.
_ERROR_TOLERANCES = {"fp32": 0.01, "fp16": 0.03, "int8": 0.1}
_TIMED_RUN_COUNT = 10
_ENGINE_REMEDIES = {
    "tensorrt": (
        "install TensorRT 10.3 or later, and pycuda with nvcc on PATH, "
        "and join the groups video and render"
    ),
    "cuda": "install onnxruntime-gpu instead of onnxruntime, with its CUDA and cuDNN",
    "torch": "install a CUDA build of torch, and semcam's train extra",
}


def run_diagnostics(models: Path | None, engine: str | None = None) -> Iterator[Finding]:
    """Yield the result of each check.

    Args:
        engine: The one engine to compare with the CPU. With None, all that are installed.
    """
    yield from _check_host()
    try:
        yield Finding("onnxruntime", import_onnxruntime().__version__)
        bundle = Bundle(models)
        yield _check_completeness(bundle)
        engine_names = [engine] if engine else list_installed_engines()
        engine_names = [name for name in engine_names if name != "cpu"]
        yield Finding("engines", ", ".join(["cpu", *engine_names]))
        for name in bundle.manifest.models:
            yield from _check_model(bundle, name, engine_names)
    except SemcamError as error:
        yield Finding("install", str(error), remedy="fix that, and run semcam doctor again")


def _check_host() -> Iterator[Finding]:
    jetpack = board.get_jetpack_version()
    system_name = jetpack or platform.system()
    yield Finding("board", f"{board.get_board_name()}, {os.cpu_count()} cores, {system_name}")
    versions = f"{platform.python_version()}, numpy {np.__version__}, OpenCV {cv2.__version__}"
    yield Finding("python", versions)
    package_names = {str(package.name).lower() for package in distributions()}
    if {"onnxruntime", "onnxruntime-gpu"} <= package_names:
        remedy = "uninstall both, and install only onnxruntime-gpu"
        yield Finding("onnxruntime", "its CPU and GPU packages overwrite each other", remedy)
    if jetpack:
        yield from _check_jetson_gpu()
    yield _check_usb_cameras()
    yield _check_gstreamer(is_jetson=jetpack is not None)
    yield _check_pyav()
    meters = ", ".join(f"{meter.scope} ({meter.source})" for meter in find_meters())
    yield Finding("power", meters or "no meter can be read: RAPL needs root, and NVML nvidia-ml-py")


def _check_jetson_gpu() -> Iterator[Finding]:
    if not BACKENDS["tensorrt"].is_available():
        remedy = (
            "create the venv with --system-site-packages, and run "
            "PATH=/usr/local/cuda/bin:$PATH pip install pycuda"
        )
        yield Finding("tensorrt", "tensorrt or pycuda is missing, so the GPU is unused", remedy)
    yield from check_gpu_devices()


def _check_usb_cameras() -> Finding:
    devices = sorted(Path("/dev").glob("video*"))
    inaccessible = [device for device in devices if not os.access(device, os.R_OK | os.W_OK)]
    remedy = None
    if inaccessible:
        remedy = f"this user cannot open {inaccessible[0]}: join the group video"
    return Finding("usb cameras", ", ".join(map(str, devices)) or "none", remedy)


def _check_gstreamer(is_jetson: bool) -> Finding:
    if launcher_path := shutil.which("gst-launch-1.0"):
        return Finding("gstreamer", launcher_path)
    remedy = "install gstreamer1.0-tools, for CSI cameras" if is_jetson else None
    return Finding("gstreamer", "none, so pipelines are unavailable", remedy)


def _check_pyav() -> Finding:
    try:
        import av
    except ImportError as error:
        return Finding("streams", str(error), remedy="pip install av")
    return Finding("streams", f"PyAV {av.__version__}")


def _check_completeness(bundle: Bundle) -> Finding:
    missing_by_target = {
        target: [
            name
            for name, spec in MODEL_SPECS.items()
            if target in spec.targets and name not in bundle.manifest.models
        ]
        for target in ("device", "server")
    }
    complete_targets = [target for target, missing in missing_by_target.items() if not missing]
    if complete_targets:
        return Finding("bundle", f"{bundle.directory}, for a {' and a '.join(complete_targets)}")
    missing_names = min(missing_by_target.values(), key=len)
    message = f"{bundle.directory} lacks {', '.join(missing_names)}"
    return Finding("bundle", message, remedy="copy or export it again")


def _check_model(bundle: Bundle, name: str, engine_names: list[str]) -> Iterator[Finding]:
    """Run the model `name` on the CPU, and compare each engine's outputs with those."""
    model = bundle.get_model(name)
    try:
        cpu_engine = OnnxEngine(bundle.read_graph(name))
        if (bundle.directory / model.weights.name).exists():  # A device's bundle has no weights.
            bundle.read_file(model.weights)
    except SemcamError as error:
        yield Finding(name, str(error), remedy="copy or export the bundle again")
        return
    inputs = create_example_inputs(cpu_engine, name)
    expected, latency_ms = _time_engine(cpu_engine, inputs)
    is_finite = all(np.isfinite(output).all() for output in expected.values())
    remedy = None if is_finite else "export it again: its outputs are not finite"
    yield Finding(name, f"{model.precision} on cpu, {latency_ms:.2f} ms", remedy)
    if MODEL_SPECS[name].gpu == "never":
        return
    for engine_name in engine_names:
        yield _compare_engine(bundle, name, engine_name, inputs, expected)


def _compare_engine(
    bundle: Bundle,
    name: str,
    engine_name: str,
    inputs: dict[str, Array],
    expected: dict[str, Array],
) -> Finding:
    try:
        engine = open_bundle(bundle, engine_name).load_engine(name)
        actual, latency_ms = _time_engine(engine, inputs)
    except SemcamError as error:
        remedy = _ENGINE_REMEDIES.get(engine_name, "use --engine cpu")
        return Finding(name, f"on {engine_name}: {error}", remedy)
    precision = bundle.get_model(name).precision
    tolerance = _ERROR_TOLERANCES[precision]
    relative_error = compute_relative_error(actual, expected)
    message = f"{precision} on {engine_name}, {latency_ms:.2f} ms, differs by {relative_error:.2g}"
    if relative_error <= tolerance:
        return Finding(name, message)
    return Finding(name, message, remedy=f"the tolerance is {tolerance}: use --engine cpu")


def _time_engine(engine: Engine, inputs: dict[str, Array]) -> tuple[dict[str, Array], float]:
    """Return the outputs of a warm-up run, and the mean latency after it in milliseconds."""
    outputs = engine.run(inputs)
    start_s = time.perf_counter()
    for _ in range(_TIMED_RUN_COUNT):
        engine.run(inputs)
    return outputs, (time.perf_counter() - start_s) / _TIMED_RUN_COUNT * 1000
