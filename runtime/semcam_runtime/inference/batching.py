"""Batches the model calls of cameras that are rendered at the same time."""

import functools
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from semcam.inference.base import Engine
from semcam.inference.loader import EngineLoader
from semcam.types import Array

_RENDERING_MODELS = ("generator", "enlarger")
_MAX_BATCH_JOBS = 16


@dataclass(eq=False)
class _Job:
    inputs: Mapping[str, Array]
    outputs: dict[str, Array] | None = None

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [array.shape[1:] for array in self.inputs.values()]

    @property
    def batch_size(self) -> int:
        return len(next(iter(self.inputs.values())))


class BatchingEngine:
    """Runs the calls that queue up while the engine is busy as one batch. It adds no delay."""

    def __init__(self, load_engine: Callable[[], Engine]) -> None:
        # The model is loaded at the first call, because most cameras are never rendered.
        self._get_engine = functools.cache(load_engine)
        self._lock = threading.Lock()
        self._queue: list[_Job] = []

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        job = _Job(inputs)
        self._queue.append(job)
        with self._lock:
            self._queue.remove(job)
            if job.outputs is None:
                compatible = [
                    other
                    for other in self._queue.copy()
                    if other.outputs is None and other.shapes == job.shapes
                ]
                self._run_batch([job, *compatible][:_MAX_BATCH_JOBS])
        assert job.outputs is not None
        return job.outputs

    def _run_batch(self, jobs: list[_Job]) -> None:
        inputs = {
            name: np.concatenate([job.inputs[name] for job in jobs]) for name in jobs[0].inputs
        }
        outputs = self._get_engine().run(inputs)
        start = 0
        for job in jobs:
            job.outputs = {
                name: array[start : start + job.batch_size] for name, array in outputs.items()
            }
            start += job.batch_size


class BatchingLoader:
    """Wraps a loader, so that the receivers that share it batch their rendering calls."""

    def __init__(self, loader: EngineLoader) -> None:
        self.bundle = loader.bundle
        self.engine_name = loader.engine_name
        self._loader = loader
        self._engines: dict[str, BatchingEngine] = {}

    def load_engine(self, name: str) -> Engine:
        # Ray's replicas run in parallel, and batching would serialize them.
        if name not in _RENDERING_MODELS or self.engine_name == "ray":
            return self._loader.load_engine(name)
        if name not in self._engines:
            self.bundle.read_graph(name)  # Report a damaged file now, not at the first render.
            engine = BatchingEngine(functools.partial(self._loader.load_engine, name))
            self._engines.setdefault(name, engine)
        return self._engines[name]

    def warm_up(self) -> None:
        """Load the models now, so that an engine that is unavailable stops the server's start."""
        for name in (*_RENDERING_MODELS, "predictor"):
            self._loader.load_engine(name)
