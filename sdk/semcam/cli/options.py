"""The arguments that several subcommands share.

A subcommand imports the rest of semcam inside its function, so that `--help` is quick.
"""

import contextlib
import re
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from semcam.cli.output_paths import check_output
from semcam.errors import InputError, SemcamError

SourcePath = Annotated[
    Path, typer.Argument(metavar="SOURCE", help="A video file or a directory of images.")
]
RecordingPath = Annotated[Path, typer.Argument(metavar="RECORDING", help="A .semcam file.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="The file to write. Default: named after the input."),
]
Fps = Annotated[
    float | None, typer.Option(help="The frame rate of images. It replaces a video's timestamps.")
]
Models = Annotated[
    Path | None, typer.Option(help="A model bundle's directory. Default: the built-in one.")
]
EngineName = Annotated[
    str | None, typer.Option(help="auto (the default), cpu, cuda, tensorrt, torch or ray.")
]


def choose_output(output: Path | None, source: Path, suffix: str) -> Path:
    """Return the file to write. It may already exist only if the user named it."""
    if output is None:
        resolved = source.resolve()
        output = Path((resolved.name if resolved.is_dir() else resolved.stem) + suffix)
        if output.exists():
            raise InputError(f"{output} is already there: name it with -o to replace it")
    check_output(output, [source])
    return output


def parse_numbers(text: str) -> list[float]:
    """Return the numbers in `text`, or an empty list if it holds anything else."""
    try:
        return [float(token) for token in re.findall(r"[^\s,;()\[\]]+", text)]
    except ValueError:
        return []


@contextlib.contextmanager
def handle_stop_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGINT and SIGTERM set, for a command that exits cleanly on them."""
    stop = threading.Event()
    previous_handlers = {
        number: signal.signal(number, lambda *_: stop.set())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into an error that names the `extra` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"install semcam with its {extra} extra, as in: pip install '.[{extra}]'"
        raise SemcamError(f"this needs {error.name}: {advice}") from None
