"""Opens and migrates semcam's SQLite files, and refuses any other file by name."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

from semcam.errors import InputError

Migration = str | Callable[[sqlite3.Connection], None]
"""An SQL script, or a function that neither commits nor calls `executescript`."""

BUSY_TIMEOUT_S = 30


def open_database(
    path: str | os.PathLike[str] | None,
    description: str,
    application_id: int,
    schema: str,
    migrations: Sequence[Migration] = (),
    *,
    exclusive: bool = False,
) -> sqlite3.Connection:
    """Open a database, creating it or migrating it to the latest version.

    Args:
        path: The file, or None for a database in memory.
        description: What error messages call the file.
        application_id: The SQLite application ID of this file type.
        schema: The script that creates version 1. It never changes after a release.
        migrations: The first upgrades version 1 to 2, and so on. They run in one transaction,
            on a new database too.
        exclusive: Lock out other connections. SQLite then needs no shared-memory file, so the
            database opens on a full disk.

    Raises:
        InputError: The file cannot be used. Its `__cause__` is SQLite's error, if there was one.
    """
    location = ":memory:" if path is None or path == ":memory:" else Path(path).absolute()
    try:
        with contextlib.ExitStack() as stack:
            connection = sqlite3.connect(location, timeout=BUSY_TIMEOUT_S, check_same_thread=False)
            stack.callback(connection.close)
            if exclusive:
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            connection.execute("PRAGMA secure_delete = ON")
            steps = [schema, *migrations]
            if _get_version(connection, path, description, application_id, len(steps)) < len(steps):
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    # Another process may have migrated it before the lock was granted.
                    version = _get_version(
                        connection, path, description, application_id, len(steps)
                    )
                    for step in steps[version:]:
                        _apply_migration(connection, step)
                    connection.execute(f"PRAGMA application_id = {application_id}")
                    connection.execute(f"PRAGMA user_version = {len(steps)}")
                # Version 1 files keep deleted content in free pages. A full disk skips this.
                with contextlib.suppress(sqlite3.OperationalError):
                    connection.execute("VACUUM")
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            stack.pop_all()
    except sqlite3.Error as error:
        raise InputError(f"cannot open {path} as a {description}: {error}") from error
    return connection


def open_read_only(path: Path) -> sqlite3.Connection:
    """Open an existing database for queries only, with no schema check."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    return sqlite3.connect(uri, uri=True, timeout=BUSY_TIMEOUT_S, check_same_thread=False)


def _get_version(
    connection: sqlite3.Connection,
    path: object,
    description: str,
    application_id: int,
    max_version: int,
) -> int:
    """Return the schema version, or 0 for a database with no tables."""
    if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        return 0
    if connection.execute("PRAGMA application_id").fetchone()[0] != application_id:
        raise InputError(f"{path} is not a {description}")
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if not 1 <= version <= max_version:
        raise InputError(f"{path} has format {version}; this semcam reads up to {max_version}")
    return version


def _apply_migration(connection: sqlite3.Connection, migration: Migration) -> None:
    if callable(migration):
        migration(connection)
        return
    # `executescript` would commit the open transaction, so statements run one at a time.
    statement = ""
    for fragment in migration.split(";"):
        statement += fragment + ";"
        if sqlite3.complete_statement(statement):
            connection.execute(statement)
            statement = ""
