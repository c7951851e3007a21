"""The state of one epoch: every record from one continuous run of the sensor's clock."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from semcam.stream.background import BackgroundDecoder
from semcam.stream.object_history import ObjectHistory
from semcam.stream.prediction import Predictor
from semcam.stream.time_series import TimeSeries
from semcam.wire.packet import SEQUENCE_BITS, TIMESTAMP_LOW_BITS, PacketBuilder
from semcam.wire.records import (
    TICKS_PER_S,
    TIMEOUT_MULTIPLIER,
    Blind,
    BlindReason,
    Block,
    Header,
    OmittedCount,
    Record,
    Sleep,
    StreamParameters,
    TimeDelta,
)

Status = Literal["live", "asleep", "blind", "lost"]

HISTORY_S = 120
"""A timeline can be queried at least this far back from its latest packet."""
_TIMESTAMP_MODULUS = 1 << TIMESTAMP_LOW_BITS
_SEQUENCE_MODULUS = 1 << SEQUENCE_BITS
# The format requires a packet without stream parameters to be within this of the latest with them.
_MAX_TIMESTAMP_OFFSET_S = 40


@dataclass(frozen=True)
class TimelineConfig:
    """The settings for pruning, and for deciding which gaps between packets count as observed."""

    prune_interval_s: int = 10
    max_concealed_gap_s: float = 3.5
    """Prediction conceals a gap this short, even if packets were lost in it."""
    heartbeat_tolerance_factor: float = 1.2
    """A gap with no lost packet is observed up to this many heartbeats plus the next value."""
    heartbeat_tolerance_s: float = 1


_CONFIG = TimelineConfig()


def to_ticks(timestamp_s: float) -> float:
    """Convert to ticks, with an epsilon so that a frame never precedes its own packet."""
    return timestamp_s * TICKS_PER_S + 1e-3


class Timeline:
    """Stores one epoch's records by tick, and answers queries about any retained tick."""

    def __init__(
        self,
        parameters: StreamParameters,
        background: BackgroundDecoder,
        serial: int,
        predictor: Predictor,
    ) -> None:
        """`serial` orders the blocks of timelines that share one `background`."""
        self.parameters = parameters
        self.background = background
        self.objects = ObjectHistory(predictor)
        self.latest_tick = -math.inf
        """The tick of the latest packet header."""
        self.latest_record_tick = -math.inf
        """The tick of the latest record, which in a batched packet is after its header's."""
        self._serial = serial
        self._predictor = predictor
        self._latest_header = Header(epoch_low=0, sequence=0, timestamp_low=0, heartbeat_s=1)
        self._latest_parameters_tick = -math.inf
        self._oldest_retained_tick = -math.inf
        # Each packet header, Sleep record and Blind record restarts the heartbeat timeout.
        self._heartbeats_s: TimeSeries[int] = TimeSeries()
        self._sequence_numbers: TimeSeries[tuple[int, ...]] = TimeSeries()
        self._sleeps_s: TimeSeries[int] = TimeSeries()
        self._blind_reasons: TimeSeries[BlindReason | None] = TimeSeries()
        self._omitted_counts: TimeSeries[tuple[int, int]] = TimeSeries()  # (count, heartbeat_s)

    @property
    def heartbeat_s(self) -> int:
        """The heartbeat interval that the latest packet declared."""
        return self._latest_header.heartbeat_s

    def resolve_tick(self, header: Header) -> int | None:
        """Return a packet's full timestamp in ticks, or None if its high bits are unknown."""
        if header.parameters:
            return header.parameters.timestamp_high * _TIMESTAMP_MODULUS + header.timestamp_low
        reference_tick = int(self._latest_parameters_tick)
        half = _TIMESTAMP_MODULUS // 2
        offset_ticks = (header.timestamp_low - reference_tick + half) % _TIMESTAMP_MODULUS - half
        if abs(offset_ticks) > _MAX_TIMESTAMP_OFFSET_S * TICKS_PER_S:
            return None
        return reference_tick + offset_ticks

    def has_received(self, tick: int) -> bool:
        """Return whether a packet of `tick` has arrived. A pruned tick counts as received."""
        if tick < self._oldest_retained_tick:
            return True
        heartbeat = self._heartbeats_s.find_latest(tick)
        return heartbeat is not None and heartbeat[0] == tick

    def add(self, tick: int, header: Header, records: tuple[Record, ...]) -> None:
        """Store a packet. Of one older than the retained history, only blocks are stored."""
        if tick >= self.latest_tick:
            self.latest_tick = tick
            self._latest_header = header
        if header.parameters:
            self._latest_parameters_tick = max(self._latest_parameters_tick, tick)
        is_retained = tick >= self._oldest_retained_tick
        if is_retained:
            self._heartbeats_s.put(tick, header.heartbeat_s)
            self._add_sequence_number(tick, header.sequence)
        for record in records:
            if isinstance(record, Block):
                self.background.add(record, order=(self._serial, tick))
            elif isinstance(record, TimeDelta):
                tick += record.ticks
            elif not is_retained:
                continue
            elif isinstance(record, Sleep):
                self._sleeps_s.put(tick, record.seconds)
                self._heartbeats_s.put(tick, header.heartbeat_s)
            elif isinstance(record, Blind):
                self._blind_reasons.put(tick, record.reason)
                self._heartbeats_s.put(tick, header.heartbeat_s)
            elif isinstance(record, OmittedCount):
                self._omitted_counts.put(tick, (record.count, header.heartbeat_s))
            else:
                self.objects.add(tick, record)
        self.latest_record_tick = max(self.latest_record_tick, tick)
        self._enforce_history_limits()

    def find_next_packet_tick(self, tick: float) -> float:
        """Return the tick of the first packet after `tick`, or else that of the latest record."""
        following = self._sequence_numbers.find_next(tick)
        return following[0] if following else self.latest_record_tick

    def get_status(self, tick: float) -> Status | None:
        """Return the sensor's status, or None if `tick` is before the retained history."""
        heartbeat = self._heartbeats_s.find_latest(tick)
        if heartbeat is None or tick < self._oldest_retained_tick:
            return None
        heartbeat_tick, heartbeat_s = heartbeat
        sleep_s = self._find_sleep_s(heartbeat_tick) or 0
        timeout_s = sleep_s + TIMEOUT_MULTIPLIER * heartbeat_s
        if tick - heartbeat_tick > timeout_s * TICKS_PER_S:
            return "lost"
        if self.get_blind_reason(tick):
            return "blind"
        return "asleep" if sleep_s else "live"

    def get_omitted_count(self, tick: float) -> int:
        """Return the number of visible objects that the sensor omitted at `tick`."""
        report = self._omitted_counts.find_latest(tick)
        if report is None:
            return 0
        report_tick, (count, heartbeat_s) = report
        if tick - report_tick > TIMEOUT_MULTIPLIER * heartbeat_s * TICKS_PER_S:
            return 0
        return count

    def get_blind_reason(self, tick: float) -> BlindReason | None:
        """Return why the sensor could not see at `tick`, or None if it reported no such fault.

        A Blind record holds until the next packet, which repeats it if it is still true.
        """
        report = self._blind_reasons.find_latest(tick)
        heartbeat = self._heartbeats_s.find_latest(tick)
        if report is None or heartbeat is None:
            return None
        report_tick, reason = report
        if report_tick != heartbeat[0]:
            return None
        if reason == "no_frames" and self._find_sleep_s(report_tick):
            return None  # A sleeping sensor is expected to have no frames.
        return reason

    def is_observed(self, tick: float) -> bool:
        """Return whether the sensor could see at `tick`, and its reports for then are complete."""
        preceding = self._sequence_numbers.find_latest(tick)
        heartbeat = self._heartbeats_s.find_latest(tick)
        if preceding is None or heartbeat is None:
            return False
        if self.get_omitted_count(tick) or self.get_blind_reason(tick):
            return False
        heartbeat_tick, heartbeat_s = heartbeat
        if heartbeat_tick < tick and self._find_sleep_s(heartbeat_tick) is not None:
            return False
        following = self._sequence_numbers.find_next(tick)
        if following is None:
            return tick <= self.latest_record_tick
        preceding_tick, preceding_numbers = preceding
        following_tick, following_numbers = following
        gap_s = (following_tick - preceding_tick) / TICKS_PER_S
        if gap_s <= _CONFIG.max_concealed_gap_s:
            return True
        max_gap_s = _CONFIG.heartbeat_tolerance_factor * heartbeat_s + _CONFIG.heartbeat_tolerance_s
        is_consecutive = any(
            (number + 1) % _SEQUENCE_MODULUS in following_numbers for number in preceding_numbers
        )
        return is_consecutive and gap_s <= max_gap_s

    def build_snapshot_packets(self) -> list[bytes]:
        """Return a random access point: packets that give a new receiver the current state."""
        tick = int(self.latest_record_tick)
        timestamp_high, timestamp_low = divmod(tick, _TIMESTAMP_MODULUS)
        header = replace(
            self._latest_header,
            timestamp_low=timestamp_low,
            parameters=replace(self.parameters, timestamp_high=timestamp_high),
        )
        records: list[Record] = [*self.background.list_blocks()]
        records += self.objects.build_snapshot(tick, self.parameters.size)
        if reason := self.get_blind_reason(tick):
            records.append(Blind(reason))
        if (sleep_s := self._find_sleep_s(tick)) is not None:
            records.append(Sleep(sleep_s))
        builders = [PacketBuilder(header)]
        for record in records:
            if not builders[-1].add(record):
                builders.append(PacketBuilder(header))
                builders[-1].add(record)
        return [builder.finish() for builder in builders]

    def _find_sleep_s(self, tick: int) -> int | None:
        """Return the duration of the Sleep record at exactly `tick`, if there is one."""
        sleep = self._sleeps_s.find_latest(tick)
        if sleep is None:
            return None
        sleep_tick, sleep_s = sleep
        return sleep_s if sleep_tick == tick else None

    def _add_sequence_number(self, tick: int, sequence: int) -> None:
        numbers = {sequence}
        latest = self._sequence_numbers.find_latest(tick)
        if latest is not None and latest[0] == tick:
            numbers.update(latest[1])
        self._sequence_numbers.put(tick, tuple(numbers))

    def _enforce_history_limits(self) -> None:
        latest_tick = int(self.latest_tick)
        max_history_ticks = (HISTORY_S + _CONFIG.prune_interval_s) * TICKS_PER_S
        if latest_tick - self._oldest_retained_tick > max_history_ticks:
            self._prune(latest_tick - HISTORY_S * TICKS_PER_S)
        while self.objects.is_over_capacity and self._oldest_retained_tick < latest_tick:
            self._prune((int(self._oldest_retained_tick) + latest_tick + 1) // 2)
        if self.objects.is_over_capacity:  # No valid sensor sends this many objects in one tick.
            self.objects = ObjectHistory(self._predictor)

    def _prune(self, before_tick: int) -> None:
        self._oldest_retained_tick = before_tick
        self.objects.prune(before_tick)
        self._heartbeats_s.prune(before_tick)
        self._sequence_numbers.prune(before_tick)
        self._sleeps_s.prune(before_tick)
        self._blind_reasons.prune(before_tick)
        self._omitted_counts.prune(before_tick)
