"""`semcam simulate`."""

import random
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from semcam.cli.options import Fps, Output, SourcePath, choose_output
from semcam.cli.sensor_options import add_sensor_options
from semcam.link.simulator import LinkModel, LinkSimulator
from semcam.sensor_config import SensorConfig
from semcam_runtime.cli.options import Guidance, PaperSampler, Steps, choose_sampler

if TYPE_CHECKING:
    from semcam import Sensor
    from semcam.sources import Source
    from semcam_runtime import Receiver

app = typer.Typer()


@app.command()
@add_sensor_options
def simulate(
    sensor_config: SensorConfig,
    source: SourcePath,
    output: Output = None,
    loss: Annotated[float, typer.Option(help="The fraction of packets lost, from 0 to 1.")] = 0,
    delay: Annotated[float, typer.Option(help="The link's delay, in seconds.")] = 0,
    jitter: Annotated[float, typer.Option(help="The maximum random extra delay, in seconds.")] = 0,
    fps: Fps = None,
    seed: Annotated[int, typer.Option(help="The random seed of the loss and the jitter.")] = 0,
    steps: Steps = None,
    guidance: Guidance = None,
    paper: PaperSampler = False,
) -> None:
    """Run both ends over a simulated link; write source, mask and output side by side."""
    from semcam import Sensor
    from semcam.sources import open_source
    from semcam_runtime import Receiver

    link = LinkSimulator(LinkModel(sensor_config.bitrate, loss, delay, jitter), random.Random(seed))
    sensor = Sensor.from_config(sensor_config, seed=seed)
    receiver = Receiver(
        models=sensor_config.models,
        engine=sensor_config.engine,
        sampler=choose_sampler(steps, guidance, paper),
    )
    frames = open_source(source, fps)
    run_simulation(frames, choose_output(output, source, "-simulated.mp4"), sensor, link, receiver)


def run_simulation(
    frames: "Source", output: Path, sensor: "Sensor", link: LinkSimulator, receiver: "Receiver"
) -> None:
    """Write the side-by-side video for `frames`, and print a summary."""
    from semcam.cli import console
    from semcam.cli.prefetch import prefetch
    from semcam_runtime.playback.simulation import Simulation
    from semcam_runtime.playback.video_writer import write_video

    simulation = Simulation(sensor, link, receiver)
    all_frames = prefetch(frames.read_all_frames())
    tracked_frames = console.track_progress(all_frames, "Simulating", frames.frame_count)
    images = simulation.render_comparison(tracked_frames)
    write_video(output, images, frames.pixel_aspect)
    console.print_warning(frames.damage)
    rows = console.format_summary(simulation.totals, frames.stored_bytes)
    rows["lost"] = f"{link.lost_count:,} packets"
    rows["wrote"] = str(output)
    console.print_rows(rows)
