"""Selecting and loading engines, and their results on a real GPU if there is one."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from semcam import EngineError, InputError, Sensor
from semcam.inference.bundle import DEFAULT_DIRECTORY, MANIFEST, Bundle
from semcam.inference.comparison import compute_relative_error, create_example_inputs
from semcam.inference.factory import BACKENDS, Backend, create_engine
from semcam.inference.loader import open_bundle
from semcam.inference.model_specs import MODEL_SPECS
from semcam.inference.onnx_runtime import OnnxEngine
from support.streams import (
    collect_packets,
    compute_mean_difference,
    create_receiver,
    encode_frames,
)

HAS_GPU = any(Path(name).exists() for name in ("/dev/nvidiactl", "/dev/nvgpu", "/dev/dxg"))
GPU_MODEL_NAMES = [name for name, spec in MODEL_SPECS.items() if spec.gpu != "never"]
CPU_LOADER = open_bundle(engine="cpu")


def install_backend(monkeypatch, engine_name, load):
    monkeypatch.setitem(BACKENDS, engine_name, Backend(is_available=lambda: True, load=load))


def test_open_bundle_same_directory_shares_engines():
    engine = open_bundle().load_engine("generator")
    assert open_bundle(DEFAULT_DIRECTORY).load_engine("generator") is engine
    assert open_bundle(thread_count=2).load_engine("generator") is not engine


def test_open_bundle_given_loader_returns_it():
    assert open_bundle(CPU_LOADER, engine="auto") is CPU_LOADER


def test_load_engine_does_not_reread_manifest(tmp_path):
    for file_name in (MANIFEST, "aim.onnx"):
        shutil.copy(DEFAULT_DIRECTORY / file_name, tmp_path)
    loader = open_bundle(tmp_path)
    (tmp_path / MANIFEST).unlink()
    assert isinstance(loader.load_engine("aim"), OnnxEngine)


@pytest.mark.skipif(HAS_GPU, reason="a GPU is available")
@pytest.mark.parametrize("engine", ["cuda", "TensorRT"])
def test_sensor_unavailable_engine_raises(engine):
    with pytest.raises(EngineError):
        Sensor(engine=engine)


def test_sensor_unknown_engine_raises():
    with pytest.raises(InputError, match="one of auto, cpu"):
        Sensor(engine="cuda2")


def test_create_engine_auto_falls_back_to_cpu_and_logs_each_failure(monkeypatch, caplog):
    for engine_name in ("tensorrt", "cuda"):
        install_backend(monkeypatch, engine_name, load=Mock(side_effect=EngineError("no GPU")))
    with caplog.at_level(logging.INFO, "semcam"):
        engine = create_engine(Bundle(), "segmenter", "auto")
    assert isinstance(engine, OnnxEngine)
    assert caplog.messages == [
        "segmenter does not run on tensorrt: no GPU",
        "segmenter does not run on cuda: no GPU",
        "segmenter runs on cpu",
    ]


@pytest.mark.parametrize(
    ("name", "engine_name", "uses_gpu"),
    [
        ("segmenter", "auto", True),
        ("sign_classifier", "auto", False),
        ("sign_classifier", "tensorrt", True),
        ("predictor", "tensorrt", False),
    ],
)
def test_create_engine_follows_model_spec(monkeypatch, name, engine_name, uses_gpu):
    gpu_engine = object()
    install_backend(monkeypatch, "tensorrt", load=lambda *_: gpu_engine)
    assert (create_engine(Bundle(), name, engine_name) is gpu_engine) == uses_gpu


def test_cuda_engine_preloads_libraries_before_creating_session(monkeypatch):
    import onnxruntime

    calls = Mock()
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", calls.preload_dlls)
    monkeypatch.setattr(onnxruntime, "InferenceSession", calls.create_session)
    calls.create_session.side_effect = EngineError("no GPU")
    with pytest.raises(EngineError, match="no GPU"):
        create_engine(Bundle(), "segmenter", "cuda")
    assert [call[0] for call in calls.mock_calls] == ["preload_dlls", "create_session"]


@pytest.fixture(params=["tensorrt", "cuda", "torch"])
def gpu_loader(request):
    if not (HAS_GPU and BACKENDS[request.param].is_available()):
        pytest.skip(f"no GPU with {request.param} is available")
    return open_bundle(engine=request.param)


@pytest.mark.gpu
@pytest.mark.parametrize("name", GPU_MODEL_NAMES)
def test_gpu_engine_concurrent_batches_match_cpu(gpu_loader, name):
    cpu_engine = CPU_LOADER.load_engine(name)
    example = create_example_inputs(cpu_engine, name)
    batches = [
        {key: np.resize(array, (batch_size, *array.shape[1:])) for key, array in example.items()}
        for batch_size in (1, 3, 70)
    ]
    with ThreadPoolExecutor(3) as executor:
        results = executor.map(gpu_loader.load_engine(name).run, batches)
        for inputs, actual in zip(batches, results, strict=True):
            assert compute_relative_error(actual, cpu_engine.run(inputs)) < 0.01


@pytest.mark.gpu
def test_gpu_engine_end_to_end_render_matches_cpu(gpu_loader, street):
    frames = (frame._replace(mask=None) for frame in street[:200])
    packets = collect_packets(encode_frames(frames, Sensor(models=gpu_loader)))
    actual = create_receiver(packets, models=gpu_loader).render(7.5)
    expected = create_receiver(packets, models=CPU_LOADER).render(7.5)
    assert len(actual.objects) >= 2
    assert compute_mean_difference(actual.image[actual.mask], expected.image[actual.mask]) < 1
