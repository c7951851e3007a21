"""Reads a model bundle: a directory of ONNX files and weights, with a manifest of their hashes."""

import hashlib
import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec  # pydantic would add 10 MB to a sensor's memory.

from semcam.errors import BundleError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
DEFAULT_DIRECTORY = Path(__file__).parents[1] / "models"


class BundleFile(msgspec.Struct, frozen=True):
    """The manifest's entry for one file."""

    name: Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")]
    sha256: str

    @classmethod
    def from_content(cls, name: str, content: bytes) -> "BundleFile":
        return cls(name=name, sha256=hashlib.sha256(content).hexdigest())


class Model(msgspec.Struct, frozen=True, omit_defaults=True):
    """The manifest's entry for one model. The field names are the stored keys."""

    onnx: BundleFile
    weights: BundleFile
    trained_on: list[str]
    examples_seen: int
    export_error: float
    """The largest difference between the outputs of ONNX Runtime and PyTorch on real inputs."""
    precision: Literal["fp32", "fp16", "int8"] = "fp32"
    classes: list[str] = []
    """The class names of a sign model, indexed by label."""
    original_weights_sha256: str | None = None
    """The hash that `weights` had before it was deduplicated. Sign reports carry its prefix."""


class _ManifestHeader(msgspec.Struct, frozen=True):
    format_version: int


class Manifest(_ManifestHeader, frozen=True):
    models: dict[str, Model]


class Bundle:
    """The files of a bundle, by default the packaged one. `open_bundle` runs its models."""

    def __init__(self, directory: str | os.PathLike[str] | None = None) -> None:
        if not isinstance(directory, str | os.PathLike | None):
            raise BundleError(f"models must be a directory's path, not {type(directory).__name__}")
        self.directory = DEFAULT_DIRECTORY if directory is None else Path(directory)
        self.manifest = _read_manifest(self.directory)

    def get_model(self, name: str) -> Model:
        """Return the manifest's entry for the model `name`."""
        if name not in self.manifest.models:
            raise BundleError(f"the bundle in {self.directory} has no {name}")
        return self.manifest.models[name]

    def read_graph(self, name: str) -> bytes:
        """Return the ONNX file of the model `name`."""
        return self.read_file(self.get_model(name).onnx)

    def read_file(self, file: BundleFile) -> bytes:
        """Return the content of `file`, after verifying its hash."""
        path = self.directory / file.name
        if not path.is_file():
            raise BundleError(f"{path} is missing from its bundle")
        content = path.read_bytes()
        if BundleFile.from_content(file.name, content) != file:
            raise BundleError(f"{path} is damaged: its hash is not the one in {MANIFEST}")
        return content


def _read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST
    if not path.is_file():
        raise BundleError(f"{directory} is not a model bundle: it has no {MANIFEST}")
    text = path.read_text("utf-8-sig", errors="replace")
    try:
        version = msgspec.json.decode(text, type=_ManifestHeader).format_version
        if version != FORMAT_VERSION:
            raise BundleError(f"{path} has format {version}; this semcam reads {FORMAT_VERSION}")
        return msgspec.json.decode(text, type=Manifest)
    except msgspec.DecodeError as error:
        raise BundleError(f"{path} is damaged: {error}") from None
