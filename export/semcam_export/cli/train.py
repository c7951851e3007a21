"""`semcam train`."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from semcam.cli.options import require_extra
from semcam.errors import InputError

if TYPE_CHECKING:
    from semcam_export.training.model_selection import TrainingResult
    from semcam_export.training.training_run import TrainingRun

app = typer.Typer(name="train", help="Train a model and write a bundle.", no_args_is_help=True)

Footage = Annotated[
    list[Path], typer.Argument(help="Video files, image directories or CDnet directories.")
]
OutputDirectory = Annotated[Path, typer.Option("--output", "-o", help="The bundle's directory.")]
Models = Annotated[
    Path | None,
    typer.Option(help="The bundle to start from. Default: the output, or else the built-in one."),
]
Minutes = Annotated[float, typer.Option(help="How long to train, resumed runs included.")]
Scratch = Annotated[bool, typer.Option("--scratch", help="Start from random weights.")]
Perceptual = Annotated[bool, typer.Option(help="Use a perceptual loss; downloads a ResNet-18.")]
Seed = Annotated[int, typer.Option(min=0)]


@app.command("site")
def run_site_training(
    footage: Annotated[
        list[Path],
        typer.Argument(metavar="VIDEO...", help="Videos or image directories of one camera."),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The bundle's directory. Default: named after the video."
        ),
    ] = None,
    minutes: Minutes = 20,
    models: Models = None,
    perceptual: Perceptual = True,
    seed: Seed = 0,
) -> None:
    """Adapt the decoder to one camera, from unlabelled footage. Run it again to resume."""
    from semcam.cli import console

    with require_extra("train"):
        from semcam_export.training.fine_tuning import train_site
    output = output or Path(f"{footage[0].resolve().stem}-models")
    with _open_run(footage, output, minutes, models, scratch=False, seed=seed) as run:
        report = train_site(run, perceptual)
    before = report.before
    after = report.after
    rows = {
        "crops": (
            f"{report.training_crop_count:,} for training, "
            f"{report.validation_crop_count:,} held out"
        ),
        "pixel error": f"{before.pixels:.1f} before, {after.pixels:.1f} after, in gray levels",
    }
    if perceptual:
        rows["feature error"] = f"{before.features:.4f} before, {after.features:.4f} after"
    kept = "the adapted decoder" if report.improved else "the previous decoder, which scored better"
    console.print_rows(rows | {"wrote": f"{output}, with {kept}"})


@app.command("generator")
def run_generator_training(
    footage: Footage,
    output: OutputDirectory,
    minutes: Minutes = 20,
    enlarger: Annotated[
        bool,
        typer.Option("--enlarger", help="Train the upsampler for near objects instead."),
    ] = False,
    models: Models = None,
    scratch: Scratch = False,
    perceptual: Perceptual = True,
    seed: Seed = 0,
) -> None:
    """Train the diffusion decoder for any camera, from a bundle's weights. Run again to resume."""
    with require_extra("train"):
        from semcam_export.training.generator import train_generator
        from semcam_export.training.upsampler import train_upsampler
    train = train_upsampler if enlarger else train_generator
    _run_training(
        lambda run: train(run, perceptual), footage, output, minutes, models, scratch, seed
    )


@app.command("segmenter")
def run_segmenter_training(
    scenes: Annotated[
        list[Path],
        typer.Argument(help="CDnet or COCO directories. `semcam train label` makes the former."),
    ],
    output: OutputDirectory,
    minutes: Minutes = 20,
    models: Models = None,
    scratch: Scratch = False,
    seed: Seed = 0,
) -> None:
    """Train the segmenter, from a bundle's weights. Run it again to resume."""
    with require_extra("train"):
        from semcam_export.training.segmenter import train_segmenter
    _run_training(train_segmenter, scenes, output, minutes, models, scratch, seed)


@app.command("predictor")
def run_predictor_training(
    footage: Footage,
    output: OutputDirectory,
    minutes: Minutes = 10,
    maps: Annotated[
        bool, typer.Option("--maps", help="Train the paper's network on whole maps instead.")
    ] = False,
    models: Models = None,
    scratch: Scratch = False,
    seed: Seed = 0,
) -> None:
    """Train the trajectory predictor, from a bundle's weights. Run it again to resume."""
    with require_extra("train"):
        from semcam_export.training.map_predictor import train_map_predictor
        from semcam_export.training.predictor import train_predictor
    train = train_map_predictor if maps else train_predictor
    _run_training(train, footage, output, minutes, models, scratch, seed)


@app.command("policy")
def run_policy_training(
    footage: Footage,
    output: OutputDirectory,
    minutes: Minutes = 10,
    models: Models = None,
    scratch: Scratch = False,
    seed: Seed = 0,
) -> None:
    """Train the K-SAC policy, from a bundle's weights. Run it again to resume."""
    with require_extra("train"):
        from semcam_export.training.policy import train_policy
    _run_training(train_policy, footage, output, minutes, models, scratch, seed)


@app.command("signs")
def run_sign_training(
    directory: Annotated[
        Path,
        typer.Argument(help="SPLIT/CLASS/* or CLASS/* directories, or files like 012_0001.png."),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The bundle's directory. Default: named after the set."
        ),
    ] = None,
    minutes: Minutes = 10,
    names: Annotated[Path | None, typer.Option(help="A CSV of each class and its name.")] = None,
    background: Annotated[
        list[Path] | None, typer.Option(help="Footage with no signs in it. Repeat it for more.")
    ] = None,
    other_signs: Annotated[
        Path | None, typer.Option(help="A second dataset, of signs to reject as unknown.")
    ] = None,
    other_names: Annotated[
        Path | None, typer.Option(help="A CSV of the second dataset's class names.")
    ] = None,
    classifier_only: Annotated[
        bool,
        typer.Option("--classifier-only", help="Keep the autoencoder, so that reports stay valid."),
    ] = False,
    analogue: Annotated[
        bool, typer.Option("--analogue", help="Train the paper's autoencoder instead.")
    ] = False,
    models: Models = None,
    scratch: Scratch = False,
    seed: Seed = 0,
) -> None:
    """Train the sign models on your classes, from a bundle's weights. Run it again to resume."""
    from semcam.cli import console
    from semcam.inference.loader import open_bundle

    with require_extra("train"):
        from semcam_export.data.sign_dataset import read_sign_dataset
        from semcam_export.training.sign_metrics import compute_accuracy
        from semcam_export.training.signs import NegativeSources, train_jscc, train_signs
    if analogue and (classifier_only or other_signs):
        raise InputError("--analogue cannot be combined with --classifier-only or --other-signs")
    negatives = NegativeSources(background or [], other_signs, other_names)
    output = output or Path(f"{directory.resolve().name}-models")
    dataset = read_sign_dataset(directory, names)
    with _open_run([directory], output, minutes, models, scratch, seed) as run:
        if analogue:
            results = {"autoencoder": train_jscc(run, dataset)}
        else:
            results = train_signs(run, dataset, negatives, classifier_only)
    counts = (f"{len(split.labels):,}" for split in (dataset.train, dataset.val, dataset.test))
    rows = {
        "classes": str(len(dataset.classes)),
        "images": "{} to train, {} to validate, {} to test".format(*counts),
        "duplicates": f"{dataset.duplicate_count:,} dropped",
    }
    for name, result in results.items():
        rows[name] = f"{result.metric_name} {result.new_score:.3f}"
        if not result.is_new_model_kept:
            rows[name] += f"; kept the previous model, which scores {result.previous_score:.3f}"
    for split_name, examples in {"validation": dataset.val, "test": dataset.test}.items():
        if len(examples.labels) and not analogue:
            accuracy = compute_accuracy(
                open_bundle(output).load_engine("sign_classifier"), examples
            )
            rows[f"{split_name} accuracy"] = f"{accuracy:.1%}"
    console.print_rows(rows | {"wrote": str(output)})


@app.command("label")
def label_footage(
    source: Annotated[
        Path, typer.Argument(help="A video file, an image directory or a CDnet directory.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The CDnet directory to create.")],
    frames: Annotated[
        int, typer.Option(min=3, max=1000, help="The number of frames to label.")
    ] = 50,
) -> None:
    """Label footage for the segmenter with DETR and SAM 2; downloads 320 MB."""
    from semcam.cli import console

    with require_extra("label"):
        from semcam_export.data.pseudo_labels import write_pseudo_labels
    count = write_pseudo_labels(
        source, output, frames, lambda steps: console.track_progress(steps, "Labelling", len(steps))
    )
    console.print_rows({"model-labelled": f"{count:,} frames", "wrote": str(output)})


def _run_training(
    train: "Callable[[TrainingRun], TrainingResult]",
    footage: list[Path],
    output: Path,
    minutes: float,
    models: Path | None,
    scratch: bool,
    seed: int,
) -> None:
    """Call `train` with the run that the options describe, and print its result."""
    from semcam.cli import console

    with _open_run(footage, output, minutes, models, scratch, seed) as run:
        result = train(run)
    console.print_rows(_describe_result(result) | {"wrote": str(output)})


def _describe_result(result: "TrainingResult") -> dict[str, str]:
    """Return the rows that report the held-out scores and which model was kept."""
    scores = f"{result.new_score:.4g} after"
    if result.previous_score is not None:
        scores = f"{result.previous_score:.4g} before, {scores}"
    kept = "the new model"
    if not result.is_new_model_kept:
        kept = "the previous model, because the new one scored no better"
    return {
        f"held-out {result.metric_name}": scores,
        "kept": kept,
        "examples": f"{result.examples_seen:,} in all",
    }


@contextlib.contextmanager
def _open_run(
    footage: list[Path], output: Path, minutes: float, models: Path | None, scratch: bool, seed: int
) -> "Iterator[TrainingRun]":
    """Start from `models`, or else from the bundle in `output`, or else the built-in one."""
    from semcam.cli import console
    from semcam.inference.bundle import MANIFEST, Bundle
    from semcam_export.training.training_run import TrainingRun

    if not 0 < minutes < 1e6:
        raise InputError(f"--minutes must be above 0 and below 1,000,000, got {minutes:g}")
    if models is None and (output / MANIFEST).exists():
        models = output
    base_bundle = Bundle(models)
    # Every model is copied after the training, so a damaged file must be detected before it.
    for model in base_bundle.manifest.models.values():
        base_bundle.read_file(model.onnx)
        base_bundle.read_file(model.weights)
    with console.create_progress_bar() as bar:
        task = bar.add_task("Reading footage", total=round(minutes * 60))

        def report_progress(elapsed_s: float, loss: float) -> None:
            bar.update(task, completed=elapsed_s, description=f"Training, loss {loss:.3f}")

        yield TrainingRun(
            footage=footage,
            base_bundle=base_bundle,
            output_directory=output,
            duration_s=minutes * 60,
            report_progress=report_progress,
            from_scratch=scratch,
            seed=seed,
        )
