"""Assigns each scene packet to its stream and tick, whenever it arrives.

A packet without stream parameters carries only 4 bits of its epoch and 14 bits of its time, which
repeat every 164 s. It belongs where its sequence number fills a gap between stored packets.

A gap can also fit a packet from another 164 s period. So the gap next to the previous arrival is
trusted only while packets are arriving in order. Otherwise the packet waits until arrivals have
settled, and then takes the narrowest gap of all periods, preferring one near the same objects.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from semcam.wire.packet import Packet, parse_packet
from semcam.wire.records import (
    TICKS_PER_S,
    Header,
    Sleep,
    StreamParameters,
    TimeDelta,
)
from semcam_runtime.counting.arrival_history import ArrivalHistory, get_object_ids
from semcam_runtime.counting.gap_cost import (
    CYCLE_LOST,
    DUPLICATE,
    MAX_DISTANCE_TICKS,
    ONE_SIDED,
    SEQUENCE_MODULUS,
    WRAP_TICKS,
    are_adjacent,
    measure_gap_cost,
    subtract_modulo,
)
from semcam_runtime.counting.stream_store import (
    CHUNK_TICKS,
    LATE_LIMIT_S,
    StoredPacket,
    Stream,
    StreamStore,
)

MAX_PENDING_PACKETS = 8192
_DISORDER_TICKS = 20 * TICKS_PER_S
_MAX_COMPARED_CANDIDATES = 8
_COMPETING_PERIODS = 8
_NEIGHBORHOOD_TICKS = 3 * TICKS_PER_S
_SEARCH_DELAY_S = 10  # packets with a full timestamp get this long to arrive
_MAX_SEARCH_DELAY_S = 600


class _Anchor(NamedTuple):
    """The latest located arrival with one epoch's low bits."""

    stream_id: int
    tick: int
    sequence: int


class _Candidate(NamedTuple):
    cost: int
    distance_ticks: int
    stream_id: int
    tick: int


@dataclass
class _Pending:
    header: Header
    received_at: float
    anchor: _Anchor | None = None
    """Set if packets were arriving in order."""
    searched_revision: int = -1
    best: _Candidate | None = None
    """Set if the last search was ambiguous."""


class PacketLocator:
    """Stores each distinct packet once, and calls `on_stored(stream, stored, packet)`."""

    def __init__(
        self, store: StreamStore, on_stored: Callable[[Stream, StoredPacket, Packet], None]
    ) -> None:
        self._store = store
        self._on_stored = on_stored
        self._anchors: dict[int, _Anchor] = {}
        self._histories = defaultdict[int, ArrivalHistory](ArrivalHistory)
        self._disorder_at = float("-inf")
        self._revision = 0
        query = "SELECT data, received_at FROM pending_packets WHERE camera = ? ORDER BY 2"
        self._pending = {
            data: _Pending(parse_packet(data).header, received_at)
            for data, received_at in store.database.execute(query, [store.camera])
        }

    def is_waiting(self) -> bool:
        """Return whether `resolve_pending` has packets that it has not searched for yet."""
        return any(
            pending.searched_revision != self._revision or pending.best
            for pending in self._pending.values()
        )

    def add_packet(self, data: bytes, packet: Packet, received_at: float) -> None:
        """Store a packet, or hold it as pending if its tick is not yet certain."""
        header = packet.header
        self._histories[header.epoch_low].observe(header.timestamp_low)
        self._expire_pending(received_at)
        if header.parameters is not None:
            self._add_anchor_packet(data, packet, header.parameters, received_at)
            return
        if data in self._pending:
            return
        anchor = self._anchors.get(header.epoch_low)
        if abs(received_at - self._disorder_at) < _SEARCH_DELAY_S:
            anchor = None
        candidate = self._evaluate_near(anchor, header, data)
        if anchor is not None and candidate is not None:
            is_next = header.sequence == (anchor.sequence + 1) % SEQUENCE_MODULUS
            is_ordered = self._histories[header.epoch_low].is_ordered
            extends_stream = is_next and (is_ordered or candidate.cost == ONE_SIDED + 1)
            if extends_stream and self._histories[header.epoch_low].has_only_new_objects(packet):
                extends_stream = not self._fits_earlier_period(candidate, packet, data)
            if extends_stream or self._is_certain(candidate, header, data):
                self._anchors[header.epoch_low] = _Anchor(
                    candidate.stream_id, candidate.tick, header.sequence
                )
                self._accept(candidate, data, packet, received_at)
                return
        if self._is_pruned(anchor, packet, received_at):
            return
        self._pending[data] = _Pending(header, received_at, anchor)
        self._store.database.execute(
            "REPLACE INTO pending_packets VALUES (?, ?, ?)", [self._store.camera, data, received_at]
        )
        if len(self._pending) > MAX_PENDING_PACKETS:
            # The gap that it leaves in the sequence numbers shows as unobserved time.
            self._remove_pending(next(iter(self._pending)))

    def resolve_nearby(self) -> None:
        """Locate the pending packets that fill a gap near the packet that arrived before them."""
        for data, pending in list(self._pending.items()):
            if pending.searched_revision < 0:
                self._try_nearby(data, pending)

    def resolve_pending(self, now: float, has_time: Callable[[], bool]) -> bool:
        """Locate the pending packets that are due at `now`. Return False if time ran out."""
        while True:
            revision = self._revision
            for data, pending in list(self._pending.items()):
                if pending.searched_revision != self._revision:
                    if not has_time():
                        return False
                    self._try_pending(data, pending, now)
            if revision != self._revision:
                continue
            ambiguous = [(p.best, data) for data, p in self._pending.items() if p.best]
            if not ambiguous:
                return True
            candidate, data = min(ambiguous)
            self._accept_pending(candidate, data)
            self._revision += 1

    def _expire_pending(self, now: float) -> None:
        """Drop the oldest pending packet if it has fitted no gap for `LATE_LIMIT_S`."""
        data = next(iter(self._pending), None)
        if data is not None:
            pending = self._pending[data]
            if pending.searched_revision >= 0 and now - pending.received_at > LATE_LIMIT_S:
                self._remove_pending(data)

    def _is_pruned(self, anchor: _Anchor | None, packet: Packet, received_at: float) -> bool:
        """Return whether a packet arrived on time for a tick that has been pruned since.

        A restart reads such packets again from the recording. They can fit only a wrong gap.
        """
        stream = None if anchor is None else self._store.load(anchor.stream_id)
        if anchor is None or stream is None:
            return False
        tick = anchor.tick + subtract_modulo(packet.header.timestamp_low, anchor.tick, WRAP_TICKS)
        pruned_tick = self._store.get_pruned_tick(stream)
        if pruned_tick is None or tick >= pruned_tick:
            return False
        arrival_s = received_at - stream.state.clock.get_offset(tick // CHUNK_TICKS)
        return abs(arrival_s * TICKS_PER_S - _get_end_tick(packet, tick)) <= MAX_DISTANCE_TICKS

    def _fits_earlier_period(self, candidate: _Candidate, packet: Packet, data: bytes) -> bool:
        """Return whether a packet fills a gap among its own objects in a recent period."""
        stream = self._store.load(candidate.stream_id)
        assert stream is not None
        for period_count in range(1, _COMPETING_PERIODS + 1):
            rival = candidate._replace(tick=candidate.tick - period_count * WRAP_TICKS)
            cost = measure_gap_cost(self._store, stream, rival.tick, packet.header, data)
            fits = cost is not None and cost < ONE_SIDED
            if fits and self._has_neighbor_with(get_object_ids(packet), rival):
                return True
        return False

    def _is_certain(self, candidate: _Candidate, header: Header, data: bytes) -> bool:
        """Return whether a gap near the previous arrival needs no comparison with other periods."""
        if candidate.cost == DUPLICATE:
            return True
        if candidate.cost >= ONE_SIDED or not self._histories[header.epoch_low].is_ordered:
            return False
        object_ids = get_object_ids(parse_packet(data))
        return not object_ids or self._has_neighbor_with(object_ids, candidate)

    def _try_nearby(self, data: bytes, pending: _Pending) -> bool:
        nearby = self._evaluate_near(pending.anchor, pending.header, data)
        if nearby is None or not self._is_certain(nearby, pending.header, data):
            return False
        self._accept_pending(nearby, data)
        return True

    def _try_pending(self, data: bytes, pending: _Pending, now: float) -> None:
        if self._try_nearby(data, pending):
            return
        age_s = abs(now - pending.received_at)
        is_settled = min(age_s, abs(now - self._disorder_at)) >= _SEARCH_DELAY_S
        pending.best = None
        if not is_settled and age_s < _MAX_SEARCH_DELAY_S:
            return
        pending.searched_revision = self._revision
        candidates = sorted(self._search(pending, data))
        if not candidates:
            return
        plausible_count = sum(candidate.cost < CYCLE_LOST for candidate in candidates)
        if plausible_count == 1 or candidates[0].cost == DUPLICATE:
            self._accept_pending(candidates[0], data)
            if candidates[0].cost != DUPLICATE:
                self._revision += 1
        else:
            pending.best = self._choose_candidate(candidates, pending, data)

    def _choose_candidate(
        self, candidates: list[_Candidate], pending: _Pending, data: bytes
    ) -> _Candidate:
        """Return the first of `candidates` whose neighbors describe an object of the packet.

        The sequence numbers of two periods can align, and then only the content tells them apart.
        Without a shared object, the order of arrival decides, and then the narrowest gap.
        """
        if object_ids := get_object_ids(parse_packet(data)):
            for candidate in candidates[:_MAX_COMPARED_CANDIDATES]:
                if self._has_neighbor_with(object_ids, candidate):
                    return candidate
        nearby = self._evaluate_near(pending.anchor, pending.header, data)
        if (
            nearby
            and nearby.cost < ONE_SIDED
            and self._histories[pending.header.epoch_low].is_ordered
        ):
            return nearby
        return candidates[0]

    def _has_neighbor_with(self, object_ids: set[int], candidate: _Candidate) -> bool:
        neighbors = self._store.list_packet_data(
            candidate.stream_id,
            first_tick=candidate.tick - _NEIGHBORHOOD_TICKS,
            last_tick=candidate.tick + _NEIGHBORHOOD_TICKS,
        )
        return any(object_ids & get_object_ids(parse_packet(neighbor)) for neighbor in neighbors)

    def _search(self, pending: _Pending, data: bytes) -> list[_Candidate]:
        candidates = []
        for stream in self._store.list_streams(
            "is_expired = 0 AND tag = ?", pending.header.epoch_low
        ):
            state = stream.state
            first = max(state.first_tick, state.newest_tick - LATE_LIMIT_S * TICKS_PER_S)
            first -= MAX_DISTANCE_TICKS
            if (pruned_tick := self._store.get_pruned_tick(stream)) is not None:
                first = max(first, pruned_tick - MAX_DISTANCE_TICKS)
            first += (pending.header.timestamp_low - first) % WRAP_TICKS
            arrival_s = pending.received_at - state.clock.segments[-1].offset_s
            for tick in range(first, state.newest_tick + MAX_DISTANCE_TICKS + 1, WRAP_TICKS):
                cost = measure_gap_cost(self._store, stream, tick, pending.header, data)
                if cost is not None:
                    distance_ticks = abs(round(arrival_s * TICKS_PER_S) - tick)
                    candidates.append(_Candidate(cost, distance_ticks, stream.id, tick))
        return candidates

    def _evaluate_near(
        self, anchor: _Anchor | None, header: Header, data: bytes
    ) -> _Candidate | None:
        stream = None if anchor is None else self._store.load(anchor.stream_id)
        if anchor is None or stream is None:
            return None
        distance = subtract_modulo(header.timestamp_low, anchor.tick, WRAP_TICKS)
        if abs(distance) > MAX_DISTANCE_TICKS:
            return None
        cost = measure_gap_cost(self._store, stream, anchor.tick + distance, header, data)
        if cost is None:
            return None
        return _Candidate(cost, abs(distance), stream.id, anchor.tick + distance)

    def _add_anchor_packet(
        self, data: bytes, packet: Packet, parameters: StreamParameters, received_at: float
    ) -> None:
        header = packet.header
        tick = parameters.timestamp_high * WRAP_TICKS + header.timestamp_low
        stream = self._find_stream(parameters, tick, header.sequence, received_at)
        if stream is None:
            return
        anchor = self._anchors.get(header.epoch_low)
        if anchor and anchor.stream_id == stream.id and tick < anchor.tick - _DISORDER_TICKS:
            self._disorder_at = received_at
            for pending in self._pending.values():
                pending.anchor = None
        self._anchors[header.epoch_low] = _Anchor(stream.id, tick, header.sequence)
        state = stream.state
        for stored in self._store.find_group(stream, tick, is_after=False):
            if stored.data == data:
                return
            # A recording starts with a snapshot that repeats the last sequence number.
            is_snapshot = stored.sequence == header.sequence and tick <= stored.end_tick
            starts_stream = tick == state.first_tick and received_at == state.first_received_at
            if is_snapshot and not starts_stream:
                return
        if tick < state.newest_tick - _DISORDER_TICKS or tick < state.first_tick:
            self._revision += 1
        self._store_packet(stream, tick, data, packet, received_at)

    def _find_stream(
        self, parameters: StreamParameters, tick: int, sequence: int, received_at: float
    ) -> Stream | None:
        """Return the packet's stream, or None if it is a repeat from one that has expired."""
        width, height = parameters.size
        identity = f"epoch {parameters.epoch} {parameters.view} {width}x{height}"
        for stream in self._store.list_streams("identity = ? AND is_expired = 0", identity):
            if not self._is_other_boot(stream, tick, sequence, received_at):
                return stream
        for stream in self._store.list_streams("identity = ? AND is_expired = 1", identity):
            if received_at <= stream.state.last_received_at:
                return None
        return self._store.create(identity, parameters, received_at)

    def _is_other_boot(self, stream: Stream, tick: int, sequence: int, received_at: float) -> bool:
        """Two boots may draw the same 16-bit epoch. The second finds its ticks already taken."""
        if tick >= stream.state.newest_tick or received_at < stream.state.last_received_at + 60:
            return False
        before = self._store.find_group(stream, tick, is_after=False)
        after = self._store.find_group(stream, tick, is_after=True)
        if not (before and after) or any(p.sequence == sequence for p in before + after):
            return False
        return are_adjacent(before, after)

    def _accept_pending(self, candidate: _Candidate, data: bytes) -> None:
        self._accept(candidate, data, parse_packet(data), self._pending[data].received_at)
        self._remove_pending(data)

    def _remove_pending(self, data: bytes) -> None:
        del self._pending[data]
        self._store.database.execute(
            "DELETE FROM pending_packets WHERE camera = ? AND data = ?", [self._store.camera, data]
        )

    def _accept(
        self, candidate: _Candidate, data: bytes, packet: Packet, received_at: float
    ) -> None:
        stream = self._store.load(candidate.stream_id)
        if stream is not None and candidate.cost != DUPLICATE:
            self._store_packet(stream, candidate.tick, data, packet, received_at)

    def _store_packet(
        self, stream: Stream, tick: int, data: bytes, packet: Packet, received_at: float
    ) -> None:
        state = stream.state
        if tick < state.newest_tick:
            pruned_tick = self._store.get_pruned_tick(stream)
            if pruned_tick is not None and tick < pruned_tick:
                return
        else:
            self._histories[packet.header.epoch_low].record_newest_packet(packet)
        end_tick = _get_end_tick(packet, tick)
        sleep_s = sum(r.seconds for r in packet.records if isinstance(r, Sleep))
        stored = StoredPacket(tick, packet.header.sequence, end_tick, received_at, data)
        self._store.add_packet(stream, stored)
        state.first_tick = min(state.first_tick, tick)
        state.newest_tick = max(state.newest_tick, tick)
        max_silence_s = packet.header.heartbeat_s + sleep_s
        self._store.observe_arrival(
            stream, tick // CHUNK_TICKS, end_tick, received_at, max_silence_s
        )
        self._on_stored(stream, stored, packet)


def _get_end_tick(packet: Packet, tick: int) -> int:
    return tick + sum(record.ticks for record in packet.records if isinstance(record, TimeDelta))
