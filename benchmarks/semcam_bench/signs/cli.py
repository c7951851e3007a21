"""The sign commands of `semcam eval`."""

from pathlib import Path
from typing import Annotated

import typer

from semcam.cli.options import Models
from semcam_bench.harness.command import JsonPath, report_results

app = typer.Typer()

DatasetArgument = Annotated[Path, typer.Argument(help="A sign dataset with train and test splits.")]


@app.command("signs")
def evaluate_analog_link(
    dataset: DatasetArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The output directory.")],
    minutes: Annotated[
        float, typer.Option(min=0, help="The training time. With 0, the bundle is used as it is.")
    ] = 4,
    repeats: Annotated[int, typer.Option(min=1, help="Transmissions of each test sign.")] = 3,
    hops: Annotated[int, typer.Option(help="With 2, the downlink is noisy too.")] = 1,
    block_fading: Annotated[bool, typer.Option(help="Use one channel gain for each sign.")] = False,
    only: Annotated[
        tuple[int, float] | None,
        typer.Option(metavar="CODE DBM", help="Train for only this code size and power."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    models: Models = None,
    json_path: JsonPath = None,
) -> None:
    """Run the sign paper's experiments over the modelled satellite link, and plot them."""
    with report_results(json_path, inputs=[dataset], extra="train,bench") as results:
        from semcam.signs.satellite import SatelliteLink
        from semcam_bench.signs import experiments

        config = experiments.ExperimentConfig(
            link=SatelliteLink(hops=hops, block_fading=block_fading),
            training_s=60 * minutes,
            repeats=repeats,
            operating_point=only,
            seed=seed,
        )
        results.update(experiments.run_experiments(dataset, output, config, models))


@app.command("signs-digital")
def evaluate_digital_link(
    dataset: DatasetArgument,
    scenes: Annotated[list[Path], typer.Argument(help="Footage without signs, for negatives.")],
    models: Models = None,
    json_path: JsonPath = None,
) -> None:
    """Measure the accuracy, SSIM and speed of sign codes at each size."""
    with report_results(json_path, inputs=[dataset, *scenes], extra="train,bench") as results:
        from semcam_bench.signs import digital

        results.update(digital.evaluate_codes(dataset, scenes, models))


@app.command("signs-unknown")
def evaluate_rejection(
    dataset: Annotated[Path, typer.Argument(help="A dataset of another country's signs.")],
    names: Annotated[
        Path, typer.Option(help="A CSV of its class names, as for `train signs --other-names`.")
    ],
    models: Models = None,
    json_path: JsonPath = None,
) -> None:
    """Measure how often signs outside the model's classes are accepted as known."""
    with report_results(json_path, inputs=[dataset, names], extra="train,bench") as results:
        from semcam_bench.signs import rejection

        results.update(rejection.evaluate_rejection(dataset, names, models))
