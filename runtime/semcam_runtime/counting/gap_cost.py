"""Scores how well a packet's sequence number fits between the stored packets at a tick."""

from semcam.wire.packet import SEQUENCE_BITS, TIMESTAMP_LOW_BITS, parse_packet
from semcam.wire.records import (
    TICKS_PER_S,
    Header,
)
from semcam_runtime.counting.stream_store import (
    StoredPacket,
    Stream,
    StreamStore,
)

SEQUENCE_MODULUS = 1 << SEQUENCE_BITS
WRAP_TICKS = 1 << TIMESTAMP_LOW_BITS
MAX_DISTANCE_TICKS = 40 * TICKS_PER_S
_MAX_ONE_SIDED_STEP = 8
_EXACT_FIT_STEPS = 2  # one step from each neighbor

# A candidate's cost is a number of sequence steps, plus one of these penalties.
DUPLICATE = -1
ONE_SIDED = 2 * SEQUENCE_MODULUS
"""Only one neighbor is close enough to compare with."""
CYCLE_LOST = 4 * SEQUENCE_MODULUS
"""The packet fits between its neighbors only if a whole cycle of sequence numbers is missing."""


def measure_gap_cost(
    store: StreamStore, stream: Stream, tick: int, header: Header, data: bytes
) -> int | None:
    """Return the size of the gap that a packet fills at `tick`, or None if it fits none."""
    before = store.find_group(stream, tick, is_after=False)
    if before and before[0].tick == tick:
        return _measure_group_cost(before, header, data)
    after = store.find_group(stream, tick, is_after=True)
    sequence = header.sequence
    steps_before = min(((sequence - p.sequence) % SEQUENCE_MODULUS for p in before), default=0)
    steps_after = min(((p.sequence - sequence) % SEQUENCE_MODULUS for p in after), default=0)
    interval_ticks = (1.2 * header.heartbeat_s + 1) * TICKS_PER_S
    near_steps = []
    for group, steps in (before, steps_before), (after, steps_after):
        if steps and abs(tick - group[0].tick) <= MAX_DISTANCE_TICKS:
            near_steps.append((steps, abs(tick - group[0].tick)))
    if len(near_steps) == 2 and steps_before + steps_after < SEQUENCE_MODULUS:
        return steps_before + steps_after
    if before and after and are_adjacent(before, after):
        return None
    plausible_steps = [
        steps
        for steps, distance_ticks in near_steps
        if steps <= _MAX_ONE_SIDED_STEP and distance_ticks <= steps * interval_ticks
    ]
    if not plausible_steps:
        return None
    has_both_neighbors = all(
        group and abs(tick - group[0].tick) <= MAX_DISTANCE_TICKS for group in (before, after)
    )
    return (CYCLE_LOST if has_both_neighbors else ONE_SIDED) + min(plausible_steps)


def are_consecutive(earlier: list[StoredPacket], later: list[StoredPacket]) -> bool:
    """Return whether a sequence number in `later` directly follows one in `earlier`."""
    expected = {(packet.sequence + 1) % SEQUENCE_MODULUS for packet in earlier}
    return any(packet.sequence in expected for packet in later)


def subtract_modulo(first: int, second: int, modulus: int) -> int:
    """Return the difference of smallest magnitude between two counters that wrap at `modulus`."""
    return (first - second + modulus // 2) % modulus - modulus // 2


def _measure_group_cost(group: list[StoredPacket], header: Header, data: bytes) -> int | None:
    """Return the cost of joining the packets of one tick, whose sequence numbers are contiguous."""
    if any(stored.data == data for stored in group):
        return DUPLICATE
    nearest = min(
        group,
        key=lambda stored: abs(subtract_modulo(header.sequence, stored.sequence, SEQUENCE_MODULUS)),
    )
    steps = abs(subtract_modulo(header.sequence, nearest.sequence, SEQUENCE_MODULUS))
    # Only a recording's snapshot, which has stream parameters, repeats a sequence number.
    if steps == 0 and parse_packet(nearest.data).header.parameters is None:
        return None
    # Two periods often share a tick by chance, so the tick alone is no evidence.
    if steps <= _EXACT_FIT_STEPS:
        return steps
    return (ONE_SIDED if steps <= _MAX_ONE_SIDED_STEP else CYCLE_LOST) + steps


def are_adjacent(before: list[StoredPacket], after: list[StoredPacket]) -> bool:
    """Return whether two groups are too close for a whole cycle of packets to be missing."""
    is_close = after[0].tick - before[0].tick <= 3 * TICKS_PER_S
    return is_close and are_consecutive(before, after)
