"""The `semcam export` command."""

from pathlib import Path
from typing import Annotated

import typer

from semcam.cli.options import Models, require_extra
from semcam.errors import InputError

app = typer.Typer()


@app.command()
def export(
    output: Annotated[Path, typer.Option("--output", "-o", help="The bundle's directory.")],
    target: Annotated[str, typer.Option("--for", help="device, server or both.")] = "both",
    precision: Annotated[str, typer.Option(help="fp32, fp16 or int8.")] = "fp32",
    footage: Annotated[
        list[Path] | None, typer.Option(help="A video to calibrate and check on. Repeatable.")
    ] = None,
    signs: Annotated[
        Path | None, typer.Option(help="Labelled signs to calibrate and check on.")
    ] = None,
    models: Models = None,
) -> None:
    """Write a bundle for a device or a server, checked against PyTorch."""
    from semcam.cli.console import print_rows
    from semcam.inference.bundle import Bundle

    target = target.strip().lower()
    precision = precision.strip().lower()
    if target not in ("device", "server", "both"):
        raise InputError(f"--for must be device, server or both, not {target!r}")
    if precision not in ("fp32", "fp16", "int8"):
        raise InputError(f"--precision must be fp32, fp16 or int8, not {precision!r}")
    with require_extra("train"):
        from semcam_export.deployment.bundle_export import export_bundle
    exported_models = export_bundle(Bundle(models), output, target, precision, footage or [], signs)
    rows = {
        name: f"{model.precision}, at most {model.export_error:.2g} from PyTorch"
        for name, model in exported_models.items()
    }
    size_bytes = sum(path.stat().st_size for path in output.iterdir())
    print_rows(rows | {"wrote": f"{output}, {size_bytes / 1e6:.1f} MB"})
