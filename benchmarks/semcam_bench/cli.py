"""The `semcam eval` command.

Each subcommand imports its evaluation when it runs, so that `--help` starts quickly and needs no
extra.
"""

from pathlib import Path
from typing import Annotated

import typer

from semcam.cli.options import Models
from semcam_bench.harness.command import JsonPath, report_results
from semcam_bench.signs import cli as signs_cli

_SCENE_HELP = "A CDnet directory that also holds its frames as video.mp4."
Scene = Annotated[Path, typer.Argument(help=_SCENE_HELP)]
Scenes = Annotated[list[Path], typer.Argument(metavar="SCENE...", help=_SCENE_HELP)]
Video = Annotated[Path, typer.Argument(help="A video file.")]
Tracks = Annotated[Path, typer.Argument(help="Ground-truth tracks in CVML, as in PETS 2009.")]

evaluations = typer.Typer(
    help="Run one of the evaluations behind the published results.", no_args_is_help=True
)
evaluations.add_typer(signs_cli.app)
app = typer.Typer()
app.add_typer(evaluations, name="eval")


def _list_scene_files(*scenes: Path) -> list[Path]:
    return [scene / name for scene in scenes for name in ("video.mp4", "temporalROI.txt")]


@evaluations.command("appearance")
def evaluate_appearance(
    scenes: Scenes,
    detail: Annotated[str, typer.Option(help="outline, normal or rich.")] = "normal",
    json_path: JsonPath = None,
) -> None:
    """Color error and flicker of the rendered objects."""
    with report_results(json_path, _list_scene_files(*scenes)) as results:
        from semcam_bench.evaluations import appearance

        for scene in scenes:
            results[str(scene)] = appearance.evaluate_scene(scene, detail)


@evaluations.command("counting")
def evaluate_counting(video: Video, tracks: Tracks, json_path: JsonPath = None) -> None:
    """Line-crossing counts against ground-truth tracks."""
    with report_results(json_path, [video, tracks]) as results:
        from semcam_bench.evaluations import counting

        results.update(counting.evaluate_video(video, tracks))


@evaluations.command("drawing")
def evaluate_drawing(
    video: Video,
    lead_in: Annotated[float, typer.Option(min=0, help="Initial seconds not to score.")] = 10,
    models: Models = None,
    default_only: Annotated[bool, typer.Option(help="Score only the default sampler.")] = False,
    json_path: JsonPath = None,
) -> None:
    """Object AP and rendering time by diffusion steps and guidance.

    Needs the label extra, and downloads 320 MB on first use.
    """
    with report_results(json_path, [video], extra="label") as results:
        from semcam.inference.loader import open_bundle
        from semcam_bench.evaluations import drawing

        results.update(
            drawing.evaluate_video(
                video, open_bundle(models), lead_in_s=lead_in, default_only=default_only
            )
        )


@evaluations.command("interfaces")
def evaluate_interfaces(
    video: Video,
    signs: Annotated[Path, typer.Argument(help="A directory of PNG crops of traffic signs.")],
    json_path: JsonPath = None,
) -> None:
    """Duration of each command and HTTP route as its input grows.

    Needs the server extra.
    """
    with report_results(json_path, [video, signs], extra="server") as results:
        from semcam_bench.evaluations import interfaces

        config = interfaces.InterfacesConfig()
        results.update(interfaces.evaluate_interfaces(video, signs, config))


@evaluations.command("jitter")
def evaluate_jitter(scenes: Scenes, json_path: JsonPath = None) -> None:
    """Live mask IoU when packets are delayed by 2 to 10 s."""
    with report_results(json_path, _list_scene_files(*scenes)) as results:
        from semcam_bench.evaluations import jitter

        for scene in scenes:
            results[str(scene)] = jitter.evaluate_scene(scene)


@evaluations.command("links")
def evaluate_links(scene: Scene, json_path: JsonPath = None) -> None:
    """Start-up time, idle cost and mask IoU of each link profile."""
    with report_results(json_path, _list_scene_files(scene)) as results:
        from semcam_bench.evaluations import links

        results.update(links.evaluate_scene(scene))


@evaluations.command("paper")
def evaluate_paper(
    scene: Annotated[Path, typer.Argument(help="The CDnet directory to test on.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The directory for plots and results.json.")
    ],
    train: Annotated[
        list[Path] | None,
        typer.Option(help="Training footage for the agents, added to synthetic traffic."),
    ] = None,
    minutes: Annotated[
        float, typer.Option(min=0.001, help="The training time of each of the two agents.")
    ] = 2,
    decoder_minutes: Annotated[
        float, typer.Option(min=0.001, help="The training time of the decoder.")
    ] = 10,
    widths: Annotated[
        str, typer.Option(help="The decoder's block widths, comma-separated, or 'paper'.")
    ] = "16,32,64,64",
    steps: Annotated[
        int, typer.Option(help="The diffusion steps of the paper's sampler in the plots.")
    ] = 1000,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the training.")] = 0,
    models: Models = None,
    json_path: JsonPath = None,
) -> None:
    """The surveillance paper's experiments on whole semantic maps.

    Needs the train and bench extras.
    """
    inputs = [*_list_scene_files(scene), *(train or [])]
    with report_results(json_path, inputs, extra="train,bench") as results:
        from semcam.inference.loader import open_bundle
        from semcam_bench.evaluations import paper

        config = paper.PaperConfig(
            agent_training_s=60 * minutes,
            decoder_training_s=60 * decoder_minutes,
            decoder_widths=paper.parse_widths(widths),
            plot_diffusion_steps=steps,
            seed=seed,
        )
        results.update(
            paper.run_experiments(scene, train or [], output, open_bundle(models), config)
        )


@evaluations.command("precision")
def evaluate_precision(
    bundle: Annotated[Path, typer.Argument(help="A bundle directory from `semcam export`.")],
    signs: Annotated[Path, typer.Argument(help="A sign dataset with train and test splits.")],
    scenes: Scenes,
    json_path: JsonPath = None,
) -> None:
    """F-measure and sign accuracy of an exported bundle."""
    with report_results(json_path, _list_scene_files(*scenes)) as results:
        from semcam.inference.loader import open_bundle
        from semcam_bench.evaluations import precision

        results.update(precision.evaluate_bundle(open_bundle(bundle), signs, scenes))


@evaluations.command("quality")
def evaluate_quality(scenes: Scenes, json_path: JsonPath = None) -> None:
    """Bit rate and mask IoU, with and without packet loss."""
    with report_results(json_path, _list_scene_files(*scenes)) as results:
        from semcam_bench.evaluations import quality

        for scene in scenes:
            results[str(scene)] = quality.evaluate_scene(scene)


@evaluations.command("sampling")
def evaluate_sampling(
    scenes: Scenes,
    models: Annotated[
        list[Path] | None, typer.Option(help="A bundle directory. Repeat it for each seed.")
    ] = None,
    own_masks: Annotated[
        bool, typer.Option("--own-masks", help="Use the built-in segmentation, not the labels.")
    ] = False,
    json_path: JsonPath = None,
) -> None:
    """Savings of the learned predictor and transmit policy."""
    with report_results(json_path, _list_scene_files(*scenes)) as results:
        from semcam.inference.loader import open_bundle
        from semcam_bench.evaluations import sampling

        loaders = [open_bundle(directory) for directory in models] if models else [open_bundle()]
        results.update(sampling.evaluate_scenes(scenes, loaders, use_true_masks=not own_masks))


@evaluations.command("segmentation")
def evaluate_segmentation(
    scenes: Scenes,
    weather: Annotated[
        bool, typer.Option("--weather", help="Compare synthetic rain, snow and fog instead.")
    ] = False,
    json_path: JsonPath = None,
) -> None:
    """F-measure of the segmenter and of OpenCV's KNN subtractor."""
    with report_results(json_path, _list_scene_files(*scenes)) as results:
        from semcam_bench.evaluations import segmentation

        if weather:
            for scene in scenes:
                results[str(scene)] = segmentation.evaluate_weather(scene)
        else:
            results.update(segmentation.evaluate_scenes(scenes))


@evaluations.command("sensing")
def evaluate_sensing(
    videos: Annotated[list[Path], typer.Argument(metavar="VIDEO...", help="Video files.")],
    json_path: JsonPath = None,
) -> None:
    """Time and memory of Sensor.push on one core."""
    with report_results(json_path, videos) as results:
        from semcam_bench.evaluations import sensing

        for video in videos:
            results[str(video)] = sensing.evaluate_video(video)


@evaluations.command("server")
def evaluate_server(
    video: Video,
    cameras: Annotated[int, typer.Option(min=1, help="The number of cameras.")] = 500,
    watched: Annotated[int, typer.Option(min=1, help="How many have a live viewer.")] = 4,
    counted: Annotated[int, typer.Option(min=0, help="How many have a counting line.")] = 0,
    seconds: Annotated[float, typer.Option(help="The duration, after a 40 s ramp-up.")] = 180,
    json_path: JsonPath = None,
) -> None:
    """Load test of a local server: packet loss, CPU and latency.

    Needs the server extra.
    """
    with report_results(json_path, [video], extra="server") as results:
        from semcam_bench.evaluations import server

        config = server.LoadConfig(
            camera_count=cameras,
            viewer_count=watched,
            counting_camera_count=counted,
            duration_s=seconds,
        )
        results.update(server.evaluate_server(video, config))


@evaluations.command("tracking")
def evaluate_tracking(video: Video, tracks: Tracks, json_path: JsonPath = None) -> None:
    """MOTA and IDF1 at the sensor and at the receiver.

    Needs the bench extra.
    """
    with report_results(json_path, [video, tracks]) as results:
        from semcam_bench.evaluations import tracking

        results.update(tracking.evaluate_video(video, tracks))
