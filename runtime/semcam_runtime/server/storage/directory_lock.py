"""Keeps a data directory to one server, and lets commands find the servers that are running."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from semcam.errors import InputError
from semcam.system.filesystem import get_app_directory

_LOCK_TIMEOUT_S = 0.2  # `is_server_running` holds the lock for an instant


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold a data directory's lock, and list the directory among this user's running servers."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_make_lock(directory).acquire(timeout=_LOCK_TIMEOUT_S))
        except Timeout:
            raise InputError(f"another server is using {directory}") from None
        # The listing is only a hint for `semcam camera`, and a service may have no home directory.
        with contextlib.suppress(OSError, RuntimeError):
            encoded_path = os.fsencode(directory.resolve())
            listing = _get_listing_directory() / hashlib.sha256(encoded_path).hexdigest()[:16]
            listing.parent.mkdir(parents=True, exist_ok=True)
            listing.write_bytes(encoded_path)
            stack.callback(listing.unlink, missing_ok=True)
        yield


def is_server_running(directory: Path) -> bool:
    if not (directory / "lock").exists():
        return False
    try:
        with _make_lock(directory).acquire(timeout=0):
            return False
    except Timeout:
        return True


def list_running_servers() -> list[Path]:
    """Return the data directories of this user's running servers."""
    try:
        listings = sorted(_get_listing_directory().iterdir())
        directories = [Path(os.fsdecode(listing.read_bytes())) for listing in listings]
        return [directory for directory in directories if is_server_running(directory)]
    except (OSError, RuntimeError):
        return []


def _make_lock(directory: Path) -> FileLock:
    return FileLock(directory / "lock", thread_local=False)


def _get_listing_directory() -> Path:
    return get_app_directory("STATE") / "servers"
