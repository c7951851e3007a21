"""Rewrites an ONNX graph in lower precision. TensorRT 11 takes the precision from the graph."""

import logging
import tempfile
from pathlib import Path

import onnx
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from semcam_export.deployment.calibration import Inputs
from semcam_export.deployment.onnx_export import FP16_INITIALIZER_SUFFIX

# Sums, squares and logarithms would overflow or lose too much in half precision.
_FP16_OPERATORS = {
    "Conv",
    "Gemm",
    "Relu",
    "Add",
    "Concat",
    "Split",
    "Resize",
    "DepthToSpace",
    "Reshape",
    "Transpose",
    "Sigmoid",
    "Tanh",
    "Mul",
}


def convert_to_fp16(graph: bytes) -> bytes:
    """Convert the nodes between the first and the last weight layer to float16."""
    model = _load_with_fp32_weights(graph)
    nodes = list(model.graph.node)
    layer_indices = [index for index, node in enumerate(nodes) if node.op_type in ("Conv", "Gemm")]
    fp32_nodes = [
        node.name
        for index, node in enumerate(nodes)
        if not (layer_indices[0] <= index <= layer_indices[-1] and node.op_type in _FP16_OPERATORS)
    ]
    converted = OnnxModel(
        convert_float_to_float16(model, keep_io_types=True, node_block_list=fp32_nodes)
    )
    converted.topological_sort()
    return bytes(converted.model.SerializeToString())


def quantize_to_int8(graph: bytes, samples: list[Inputs]) -> bytes:
    """Add Q/DQ pairs to the inner convolutions, symmetric and without biases as TensorRT needs."""

    class SampleReader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Inputs | None:
            return next(remaining_samples, None)

    remaining_samples = iter(samples)
    model = _load_with_fp32_weights(graph)
    convolutions = [node.name for node in model.graph.node if node.op_type == "Conv"]
    logging.disable(logging.WARNING)  # The quantizer's advice applies only to its own kernels.
    try:
        with tempfile.TemporaryDirectory() as directory:
            input_path = Path(directory, "fp32.onnx")
            output_path = Path(directory, "int8.onnx")
            onnx.save(model, input_path)
            quantization.quantize_static(
                input_path,
                output_path,
                SampleReader(),
                per_channel=True,
                nodes_to_quantize=convolutions[1:-1],
                extra_options={"ActivationSymmetric": True, "QuantizeBias": False},
            )
            return output_path.read_bytes()
    finally:
        logging.disable(logging.NOTSET)


def _load_with_fp32_weights(graph: bytes) -> onnx.ModelProto:
    """Fold the casts of float16 initializers, which would hide the weights from the converters."""
    model = onnx.load_from_string(graph)
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in list(model.graph.node):
        if node.op_type == "Cast" and node.input[0].endswith(FP16_INITIALIZER_SUFFIX):
            tensor = initializers[node.input[0]]
            values = numpy_helper.to_array(tensor).astype("float32")
            tensor.CopyFrom(numpy_helper.from_array(values, node.output[0]))
            model.graph.node.remove(node)
    return model
