"""Counts one camera's packets into the database. The server and `semcam count` both run this.

Every operation is idempotent, and each `advance` is one transaction. So a packet may be added
twice, in any order, and again after a crash.
"""

import math
import sqlite3
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from semcam.counting.rules import Event, Rules
from semcam.errors import PacketError
from semcam.stream.prediction import Predictor
from semcam.wire.messages import TotalsMessage, is_control_message, read_message
from semcam.wire.packet import Packet, parse_packet
from semcam.wire.records import TIMEOUT_MULTIPLIER
from semcam_runtime.counting.packet_locator import PacketLocator
from semcam_runtime.counting.result_writer import ResultWriter
from semcam_runtime.counting.rule_store import RuleStore
from semcam_runtime.counting.stream_cursor import StreamCursor
from semcam_runtime.counting.stream_store import StoredPacket, Stream, StreamStore
from semcam_runtime.counting.totals import add_totals

_MAX_PARSED_INPUTS = 256
_RESOLVE_INTERVAL_S = 2
_CONFLICT_SWITCHES = 8
_CONFLICT_DURATION_S = 10
_CONFLICT_TIMEOUT_S = 30


class _PacketInput(NamedTuple):
    data: bytes
    received_at: float
    parsed: Packet | None


class _RulesInput(NamedTuple):
    rules: Rules
    now: float


class _CursorInput(NamedTuple):
    file_name: str


class CameraCounter:
    """Queues its inputs in order. Adding one does not write to the database."""

    def __init__(self, database: sqlite3.Connection, camera: str, predictor: Predictor) -> None:
        self._database = database
        self._camera = camera
        self._predictor = predictor
        self._inputs: deque[_PacketInput | _RulesInput | _CursorInput] = deque()
        self._state: _OpenState | None = None
        self._conflicts = _ConflictDetector()
        self.is_behind = False
        """The last `advance` ran out of time."""

    @property
    def queued_count(self) -> int:
        return len(self._inputs)

    @property
    def zones(self) -> dict[str, tuple[str, int]]:
        """The state and object count of the zones, in the stream that was active last."""
        if self._state is None or not self._state.cursors:
            return {}
        cursors = self._state.cursors.values()
        states = [(c.stream.state.clock.newest_received_at, c.zones) for c in cursors if c.zones]
        return max(states, key=lambda state: state[0])[1] if states else {}

    @property
    def open_stream_ids(self) -> list[int]:
        return [] if self._state is None else list(self._state.cursors)

    def has_conflict(self, now: float) -> bool:
        """Return whether two sensors are sending as this camera at the Unix time `now`."""
        return self._conflicts.is_active(now)

    def add_packet(self, data: bytes, received_at: float, parsed: Packet | None = None) -> None:
        """Queue an unencrypted packet. `parsed` saves parsing it again."""
        if len(self._inputs) > _MAX_PARSED_INPUTS:
            parsed = None
        self._inputs.append(_PacketInput(data, received_at, parsed))

    def set_rules(self, rules: Rules, now: float) -> None:
        self._inputs.append(_RulesInput(rules, now))

    def set_recording_cursor(self, file_name: str) -> None:
        """Declare that every packet in the recording files before `file_name` has been added."""
        self._inputs.append(_CursorInput(file_name))

    def get_recording_cursor(self) -> str | None:
        query = "SELECT file_name FROM recording_cursors WHERE camera = ?"
        row = self._database.execute(query, [self._camera]).fetchone()
        return None if row is None else str(row[0])

    def store_inputs(self, has_time: Callable[[], bool] = lambda: True) -> list[Event]:
        """Store the queued inputs, and leave the counting of scenes to `advance`."""
        return self._run_transaction(None, has_time)

    def locate_packets(self, now: float) -> None:
        """Store the queued inputs, and locate the pending packets due at the Unix time `now`."""
        self._run_transaction(None, lambda: True, locate_at=now)

    def advance(self, now: float, has_time: Callable[[], bool] = lambda: True) -> list[Event]:
        """Count what is due at the Unix time `now`, or everything if `now` is infinite.

        Returns:
            The events that are new.

        Raises:
            sqlite3.Error: Nothing was written, and the inputs are still queued.
        """
        if not self._inputs and self._state is not None and not self._state.is_active():
            self.is_behind = False
            return []
        return self._run_transaction(now, has_time)

    def _run_transaction(
        self, now: float | None, has_time: Callable[[], bool], locate_at: float | None = None
    ) -> list[Event]:
        applied_inputs: list[_PacketInput | _RulesInput | _CursorInput] = []
        try:
            with self._database:
                if self._state is None:
                    store = StreamStore(self._database, self._camera)
                    self._state = _OpenState(store, self._predictor, self._conflicts)
                state = self._state
                while self._inputs and (not applied_inputs or has_time()):
                    applied_inputs.append(self._inputs.popleft())
                    state.apply_input(applied_inputs[-1])
                self.is_behind = bool(self._inputs)
                if locate_at is not None:
                    state.locate_packets(locate_at, has_time)
                if now is not None and not self._inputs:
                    self.is_behind = not state.count(now, has_time)
                return state.save(now)
        except Exception as error:
            # The transaction was rolled back, so the cached state is ahead of the database.
            self._state = None
            self.is_behind = False
            if self._database.in_transaction:
                self._database.rollback()
            if not isinstance(error, sqlite3.Error) and applied_inputs:
                applied_inputs.pop()  # retrying the input that failed would block all later ones
            self._inputs.extendleft(reversed(applied_inputs))
            raise


class _OpenState:
    """The cache of a camera's counting state, which can always be rebuilt from the database."""

    def __init__(
        self, store: StreamStore, predictor: Predictor, conflicts: "_ConflictDetector"
    ) -> None:
        self._store = store
        self._predictor = predictor
        self._conflicts = conflicts
        self._rules = RuleStore(store)
        self._locator = PacketLocator(store, self._handle_stored)
        self._events: list[Event] = []
        self._resolved_at = -math.inf
        self.cursors: dict[int, StreamCursor] = {}
        for stream in store.list_streams("is_expired = 0 AND is_open"):
            self._open_cursor(stream)

    def is_active(self) -> bool:
        return bool(self.cursors) or self._locator.is_waiting()

    def apply_input(self, item: _PacketInput | _RulesInput | _CursorInput) -> None:
        if isinstance(item, _RulesInput):
            self._rules.set_rules(item.rules, item.now)
            for cursor in self.cursors.values():
                cursor.reload_rules()
        elif isinstance(item, _CursorInput):
            self._store.database.execute(
                "REPLACE INTO recording_cursors VALUES (?, ?)", [self._store.camera, item.file_name]
            )
        else:
            self._add_packet(item)

    def locate_packets(self, now: float, has_time: Callable[[], bool]) -> bool:
        """Return False if time ran out."""
        return self._locator.resolve_pending(now, has_time)

    def count(self, now: float, has_time: Callable[[], bool]) -> bool:
        """Return False if time ran out."""
        if not self.locate_packets(now, has_time):
            return False
        return all(cursor.advance(now, has_time) for cursor in list(self.cursors.values()))

    def save(self, now: float | None) -> list[Event]:
        for stream, position in self._store.pop_offset_changes():
            ResultWriter(self._store, stream).update_offsets(position)
        events = self._events
        self._events = []
        for stream_id, cursor in list(self.cursors.items()):
            events += cursor.pop_new_events()
            if now is not None and cursor.is_idle(now):
                del self.cursors[stream_id]
        self._store.save(open_ids=set(self.cursors))
        return events

    def _add_packet(self, item: _PacketInput) -> None:
        try:
            message = (
                read_message(item.data)
                if is_control_message(item.data)
                else item.parsed or parse_packet(item.data)
            )
        except PacketError:
            return
        if isinstance(message, TotalsMessage):
            self._conflicts.observe(
                ("boot", message.boot_id),
                message.uptime_s,
                item.received_at,
                message.max_interval_s,
            )
            self._events += add_totals(self._store, message, item.received_at)
        elif isinstance(message, Packet):
            if abs(item.received_at - self._resolved_at) > _RESOLVE_INTERVAL_S:
                self._resolved_at = item.received_at
                self._locator.resolve_nearby()
            self._locator.add_packet(item.data, message, item.received_at)

    def _handle_stored(self, stream: Stream, stored: StoredPacket, packet: Packet) -> None:
        self._rules.assign_first_stream(stream.id)
        self._open_cursor(stream).notify_stored(stored, packet)
        self._conflicts.observe(
            ("epoch", stream.id), stored.tick, stored.received_at, packet.header.heartbeat_s
        )

    def _open_cursor(self, stream: Stream) -> StreamCursor:
        if stream.id not in self.cursors:
            self.cursors[stream.id] = StreamCursor(
                stream, self._store, self._rules, self._predictor
            )
        return self.cursors[stream.id]


class _ConflictDetector:
    """Detects streams that keep advancing in turn, which the boots of one sensor never do."""

    def __init__(self) -> None:
        self._newest_ticks: dict[object, int] = {}
        self._switch_times: deque[float] = deque(maxlen=_CONFLICT_SWITCHES)
        self._first_switch_at = 0.0
        self._timeout_s = 0.0

    def observe(
        self, stream_key: object, tick: int, received_at: float, max_silence_s: float
    ) -> None:
        if tick <= self._newest_ticks.get(stream_key, -math.inf):
            return
        is_switch = next(reversed(self._newest_ticks), None) != stream_key
        if is_switch and stream_key in self._newest_ticks:
            if not self._is_recent(received_at):
                self._switch_times.clear()
                self._first_switch_at = received_at
                self._timeout_s = _CONFLICT_TIMEOUT_S
            self._switch_times.append(received_at)
            self._timeout_s = max(self._timeout_s, TIMEOUT_MULTIPLIER * max_silence_s)
        self._newest_ticks.pop(stream_key, None)
        self._newest_ticks[stream_key] = tick
        if len(self._newest_ticks) > _CONFLICT_SWITCHES:
            del self._newest_ticks[next(iter(self._newest_ticks))]

    def is_active(self, now: float) -> bool:
        if len(self._switch_times) < _CONFLICT_SWITCHES or not self._is_recent(now):
            return False
        return self._switch_times[-1] - self._first_switch_at >= _CONFLICT_DURATION_S

    def _is_recent(self, now: float) -> bool:
        return bool(self._switch_times) and abs(now - self._switch_times[-1]) < self._timeout_s
