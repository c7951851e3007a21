"""Weights that are stored once, in the ONNX file."""

import pytest

pytest.importorskip("torch", reason="training needs the train extra")

import torch

from semcam import BundleError
from semcam.inference.bundle import Bundle
from semcam_export.deployment.bundle_writer import save_model
from semcam_export.deployment.onnx_export import ExportedModel
from semcam_export.deployment.weights import read_weights, serialize_weights


def write_model(directory, name, graph, weights):
    exported = ExportedModel(graph, weights, max_error=0.0)
    save_model(directory, name, exported, trained_on=[], examples_seen=0, base_bundle=Bundle())
    return Bundle(directory)


@pytest.mark.parametrize("name", ["segmenter", "generator", "policy"])
@pytest.mark.parametrize("deduplicate", [True, False])
def test_read_weights_either_format_returns_original_tensors(tmp_path, name, deduplicate):
    expected = read_weights(Bundle(), name)
    graph = Bundle().read_file(Bundle().get_model(name).onnx)
    weights = serialize_weights(expected, graph if deduplicate else None)
    assert (len(weights) < sum(tensor.nbytes for tensor in expected.values())) == deduplicate
    actual = read_weights(write_model(tmp_path, name, graph, weights), name)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_read_weights_index_of_another_graph_raises(tmp_path):
    shipped = Bundle()
    graph = shipped.read_file(shipped.get_model("aim").onnx)
    other_graph = shipped.read_file(shipped.get_model("predictor").onnx)
    weights = serialize_weights(read_weights(shipped, "aim"), graph)
    with pytest.raises(BundleError, match="refers to a different"):
        read_weights(write_model(tmp_path, "aim", other_graph, weights), "aim")
