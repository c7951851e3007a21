"""Fakes of TensorRT and pycuda, which compute with ONNX Runtime.

They enforce the current context and the order of a stream. That tests semcam's resource handling,
and proves nothing about a real GPU.
"""

import itertools
import math
import threading
from types import SimpleNamespace

import numpy as np

from semcam.inference.onnx_runtime import OnnxEngine


class FakeCuda:
    class Error(Exception):
        pass

    def __init__(self):
        self.memory = {}
        self.gpu_name = "first"
        self._operations = []
        self._addresses = itertools.count(1)
        self._context_stack = []

    def init(self):
        pass

    def get_driver_version(self):
        return 12060

    def Device(self, _index):  # noqa: N802
        context = SimpleNamespace(
            push=lambda: self._context_stack.append(threading.get_ident()),
            pop=self._context_stack.pop,
        )
        return SimpleNamespace(
            retain_primary_context=lambda: context,
            name=lambda: self.gpu_name,
            compute_capability=lambda: (8, 7),
        )

    def Stream(self):  # noqa: N802
        return SimpleNamespace(handle=1, synchronize=self._run_operations)

    def pagelocked_empty(self, size, dtype):
        return np.empty(size, dtype)

    def mem_alloc(self, size):
        self._assert_context_is_current()
        cuda = self

        class Allocation(int):
            def free(self):
                cuda._assert_context_is_current()
                del cuda.memory[self]

        address = Allocation(next(self._addresses))
        self.memory[address] = np.empty(size, np.uint8)
        return address

    def memcpy_htod_async(self, device, host, _stream):
        self.enqueue(lambda: np.copyto(self.get_view(device, host.shape, host.dtype), host))

    def memcpy_dtoh_async(self, host, device, _stream):
        self.enqueue(lambda: np.copyto(host, self.get_view(device, host.shape, host.dtype)))

    def enqueue(self, operation):
        """Defer `operation` until the stream is synchronized."""
        self._assert_context_is_current()
        self._operations.append(operation)

    def get_view(self, address, shape, dtype):
        return self.memory[address].view(dtype)[: math.prod(shape)].reshape(shape)

    def _run_operations(self):
        while self._operations:
            self._operations.pop(0)()

    def _assert_context_is_current(self):
        assert self._context_stack[-1:] == [threading.get_ident()]


class FakeEngine:
    """Its plan is the ONNX graph, and it is its own execution context."""

    def __init__(self, cuda, graph):
        self._cuda = cuda
        self._model = OnnxEngine(graph)
        self._names = [*self._model.input_specs, *self._model.output_names]
        self._input_shapes = {name: shape for name, (shape, _) in self._model.input_specs.items()}
        self._addresses = {}
        self.num_io_tensors = len(self._names)

    def create_execution_context(self):
        return self

    def get_tensor_name(self, index):
        return self._names[index]

    def get_tensor_mode(self, name):
        return "input" if name in self._input_shapes else "output"

    def get_tensor_dtype(self, name):
        return self._model.input_specs[name][1] if name in self._input_shapes else "float32"

    def get_tensor_shape(self, name):
        if name in self._input_shapes:
            return self._input_shapes[name]
        zero_inputs = {
            input_name: np.zeros(shape, self.get_tensor_dtype(input_name))
            for input_name, shape in self._input_shapes.items()
        }
        return self._model.run(zero_inputs)[name].shape

    def set_tensor_address(self, name, address):
        self._addresses[name] = address

    def set_input_shape(self, name, shape):
        self._input_shapes[name] = shape
        return True

    def execute_async_v3(self, _stream_handle):
        self._cuda.enqueue(self._execute)
        return True

    def _execute(self):
        inputs = {name: self._get_view(name, shape) for name, shape in self._input_shapes.items()}
        for name, output in self._model.run(inputs).items():
            self._get_view(name, output.shape)[...] = output

    def _get_view(self, name, shape):
        return self._cuda.get_view(self._addresses[name], shape, self.get_tensor_dtype(name))


class FakeTensorRt:
    __version__ = "10.3"
    nptype = np.dtype
    TensorIOMode = SimpleNamespace(OUTPUT="output")

    class Logger(int):
        ERROR = 0

    def __init__(self, cuda):
        runtime = SimpleNamespace(deserialize_cuda_engine=lambda plan: FakeEngine(cuda, plan))
        self.Runtime = lambda _logger: runtime
