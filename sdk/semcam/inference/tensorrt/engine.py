"""Runs a model with TensorRT and pycuda. It has never run on a GPU: see `semcam doctor`."""

import contextlib
import functools
import math
import platform
import threading
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from semcam.errors import EngineError
from semcam.inference.bundle import Bundle
from semcam.inference.model_specs import MODEL_SPECS
from semcam.inference.tensorrt.builder import build_plan, get_logger, translate_init_error
from semcam.inference.tensorrt.plan_cache import load_cached_engine
from semcam.system import board
from semcam.types import Array


def load(bundle: Bundle, name: str) -> "TensorRtEngine":
    """Create an engine for the model `name`. This is the backend's entry point."""
    import pycuda.driver
    import tensorrt

    return TensorRtEngine(bundle, name, _get_shared_gpu(tensorrt, pycuda.driver))


class Gpu:
    """The primary CUDA context and one stream, which a process's engines share under a lock."""

    def __init__(self, trt: ModuleType, cuda: ModuleType) -> None:
        self.trt = trt
        self.cuda = cuda
        self._lock = threading.RLock()
        try:
            cuda.init()
            device = cuda.Device(0)
            self._cuda_context = device.retain_primary_context()
        except cuda.Error as error:
            raise EngineError(f"no CUDA device is available: {error}") from None
        self.identity = (
            trt.__version__,
            device.name(),
            device.compute_capability(),
            platform.machine(),
            board.get_jetpack_version(),
            cuda.get_driver_version(),
        )
        """A cached plan is valid only while this is unchanged."""
        with self.activate_context(), translate_init_error():
            self.stream = cuda.Stream()
            self.runtime = trt.Runtime(get_logger(trt))

    @contextlib.contextmanager
    def activate_context(self) -> Iterator[None]:
        """Acquire the lock, and make the CUDA context current on this thread."""
        with self._lock:
            self._cuda_context.push()
            try:
                yield
            except self.cuda.Error as error:
                raise EngineError(f"a CUDA call failed: {error}") from None
            finally:
                self._cuda_context.pop()


_get_shared_gpu = functools.cache(Gpu)


class _Buffer(NamedTuple):
    host: Array
    """A flat array in page-locked memory."""
    device: Any


@dataclass
class _Resources:
    """An engine's GPU objects. They are separate, as a finalizer may not refer to its owner."""

    engine: Any = None
    context: Any = None
    buffers: dict[str, _Buffer] = field(default_factory=dict)

    def release(self, gpu: Gpu) -> None:
        with gpu.activate_context():
            self.context = None  # An execution context must be destroyed before its engine.
            self.engine = None
            for buffer in self.buffers.values():
                buffer.device.free()
            self.buffers.clear()


class TensorRtEngine:
    """Allocates its buffers once, for the maximum shapes, and splits a larger batch."""

    def __init__(self, bundle: Bundle, name: str, gpu: Gpu) -> None:
        self._gpu = gpu
        self._spec = MODEL_SPECS[name]
        self._resources = _Resources()
        self.close = weakref.finalize(self, self._resources.release, gpu)
        """Frees the GPU memory. That also happens at garbage collection and at exit."""
        with gpu.activate_context():
            engine = load_cached_engine(
                model_id=f"{name}-{bundle.get_model(name).onnx.sha256[:16]}",
                build_environment=(gpu.identity, self._spec),
                build_plan=lambda: build_plan(gpu.trt, bundle.read_graph(name), self._spec),
                deserialize_plan=lambda plan: gpu.runtime.deserialize_cuda_engine(plan),
            )
            context = engine.create_execution_context()
            if context is None:
                raise EngineError(f"the GPU has no memory left for {name}")
            self._resources.engine = engine
            self._resources.context = context
            self._output_names = self._allocate_buffers(engine, context)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        batch_size = len(next(iter(inputs.values())))
        max_batch_size = self._spec.max_batch_size
        results = []
        with self._gpu.activate_context():
            for start in range(0, batch_size, max_batch_size):
                rows = slice(start, start + max_batch_size)
                batch = {name: array[rows] for name, array in inputs.items()}
                results.append(self._run_batch(batch))
        return {
            name: np.concatenate([result[name] for result in results])
            for name in self._output_names
        }

    def _allocate_buffers(self, engine: Any, context: Any) -> list[str]:
        """Bind a buffer to every tensor, and return the names of the outputs."""
        trt = self._gpu.trt
        cuda = self._gpu.cuda
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        output_names = []
        for name in names:
            if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT:
                output_names.append(name)
            else:
                shapes = self._spec.get_shape_range(tuple(engine.get_tensor_shape(name)))
                context.set_input_shape(name, shapes.maximum)
        # The outputs' shapes are known only once every input's shape is set.
        for name in names:
            element_count = math.prod(context.get_tensor_shape(name))
            host = cuda.pagelocked_empty(element_count, trt.nptype(engine.get_tensor_dtype(name)))
            buffer = _Buffer(host=host, device=cuda.mem_alloc(host.nbytes))
            self._resources.buffers[name] = buffer
            context.set_tensor_address(name, int(buffer.device))
        return output_names

    def _run_batch(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        context = self._resources.context
        if context is None:
            raise EngineError("the engine is closed")
        buffers = self._resources.buffers
        cuda = self._gpu.cuda
        stream = self._gpu.stream
        for name, array in inputs.items():
            if not context.set_input_shape(name, array.shape):
                raise EngineError(f"the engine was not built for {name} of shape {array.shape}")
            host = buffers[name].host[: array.size]
            host.reshape(array.shape)[...] = array
            cuda.memcpy_htod_async(buffers[name].device, host, stream)
        if not context.execute_async_v3(stream.handle):
            raise EngineError("TensorRT failed to run the model; its log has the cause")
        outputs = {}
        for name in self._output_names:
            shape = tuple(context.get_tensor_shape(name))
            host = buffers[name].host[: math.prod(shape)]
            cuda.memcpy_dtoh_async(host, buffers[name].device, stream)
            outputs[name] = host.reshape(shape)
        stream.synchronize()
        return {name: array.copy() for name, array in outputs.items()}
