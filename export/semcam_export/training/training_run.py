"""The settings of a training run, with its initial weights, checkpoint and output bundle."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from semcam.errors import InputError
from semcam.inference.bundle import MANIFEST, Bundle, Model
from semcam_export.deployment.bundle_writer import save_model
from semcam_export.deployment.onnx_export import ExportedModel
from semcam_export.deployment.weights import load_weights
from semcam_export.training.device import DEVICE
from semcam_export.training.trainer import M, Trainer


@dataclass(frozen=True)
class TrainingRun:
    """The training of one model. An interrupted run resumes from its checkpoint."""

    footage: Sequence[Path]
    base_bundle: Bundle
    """The bundle with the initial weights."""
    output_directory: Path
    """The directory of the output bundle."""
    duration_s: float
    report_progress: Callable[[float, float], None]
    """Receives the elapsed seconds and the loss after each step."""
    from_scratch: bool = False
    """Whether to start from random weights."""
    seed: int = 0
    checkpoint_tag: str = ""
    """Distinguishes the checkpoints of two methods of training one model."""

    def __post_init__(self) -> None:
        if self.output_directory.exists() and not self.output_directory.is_dir():
            raise InputError(f"{self.output_directory} is a file; a bundle must be a directory")

    def open_output_bundle(self) -> Bundle | None:
        """Return the bundle that the output directory already contains, if any."""
        if not (self.output_directory / MANIFEST).exists():
            return None
        return Bundle(self.output_directory)

    def create_trainer(
        self,
        name: str,
        create_model: Callable[[], M],
        learning_rate: float,
        load: Callable[[torch.nn.Module, Bundle, str], None] = load_weights,
    ) -> Trainer[M]:
        """Create a model, load its initial weights, and return its trainer.

        The entries of a `ModuleDict` are trained jointly, and stored as separate models.
        """
        torch.manual_seed(self.seed)
        model = create_model()
        if not self.from_scratch:
            modules = model.items() if isinstance(model, torch.nn.ModuleDict) else [(name, model)]
            for module_name, module in modules:
                load(module, self.base_bundle, module_name)
        self.output_directory.mkdir(parents=True, exist_ok=True)
        return Trainer(model.to(DEVICE), self._get_checkpoint_path(name), learning_rate)

    def save_trained_model(
        self,
        name: str,
        exported: ExportedModel,
        example_count: int,
        sources: Iterable[str],
        classes: Sequence[str] = (),
    ) -> Model:
        """Write a model to the output bundle unconditionally. See `save_if_better`.

        Args:
            sources: Data and models that it learned from besides `footage`, for the manifest.
        """
        trained_on = {*map(get_source_name, self.footage), *sources}
        if not self.from_scratch:
            initial_model = self.base_bundle.get_model(name)
            trained_on.update(initial_model.trained_on)
            example_count += initial_model.examples_seen
        model = save_model(
            self.output_directory,
            name,
            exported,
            trained_on=sorted(trained_on),
            examples_seen=example_count,
            base_bundle=self.base_bundle,
            classes=classes,
        )
        self.delete_checkpoint(name)
        return model

    def delete_checkpoint(self, name: str) -> None:
        """Delete this run's checkpoint of the model `name`."""
        self._get_checkpoint_path(name).unlink(missing_ok=True)

    def _get_checkpoint_path(self, name: str) -> Path:
        """Only a run with the same footage, initial weights and tag gets the same path."""
        footage = sorted(str(path.resolve()) for path in self.footage)
        weights = None if self.from_scratch else self.base_bundle.get_model(name).weights
        digest = hashlib.sha256(repr((footage, weights, self.checkpoint_tag)).encode()).hexdigest()
        return self.output_directory / f"{name}.{digest[:8]}.checkpoint.safetensors"


def get_source_name(path: Path) -> str:
    """Return the last two components of `path`, so that a manifest reveals no full local path."""
    return "/".join(path.resolve().parts[-2:])
