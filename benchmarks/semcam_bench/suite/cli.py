"""The `semcam bench` command."""

import contextlib
import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from semcam.cli.options import require_extra
from semcam.cli.output_paths import check_output
from semcam.errors import InputError
from semcam.system.filesystem import atomic_write

app = typer.Typer()


@app.command("bench")
def run_bench(
    video: Annotated[
        Path | None, typer.Argument(help="A video file. Default: the built-in scene.")
    ] = None,
    json_path: Annotated[
        Path | None, typer.Option("--json", help="Write the results as JSON.")
    ] = None,
    html_path: Annotated[
        Path | None, typer.Option("--html", help="Write an HTML report with plots.")
    ] = None,
    link: Annotated[str, typer.Option(help="wifi, or a link preset such as lorawan.")] = "nb-iot",
    battery_wh: Annotated[float, typer.Option(help="The battery capacity, in watt hours.")] = 500,
    rates: Annotated[
        bool, typer.Option("--rates", help="Also compare with video codecs. Downloads 320 MB.")
    ] = False,
    lead_in: Annotated[
        float, typer.Option(min=0, help="Initial seconds that --rates does not score.")
    ] = 10,
    models: Annotated[
        list[Path] | None,
        typer.Option(help="A bundle directory. Repeat it to compare precisions."),
    ] = None,
) -> None:
    """Measure latency, memory and energy on this machine, and model the cost of a link."""
    from semcam_bench.suite.link_budget import LINKS
    from semcam_bench.suite.runner import run_suite

    link = link.strip().lower()
    if link not in LINKS:
        raise InputError(f"--link must be one of {', '.join(LINKS)}, got {link!r}")
    if not 0 < battery_wh < math.inf:
        raise InputError(f"--battery-wh must be positive and finite, got {battery_wh:g}")
    if json_path and html_path and json_path.resolve() == html_path.resolve():
        raise InputError(f"--json and --html must be different files, got {json_path} for both")
    if video and video.is_dir():
        raise InputError(f"VIDEO must be a video file, but {video} is a directory")
    if html_path:
        with require_extra("bench"):
            import matplotlib  # noqa: F401 (fail now, not after minutes of measurement)

    with contextlib.ExitStack() as stack:
        temporary_paths = {}
        for path in filter(None, (json_path, html_path)):
            check_output(path, [video])
            temporary_paths[path] = stack.enter_context(atomic_write(path))
        report = run_suite(
            video,
            bundle_directories=models or [None],
            link_name=link,
            battery_wh=battery_wh,
            rate_distortion_lead_in_s=lead_in if rates else None,
        )
        report.print_tables()
        if json_path:
            temporary_paths[json_path].write_text(json.dumps(asdict(report), indent=2) + "\n")
        if html_path:
            temporary_paths[html_path].write_text(report.render_html(), "utf-8")
