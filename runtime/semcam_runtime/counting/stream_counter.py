"""Counts the packets of one epoch, in order of their ticks and in sensor time.

The result depends only on the packets and the rules: no clock is read here.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from semcam.counting.counter import Counter, CounterState
from semcam.counting.rules import Event, Rules
from semcam.counting.track_linker import TrackObservation
from semcam.stream.background import BackgroundDecoder
from semcam.stream.prediction import Predictor
from semcam.stream.timeline import Timeline
from semcam.wire.packet import Packet
from semcam.wire.records import TICKS_PER_S, TIMEOUT_MULTIPLIER, Appearance, Block, StreamParameters

_STEP_TICKS = TICKS_PER_S // 4
_IDLE_TICKS = 4 * TICKS_PER_S  # this long after a packet nothing moves, so one step is enough
_MAX_BATCH_TICKS = 3600 * TICKS_PER_S
_MIN_REPLAY_S = 30


class Span(NamedTuple):
    """A time in which a line or zone was observed."""

    name: str
    start: float
    stop: float
    objects: int | None = None
    """The number in a zone, or None for a line."""
    observed_fraction: float = 1.0
    """The fraction of the time that was observed."""


@dataclass
class CountingResults:
    events: list[Event] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)


class EpochState(msgspec.Struct, array_like=True):
    """A serializable `EpochCounter`, without its timeline. It is stored by field order."""

    step_tick: int | None
    counter: CounterState


class EpochCounter:
    """Steps a `Counter` four times a second through the objects that the packets describe."""

    def __init__(
        self,
        parameters: StreamParameters,
        predictor: Predictor,
        rules: Rules,
        state: EpochState | None = None,
    ) -> None:
        """To resume from `state`, call `load_packets` from `find_replay_tick` on."""
        if not parameters.uses_learned_predictor:
            predictor = Predictor()
        self._timeline = Timeline(parameters, BackgroundDecoder(parameters.size), 0, predictor)
        self.counter = Counter(rules)
        self._step_tick: int | None = None
        if state is not None:
            self._step_tick = state.step_tick
            self.counter.set_state(state.counter)

    def get_state(self) -> EpochState:
        return EpochState(self._step_tick, self.counter.get_state())

    def find_replay_tick(self) -> int:
        """Return the earliest tick whose records can still affect later counts."""
        timeline = self._timeline
        tick = int(timeline.latest_tick)
        replay_s = max(_MIN_REPLAY_S, TIMEOUT_MULTIPLIER * timeline.heartbeat_s)
        oldest_tick = timeline.objects.find_oldest_needed_tick(tick)
        return min(oldest_tick, tick - int(replay_s * TICKS_PER_S))

    def load_packets(self, tick: int, packets: list[Packet]) -> None:
        """Add the packets of `tick` to the timeline, without counting."""
        for packet in packets:
            records = tuple(r for r in packet.records if not isinstance(r, Block | Appearance))
            self._timeline.add(tick, packet.header, records)

    def count_packets(self, tick: int, packets: list[Packet], results: CountingResults) -> None:
        """Add all packets of `tick`, and count up to the latest time that they describe."""
        previous_reach = self._timeline.latest_record_tick
        self.load_packets(tick, packets)
        reach = int(self._timeline.latest_record_tick)
        if self._step_tick is None:
            self._step_tick = -(-tick // _STEP_TICKS) * _STEP_TICKS
        if not self.counter.rules.names:
            self._step_tick = max(self._step_tick, _floor_to_step(reach - 1))
        # The next packet may start at `latest_record_tick`, so the step there waits for it.
        while self._step_tick + _STEP_TICKS < reach:
            start = self._step_tick
            stop = start + _STEP_TICKS
            if start - previous_reach > _IDLE_TICKS:
                stop = max(stop, _floor_to_step(tick - 1))
            if start - tick > _MAX_BATCH_TICKS:
                stop = _floor_to_step(reach - 1)
            # After a long silence the timeline has dropped what came before `previous_reach`.
            probe_tick = max((start + stop) / 2, previous_reach)
            self._count_step(self.counter, start, stop, probe_tick, results)
            self._step_tick = stop

    def count_tail(self) -> CountingResults:
        """Return what is left to count if no packet follows. The state does not change."""
        results = CountingResults()
        counter = Counter(self.counter.rules)
        counter.set_state(self.counter.get_state())
        start = self._step_tick
        if start is not None and start + _STEP_TICKS <= self._timeline.latest_record_tick:
            stop = start + _STEP_TICKS
            self._count_step(counter, start, stop, (start + stop) / 2, results)
        results.events += counter.interrupt()
        return results

    def _count_step(
        self, counter: Counter, start: int, stop: int, probe_tick: float, results: CountingResults
    ) -> None:
        timeline = self._timeline
        if not timeline.is_observed(probe_tick):
            results.events += counter.interrupt()
            return
        start_s = start / TICKS_PER_S
        stop_s = stop / TICKS_PER_S
        results.spans += (Span(line.name, start_s, stop_s) for line in counter.rules.lines)
        for name, zone in counter.zones.items():
            state, object_count = zone.state
            if state != "unknown":
                results.spans.append(Span(name, start_s, stop_s, object_count))
        objects = (
            TrackObservation(x.id, x.kind, x.box.tolist())
            for x in timeline.objects.predict_objects(stop)
        )
        results.events += counter.update(stop_s, objects, timeline.parameters.size)


def _floor_to_step(tick: int) -> int:
    return tick // _STEP_TICKS * _STEP_TICKS
