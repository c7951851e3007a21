"""Applies a command to one file or to a directory tree, continuing past files that fail."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from semcam.cli.options import choose_output
from semcam.cli.output_paths import check_output
from semcam.errors import InputError, SemcamError

Failures = dict[Path, SemcamError]
"""The error of each input file that failed."""


def list_files(source: Path, suffixes: Collection[str]) -> list[Path]:
    """Return `source` if it is a file, or the visible files below it with one of `suffixes`."""
    if source.is_file():
        return [source]
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if not source.is_dir():
        raise InputError(f"{source} is not a regular file or a directory")
    files = [
        path
        for path in sorted(source.rglob("*"))
        if path.suffix.lower() in suffixes and path.is_file()
        if not any(part.startswith(".") for part in path.relative_to(source).parts)
    ]
    if not files:
        raise InputError(f"{source} contains no {', '.join(sorted(suffixes))} file")
    return files


def plan_outputs(
    source: Path,
    input_suffixes: Collection[str],
    output_option: str | None,
    *,
    file_suffix: str,
    directory_suffix: str,
) -> dict[Path, Path]:
    """Return the output path of each input file. A directory's layout is preserved.

    Args:
        source: The input file or directory.
        input_suffixes: The extensions of the files to read from a directory.
        output_option: The value of `--output`. A trailing slash marks a directory.
        file_suffix: What replaces an input file's extension.
        directory_suffix: What follows the name of `source` in the default output directory's.

    Raises:
        InputError: If two outputs collide, or one would replace an input or a protected file.
    """
    files = list_files(source, input_suffixes)
    output = None if output_option is None else Path(output_option)
    if source.is_file():
        if output and (output.is_dir() or str(output_option).endswith(("/", os.sep))):
            output /= source.stem + file_suffix
        return {source: choose_output(output, source, file_suffix)}

    output_directory = output or choose_output(None, source, directory_suffix)
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"{output_directory} is a file, but a directory's output is a directory")
    # An index by inode keeps the check linear in the number of files.
    inputs_by_inode = {_get_inode(path): path for path in files}
    inputs_by_output: dict[Path, Path] = {}
    for path in files:
        target = output_directory / path.parent.relative_to(source) / (path.stem + file_suffix)
        if target in inputs_by_output:
            raise InputError(
                f"{inputs_by_output[target]} and {path} would both be written to {target}"
            )
        if target.exists():
            check_output(target, [inputs_by_inode.get(_get_inode(target))])
        inputs_by_output[target] = path
    return {path: target for target, path in inputs_by_output.items()}


def convert_files(
    outputs: dict[Path, Path], convert: Callable[[Path], bytes], *, quiet: bool = False
) -> Failures:
    """Write `convert(path)` to `outputs[path]` for each path, and summarize unless `quiet`."""
    from semcam.system.filesystem import atomic_write

    def convert_file(path: Path) -> None:
        content = convert(path)
        outputs[path].parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(outputs[path]) as temporary_path:
            temporary_path.write_bytes(content)

    failures = process_files(outputs, convert_file)
    written = [output for path, output in outputs.items() if path not in failures]
    if written and not quiet:
        remainder = f" and {len(written) - 1:,} more" if len(written) > 1 else ""
        print(f"wrote {written[0]}{remainder}")
    return failures


def process_files(files: Collection[Path], process: Callable[[Path], None]) -> Failures:
    """Call `process` on every file, and collect its errors."""
    failures: Failures = {}
    for path in files:
        try:
            process(path)
        except SemcamError as error:
            failures[path] = error
    return failures


def raise_for_failures(failures: Failures) -> None:
    """Raise an `InputError` with one line for each failed file, if there is any."""
    lines = [
        str(error) if str(path) in str(error) else f"{path}: {error}"
        for path, error in failures.items()
    ]
    if lines:
        raise InputError("\nsemcam: ".join(lines))


def _get_inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
