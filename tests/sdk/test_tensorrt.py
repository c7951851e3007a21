"""The TensorRT engine's buffers, locking and plan cache, against fake bindings."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from semcam import EngineError
from semcam.inference.bundle import Bundle
from semcam.inference.comparison import compute_relative_error
from semcam.inference.loader import open_bundle
from semcam.inference.model_specs import MODEL_SPECS
from semcam.inference.tensorrt import builder
from semcam.inference.tensorrt.engine import Gpu, TensorRtEngine
from support.fake_tensorrt import FakeCuda, FakeTensorRt

MODEL_NAME = "sign_classifier"


@pytest.fixture(autouse=True)
def build_plan(monkeypatch, tmp_path):
    """Replace the builder by one whose plan is the ONNX graph, and use an empty cache."""
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path))
    mock = Mock(side_effect=lambda _trt, graph, _spec: graph)
    monkeypatch.setattr("semcam.inference.tensorrt.engine.build_plan", mock)
    return mock


def create_engine(cuda):
    return TensorRtEngine(Bundle(), MODEL_NAME, Gpu(FakeTensorRt(cuda), cuda))


def create_batch(batch_size):
    rng = np.random.default_rng(batch_size)
    return {"picture": rng.integers(0, 256, (batch_size, 34, 34, 3), np.uint8)}


def test_run_concurrent_batches_match_cpu_without_allocating():
    cuda = FakeCuda()
    engine = create_engine(cuda)
    initial_allocations = set(cuda.memory)
    batches = [create_batch(batch_size) for batch_size in (1, 3, 16, 17, 40)]
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(engine.run, batches))
    cpu_engine = open_bundle(engine="cpu").load_engine(MODEL_NAME)
    for inputs, actual in zip(batches, results, strict=True):
        assert compute_relative_error(actual, cpu_engine.run(inputs)) < 1e-5
    assert set(cuda.memory) == initial_allocations


def test_close_frees_memory_and_run_raises():
    cuda = FakeCuda()
    engine = create_engine(cuda)
    assert cuda.memory
    engine.close()
    assert not cuda.memory
    with pytest.raises(EngineError, match="closed"):
        engine.run(create_batch(1))


def test_plan_cache_rebuilds_only_after_corruption_or_gpu_change(build_plan, tmp_path):
    cuda = FakeCuda()

    def load_twice_and_count_builds():
        build_plan.reset_mock()
        create_engine(cuda)
        create_engine(cuda)
        return build_plan.call_count

    assert load_twice_and_count_builds() == 1
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    assert load_twice_and_count_builds() == 1
    cuda.gpu_name = "another"
    assert load_twice_and_count_builds() == 1


def test_cuda_initialization_failure_raises_engine_error():
    cuda = FakeCuda()
    trt = FakeTensorRt(cuda)
    failing_constructor = Mock(side_effect=TypeError("factory function returned nullptr"))
    trt.Runtime = failing_constructor
    trt.Builder = failing_constructor
    with pytest.raises(EngineError, match="tensorrt-cu12"):
        Gpu(trt, cuda)
    with pytest.raises(EngineError, match="tensorrt-cu12"):
        builder.build_plan(trt, b"", MODEL_SPECS["segmenter"])
