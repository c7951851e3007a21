"""Trains the sign models on a labelled dataset, and writes them to a bundle."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from semcam.errors import InputError
from semcam.inference.bundle import Bundle
from semcam.signs.code import MAX_BYTES, MIN_BYTES, CodeLayout, get_bit_depths
from semcam.signs.satellite import CODE_SIZES, SatelliteLink
from semcam.types import Array
from semcam_export.data.sample_cache import SampleCache
from semcam_export.data.sign_dataset import LabelledImages, SignDataset, read_other_signs
from semcam_export.data.sign_sampling import ClassifierSampler, ReconstructionSampler
from semcam_export.deployment.onnx_export import ExportedModel, export_onnx
from semcam_export.deployment.weights import read_weights
from semcam_export.models import sign_autoencoder, sign_jscc
from semcam_export.models.sign_classifier import SignClassifier
from semcam_export.training import sign_metrics
from semcam_export.training.device import DEVICE, autocast_if_supported
from semcam_export.training.model_selection import Metric, TrainingResult, save_if_better
from semcam_export.training.trainer import M, Trainer
from semcam_export.training.training_run import TrainingRun, get_source_name

_CLASSIFIER_TIME_FRACTION = 0.6
_PRIORITIZED_TIME_FRACTION = 0.94
_INITIAL_WEIGHT_FRACTION = 0.15
_MAX_REJECTED_FRACTION = 0.015  # of the validation split
_MIN_REJECTION_CALIBRATION_IMAGES = 1000  # a smaller split cannot resolve that fraction
_MAX_SCORED_IMAGES = 2500
_JSCC_POWER_RANGE_DBM = (-4, 20)
_FINE_TUNING_RATE_FACTOR = 1 / 3
_PER_CLASS_KEYS = ("classes.weight", "head.weight", "head.bias")
_DYNAMIC_AXES = {0: "batch"}
_EXPORT_BATCH_SIZE = 8


@dataclass(frozen=True)
class NegativeSources:
    """The user's data from which the classifier learns what is unknown."""

    background_footage: Sequence[Path] = ()
    other_signs: Path | None = None
    """A second dataset of signs. See `read_other_signs`."""
    other_names: Path | None = None
    """A CSV file of the second dataset's class names."""

    def __post_init__(self) -> None:
        if self.other_names and not self.other_signs:
            raise InputError("--other-names requires --other-signs")


@dataclass(frozen=True)
class _Candidate:
    """Jointly trained models, which replace the previous ones if `metric` is better."""

    models: dict[str, ExportedModel]
    metric: Metric
    example_count: int
    sources: Sequence[str] = ()

    def save(self, run: TrainingRun, dataset: SignDataset) -> TrainingResult:
        return save_if_better(
            _scope_checkpoint(run, dataset),
            self.models,
            self.metric,
            example_count=self.example_count,
            sources=self.sources,
            classes=dataset.classes,
        )


def train_signs(
    run: TrainingRun,
    dataset: SignDataset,
    negatives: NegativeSources | None = None,
    classifier_only: bool = False,
) -> dict[str, TrainingResult]:
    """Train the digital link's models, and return the results of `classifier` and `autoencoder`.

    Args:
        run: The run, whose time the two models share.
        dataset: The signs to learn.
        negatives: Extra examples of the unknown class.
        classifier_only: Whether to keep the autoencoder, so that existing reports still decode.
    """
    negatives = negatives or NegativeSources()
    if classifier_only:
        kept_bundle = run.open_output_bundle() or run.base_bundle
        if kept_bundle.get_model("sign_encoder").classes != dataset.classes:
            raise InputError(
                "--classifier-only requires the bundle's class names, in the same order:"
                " pass them with --names, or train all the sign models"
            )
        return {"classifier": _train_classifier(run, dataset, negatives).save(run, dataset)}

    classifier_s = run.duration_s * _CLASSIFIER_TIME_FRACTION
    autoencoder_run = replace(
        run,
        duration_s=run.duration_s - classifier_s,
        report_progress=lambda elapsed_s, loss: run.report_progress(classifier_s + elapsed_s, loss),
    )
    # Both are trained before either is saved, because a bundle's models must share their classes.
    candidates = {
        "classifier": _train_classifier(replace(run, duration_s=classifier_s), dataset, negatives),
        "autoencoder": _train_autoencoder(autoencoder_run, dataset),
    }
    return {name: candidate.save(run, dataset) for name, candidate in candidates.items()}


def train_jscc(
    run: TrainingRun,
    dataset: SignDataset,
    link: SatelliteLink | None = None,
    operating_point: tuple[int, float] | None = None,
) -> TrainingResult:
    """Train the paper's analog autoencoder through the channel.

    Args:
        run: The run.
        dataset: The signs to learn.
        link: The channel. The default has the paper's parameters.
        operating_point: One code size and one power in dBm to train for, as the paper does. The
            default is every code size and power.
    """
    channel = link or SatelliteLink()
    batch_size = 64
    codes: Sequence[int] = CODE_SIZES
    power_range_dbm: tuple[float, float] = _JSCC_POWER_RANGE_DBM
    if operating_point is not None:
        codes = [operating_point[0]]
        power_range_dbm = (operating_point[1], operating_point[1])

    def create_models() -> nn.ModuleDict:
        decoder = sign_jscc.JsccDecoder(len(dataset.classes))
        encoder = sign_jscc.JsccEncoder()
        return nn.ModuleDict({"symbol_encoder": encoder, "symbol_decoder": decoder})

    trainer = _create_trainer(run, dataset, "symbol_encoder", create_models, learning_rate=1e-2)
    rng = np.random.default_rng([run.seed, trainer.step_count])
    sampler = ReconstructionSampler(dataset.train, rng, unaugmented_fraction=0.6)
    cache = SampleCache(sampler.sample, rng)
    encoder, decoder = trainer.model.values()
    assert isinstance(decoder, sign_jscc.JsccDecoder)

    def compute_loss() -> Tensor:
        images, labels = cache.sample_batch(batch_size)
        code = torch.tensor(rng.choice(codes, batch_size), dtype=torch.float32, device=DEVICE)
        power_dbm = rng.uniform(*power_range_dbm, (batch_size, 1))
        with autocast_if_supported():
            values = encoder(images, code)[0]
            received = sign_jscc.simulate_channel(channel, values, code, power_dbm, rng)
            luma, logits = decoder.predict(received)
        target_luma = sign_autoencoder.compute_luma(images)
        return (
            functional.mse_loss(luma, target_luma / 255) * 5
            + (1 - sign_autoencoder.compute_ssim(luma * 255, target_luma).mean())
            + functional.cross_entropy(logits, labels, label_smoothing=0.02) * 0.2
        )

    trainer.run(compute_loss, run.duration_s, run.report_progress)
    validation = _get_validation_examples(dataset)
    metric = Metric(
        "mean of accuracy and SSIM",
        lambda get_engine: sign_metrics.compute_jscc_score(
            get_engine, validation, channel, codes, power_range_dbm
        ),
        higher_is_better=True,
    )
    models = _export_jscc(trainer.averaged_model, dataset, channel, max(codes), rng)
    return _Candidate(models, metric, trainer.step_count * batch_size).save(run, dataset)


def _train_classifier(
    run: TrainingRun, dataset: SignDataset, negatives: NegativeSources
) -> _Candidate:
    batch_size = 128
    sources = [get_source_name(path) for path in negatives.background_footage]
    other_signs = None
    if negatives.other_signs is not None:
        other_signs = read_other_signs(
            negatives.other_signs, negatives.other_names, dataset.classes
        )
        sources.append(get_source_name(negatives.other_signs))
    trainer = _create_trainer(
        run,
        dataset,
        "sign_classifier",
        lambda: SignClassifier(len(dataset.classes)),
        learning_rate=1e-2,
    )
    rng = np.random.default_rng([run.seed, trainer.step_count])
    sampler = ClassifierSampler(dataset, rng, negatives.background_footage, other_signs)
    cache = SampleCache(sampler.sample, rng)

    def compute_loss() -> Tensor:
        images, labels = cache.sample_batch(batch_size)
        with autocast_if_supported():
            logits = trainer.model.compute_logits(images)
        # Sampling ends uniform, or illegible examples would dominate the last batches.
        if trainer.elapsed_s < _PRIORITIZED_TIME_FRACTION * run.duration_s:
            cache.update_priorities(1 - logits.softmax(1).gather(1, labels[:, None])[:, 0])
        return functional.cross_entropy(logits, labels, label_smoothing=0.02)

    trainer.run(compute_loss, run.duration_s, run.report_progress)
    model = trainer.averaged_model.eval()
    if (
        not run.from_scratch
        and run.base_bundle.get_model("sign_classifier").classes == dataset.classes
    ):
        _blend_weights(model, read_weights(run.base_bundle, "sign_classifier"))
    if len(dataset.val.labels):
        model.calibrate_temperature(_to_device(dataset.val.images), _to_device(dataset.val.labels))
    if len(dataset.val.labels) >= _MIN_REJECTION_CALIBRATION_IMAGES:
        model.calibrate_rejection(_to_device(dataset.val.images), _MAX_REJECTED_FRACTION)
    inputs = {"picture": dataset.train.images[:_EXPORT_BATCH_SIZE]}
    exported = export_onnx(model, inputs, ["chances"], _DYNAMIC_AXES)

    validation = _get_validation_examples(dataset)
    unknown_images = sampler.sample_negatives(max(len(validation.labels), 100))
    metric = Metric(
        "open-set accuracy",
        lambda get_engine: sign_metrics.compute_open_set_score(
            get_engine("sign_classifier"), validation, unknown_images
        ),
        higher_is_better=True,
    )
    return _Candidate(
        {"sign_classifier": exported}, metric, trainer.step_count * batch_size, sources
    )


@torch.no_grad()
def _blend_weights(model: nn.Module, initial_weights: dict[str, Tensor]) -> None:
    """Move `model` slightly toward `initial_weights`, which restores accuracy after fine-tuning."""
    for key, parameter in model.named_parameters():
        parameter.lerp_(initial_weights[key].to(parameter), _INITIAL_WEIGHT_FRACTION)


def _train_autoencoder(run: TrainingRun, dataset: SignDataset) -> _Candidate:
    batch_size = 256
    class_count = len(dataset.classes)

    def create_models() -> nn.ModuleDict:
        encoder = sign_autoencoder.SignImageEncoder(class_count)
        decoder = sign_autoencoder.SignImageDecoder(class_count)
        return nn.ModuleDict({"sign_encoder": encoder, "sign_decoder": decoder})

    trainer = _create_trainer(run, dataset, "sign_encoder", create_models, learning_rate=4e-3)
    rng = np.random.default_rng([run.seed, trainer.step_count])
    header_bit_count = CodeLayout(class_count).header_bit_count
    cache = SampleCache(ReconstructionSampler(dataset.train, rng).sample, rng)
    encoder, decoder = trainer.model.values()
    assert isinstance(decoder, sign_autoencoder.SignImageDecoder)

    def compute_loss() -> Tensor:
        images, labels = cache.sample_batch(batch_size)
        byte_counts = (
            MIN_BYTES * (MAX_BYTES / MIN_BYTES) ** rng.beta(1.3, 1.5, batch_size)
        ).round()
        sizes = torch.tensor(byte_counts, dtype=torch.float32, device=DEVICE)
        bit_depths = sizes.new_tensor(get_bit_depths(8 * byte_counts - header_bit_count))
        with autocast_if_supported():
            latents = sign_autoencoder.quantize_latents(encoder(images, labels)[0], bit_depths)
            luma, chroma = decoder.decode_planes(latents, labels, sizes)
        distortion = sign_autoencoder.compute_distortion(luma, chroma, images)
        # Long codes have less distortion, and would otherwise contribute too little gradient.
        return (distortion * (sizes / 32).sqrt()).mean()

    trainer.run(compute_loss, run.duration_s, run.report_progress)
    validation = _get_validation_examples(dataset)
    metric = Metric(
        "SSIM",
        lambda get_engine: sign_metrics.compute_autoencoder_ssim(
            get_engine, validation, class_count
        ),
        higher_is_better=True,
    )
    models = _export_autoencoder(trainer.averaged_model, dataset)
    return _Candidate(models, metric, trainer.step_count * batch_size)


def _export_autoencoder(models: nn.ModuleDict, dataset: SignDataset) -> dict[str, ExportedModel]:
    encoder, decoder = models.values()
    images = dataset.train.images[:_EXPORT_BATCH_SIZE]
    labels = dataset.train.labels[:_EXPORT_BATCH_SIZE]
    encoder_inputs = {"picture": images, "label": labels}
    decoder_inputs = {
        "latents": encoder(_to_device(images), _to_device(labels))[0].cpu().numpy(),
        "label": labels,
        "size": np.full(len(labels), MAX_BYTES, np.float32),
    }
    return {
        "sign_encoder": export_onnx(encoder, encoder_inputs, ["latents"], _DYNAMIC_AXES),
        "sign_decoder": export_onnx(decoder, decoder_inputs, ["picture"], _DYNAMIC_AXES),
    }


def _export_jscc(
    models: nn.ModuleDict,
    dataset: SignDataset,
    link: SatelliteLink,
    code: int,
    rng: np.random.Generator,
) -> dict[str, ExportedModel]:
    encoder, decoder = models.values()
    images = dataset.train.images[:_EXPORT_BATCH_SIZE]
    codes = np.full(len(images), code, np.float32)
    values = encoder(_to_device(images), _to_device(codes))[0]
    power_dbm = np.array(max(_JSCC_POWER_RANGE_DBM))
    received = sign_jscc.simulate_channel(link, values, _to_device(codes), power_dbm, rng)
    encoder_inputs = {"picture": images, "code": codes}
    decoder_inputs = {"values": received.cpu().numpy()}
    return {
        "symbol_encoder": export_onnx(encoder, encoder_inputs, ["values"], _DYNAMIC_AXES),
        "symbol_decoder": export_onnx(decoder, decoder_inputs, ["grey", "chances"], _DYNAMIC_AXES),
    }


def _get_validation_examples(dataset: SignDataset) -> LabelledImages:
    """Return a bounded subset of the validation split or, if that is empty, of the training one."""
    images, labels = dataset.val if len(dataset.val.labels) else dataset.train
    indices = np.random.default_rng(0).permutation(len(labels))[:_MAX_SCORED_IMAGES]
    return LabelledImages(images[indices], labels[indices])


def _to_device(array: Array) -> Tensor:
    return torch.from_numpy(array).to(DEVICE)


def _scope_checkpoint(run: TrainingRun, dataset: SignDataset) -> TrainingRun:
    """Return `run` with a checkpoint that only a run with the same classes resumes."""
    return replace(run, checkpoint_tag=repr(dataset.classes))


def _create_trainer(
    run: TrainingRun,
    dataset: SignDataset,
    name: str,
    create_model: Callable[[], M],
    learning_rate: float,
) -> Trainer[M]:
    def load_initial_weights(model: nn.Module, bundle: Bundle, model_name: str) -> None:
        _transfer_weights(model, bundle, model_name, dataset.classes)

    if not run.from_scratch:
        learning_rate *= _FINE_TUNING_RATE_FACTOR
    return _scope_checkpoint(run, dataset).create_trainer(
        name, create_model, learning_rate, load_initial_weights
    )


def _transfer_weights(model: nn.Module, bundle: Bundle, name: str, classes: list[str]) -> None:
    """Load the bundle's weights into a `model` that has other `classes`.

    Per-class rows are matched by class name. If no name matches and the class counts are equal,
    they are matched by index. Unmatched rows keep their random initialization.
    """
    old_classes = bundle.get_model(name).classes
    weights = read_weights(bundle, name)
    new_rows = [row for row, class_name in enumerate(classes) if class_name in old_classes]
    old_rows = [old_classes.index(classes[row]) for row in new_rows]
    if new_rows or len(old_classes) != len(classes):
        for key in weights.keys() & _PER_CLASS_KEYS:
            tensor = model.state_dict()[key]
            tensor[new_rows] = weights[key][old_rows].float()
            tensor[len(classes) :] = weights[key][len(old_classes) :]  # the unknown class, if any
            weights[key] = tensor
    model.load_state_dict(weights)
