"""Options and output that all `semcam eval` commands share.

This module imports no heavy library, so that `semcam --help` starts quickly.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from semcam.cli.options import require_extra
from semcam.cli.output_paths import check_output
from semcam.system.filesystem import atomic_write

JsonPath = Annotated[
    Path | None, typer.Option("--json", metavar="FILE", help="Also write the results as JSON.")
]
Results = dict[str, Any]
"""Metrics by name. A value is a number, a string, a list or another `Results`."""


@contextlib.contextmanager
def report_results(
    json_path: Path | None, inputs: Iterable[Path], extra: str = "bench"
) -> Iterator[Results]:
    """Yield a dictionary to fill, then print it and write it to `json_path`.

    `json_path` is validated before the evaluation starts. NaN and infinity are written as null.

    Args:
        inputs: The evaluation's input paths, which `json_path` must not overwrite.
        extra: The package extras to name in the error if the block imports a missing module.
    """
    import msgspec

    with contextlib.ExitStack() as stack:
        temporary_path = None
        if json_path is not None:
            check_output(json_path, inputs)
            temporary_path = stack.enter_context(atomic_write(json_path))
        results: Results = {}
        with require_extra(extra):
            yield results
        builtins = msgspec.to_builtins(results, enc_hook=lambda array: array.tolist())
        if temporary_path is not None:
            temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(builtins)) + b"\n")
    print(*format_results(builtins), sep="\n")


def format_results(results: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """Yield one line for each metric, with nested results indented.

    >>> list(format_results({"highway": {"iou": 0.901234, "bitrate": 11710.4}}))
    ['highway', '  iou: 0.9012', '  bitrate: 11,710']
    """
    for name, value in results.items():
        if isinstance(value, Mapping):
            yield f"{indent}{name}"
            yield from format_results(value, indent + "  ")
        else:
            yield f"{indent}{name}: {_format_value(value)}"


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_format_value, value)) + "]"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)
