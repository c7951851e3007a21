"""Writes models and the manifest into a bundle directory."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from semcam.inference.bundle import FORMAT_VERSION, MANIFEST, Bundle, BundleFile, Manifest, Model
from semcam.system.filesystem import atomic_write
from semcam_export.deployment.onnx_export import ExportedModel


def save_model(
    directory: Path,
    name: str,
    exported: ExportedModel,
    trained_on: list[str],
    examples_seen: int,
    base_bundle: Bundle,
    classes: Sequence[str] = (),
) -> Model:
    """Add or replace one model. Models that the bundle lacks are copied from `base_bundle`."""
    graph, weights, max_error = exported
    model = Model(
        onnx=BundleFile.from_content(f"{name}.onnx", graph),
        weights=BundleFile.from_content(f"{name}.safetensors", weights),
        trained_on=trained_on,
        examples_seen=examples_seen,
        export_error=max_error,
        classes=list(classes),
    )
    contents = {model.onnx.name: graph, model.weights.name: weights}
    _update_bundle(directory, name, model, contents, base_bundle)
    return model


def copy_model(directory: Path, name: str, source: Bundle) -> Model:
    """Copy one model unchanged from `source`, with any others that the bundle lacks."""
    model = source.get_model(name)
    _update_bundle(directory, name, model, _read_model_files(source, model), source)
    return model


def write_bundle(directory: Path, models: dict[str, Model], contents: dict[str, bytes]) -> None:
    """Write the manifest and `contents`, by name. All are written before any is replaced."""
    manifest = Manifest(format_version=FORMAT_VERSION, models=models)
    manifest_json = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    directory.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        # The stack unwinds in reverse order, so the manifest is replaced last.
        for file_name, content in ({MANIFEST: manifest_json} | contents).items():
            stack.enter_context(atomic_write(directory / file_name)).write_bytes(content)


def _update_bundle(
    directory: Path, name: str, model: Model, contents: dict[str, bytes], base_bundle: Bundle
) -> None:
    models = {}
    if (directory / MANIFEST).exists():
        models = dict(Bundle(directory).manifest.models)
    for other_name, other_model in base_bundle.manifest.models.items():
        if other_name != name and other_name not in models:
            models[other_name] = other_model
            contents = contents | _read_model_files(base_bundle, other_model)
    models[name] = model
    write_bundle(directory, models, contents)


def _read_model_files(bundle: Bundle, model: Model) -> dict[str, bytes]:
    return {file.name: bundle.read_file(file) for file in (model.onnx, model.weights)}
