"""Reassembles one camera's stream from packets that may be lost, duplicated or reordered."""

import itertools
from collections import deque
from typing import NamedTuple

from semcam.errors import PacketError
from semcam.stream.background import BackgroundDecoder
from semcam.stream.prediction import Predictor
from semcam.stream.timeline import Status, Timeline
from semcam.wire.background_layers import get_layers
from semcam.wire.packet import EPOCH_LOW_BITS, Packet, parse_packet
from semcam.wire.records import Block, Header, StreamParameters

# These three are receiver rules of docs/packet-format.md.
_MAX_TIMELINES = 3
_MAX_PENDING_PACKETS = 128
_REACTIVATION_PACKET_COUNT = 4


class Arrival(NamedTuple):
    """The timeline and the full timestamp of a packet."""

    timeline: Timeline
    tick: int


class StreamReassembler:
    """Assigns packets to timelines, one per epoch.

    The newest epoch is the active one. Earlier ones are kept for late packets and past times.
    """

    def __init__(self, learned_predictor: Predictor) -> None:
        """`learned_predictor` is used for the epochs whose stream parameters ask for it."""
        self._learned_predictor = learned_predictor
        self._timelines: list[Timeline] = []  # The active timeline is first.
        self._pending_packets: deque[Packet] = deque(maxlen=_MAX_PENDING_PACKETS)
        self._serials = itertools.count()
        self._inactive_packet_count = 0

    def feed(self, data: bytes) -> Arrival | None:
        """Parse `data` and pass it to `add_packet`."""
        return self.add_packet(parse_packet(data))

    def add_packet(self, packet: Packet, is_stale: bool = False) -> Arrival | None:
        """Add a packet to its timeline, or queue it until its stream parameters arrive.

        Args:
            is_stale: Whether the packet was sent before one that has already arrived. Its records
                are kept, but it does not change the active epoch.

        Returns:
            The packet's timeline and tick, if it is the active timeline's first at that tick.

        Raises:
            PacketError: If a block index is outside the background.
        """
        parameters = packet.header.parameters
        if parameters:
            _validate_block_indices(packet, parameters)
            self._ensure_timeline(parameters, is_stale)
        arrival = self._locate_packet(packet.header)
        if arrival is None:
            self._pending_packets.append(packet)
            return None
        timeline, tick = arrival
        _validate_block_indices(packet, timeline.parameters)
        is_newest = tick > timeline.latest_tick
        is_new_tick = not timeline.has_received(tick)
        timeline.add(tick, packet.header, packet.records)
        if is_newest and not is_stale:
            self._update_active_timeline(timeline)
        if parameters:
            self._flush_pending_packets()
        if is_new_tick and timeline is self._timelines[0]:
            return arrival
        return None

    def find_timeline(self, tick: float) -> tuple[Timeline, Status] | None:
        """Return the first timeline that covers `tick`, and the sensor's status at `tick`."""
        for timeline in self._timelines:
            if status := timeline.get_status(tick):
                return timeline, status
        return None

    def _ensure_timeline(self, parameters: StreamParameters, is_stale: bool) -> None:
        """Create a timeline for the epoch of `parameters` unless one exists."""
        if any(_is_same_epoch(timeline.parameters, parameters) for timeline in self._timelines):
            return
        active = self._timelines[0] if self._timelines else None
        if active and not is_stale and _is_same_view(active.parameters, parameters):
            background = active.background
        else:
            background = BackgroundDecoder(parameters.size)
        timeline = Timeline(
            parameters=parameters,
            background=background,
            serial=next(self._serials),
            predictor=self._learned_predictor if parameters.uses_learned_predictor else Predictor(),
        )
        self._timelines.insert(1 if is_stale else 0, timeline)
        del self._timelines[_MAX_TIMELINES:]

    def _locate_packet(self, header: Header) -> Arrival | None:
        for timeline in self._timelines:
            if header.parameters:
                matches = _is_same_epoch(timeline.parameters, header.parameters)
            else:
                matches = timeline.parameters.epoch % (1 << EPOCH_LOW_BITS) == header.epoch_low
            if matches and (tick := timeline.resolve_tick(header)) is not None:
                return Arrival(timeline, tick)
        return None

    def _update_active_timeline(self, timeline: Timeline) -> None:
        """Count a packet that advanced `timeline`, and reactivate it after enough in a row."""
        # Epochs are unordered, so a late packet of an ended epoch is indistinguishable from a
        # restart. The epoch whose packets keep arriving is the current one.
        if timeline is self._timelines[0]:
            self._inactive_packet_count = 0
            return
        self._inactive_packet_count += 1
        if self._inactive_packet_count == _REACTIVATION_PACKET_COUNT:
            self._timelines.remove(timeline)
            self._timelines.insert(0, timeline)
            self._inactive_packet_count = 0

    def _flush_pending_packets(self) -> None:
        """Add or drop every pending packet. A later retry could misread its wrapped timestamp."""
        while self._pending_packets:
            packet = self._pending_packets.popleft()
            arrival = self._locate_packet(packet.header)
            if arrival and _find_invalid_block_index(packet, arrival.timeline.parameters) is None:
                arrival.timeline.add(arrival.tick, packet.header, packet.records)


def _is_same_view(first: StreamParameters, second: StreamParameters) -> bool:
    return first.view == second.view and first.size == second.size


def _is_same_epoch(first: StreamParameters, second: StreamParameters) -> bool:
    return first.epoch == second.epoch and _is_same_view(first, second)


def _find_invalid_block_index(packet: Packet, parameters: StreamParameters) -> int | None:
    indices = [record.index for record in packet.records if isinstance(record, Block)]
    if not indices:
        return None
    _, enhancement_layer = get_layers(parameters.size)
    max_index = max(indices)
    return max_index if max_index >= enhancement_layer.stop else None


def _validate_block_indices(packet: Packet, parameters: StreamParameters) -> None:
    index = _find_invalid_block_index(packet, parameters)
    if index is not None:
        width, height = parameters.size
        raise PacketError(f"the block index {index} is outside the background of {width}x{height}")
