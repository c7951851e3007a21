"""Writes a bundle for one target, in a chosen precision, and checks each model against PyTorch."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from semcam.errors import BundleError, InputError
from semcam.inference.bundle import Bundle, BundleFile, Model
from semcam.inference.comparison import compute_relative_error
from semcam.inference.loader import open_bundle
from semcam.inference.model_specs import MODEL_SPECS
from semcam.inference.onnx_runtime import OnnxEngine
from semcam.sources import Frame
from semcam.sources.synthetic import Street
from semcam.types import Array
from semcam_export.data.augmentation.sign_negatives import sample_random_crops
from semcam_export.data.sign_dataset import read_sign_dataset
from semcam_export.data.video import read_footage
from semcam_export.deployment import quantization
from semcam_export.deployment.bundle_writer import write_bundle
from semcam_export.deployment.calibration import InputRecorder, Inputs
from semcam_export.deployment.torch_engine import TorchEngine
from semcam_export.deployment.weights import read_weights, serialize_weights

_ERROR_LIMITS = {"fp32": 1e-3, "fp16": 0.01, "int8": 0.1}
_MAX_SIGN_CROPS = 200


def export_bundle(
    source: Bundle,
    output_directory: Path,
    target: str,
    precision: str,
    footage: Sequence[Path] = (),
    signs: Path | None = None,
) -> dict[str, Model]:
    """Write a bundle to `output_directory`, and return the manifest's entries.

    Args:
        target: "device", "server" or "both". A device's bundle has no trainable weights.
        precision: "fp32", "fp16" or "int8".
        footage: The videos to calibrate and check on.
        signs: A directory of labelled signs to calibrate and check on.
    """
    _check_output_directory(output_directory)
    if precision == "int8" and not (footage or signs):
        raise InputError("int8 is calibrated on real images: give --footage, --signs or both")
    if precision == "int8" and target == "server":
        raise InputError("only a device's models have an int8 form: a server's can be fp16")
    recorder = _record_inputs(source, footage, signs)
    has_calibration_data = {"segmenter": bool(footage), "sign_classifier": bool(signs)}
    models = {}
    contents = {}
    for name, model in source.manifest.models.items():
        if target != "both" and target not in MODEL_SPECS[name].targets:
            continue
        if MODEL_SPECS[name].gpu == "never":
            graph = source.read_graph(name)
        elif precision == "int8" and not has_calibration_data.get(name):
            model, graph = _convert_model(recorder, name, precision="fp32")
        else:
            model, graph = _convert_model(recorder, name, precision)
        if target != "device":
            weights = source.read_file(model.weights)
            if model.onnx != source.get_model(name).onnx:
                model, weights = _store_complete_weights(source, name, model)
            contents[model.weights.name] = weights
        models[name] = model
        contents[model.onnx.name] = graph
    write_bundle(output_directory, models, contents)
    return models


def _check_output_directory(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} is not an empty directory, and may hold the only trained weights")


def _record_inputs(source: Bundle, footage: Sequence[Path], signs: Path | None) -> InputRecorder:
    recorder = InputRecorder(open_bundle(source, engine="cpu"))
    for path in footage:
        recorder.process_frames(read_footage(path))
    if not footage:
        recorder.process_frames(_render_street())
    recorder.process_signs(_sample_sign_crops(signs))
    return recorder


def _convert_model(recorder: InputRecorder, name: str, precision: str) -> tuple[Model, bytes]:
    """Return the manifest entry and the graph of the model `name` in `precision`."""
    source = recorder.bundle
    model = source.get_model(name)
    if model.precision != "fp32":
        raise InputError(f"{name} is {model.precision} already: export from its source")
    samples = recorder.sample_inputs(name) or _record_street_inputs(recorder, name)
    if not samples:
        raise InputError(f"the footage produces no inputs for {name}")
    graph = source.read_graph(name)
    if precision == "fp16":
        graph = quantization.convert_to_fp16(graph)
    elif precision == "int8":
        graph = quantization.quantize_to_int8(graph, samples)
    error = _measure_export_error(source, name, graph, samples, limit=_ERROR_LIMITS[precision])
    file = BundleFile.from_content(model.onnx.name, graph)
    return replace(model, onnx=file, precision=precision, export_error=error), graph


def _store_complete_weights(source: Bundle, name: str, model: Model) -> tuple[Model, bytes]:
    """A converted graph no longer has the original weights, so the weights file gets them all."""
    weights = serialize_weights(read_weights(source, name), graph=None)
    file = BundleFile.from_content(model.weights.name, weights)
    if file != model.weights:
        # Sign reports identify their encoder by this hash, which must not depend on the precision.
        original_hash = model.original_weights_sha256 or model.weights.sha256
        model = replace(model, weights=file, original_weights_sha256=original_hash)
    return model, weights


def _render_street() -> Iterator[Frame]:
    return iter(Street((640, 480), seconds=6, fps=10))


def _record_street_inputs(recorder: InputRecorder, name: str) -> list[Inputs]:
    """Record the synthetic scene, as footage may have no object large enough for the upsampler."""
    recorder.process_frames(_render_street())
    return recorder.sample_inputs(name)


def _sample_sign_crops(signs: Path | None) -> list[Array]:
    if signs is None:
        return list(
            sample_random_crops([Street().render_frame(9).image], 16, np.random.default_rng(0))
        )
    images = list(read_sign_dataset(signs).train.images)
    return random.Random(0).sample(images, min(len(images), _MAX_SIGN_CROPS))


def _measure_export_error(
    source: Bundle, name: str, graph: bytes, samples: list[Inputs], limit: float
) -> float:
    """Return the largest difference from PyTorch. `limit` is on the mean relative error."""
    exported = OnnxEngine(graph)
    original = TorchEngine(source, name, "cpu")
    max_errors = []
    relative_errors = []
    for inputs in samples:
        actual = exported.run(inputs)
        expected = original.run(inputs)
        max_errors += [np.abs(actual[key] - expected[key]).max() for key in expected]
        relative_errors.append(compute_relative_error(actual, expected))
    if not np.mean(relative_errors) <= limit:
        raise BundleError(
            f"the exported {name} differs from the trained one by {np.mean(relative_errors):.2g}; "
            f"the limit is {limit}"
        )
    return float(np.max(max_errors))
