"""Reading a bundle's manifest and files."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam import BundleError
from semcam.inference.bundle import DEFAULT_DIRECTORY, MANIFEST, Bundle
from semcam.inference.comparison import create_example_inputs
from semcam.inference.model_specs import MODEL_SPECS
from semcam.inference.onnx_runtime import OnnxEngine
from semcam_runtime import Receiver

TEST_SCENES = {"highway", "pedestrians", "office", "PETS2006", "vtest.avi"}
MODEL_NAMES = sorted(MODEL_SPECS)


@pytest.fixture
def bundle_directory(tmp_path):
    return shutil.copytree(DEFAULT_DIRECTORY, tmp_path / "bundle")


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_shipped_model_example_inputs_give_finite_outputs(name):
    bundle = Bundle()
    assert bundle.read_file(bundle.get_model(name).weights)
    graph = bundle.read_graph(name)
    assert b"site-packages" not in graph
    engine = OnnxEngine(graph)
    inputs = create_example_inputs(engine, name)
    batch_size = len(next(iter(inputs.values())))
    for output in engine.run(inputs).values():
        assert len(output) == batch_size
        assert np.isfinite(output).all()


@pytest.mark.parametrize("name", sorted(set(MODEL_NAMES) - {"change"}))
def test_shipped_manifest_declares_no_test_scene(name):
    """This catches a training run that was given a test scene. It does not inspect the weights."""
    model = Bundle().get_model(name)
    assert model.examples_seen > 10_000
    assert not {part for path in model.trained_on for part in path.split("/")} & TEST_SCENES


def test_shipped_bundle_size_is_under_20_mb():
    assert sum(path.stat().st_size for path in DEFAULT_DIRECTORY.iterdir()) < 20e6


def test_bundle_manifest_with_bom_and_crlf_is_equal(bundle_directory):
    path = bundle_directory / MANIFEST
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert Bundle(bundle_directory).manifest == Bundle().manifest


def test_bundle_non_path_directory_raises():
    with pytest.raises(BundleError, match="not int"):
        Bundle(5)


@pytest.mark.parametrize(
    ("file_name", "message"),
    [(MANIFEST, "no manifest.json"), ("generator.onnx", "generator.onnx is missing")],
)
def test_bundle_missing_file_raises(bundle_directory, file_name, message):
    (bundle_directory / file_name).unlink()
    with pytest.raises(BundleError, match=message):
        Receiver(models=bundle_directory)


def test_bundle_truncated_file_raises(bundle_directory):
    (bundle_directory / "generator.onnx").write_bytes(b"truncated")
    with pytest.raises(BundleError, match=r"generator\.onnx is damaged"):
        Receiver(models=bundle_directory)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "format 2"),
        ('"generator":', '"other":', "has no generator"),
        ('"generator.onnx"', '"../generator.onnx"', "onnx.name"),
    ],
)
def test_bundle_invalid_manifest_raises(bundle_directory, old, new, message):
    path = bundle_directory / MANIFEST
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(BundleError, match=message):
        Receiver(models=bundle_directory)


@given(st.integers(0), st.integers(0, 40), st.binary(max_size=8))
def test_bundle_mutated_manifest_is_parsed_or_rejected(tmp_path, offset, length, replacement):
    original = (DEFAULT_DIRECTORY / MANIFEST).read_bytes()
    offset %= len(original)
    mutated = original[:offset] + replacement + original[offset + length :]
    (tmp_path / MANIFEST).write_bytes(mutated)
    try:
        models = Bundle(tmp_path).manifest.models
    except BundleError:
        assert mutated != original
    else:
        assert models.keys() == json.loads(mutated.decode(errors="replace"))["models"].keys()
