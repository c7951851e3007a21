"""The `semcam doctor` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from semcam.cli.options import Models
from semcam.errors import SemcamError

if TYPE_CHECKING:
    from semcam.system.prerequisites import Finding

app = typer.Typer()


@app.command()
def doctor(
    models: Models = None,
    engine: Annotated[
        str | None, typer.Option(help="Check only this engine. Default: all that are installed.")
    ] = None,
) -> None:
    """Check this machine, and run every model on every engine. It builds TensorRT plans too."""
    problem_count = 0
    for subject, message, remedy in _run_checks(models, engine):
        status = "FAULT" if remedy else "ok"
        print(f"{status:<6}{subject:<17}{message}", flush=True)
        if remedy:
            problem_count += 1
            print(f"{'':<23}to do: {remedy}")
    if problem_count:
        noun = "problem" if problem_count == 1 else "problems"
        raise SemcamError(f"found {problem_count} {noun}")


def _run_checks(models: Path | None, engine: str | None) -> Iterable["Finding"]:
    from semcam.system.prerequisites import check_native_imports

    if problems := list(check_native_imports()):
        return problems
    # These modules import the libraries that were just checked.
    from semcam.diagnostics import run_diagnostics
    from semcam.inference.factory import check_engine

    return run_diagnostics(models, check_engine(engine) if engine else None)
