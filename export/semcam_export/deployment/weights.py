"""Reads and writes a model's trainable weights, which a bundle stores only once.

The ONNX file holds the values. `NAME.safetensors` holds only the tensors that the graph lacks,
such as the policy's critics, and in its metadata an index of the others. A weights file without
an index holds every tensor.
"""

import hashlib
import itertools
from collections.abc import Mapping

import msgspec
import numpy as np
import onnx
import safetensors.torch
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from semcam.errors import BundleError
from semcam.inference.bundle import Bundle
from semcam.types import Array

_INDEX_KEY = "onnx_index"
_HEADER_LENGTH_BYTES = 8


class _TensorReference(msgspec.Struct, frozen=True):
    """A float16 tensor that equals an ONNX initializer, transposed by `axes` and reshaped."""

    initializer: str
    axes: tuple[int, ...]
    shape: tuple[int, ...]


class _Index(msgspec.Struct, frozen=True):
    onnx_sha256: str
    """Makes the hash of the weights file, which identifies a model, depend on every weight."""
    tensors: dict[str, _TensorReference]


class _Header(msgspec.Struct, frozen=True):
    metadata: dict[str, str] = msgspec.field(name="__metadata__", default_factory=dict)


def serialize_weights(state_dict: Mapping[str, Tensor], graph: bytes | None) -> bytes:
    """Return a safetensors file without the tensors that the ONNX `graph` contains, if given."""
    if graph is None:
        return safetensors.torch.save(dict(state_dict))
    initializers = _read_initializers(graph)
    references = {}
    remaining = {}
    for key, tensor in sorted(state_dict.items()):
        reference = _find_reference(tensor, initializers)
        if reference is None:
            remaining[key] = tensor
        else:
            references[key] = reference
    index = _Index(onnx_sha256=hashlib.sha256(graph).hexdigest(), tensors=references)
    metadata = {_INDEX_KEY: msgspec.json.encode(index).decode()}
    return safetensors.torch.save(remaining, metadata=metadata)


def read_weights(bundle: Bundle, name: str) -> dict[str, Tensor]:
    """Return the state dict of the model `name`."""
    model = bundle.get_model(name)
    content = bundle.read_file(model.weights)
    state_dict = safetensors.torch.load(content)
    index = _read_index(content)
    if index is None:
        return state_dict
    if index.onnx_sha256 != model.onnx.sha256:
        raise BundleError(f"{model.weights.name} refers to a different {model.onnx.name}")
    initializers = _read_initializers(bundle.read_file(model.onnx))
    for key, reference in index.tensors.items():
        values = initializers[reference.initializer].transpose(reference.axes)
        state_dict[key] = torch.from_numpy(values.reshape(reference.shape).astype(np.float16))
    return {key: tensor.contiguous() for key, tensor in state_dict.items()}


def load_weights(model: nn.Module, bundle: Bundle, name: str) -> None:
    """Load the weights of the bundle's model `name` into `model`."""
    model.load_state_dict(read_weights(bundle, name))


def _read_index(content: bytes) -> _Index | None:
    # The safetensors library reads metadata only from a path, not from verified bytes.
    header_length = int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
    header = content[_HEADER_LENGTH_BYTES : _HEADER_LENGTH_BYTES + header_length]
    metadata = msgspec.json.decode(header, type=_Header).metadata
    if _INDEX_KEY not in metadata:
        return None
    return msgspec.json.decode(metadata[_INDEX_KEY], type=_Index)


def _read_initializers(graph: bytes) -> dict[str, Array]:
    initializers = onnx.load_from_string(graph).graph.initializer
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in initializers}


def _find_reference(tensor: Tensor, initializers: dict[str, Array]) -> _TensorReference | None:
    """Match by value, because the exporter's constant folding renames and transposes weights."""
    if tensor.dtype != torch.float16:
        return None
    expected = tensor.numpy().ravel()
    for name, values in initializers.items():
        if values.size != expected.size or values.flat[0] != expected[0]:
            continue
        for axes in itertools.permutations(range(values.ndim)):
            if np.array_equal(values.transpose(axes).ravel(), expected):
                return _TensorReference(initializer=name, axes=axes, shape=tuple(tensor.shape))
    return None
