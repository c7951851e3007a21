"""The `semcam` command. Subcommands are entry points, and only the requested one is loaded."""

import io
import os
import signal
import sys
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from semcam.errors import SemcamError


def main() -> None:
    """Run the subcommand that the command line names."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_declare_global_options)
    commands = entry_points(group="semcam.commands")
    requested = [command for command in commands if [command.name] == sys.argv[1:2]]
    for command in requested or list(commands):
        app.add_typer(command.load())
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be valid text.
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # We report unreadable images ourselves.
    # Unwind as for Ctrl-C, so that no partial output is left behind. nohup still applies.
    for stop_signal in signal.Signals:
        is_default = signal.getsignal(stop_signal) == signal.SIG_DFL
        if stop_signal.name in ("SIGTERM", "SIGHUP") and is_default:
            signal.signal(stop_signal, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="semcam")
    except (SemcamError, OSError) as error:
        sys.exit(f"semcam: {error}")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"semcam {version('semcam')}")
        raise typer.Exit


def _declare_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """A live picture from a fixed camera over links too slow for video."""
