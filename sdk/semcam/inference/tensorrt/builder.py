"""Builds a TensorRT plan from an ONNX graph, with calls that exist from TensorRT 10.3 to 11."""

import contextlib
import functools
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from semcam.errors import EngineError
from semcam.inference.model_specs import ModelSpec

_WORKSPACE_BYTES = 1 << 29


@functools.cache
def get_logger(trt: ModuleType) -> Any:
    """Return the process's logger. TensorRT keeps the first one that it is given."""
    return trt.Logger(trt.Logger.ERROR)


@contextlib.contextmanager
def translate_init_error() -> Iterator[None]:
    """Raise `EngineError` for the `TypeError` that a constructor raises if CUDA cannot start."""
    try:
        yield
    except TypeError as error:
        raise EngineError(
            f"TensorRT cannot initialize CUDA ({error}); a CUDA 12 driver needs tensorrt-cu12"
        ) from None


def build_plan(trt: ModuleType, graph: bytes, spec: ModelSpec) -> bytes:
    """Return a serialized engine. The network is strongly typed, so `graph` sets the precision.

    Args:
        trt: The module `tensorrt` or `tensorrt_rtx`.
    """
    with translate_init_error():
        builder = trt.Builder(get_logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, get_logger(trt))
    if not parser.parse(graph):
        reason = parser.get_error(0) if parser.num_errors else "it gives no reason"
        raise EngineError(f"TensorRT cannot read the model: {reason}")
    profile = builder.create_optimization_profile()
    for index in range(network.num_inputs):
        tensor = network.get_input(index)
        shapes = spec.get_shape_range(tuple(tensor.shape))
        profile.set_shape(tensor.name, shapes.minimum, shapes.nominal, shapes.maximum)
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise EngineError("TensorRT cannot build the model; its log has the cause")
    return bytes(plan)
