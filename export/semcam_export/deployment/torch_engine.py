"""Runs a model with PyTorch. Its CUDA path, with half precision and graphs, has never run."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from semcam.errors import EngineError
from semcam.inference.bundle import Bundle
from semcam.inference.onnx_runtime import OnnxEngine
from semcam.types import Array
from semcam_export.models.registry import load_network

# These models have few input shapes, and copy nothing from the host.
_CUDA_GRAPH_MODELS = ("generator", "enlarger")
_WARM_UP_RUNS = 3
_GPU_LOCK = threading.Lock()  # A graph capture allows no other work on the GPU.


def load(bundle: Bundle, name: str) -> "TorchEngine":
    """Create a CUDA engine for the model `name`. This is the backend's entry point."""
    if not torch.cuda.is_available():
        raise EngineError("the torch engine needs a CUDA device, and a build of torch for one")
    return TorchEngine(bundle, name, "cuda")


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: dict[str, Tensor]
    outputs: tuple[Tensor, ...]


class TorchEngine:
    """Runs the trainable module of a model on `device`."""

    def __init__(self, bundle: Bundle, name: str, device: str) -> None:
        self._model = load_network(bundle, name).to(device)
        self._device = device
        self._output_names = OnnxEngine(bundle.read_graph(name)).output_names
        self._uses_cuda_graphs = device == "cuda" and name in _CUDA_GRAPH_MODELS
        self._graphs: dict[tuple[torch.Size, ...], _CapturedGraph] = {}

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with _GPU_LOCK, torch.no_grad():
            tensors = {
                name: torch.tensor(array, device=self._device) for name, array in inputs.items()
            }
            run_model = self._replay_graph if self._uses_cuda_graphs else self._forward
            arrays = [output.float().cpu().numpy() for output in run_model(tensors)]
        return dict(zip(self._output_names, arrays, strict=True))

    def _forward(self, tensors: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        with torch.autocast(
            "cuda", torch.float16, enabled=self._uses_cuda_graphs, cache_enabled=False
        ):
            return tuple(self._model(**tensors))

    def _replay_graph(self, tensors: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        """Run a CUDA graph. The batch is padded to a power of two, to limit the graph count."""
        batch_size = len(next(iter(tensors.values())))
        padded_size = 1 << (batch_size - 1).bit_length()
        key = tuple(torch.Size((padded_size, *tensor.shape[1:])) for tensor in tensors.values())
        if key not in self._graphs:
            zero_inputs = {
                name: tensor.new_zeros(padded_size, *tensor.shape[1:])
                for name, tensor in tensors.items()
            }
            self._graphs[key] = self._capture_graph(zero_inputs)
        graph, inputs, outputs = self._graphs[key]
        for name, tensor in tensors.items():
            inputs[name][:batch_size] = tensor
        graph.replay()
        return tuple(output[:batch_size] for output in outputs)

    def _capture_graph(self, inputs: dict[str, Tensor]) -> _CapturedGraph:
        side_stream = torch.cuda.Stream()
        graph = torch.cuda.CUDAGraph()
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):
            for _ in range(_WARM_UP_RUNS):
                self._forward(inputs)
        torch.cuda.current_stream().wait_stream(side_stream)
        with torch.cuda.graph(graph):
            return _CapturedGraph(graph, inputs, self._forward(inputs))
