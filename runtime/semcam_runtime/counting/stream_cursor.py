"""Walks an `EpochCounter` through a stream's stored packets, and rewinds it for late ones.

A checkpoint holds the counter's state before each chunk. A late packet marks the checkpoint
before it as dirty. The recount starts there, and skips ahead once its state matches a checkpoint.
"""

import collections
from collections.abc import Callable

import msgspec

from semcam.counting.rules import Event
from semcam.stream.prediction import Predictor
from semcam.wire.packet import Packet, parse_packet
from semcam.wire.records import TICKS_PER_S, TIMEOUT_MULTIPLIER
from semcam_runtime.counting.gap_cost import are_consecutive
from semcam_runtime.counting.result_writer import TAIL_POSITION, EventKey, ResultWriter, get_key
from semcam_runtime.counting.rule_store import RuleStore
from semcam_runtime.counting.stream_counter import CountingResults, EpochCounter, EpochState
from semcam_runtime.counting.stream_store import (
    CHUNK_TICKS,
    LATE_LIMIT_S,
    MIN_TICK,
    StoredPacket,
    Stream,
    StreamStore,
    prune_stream,
)

_GROUP_WAIT_S = 0.5  # for the other packets of the same tick
_REORDER_WAIT_S = 5  # for a missing packet, which would otherwise cost a recount
_IDLE_CLOSE_S = 600
_MAX_CACHED_PACKETS = 128
_KEPT_CHUNKS = LATE_LIMIT_S * TICKS_PER_S // CHUNK_TICKS
_KEPT_CHUNKS_WITHOUT_RULES = 2


class _Checkpoint(msgspec.Struct, array_like=True):
    tick: int
    """The last packet counted."""
    replay_tick: int
    replay_packet_count: int
    epoch: EpochState


class StreamCursor:
    """The caller commits."""

    def __init__(
        self, stream: Stream, store: StreamStore, rules: RuleStore, predictor: Predictor
    ) -> None:
        self.stream = stream
        self._store = store
        self._database = store.database
        self._rules = rules
        self._predictor = predictor
        self._writer = ResultWriter(store, stream)
        self._epoch: EpochCounter | None = None
        self._tick = MIN_TICK
        self._replay_tick = MIN_TICK
        self._restored_tick = MIN_TICK
        self._previous_group: list[StoredPacket] = []
        self._selected_rules: list[tuple[int, bool]] | None = None
        self._cache: dict[bytes, Packet] = {}
        self._replaced = collections.Counter[EventKey]()
        self._results = CountingResults()
        self._new_events: list[Event] = []
        self._rewind_requested_at = float("-inf")

    @property
    def zones(self) -> dict[str, tuple[str, int]]:
        """The state and object count of each zone, while the stream is active."""
        if self._epoch is None or self.stream.state.has_tail:
            return {}
        return {name: zone.state for name, zone in self._epoch.counter.zones.items()}

    def is_idle(self, now: float) -> bool:
        state = self.stream.state
        is_counted = (
            state.has_tail and state.rewind_tick is None and self._tick >= state.newest_tick
        )
        return is_counted and abs(now - state.last_received_at) > _IDLE_CLOSE_S

    def reload_rules(self) -> None:
        self._selected_rules = None

    def notify_stored(self, stored: StoredPacket, packet: Packet) -> None:
        if len(self._cache) < _MAX_CACHED_PACKETS:
            self._cache[stored.data] = packet
        state = self.stream.state
        if stored.tick > state.counted_tick:
            return
        self._database.execute(
            """UPDATE checkpoints SET is_dirty = 1 WHERE stream = ?1 AND position =
            (SELECT max(position) FROM checkpoints WHERE stream = ?1 AND position <= ?2)""",
            [self.stream.id, stored.tick // CHUNK_TICKS],
        )
        if state.rewind_tick is None:
            state.rewind_tick = stored.tick
            self._rewind_requested_at = stored.received_at
        state.rewind_tick = min(state.rewind_tick, stored.tick)
        if stored.tick <= self._tick:
            self._epoch = None

    def advance(self, now: float, has_time: Callable[[], bool]) -> bool:
        """Count the packets that are due at the Unix time `now`. Return False if time ran out."""
        state = self.stream.state
        if self._epoch is None:
            if abs(now - self._rewind_requested_at) < _REORDER_WAIT_S:
                return True
            tick = state.counted_tick if state.rewind_tick is None else state.rewind_tick
            self._restore(tick // CHUNK_TICKS)
        while group := self._store.find_group(self.stream, self._replay_tick, is_after=True):
            if group[0].tick > state.counted_tick and not self._is_due(group, now):
                break
            if not has_time():
                self._flush()
                return False
            self._process_group(group)
        self._flush()
        if not group:
            self._cache.clear()
            timeout_s = TIMEOUT_MULTIPLIER * state.clock.max_silence_s + _REORDER_WAIT_S
            if not state.has_tail and abs(now - state.last_received_at) > timeout_s:
                self._write_tail()
        return True

    def pop_new_events(self) -> list[Event]:
        """Return the events written since the last call, less those that a recount repeated."""
        events = self._new_events
        self._new_events = []
        return events

    def _is_due(self, group: list[StoredPacket], now: float) -> bool:
        is_next = are_consecutive(self._previous_group, group)
        wait_s = _GROUP_WAIT_S if is_next else _REORDER_WAIT_S
        return all(abs(now - packet.received_at) >= wait_s for packet in group)

    def _restore(self, position: int) -> None:
        """Resume from the last checkpoint at or before `position`."""
        query = """SELECT state FROM checkpoints WHERE stream = ? AND position <= ?
            ORDER BY position DESC LIMIT 1"""
        row = self._database.execute(query, [self.stream.id, position]).fetchone()
        if row is None and self._store.get_pruned_tick(self.stream) is not None:
            query = "SELECT state FROM checkpoints WHERE stream = ? ORDER BY position LIMIT 1"
            row = self._database.execute(query, [self.stream.id]).fetchone()
        self._tick = MIN_TICK
        self._replay_tick = MIN_TICK
        epoch_state = None
        if row is not None:
            checkpoint = msgspec.msgpack.decode(row[0], type=_Checkpoint)
            self._tick = checkpoint.tick
            self._replay_tick = checkpoint.replay_tick
            epoch_state = checkpoint.epoch
        self._selected_rules = self._rules.select_rules(self.stream.id, self._tick, self._tick)
        rules = self._rules.build_rules(self._selected_rules)
        self._epoch = EpochCounter(self.stream.parameters, self._predictor, rules, epoch_state)
        self._previous_group = []
        self._restored_tick = self._tick

    def _process_group(self, group: list[StoredPacket]) -> None:
        assert self._epoch is not None
        state = self.stream.state
        tick = group[0].tick
        position = tick // CHUNK_TICKS
        is_replay = tick <= self._tick
        if not is_replay and (position != self._tick // CHUNK_TICKS or self._is_just_restored()):
            self._flush()
            if not self._start_chunk(position, group[0].received_at):
                return
        packets = [self._load_packet(stored) for stored in group]
        self._replay_tick = tick + 1
        self._previous_group = group
        if is_replay:
            self._epoch.load_packets(tick, packets)
            return
        if state.has_tail:
            self._replaced += self._writer.delete_results(TAIL_POSITION, TAIL_POSITION)
            state.has_tail = False
        selected = self._rules.select_rules(self.stream.id, self._tick, tick)
        if selected != self._selected_rules:
            self._selected_rules = selected
            self._epoch.counter.set_rules(self._rules.build_rules(selected))
        self._epoch.count_packets(tick, packets, self._results)
        self._tick = tick
        if tick >= state.counted_tick:
            state.counted_tick = tick
            state.rewind_tick = None

    def _load_packet(self, stored: StoredPacket) -> Packet:
        cached = self._cache.pop(stored.data, None)
        return parse_packet(stored.data) if cached is None else cached

    def _is_just_restored(self) -> bool:
        return self._tick == self._restored_tick

    def _start_chunk(self, position: int, received_at: float) -> bool:
        """Checkpoint the state and clear the chunk. Return False after skipping ahead instead."""
        state = self.stream.state
        replay_tick, encoded = self._encode_checkpoint()
        query = "SELECT state, is_dirty FROM checkpoints WHERE stream = ? AND position = ?"
        stored = self._database.execute(query, [self.stream.id, position]).fetchone()
        if stored == (encoded, 0) and not self._is_just_restored():
            query = """SELECT coalesce(min(position) FILTER (WHERE is_dirty), max(position))
                FROM checkpoints WHERE stream = ? AND position >= ?"""
            (target,) = self._database.execute(query, [self.stream.id, position]).fetchone()
            if target > position:
                state.rewind_tick = target * CHUNK_TICKS
                self._restore(target)
                return False
        self._database.execute(
            "REPLACE INTO checkpoints VALUES (?, ?, ?, ?, 0, ?)",
            [self.stream.id, position, replay_tick, received_at, encoded],
        )
        if position * CHUNK_TICKS <= state.counted_tick:
            state.rewind_tick = position * CHUNK_TICKS
            self._replaced += self._writer.delete_results(position, position)
            return True
        self._replaced.clear()
        kept_count = _KEPT_CHUNKS if self._rules.active else _KEPT_CHUNKS_WITHOUT_RULES
        prune_stream(self._database, self.stream.id, position - kept_count)
        return True

    def _encode_checkpoint(self) -> tuple[int, bytes]:
        assert self._epoch is not None
        replay_tick = MIN_TICK
        if self._previous_group:
            needed_tick = self._epoch.find_replay_tick()
            group = self._store.find_group(self.stream, needed_tick, is_after=False)
            replay_tick = group[0].tick if group else needed_tick
        packet_count = self._store.count_packets(self.stream, replay_tick, self._tick)
        checkpoint = _Checkpoint(self._tick, replay_tick, packet_count, self._epoch.get_state())
        return replay_tick, msgspec.msgpack.encode(checkpoint)

    def _flush(self) -> None:
        self._write(self._tick // CHUNK_TICKS, self._results)
        self._results = CountingResults()

    def _write_tail(self) -> None:
        assert self._epoch is not None
        self._write(TAIL_POSITION, self._epoch.count_tail())
        self.stream.state.has_tail = True

    def _write(self, position: int, results: CountingResults) -> None:
        versions = {rule.name: rule.version for rule in self._rules.active}
        for event in self._writer.write_results(position, results, versions):
            if self._replaced[get_key(event)] > 0:
                self._replaced[get_key(event)] -= 1
            else:
                self._new_events.append(event)
