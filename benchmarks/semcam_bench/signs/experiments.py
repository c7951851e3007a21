"""Runs the traffic sign paper's experiments, and writes their plots and `results.json`."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from sklearn.metrics import precision_recall_fscore_support
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from semcam import SymbolEncoder
from semcam.cli.output_paths import check_output
from semcam.errors import InputError
from semcam.inference.bundle import Bundle
from semcam.signs.satellite import CODE_SIZES, SatelliteLink
from semcam.types import Array
from semcam_bench.harness.command import Results
from semcam_bench.signs import plots
from semcam_bench.signs.baselines import Reception, Scheme, SchemeFactory
from semcam_bench.signs.digital import compute_mean_ssim, to_gray
from semcam_export.data.sign_dataset import LabelledImages, read_sign_dataset
from semcam_export.training.signs import train_jscc
from semcam_export.training.training_run import TrainingRun
from semcam_runtime import SymbolDecoder

_PLOTTED_POWER_DBM = 15
_PLOTTED_SCHEME = "autoencoder, code 64"
_SAMPLE_SCHEMES = (_PLOTTED_SCHEME, "WebP, ideal coding, code 64", "16-QAM + NN", "JPEG + 16-QAM")
_OUTPUT_FILE_NAMES = ("power.png", "bytes.png", "classes.png", "samples.png", "results.json")
_SAMPLE_COUNT = 14
_MAX_BASELINE_TRAINING_IMAGES = 4000
_NOISELESS_POWER_DBM = 100


@dataclass(frozen=True)
class ExperimentConfig:
    """The settings of the experiments."""

    link: SatelliteLink = field(default_factory=SatelliteLink)
    training_s: float = 240
    """With 0, the bundle is used as it is."""
    repeats: int = 3
    """How many times each test sign is transmitted."""
    operating_point: tuple[int, float] | None = None
    """The only code size and power in dBm to train for."""
    powers_dbm: tuple[float, ...] = (-3, 1, 3, 5, 7, 9, 11, 13, 15, 20, 25)
    """The transmit powers to evaluate, which must include 15."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.operating_point and self.operating_point[0] not in CODE_SIZES:
            raise InputError(f"code must be 16, 32, 64 or 128, got {self.operating_point[0]}")


def run_experiments(
    directory: Path, output_directory: Path, config: ExperimentConfig, models: Path | None = None
) -> Results:
    """Transmit the test split of the dataset in `directory`, duplicates included."""
    dataset = read_sign_dataset(directory, drop_duplicates=False)
    if not len(dataset.test.labels):
        raise InputError(f"{directory} has no test split")
    for file_name in _OUTPUT_FILE_NAMES:
        check_output(output_directory / file_name, [directory])
    output_directory.mkdir(parents=True, exist_ok=True)
    if config.training_s:
        run = TrainingRun(
            [directory],
            Bundle(models),
            output_directory / "models",
            config.training_s,
            report_progress=lambda *_: None,
            seed=config.seed,
        )
        train_jscc(run, dataset, config.link, config.operating_point)
        models = run.output_directory

    rng = np.random.default_rng(config.seed)
    indices = rng.permutation(len(dataset.train.labels))[:_MAX_BASELINE_TRAINING_IMAGES]
    train = LabelledImages(*(array[indices] for array in dataset.train))
    test = LabelledImages(*(np.concatenate([array] * config.repeats) for array in dataset.test))
    schemes = _create_schemes(SchemeFactory(config.link, train, test, rng), models, config.seed)
    curves: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in schemes}
    plotted: dict[str, Reception] = {}
    for name, transmit in schemes.items():
        for power_dbm in config.powers_dbm:
            reception = transmit(power_dbm)
            for metric, value in _compute_metrics(test, reception).items():
                curves[name][metric].append(round(value, 4))
            if power_dbm == _PLOTTED_POWER_DBM:
                plotted[name] = reception

    predicted_labels = plotted[_PLOTTED_SCHEME].labels
    assert predicted_labels is not None
    class_scores = _compute_class_scores(test.labels, predicted_labels)
    sample_indices = rng.permutation(len(dataset.test.labels))[:_SAMPLE_COUNT]
    sample_rows = {"source": np.array([to_gray(image) for image in test.images[sample_indices]])}
    for name in _SAMPLE_SCHEMES:
        sample_rows[f"{name}, {_PLOTTED_POWER_DBM} dBm"] = plotted[name].images[sample_indices]
    figures = {
        "power.png": plots.plot_power_curves(curves, config.powers_dbm, config.link.snr_db(0)),
        "bytes.png": plots.plot_costs(curves, config.powers_dbm.index(_PLOTTED_POWER_DBM)),
        "classes.png": plots.plot_class_scores(test.labels, predicted_labels, class_scores),
        "samples.png": plots.plot_samples(sample_rows),
    }
    for file_name, figure in figures.items():
        figure.savefig(output_directory / file_name)
    results = {"power_dbm": config.powers_dbm, "schemes": curves, "classes": class_scores}
    (output_directory / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    return results


def _create_schemes(factory: SchemeFactory, models: Path | None, seed: int) -> dict[str, Scheme]:
    decoder = SymbolDecoder(models=models)
    schemes = {}
    for code in CODE_SIZES:
        encoder = SymbolEncoder(code, models=models)
        schemes[f"autoencoder, code {code}"] = factory.create_autoencoder(encoder, decoder)
    noiseless_labels = schemes["autoencoder, code 128"](_NOISELESS_POWER_DBM).labels
    assert noiseless_labels is not None
    schemes["16-QAM + SVM"] = factory.create_uncoded(SVC(C=10))
    schemes["16-QAM + NN"] = factory.create_uncoded(MLPClassifier((128,), random_state=seed))
    schemes["JPEG + 16-QAM"] = factory.create_jpeg()
    for code in CODE_SIZES:
        schemes[f"WebP, ideal coding, code {code}"] = factory.create_ideal_webp(code)
    schemes["class alone, ideal coding"] = factory.create_label_only(
        noiseless_labels, min(CODE_SIZES)
    )
    return schemes


def _compute_class_scores(expected: Array, predicted: Array) -> dict[str, list[float]]:
    precision, recall, f1, _ = precision_recall_fscore_support(
        expected, predicted, labels=np.unique(expected), average=None, zero_division=0
    )
    return {"precision": precision.tolist(), "recall": recall.tolist(), "f1": f1.tolist()}


def _compute_metrics(test: LabelledImages, reception: Reception) -> dict[str, float]:
    metrics = {
        "symbols": reception.symbol_count,
        "ssim": compute_mean_ssim(test.images, reception.images),
    }
    if reception.source_bytes is not None:
        metrics["bytes"] = reception.source_bytes
    if reception.labels is not None:
        metrics["accuracy"] = float(np.mean(reception.labels == test.labels))
        metrics["f1"] = float(np.mean(_compute_class_scores(test.labels, reception.labels)["f1"]))
    return metrics
