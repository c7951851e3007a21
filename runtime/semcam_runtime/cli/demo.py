"""`semcam demo`."""

import random
import threading
from pathlib import Path
from typing import Annotated

import typer
from msgspec import Meta

from semcam.cli.options import Models, handle_stop_signals, require_extra
from semcam.cli.output_paths import check_output
from semcam.link.simulator import LinkModel, LinkSimulator
from semcam.transports.address import DEFAULT_PORT
from semcam.validation import validate_option
from semcam_runtime.cli.serve import PortOption
from semcam_runtime.cli.simulate import run_simulation

app = typer.Typer()

_DEFAULT_OUTPUT = Path("semcam-demo.mp4")
_Duration = Annotated[float, Meta(gt=0, le=86400)]


@app.command()
def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The video to write.")
    ] = _DEFAULT_OUTPUT,
    seconds: Annotated[float, typer.Option(help="The scene's duration.")] = 20,
    serve: Annotated[
        bool, typer.Option("--serve", help="Run a camera and a server, and open the viewer.")
    ] = False,
    port: PortOption = DEFAULT_PORT,
    models: Models = None,
) -> None:
    """Run the whole pipeline on a built-in street scene."""
    from semcam import Sensor
    from semcam.sources.synthetic import Street
    from semcam_runtime import Receiver

    if serve:
        with require_extra("server"):
            from semcam_runtime.server.demo import run_demo_server
        with handle_stop_signals() as stop:
            run_demo_server(port, models, stop, _open_viewer)
        return
    validate_option("--seconds", seconds, _Duration)
    check_output(output)
    link = LinkSimulator(LinkModel(), random.Random(0))
    run_simulation(
        Street(seconds=seconds),
        output,
        Sensor(models=models, seed=0),
        link,
        Receiver(models=models),
    )


def _open_viewer(url: str) -> None:
    import webbrowser

    print(f"The viewer is at {url}\nCtrl-C stops it.", flush=True)
    threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
