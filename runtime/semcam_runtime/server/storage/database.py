"""The server's data directory: its token, and its database of cameras and traffic."""

import contextlib
import hmac
import re
import secrets
import sqlite3
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import msgspec

from semcam.counting.rules import Rules, validate_name
from semcam.errors import InputError
from semcam.link.encryption import generate_key
from semcam.system.filesystem import atomic_write
from semcam_runtime.counting import repository
from semcam_runtime.database import BUSY_TIMEOUT_S, open_database, open_read_only

TimeRanges = Sequence[tuple[float, float]]

MAX_CAMERAS = 2000
TRAFFIC_BUCKET_S = 300
_APPLICATION_ID = 0x73636D44
_MIN_TOKEN_LENGTH = 16
_CHECKPOINT_TIMEOUT_MS = 1000
# Python 3.10 has no error codes on its SQLite exceptions.
_DISK_FULL_MESSAGES = ("disk I/O error", "disk is full")
_CORRUPTION_MESSAGES = ("malformed", "not a database")
_SCHEMA = """
CREATE TABLE cameras (
    id TEXT PRIMARY KEY, name TEXT UNIQUE, key BLOB, token TEXT, models TEXT, rules TEXT,
    background_at REAL
);
CREATE TABLE runs (camera TEXT, first INTEGER, last INTEGER, PRIMARY KEY (camera, first))
    WITHOUT ROWID;
CREATE TABLE traffic (camera TEXT, time INTEGER, bytes INTEGER, PRIMARY KEY (camera, time))
    WITHOUT ROWID;
"""
_MIGRATION_TO_2 = """
CREATE TABLE missing_numbers (
    camera TEXT, block INTEGER, bitmap BLOB, time REAL, PRIMARY KEY (camera, block)
) WITHOUT ROWID;
"""


@dataclass(frozen=True)
class CameraConfig:
    """A camera's configuration."""

    id: str
    """Made from its name, and safe in a URL, a path and a topic."""
    name: str
    key: bytes | None = field(repr=False)
    """None if its network encrypts. Its packets are then accepted only from a gateway."""
    token: str = field(repr=False)
    """Authorizes its generated images, and nothing else."""
    models: str | None = None
    rules: str = "{}"

    def read_rules(self) -> Rules:
        return msgspec.json.decode(self.rules, type=Rules)

    def with_rules(self, rules: Rules) -> "CameraConfig":
        zones = tuple(replace(zone, empty=False) for zone in rules.zones)  # `empty` is not stored
        return replace(self, rules=msgspec.json.encode(Rules(rules.lines, zones)).decode())


def generate_token() -> str:
    return secrets.token_hex(16)


def create_data_directory(directory: Path) -> None:
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file, and the server's data is a directory")
    directory.mkdir(0o700, parents=True, exist_ok=True)


class DatabaseReader:
    """Queries on one connection, which one thread at a time uses."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def close(self) -> None:
        self.connection.close()

    def list_cameras(self) -> list[CameraConfig]:
        query = "SELECT id, name, key, token, models, rules FROM cameras ORDER BY id"
        return [CameraConfig(*row) for row in self.connection.execute(query)]

    def get_background_time(self, camera: str) -> float | None:
        query = "SELECT max(background_at) FROM cameras WHERE id = ?"
        timestamp_s: float | None = self.connection.execute(query, [camera]).fetchone()[0]
        return timestamp_s

    def get_traffic(self, camera: str, start: float) -> dict[int, int]:
        """Return the bytes received in each bucket of `TRAFFIC_BUCKET_S`, by the bucket's start."""
        query = "SELECT time, bytes FROM traffic WHERE camera = ? AND time >= ? ORDER BY time"
        return dict(self.connection.execute(query, [camera, start]))

    def get_newest_timestamps(self) -> list[float]:
        """Return the time of each camera's newest event and newest traffic bucket."""
        query = """SELECT (SELECT max(time) FROM events WHERE camera = cameras.id),
            (SELECT max(time) FROM traffic WHERE camera = cameras.id) FROM cameras"""
        rows = self.connection.execute(query)
        return [timestamp_s for row in rows for timestamp_s in row if timestamp_s is not None]


class ServerDatabase(DatabaseReader):
    """A read-write connection. Each thread has its own, and other processes may have theirs."""

    def __init__(self, directory: Path, *, is_existing: bool = False) -> None:
        """Open a data directory, and create it if it is new.

        Args:
            is_existing: The server already has it open, so nothing is created, and a full disk
                raises `InputError`.
        """
        self.directory = directory
        self.recordings_directory = directory / "recordings"
        self._path = directory / "semcam.db"
        self.is_exclusive = False
        """The disk was full at opening, so other connections are locked out."""
        if is_existing:
            super().__init__(self._connect_existing())
            return
        create_data_directory(directory)
        self.recordings_directory.mkdir(0o700, exist_ok=True)
        if self._is_empty():
            if any(self.recordings_directory.glob("*/*.semcam")):
                raise self._make_damage_error("is missing or empty, but recordings exist")
            self._path.touch(0o600)  # it holds the keys
        if not (directory / "token").exists():
            with atomic_write(directory / "token", private=True) as temporary_path:
                temporary_path.write_text(generate_token() + "\n")
        super().__init__(self._connect())

    def check_integrity(self, cameras_only: bool = False) -> None:
        """Read every page, or only the camera table's, and raise `InputError` if one is damaged."""
        statement = "PRAGMA quick_check(cameras)" if cameras_only else "PRAGMA quick_check(1)"
        try:
            result = self.connection.execute(statement).fetchone()[0]
        except sqlite3.DatabaseError as error:
            result = str(error)
        if result != "ok":
            raise self._make_damage_error(f"is damaged ({result.splitlines()[-1]})")

    def release_exclusive_lock(self) -> None:
        """Let other connections in again. Raises `sqlite3.Error` while the disk is still full."""
        # A connection that entered WAL mode exclusively must leave that mode to share the file.
        self.connection.executescript(
            """PRAGMA journal_mode = DELETE; PRAGMA locking_mode = NORMAL;
            SELECT count(*) FROM cameras; PRAGMA journal_mode = WAL;
            SELECT count(*) FROM cameras;"""
        )
        self.is_exclusive = False

    @contextlib.contextmanager
    def open_reader(self) -> Iterator[DatabaseReader]:
        """Yield a read-only connection of the caller's own. Any thread may call this."""
        if self.is_exclusive:
            raise sqlite3.OperationalError("the database cannot be queried while the disk is full")
        with contextlib.closing(DatabaseReader(open_read_only(self._path))) as reader:
            yield reader

    def read_token(self) -> str:
        """Return the token that authorizes everything."""
        token = (path := self.directory / "token").read_text("utf-8-sig", errors="replace").strip()
        if not re.fullmatch(rf"[\w.~-]{{{_MIN_TOKEN_LENGTH},}}", token, re.ASCII):
            raise InputError(f"{path} must hold {_MIN_TOKEN_LENGTH} or more letters and digits")
        return token

    def get_gateway_token(self) -> str:
        """Return the token that authorizes only `POST /api/packets`."""
        return hmac.digest(self.read_token().encode(), b"gateway", "sha256")[:16].hex()

    @property
    def data_version(self) -> int:
        """Changes when another connection has written."""
        return int(self.connection.execute("PRAGMA data_version").fetchone()[0])

    def find_camera(self, name: str) -> CameraConfig:
        """Return the camera with this name or ID."""
        matches = [config for config in self.list_cameras() if name in (config.id, config.name)]
        if not matches:
            raise InputError(f"{self.directory} has no camera {name!r}")
        return max(matches, key=lambda config: config.name == name)

    def create_camera_config(self, name: str, encrypted: bool = True) -> CameraConfig:
        name = validate_name(name, "a camera")
        names = dict(self.connection.execute("SELECT id, name FROM cameras"))
        if name in names.values():
            raise InputError(f"there is a camera named {name!r} already")
        if len(names) >= MAX_CAMERAS:
            raise InputError(f"a server has at most {MAX_CAMERAS:,} cameras")
        ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
        slug = "-".join(re.findall("[a-z0-9]+", ascii_name))[:40] or "camera"
        candidates = (f"{slug}-{number}" if number > 1 else slug for number in count(1))
        camera_id = next(
            candidate
            for candidate in candidates
            if candidate not in names and not (self.recordings_directory / candidate).exists()
        )
        return CameraConfig(
            camera_id, name, generate_key() if encrypted else None, generate_token()
        )

    def add_camera(self, config: CameraConfig) -> None:
        row = (config.id, config.name, config.key, config.token, config.models, config.rules)
        with self._open_durable_transaction() as connection:
            connection.execute("INSERT INTO cameras VALUES (?, ?, ?, ?, ?, ?, NULL)", row)

    def update_camera(self, config: CameraConfig) -> None:
        """Save a camera's key, token and models, and erase the previous ones from the file."""
        statement = "UPDATE cameras SET (key, token, models) = (?, ?, ?) WHERE id = ?"
        with self._open_durable_transaction() as connection:
            connection.execute(statement, (config.key, config.token, config.models, config.id))
            self._rewrite_camera_pages()
        self._truncate_log()

    def set_rules(self, config: CameraConfig) -> None:
        with self._open_durable_transaction() as connection:
            connection.execute(
                "UPDATE cameras SET rules = ? WHERE id = ?", (config.rules, config.id)
            )

    def remove_camera(self, camera: str) -> None:
        """Erase a camera's key and rows from the file. Its recordings stay until they expire."""
        with self._open_durable_transaction() as connection:
            connection.execute("DELETE FROM cameras WHERE id = ?", (camera,))
            self._delete_camera_rows(camera)
            self._rewrite_camera_pages()
        self._truncate_log()

    def delete_orphaned_rows(self, camera: str, stream_ids: Sequence[int]) -> None:
        """Delete what was written for a camera, and its `stream_ids`, after its removal."""
        with self.connection as connection:
            self._delete_camera_rows(camera)
            for table in ("packets", "checkpoints"):
                connection.executemany(
                    f"DELETE FROM {table} WHERE stream = ?",
                    [(stream_id,) for stream_id in stream_ids],
                )

    def record_traffic(
        self, camera: str, buckets: dict[int, int], background_at: float | None
    ) -> None:
        """Add bytes to a camera's traffic buckets. The caller commits."""
        self.connection.executemany(
            """INSERT INTO traffic VALUES (?, ?, ?)
            ON CONFLICT (camera, time) DO UPDATE SET bytes = bytes + excluded.bytes""",
            [(camera, *bucket) for bucket in buckets.items()],
        )
        statement = "UPDATE cameras SET background_at = ? WHERE id = ?"
        self.connection.execute(statement, [background_at, camera])

    def delete_expired_rows(
        self, traffic_ranges: TimeRanges, packet_ranges: TimeRanges, event_ranges: TimeRanges
    ) -> None:
        """Delete the rows whose times lie in the given ascending, half-open ranges."""
        targets = (
            ("traffic", "time", traffic_ranges),
            ("missing_numbers", "time", traffic_ranges),
            ("events", "time", event_ranges),
            ("spans", "start", event_ranges),
        )
        for config in self.list_cameras():
            with self.connection as connection:
                for table, column, ranges in targets:
                    connection.executemany(
                        f"DELETE FROM {table} WHERE camera = ? AND {column} >= ? AND {column} < ?",
                        [(config.id, start_s, stop_s) for start_s, stop_s in ranges],
                    )
                repository.delete_packets(connection, config.id, packet_ranges[0][1])
                if event_ranges:
                    repository.delete_totals(connection, config.id, event_ranges[0][1])
        self._truncate_log()

    def _is_empty(self) -> bool:
        """Return whether the database is missing or has no tables."""
        if not (self._path.exists() and self._path.stat().st_size):
            return True
        try:
            with contextlib.closing(sqlite3.connect(self._path, timeout=0)) as connection:
                return connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None
        except sqlite3.Error:
            return False  # `_connect` diagnoses it

    def _connect(self, exclusive: bool = False) -> sqlite3.Connection:
        try:
            return self._open_database(exclusive)
        except InputError as error:
            cause = str(error.__cause__)
            if any(message in cause for message in _CORRUPTION_MESSAGES):
                raise self._make_damage_error(f"is damaged ({cause})") from None
            if not any(message in cause for message in _DISK_FULL_MESSAGES):
                raise
            if exclusive:
                raise InputError(f"{error}; if the disk is full, free some space") from None
        self.is_exclusive = True
        return self._connect(exclusive=True)

    def _connect_existing(self) -> sqlite3.Connection:
        if not self._path.exists():
            raise self._make_damage_error("is missing")
        return self._open_database(exclusive=False)

    def _open_database(self, exclusive: bool) -> sqlite3.Connection:
        return open_database(
            self._path,
            "server's database",
            _APPLICATION_ID,
            _SCHEMA + repository.SCHEMA,
            migrations=[_MIGRATION_TO_2 + repository.MIGRATION],
            exclusive=exclusive,
        )

    def _make_damage_error(self, cause: str) -> InputError:
        return InputError(
            f"{self._path} {cause}. It holds the cameras' keys and counts: restore it from a "
            f"backup, or move {self.directory} aside to start with no cameras"
        )

    @contextlib.contextmanager
    def _open_durable_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection for a transaction that survives a power failure once committed."""
        try:
            self.connection.execute("PRAGMA synchronous = FULL")
            try:
                with self.connection:
                    yield self.connection
            finally:
                self.connection.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error as error:
            raise OSError(f"cannot write to the database in {self.directory}: {error}") from None

    def _delete_camera_rows(self, camera: str) -> None:
        for table in ("runs", "missing_numbers", "traffic", *repository.TABLES):
            self.connection.execute(f"DELETE FROM {table} WHERE camera = ?", (camera,))

    def _rewrite_camera_pages(self) -> None:
        """Zero and refill the table, whose pages can hold stale copies of rows that moved."""
        cursor = self.connection.execute("SELECT * FROM cameras")
        placeholders = ", ".join("?" * len(cursor.description))
        rows = cursor.fetchall()
        self.connection.execute("DELETE FROM cameras")
        self.connection.executemany(f"INSERT INTO cameras VALUES ({placeholders})", rows)

    def _truncate_log(self) -> None:
        """Drop old page images from the WAL. If a reader prevents it, the next sweep retries."""
        self.connection.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_TIMEOUT_MS}")
        with contextlib.suppress(sqlite3.OperationalError):
            self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        self.connection.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_S * 1000}")
