"""The check that keeps a command's output from replacing an input, a key or a model."""

import re
from collections.abc import Iterable
from pathlib import Path

from semcam.errors import InputError

_HEADER_BYTES = 16384
_KEY_PATTERN = re.compile(rb"(?:\xef\xbb\xbf)?\s*((?:[0-9a-fA-F]{2}\s*){32})")
_PEM_KEY_PATTERN = re.compile(rb"^-----BEGIN [A-Z ]*PRIVATE KEY-----", re.MULTILINE)
_SQLITE_MAGIC = b"SQLite format 3\0"
_SERVER_FILE_NAMES = {"token", "semcam.db-wal", "semcam.db-shm"}
_WEIGHT_SUFFIXES = {".onnx", ".safetensors"}


def check_output(
    output: Path, inputs: Iterable[Path | None] = (), *, replaceable_key: bytes | None = None
) -> None:
    """Raise `InputError` if writing `output` would destroy something that cannot be recreated.

    That is an input, a camera key, a TLS key, a database, the server's token or part of a model
    bundle. Symbolic and hard links are followed.

    Args:
        inputs: The files that the command reads. A directory stands for the images in it.
        replaceable_key: A key that `output` may hold, because the command is revoking it.
    """
    if not output.is_file():
        return
    for path in inputs:
        if path is not None and any(output.samefile(file) for file in _list_input_files(path)):
            raise InputError(f"{output} is the input too: choose another output")
    description = _describe_protected_file(output.resolve(), replaceable_key)
    if description is not None:
        raise InputError(f"{output} holds {description}: choose another output")


def _list_input_files(path: Path) -> list[Path]:
    if path.is_dir():
        from semcam.sources import list_images

        return list_images(path)
    return [path] if path.exists() else []


def _describe_protected_file(path: Path, replaceable_key: bytes | None) -> str | None:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if path.name in _SERVER_FILE_NAMES and path.with_name("semcam.db").exists():
        return "a server's data"
    key_match = _KEY_PATTERN.fullmatch(header)
    if key_match and bytes.fromhex(key_match[1].decode()) != replaceable_key:
        return "a camera's key"
    if _PEM_KEY_PATTERN.search(header):
        return "a private key"
    if header.startswith(_SQLITE_MAGIC):
        return "a database"
    is_bundle_file = path.suffix in _WEIGHT_SUFFIXES or path.name == "manifest.json"
    if is_bundle_file and path.with_name("manifest.json").exists():
        return "part of a model bundle"
    return None
