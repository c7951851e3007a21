"""Atomic file writes, and the application's cache and state directories."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from semcam.errors import InputError


@contextlib.contextmanager
def atomic_write(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path. It replaces `path` on success, and is removed on failure.

    Args:
        private: Whether only the owner may read the file.
    """
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is a directory or a device, not a file")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no directory {path.parent}")
    temporary_path = target.with_name(f"{target.name}.{secrets.token_hex(3)}.partial")
    try:
        if private:
            temporary_path.touch(mode=0o600)
        yield temporary_path
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def get_app_directory(kind: Literal["CACHE", "STATE"]) -> Path:
    """Return the directory that systemd gives a service, or else the user's."""
    # A service's dynamic user may have no home directory, so that is looked up last.
    if service_directories := os.environ.get(f"{kind}_DIRECTORY"):
        return Path(service_directories.split(os.pathsep)[0])
    if base_directory := os.environ.get(f"XDG_{kind}_HOME"):
        return Path(base_directory, "semcam")
    try:
        home = Path.home()
    except RuntimeError:
        raise InputError(f"this user has no home directory: set {kind}_DIRECTORY") from None
    return home / {"CACHE": ".cache", "STATE": ".local/state"}[kind] / "semcam"
