"""Exports a PyTorch module to ONNX, and verifies the result against the module."""

import copy
import logging
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from semcam.errors import BundleError
from semcam.inference.onnx_runtime import OnnxEngine
from semcam.types import Array
from semcam_export.deployment.weights import serialize_weights

DYNAMIC_BATCH_AXIS = {0: "batch"}
DYNAMIC_IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}
FP16_INITIALIZER_SUFFIX = ".half"
# The newest versions that both ONNX Runtime 1.23 and TensorRT 10.3 read.
_OPSET_VERSION = 18
_IR_VERSION = 10
_MAX_EXPORT_ERROR = 1e-3


class ExportedModel(NamedTuple):
    """The contents of a model's two files in a bundle."""

    graph: bytes
    weights: bytes
    max_error: float
    """The largest absolute difference between the outputs of ONNX Runtime and PyTorch."""


def export_onnx(
    model: nn.Module, inputs: dict[str, Array], outputs: Sequence[str], dynamic_axes: dict[int, str]
) -> ExportedModel:
    """Export `model` with float16 storage, which halves its size, and float32 computation.

    Args:
        inputs: A batch of real examples, by input name.
        outputs: The names of the outputs.
        dynamic_axes: The names of the inputs' dynamic axes, by axis index.
    """
    model = copy.deepcopy(model).cpu().half().eval()
    state_dict = copy.deepcopy(model.state_dict())
    model.float()
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    dynamic_shapes = {
        name: {axis: label for axis, label in dynamic_axes.items() if axis < array.ndim}
        for name, array in inputs.items()
    }
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            model,
            kwargs=tensors,
            output_names=list(outputs),
            dynamic_shapes=dynamic_shapes,
            opset_version=_OPSET_VERSION,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph = _serialize_graph(program.model_proto)
    with torch.no_grad():
        expected = dict(zip(outputs, model(**tensors), strict=True))
    actual = OnnxEngine(graph).run(inputs)
    error = np.max([np.abs(actual[name] - expected[name].numpy()).max() for name in outputs])
    if not error <= _MAX_EXPORT_ERROR:
        raise BundleError(
            f"the exported model differs from the trained one by {error:.2g}; "
            f"the limit is {_MAX_EXPORT_ERROR}"
        )
    return ExportedModel(graph, serialize_weights(state_dict, graph), float(error))


def _serialize_graph(model: onnx.ModelProto) -> bytes:
    model.ir_version = _IR_VERSION
    _strip_metadata(model.graph)
    _store_initializers_as_fp16(model.graph)
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def _strip_metadata(graph: onnx.GraphProto) -> None:
    """Remove the exporter's stack traces, which contain local source paths."""
    graph.ClearField("metadata_props")
    for messages in (graph.node, graph.value_info, graph.input, graph.output, graph.initializer):
        for message in messages:
            message.ClearField("metadata_props")


def _store_initializers_as_fp16(graph: onnx.GraphProto) -> None:
    """Replace each weight that float16 represents exactly by a float16 tensor and a cast."""
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype != np.float32 or values.ndim < 2:
            continue
        fp16_values = values.astype(np.float16)
        if np.array_equal(fp16_values, values):
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(fp16_values, name + FP16_INITIALIZER_SUFFIX))
            cast = helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT)
            graph.node.insert(0, cast)
