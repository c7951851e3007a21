"""Batching the model calls of concurrent renders."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from semcam import BundleError
from semcam.inference.bundle import DEFAULT_DIRECTORY, MANIFEST
from semcam.inference.loader import open_bundle
from semcam_runtime import Receiver
from semcam_runtime.inference.batching import BatchingEngine, BatchingLoader
from support.processes import wait_until


def test_batching_engine_queued_calls_run_as_one_batch_per_shape():
    batch_shapes = []
    resume_event = threading.Event()

    def double_inputs(inputs):
        batch_shapes.append(inputs["x"].shape)
        resume_event.wait(60)
        return {"y": 2 * inputs["x"]}

    engine = BatchingEngine(lambda: Mock(run=double_inputs))
    shapes = [(1, 4), (2, 4), (3, 4), (1, 5)]
    arrays = [np.full(shape, value) for value, shape in enumerate(shapes)]
    with ThreadPoolExecutor(len(arrays)) as executor:
        futures = [executor.submit(engine.run, {"x": arrays[0]})]
        wait_until(lambda: batch_shapes)
        futures += [executor.submit(engine.run, {"x": array}) for array in arrays[1:]]
        wait_until(lambda: len(engine._queue) == 3)
        resume_event.set()
    assert sorted(batch_shapes) == [(1, 4), (1, 5), (5, 4)]
    for array, future in zip(arrays, futures, strict=True):
        np.testing.assert_array_equal(future.result()["y"], 2 * array)


def test_batching_loader_new_receiver_defers_rendering_models():
    inner_loader = open_bundle(engine="cpu")
    inner_loader.load_engine = Mock(wraps=inner_loader.load_engine)
    loader = BatchingLoader(inner_loader)
    Receiver(models=loader)
    inner_loader.load_engine.assert_called_once_with("predictor")
    assert isinstance(loader.load_engine("generator"), BatchingEngine)
    assert loader.load_engine("generator") is loader.load_engine("generator")


def test_batching_loader_missing_file_raises_before_first_render(tmp_path):
    shutil.copy(DEFAULT_DIRECTORY / MANIFEST, tmp_path)
    with pytest.raises(BundleError, match=r"generator\.onnx is missing"):
        BatchingLoader(open_bundle(tmp_path)).load_engine("generator")
