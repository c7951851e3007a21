"""Runs a model with ONNX Runtime, on the CPU or with CUDA."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from semcam.errors import EngineError
from semcam.types import Array

_CPU_PROVIDER = "CPUExecutionProvider"
_CUDA_PROVIDER = "CUDAExecutionProvider"
_LOG_LEVEL_WARNING = 2
_LOG_LEVEL_ERROR = 3
_DTYPES = {"tensor(float)": "float32", "tensor(uint8)": "uint8", "tensor(int64)": "int64"}


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime on first use. It is slow to import, and optional on a Jetson."""
    try:
        return importlib.import_module("onnxruntime")
    except ImportError:
        raise EngineError("this needs ONNX Runtime: pip install onnxruntime") from None


def has_cuda_provider() -> bool:
    """Return whether the installed ONNX Runtime was built with CUDA."""
    return _CUDA_PROVIDER in import_onnxruntime().get_available_providers()


class OnnxEngine:
    """An ONNX Runtime session.

    Args:
        graph: A serialized ONNX model.
        thread_count: The threads that one call may use. With 0, it uses every core.
        use_cuda: Whether to run on the GPU. There is no fallback to the CPU.
    """

    def __init__(self, graph: bytes, thread_count: int = 1, use_cuda: bool = False) -> None:
        onnxruntime = import_onnxruntime()
        options = _create_session_options(onnxruntime, thread_count)
        providers: list[Any] = [_CPU_PROVIDER]
        if use_cuda:
            if not has_cuda_provider():
                raise EngineError("the cuda engine needs onnxruntime-gpu instead of onnxruntime")
            onnxruntime.preload_dlls()  # It does not otherwise find pip's CUDA and cuDNN.
            options.log_severity_level = _LOG_LEVEL_WARNING  # A CUDA failure is only a warning.
            # Each new shape would otherwise start a search for the fastest convolution.
            providers.insert(0, (_CUDA_PROVIDER, {"cudnn_conv_algo_search": "HEURISTIC"}))
        self._session = onnxruntime.InferenceSession(graph, options, providers)
        if use_cuda and _CUDA_PROVIDER not in self._session.get_providers():
            raise EngineError("ONNX Runtime cannot use CUDA; its log has the cause")
        self._session.disable_fallback()
        self.output_names: list[str] = [output.name for output in self._session.get_outputs()]

    @property
    def input_specs(self) -> dict[str, tuple[list[int | str], str]]:
        """The shape and dtype of each input. A dynamic axis has a name instead of a size."""
        return {arg.name: (arg.shape, _DTYPES[arg.type]) for arg in self._session.get_inputs()}

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        outputs = self._session.run(self.output_names, inputs)
        return dict(zip(self.output_names, outputs, strict=True))


def _create_session_options(onnxruntime: ModuleType, thread_count: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Idle workers would spin on the cores that decode and encode video.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Inputs have many shapes, and the memory pattern of each would never be freed.
    options.enable_mem_pattern = False
    # An arena holds its peak allocation, which the rest of the process could otherwise reuse.
    options.enable_cpu_mem_arena = False
    options.log_severity_level = _LOG_LEVEL_ERROR
    return options
