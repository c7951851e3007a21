"""One camera's streams in SQLite, with the packets that a recount needs.

A stream is one run of a sensor's clock: an epoch of scene packets, or a boot of a totals sensor.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from semcam.wire.packet import EPOCH_LOW_BITS
from semcam.wire.records import TICKS_PER_S, StreamParameters
from semcam_runtime.counting.clock_map import TOLERANCE_S, ClockMap

CHUNK_TICKS = 120 * TICKS_PER_S
"""A scene stream has a checkpoint for each chunk of this length. A position is a chunk index."""
LATE_LIMIT_S = 86400
"""Packets are kept this long for recounts."""
MIN_TICK = -(1 << 62)
MAX_TICK = 1 << 62
_EXPIRED_STREAM_KEEP_S = 30 * 86400
_COLUMNS = "tick, sequence, reach, received_at, data"


class StreamProgress(msgspec.Struct, array_like=True):
    """The stored state of a stream, by field order."""

    parameters: tuple[int, int, tuple[int, int], bool] | None
    """The epoch, view, size and predictor flag of a scene stream. None for totals."""
    previous_id: int | None
    """The stream that was active last before this one."""
    first_received_at: float
    last_received_at: float
    first_tick: int = MAX_TICK
    newest_tick: int = MIN_TICK
    counted_tick: int = MIN_TICK
    rewind_tick: int | None = None
    """The earliest packet that arrived after its time was counted."""
    has_tail: bool = False
    """The end of the stream has been counted provisionally."""
    clock: ClockMap = msgspec.field(default_factory=ClockMap)


@dataclass(eq=False)
class Stream:
    id: int
    state: StreamProgress

    @property
    def parameters(self) -> StreamParameters:
        assert self.state.parameters is not None
        epoch, view, size, uses_learned_predictor = self.state.parameters
        return StreamParameters(
            epoch, view, size, timestamp_high=0, uses_learned_predictor=uses_learned_predictor
        )


class StoredPacket(NamedTuple):
    tick: int
    sequence: int
    end_tick: int
    """The latest tick that the packet describes, which in a batch is after `tick`."""
    received_at: float
    data: bytes


class StreamStore:
    """Caches the streams in use. The caller calls `save` and commits."""

    def __init__(self, database: sqlite3.Connection, camera: str) -> None:
        self.database = database
        self.camera = camera
        self._streams: dict[int, Stream] = {}
        self._offset_changes: dict[Stream, int] = {}

    def load(self, stream_id: int) -> Stream | None:
        if stream_id not in self._streams:
            query = "SELECT state FROM streams WHERE id = ?"
            row = self.database.execute(query, [stream_id]).fetchone()
            if row is None:
                return None
            state = msgspec.msgpack.decode(row[0], type=StreamProgress)
            self._streams[stream_id] = Stream(stream_id, state)
        return self._streams[stream_id]

    def list_streams(self, condition: str, *values: object) -> list[Stream]:
        """Return the camera's streams that meet the SQL `condition`, the newest first."""
        query = f"SELECT id FROM streams WHERE camera = ? AND {condition} ORDER BY id DESC"
        rows = self.database.execute(query, [self.camera, *values]).fetchall()
        return [stream for (stream_id,) in rows if (stream := self.load(stream_id))]

    def create(
        self, identity: str, parameters: StreamParameters | None, received_at: float
    ) -> Stream:
        query = "SELECT max(id) FROM streams WHERE camera = ? AND is_expired = 0"
        (previous_id,) = self.database.execute(query, [self.camera]).fetchone()
        state = StreamProgress(
            None, previous_id, first_received_at=received_at, last_received_at=received_at
        )
        epoch_low = None
        if parameters is not None:
            epoch = parameters.epoch
            state.parameters = (
                epoch,
                parameters.view,
                parameters.size,
                parameters.uses_learned_predictor,
            )
            epoch_low = epoch % (1 << EPOCH_LOW_BITS)
        cursor = self.database.execute(
            """INSERT INTO streams (camera, identity, tag, last_heard, is_open, state)
            VALUES (?, ?, ?, ?, 0, ?)""",
            [self.camera, identity, epoch_low, received_at, msgspec.msgpack.encode(state)],
        )
        assert cursor.lastrowid is not None
        stream = Stream(cursor.lastrowid, state)
        self._streams[stream.id] = stream
        # The stream that was active last may be asleep, so it is kept.
        query = """SELECT id FROM streams WHERE camera = ? AND is_expired = 0 AND is_open = 0
            AND tag IS NOT NULL AND last_heard < ? AND id != ?"""
        values = [self.camera, received_at - LATE_LIMIT_S, previous_id]
        for (stream_id,) in self.database.execute(query, values).fetchall():
            _expire_stream(self.database, stream_id)
        return stream

    def observe_arrival(
        self, stream: Stream, position: int, tick: int, received_at: float, max_silence_s: float
    ) -> None:
        """Update the clock of `stream` with a packet that was sent at `tick`."""
        stream.state.last_received_at = received_at
        changed_from = stream.state.clock.observe(
            position, tick / TICKS_PER_S, received_at, max_silence_s
        )
        later: Stream | None = stream
        while later is not None and changed_from is not None:
            earliest = self._offset_changes.get(later, changed_from)
            self._offset_changes[later] = min(earliest, changed_from)
            later, changed_from = self._move_previous_stream(later)

    def add_packet(self, stream: Stream, packet: StoredPacket) -> None:
        self.database.execute(
            f"INSERT OR IGNORE INTO packets (stream, checksum, {_COLUMNS})"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            [stream.id, zlib.crc32(packet.data), *packet],
        )

    def find_group(self, stream: Stream, tick: int, *, is_after: bool) -> list[StoredPacket]:
        """Return the packets of the nearest tick at or after `tick`, or else at or before it."""
        if is_after:
            nearest = "min(tick) FROM packets WHERE tick >="
        else:
            nearest = "max(tick) FROM packets WHERE tick <="
        query = f"""SELECT {_COLUMNS} FROM packets
            WHERE stream = ?1 AND tick = (SELECT {nearest} ?2 AND stream = ?1)"""
        return [StoredPacket(*row) for row in self.database.execute(query, [stream.id, tick])]

    def count_packets(self, stream: Stream, first_tick: int, last_tick: int) -> int:
        query = "SELECT count(*) FROM packets WHERE stream = ? AND tick BETWEEN ? AND ?"
        return int(self.database.execute(query, [stream.id, first_tick, last_tick]).fetchone()[0])

    def list_packet_data(self, stream_id: int, first_tick: int, last_tick: int) -> list[bytes]:
        query = "SELECT data FROM packets WHERE stream = ? AND tick BETWEEN ? AND ?"
        rows = self.database.execute(query, [stream_id, first_tick, last_tick]).fetchall()
        return [data for (data,) in rows]

    def get_pruned_tick(self, stream: Stream) -> int | None:
        """Return the tick before which the packets of `stream` have been deleted, if any were."""
        row = self.database.execute(
            "SELECT pruned_tick FROM streams WHERE id = ?", [stream.id]
        ).fetchone()
        return MAX_TICK if row is None else row[0]

    def pop_offset_changes(self) -> Iterator[tuple[Stream, int]]:
        """Yield each stream whose clock has changed, with the first position affected."""
        while self._offset_changes:
            yield self._offset_changes.popitem()

    def save(self, open_ids: set[int]) -> None:
        """Write the cached streams, and drop all but those with `open_ids` from the cache."""
        self.database.executemany(
            "UPDATE streams SET last_heard = ?, is_open = ?, state = ? WHERE id = ?",
            [
                (
                    stream.state.last_received_at,
                    stream.id in open_ids,
                    msgspec.msgpack.encode(stream.state),
                    stream.id,
                )
                for stream in self._streams.values()
            ],
        )
        self._streams = {key: stream for key, stream in self._streams.items() if key in open_ids}

    def _move_previous_stream(self, stream: Stream) -> tuple[Stream | None, int | None]:
        """In a backlog of several boots, end the boot before `stream` where `stream` starts."""
        state = stream.state
        previous = None if state.previous_id is None else self.load(state.previous_id)
        if previous is None:
            return None, None
        clock = previous.state.clock
        duration_s = clock.newest_sensor_s - previous.state.first_tick / TICKS_PER_S
        was_backlog = (
            abs(state.first_received_at - previous.state.first_received_at) < duration_s / 2
        )
        if not was_backlog or clock.newest_received_at > state.first_received_at:
            return None, None
        start = state.first_tick / TICKS_PER_S + state.clock.segments[0].offset_s
        if clock.newest_sensor_s + clock.segments[-1].offset_s <= start + TOLERANCE_S:
            return None, None
        return previous, clock.lower_offset(start - clock.newest_sensor_s)


def prune_stream(database: sqlite3.Connection, stream_id: int, position: int) -> None:
    """Delete what only a recount from before the checkpoint at `position` would need."""
    database.execute(
        "DELETE FROM checkpoints WHERE stream = ? AND position < ?", [stream_id, position]
    )
    query = "SELECT min(replay_tick) FROM checkpoints WHERE stream = ?"
    (tick,) = database.execute(query, [stream_id]).fetchone()
    statement = "DELETE FROM packets WHERE stream = ? AND tick < ?"
    if database.execute(statement, [stream_id, tick]).rowcount:
        database.execute("UPDATE streams SET pruned_tick = ? WHERE id = ?", [tick, stream_id])


def delete_packets(database: sqlite3.Connection, camera: str, before: float) -> None:
    """Delete the packets kept for recounts that arrived before the Unix time `before`.

    The counts stay. The caller commits.
    """
    database.execute(
        "DELETE FROM streams WHERE camera = ? AND is_expired = 1 AND last_heard < ?",
        [camera, before - _EXPIRED_STREAM_KEEP_S],
    )
    database.execute(
        "DELETE FROM pending_packets WHERE camera = ? AND received_at < ?", [camera, before]
    )
    query = """SELECT id, last_heard < ?2 AND NOT is_open,
            (SELECT max(position) FROM checkpoints WHERE stream = id AND received_at < ?2)
        FROM streams WHERE camera = ?1 AND is_expired = 0 AND tag IS NOT NULL"""
    for stream_id, has_ended, position in database.execute(query, [camera, before]).fetchall():
        if has_ended:
            _expire_stream(database, stream_id)
        elif position is not None:
            prune_stream(database, stream_id, position)


def delete_totals(database: sqlite3.Connection, camera: str, before: float) -> None:
    """Delete the readings of the boots that last reported before the Unix time `before`.

    The newest boot stays, since its sensor may report again. The caller commits.
    """
    database.execute(
        """DELETE FROM streams WHERE camera = ?1 AND tag IS NULL AND last_heard < ?2
        AND id < (SELECT max(id) FROM streams WHERE camera = ?1 AND tag IS NULL)""",
        [camera, before],
    )


def _expire_stream(database: sqlite3.Connection, stream_id: int) -> None:
    database.execute("DELETE FROM packets WHERE stream = ?", [stream_id])
    database.execute("DELETE FROM checkpoints WHERE stream = ?", [stream_id])
    database.execute(
        "UPDATE streams SET is_expired = 1, pruned_tick = ? WHERE id = ?", [MAX_TICK, stream_id]
    )
