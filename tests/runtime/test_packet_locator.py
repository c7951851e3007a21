"""Recovery of full timestamps from their low 14 bits, on minimal packets."""

import contextlib
import math
import random
import sqlite3

import pytest

from semcam.wire.packet import SEQUENCE_BITS, TIMESTAMP_LOW_BITS, parse_packet
from semcam.wire.records import TICKS_PER_S, Departure, Header, StreamParameters
from semcam_runtime.counting.packet_locator import PacketLocator
from semcam_runtime.counting.schema import MIGRATION, SCHEMA
from semcam_runtime.counting.stream_store import StreamStore
from support.strategies import build_packet

FRAME_TICKS = 4  # at 25 frames/s, frame times repeat exactly when the timestamp wraps


def generate_packets(rng, duration_s=360):
    """Return the tick of each packet. About one packet in 4 s has a full timestamp."""
    ticks = {}
    tick = 0
    full_timestamp_tick = 0
    while tick < duration_s * TICKS_PER_S:
        timestamp_high, timestamp_low = divmod(tick, 1 << TIMESTAMP_LOW_BITS)
        parameters = None
        if tick >= full_timestamp_tick:
            parameters = StreamParameters(0, 0, (320, 240), timestamp_high)
            full_timestamp_tick = tick + 4 * TICKS_PER_S
        header = Header(
            epoch_low=0,
            sequence=len(ticks) % (1 << SEQUENCE_BITS),
            timestamp_low=timestamp_low,
            heartbeat_s=2,
            parameters=parameters,
        )
        object_id = tick // (10 * TICKS_PER_S)
        ticks[build_packet(header, [Departure(object_id)])[0]] = tick
        tick += FRAME_TICKS * rng.choice([0, *range(5, 50, 5)])
    return ticks


def deliver_packets(ticks, delivery, rng):
    """Return (arrival time, packet) pairs in order of arrival."""
    if delivery == "shuffled":
        return [(400, packet) for packet in rng.sample(list(ticks), len(ticks))]
    if delivery == "lossy burst":
        return [(400, packet) for packet in ticks if rng.random() > 0.2]
    if delivery == "jitter":
        delays_s = [rng.uniform(0, 8) for _ in ticks]
    else:
        delays_s = rng.choices([0, 7, 164, 7200], [94, 2, 2, 2], k=len(ticks))
    pairs = zip(ticks.items(), delays_s, strict=True)
    arrivals = [(tick / TICKS_PER_S + delay_s, packet) for (packet, tick), delay_s in pairs]
    return sorted(arrivals, key=lambda arrival: arrival[0])


def locate_packets(arrivals):
    """Return the tick that each packet was stored at."""
    ticks = {}
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SCHEMA + MIGRATION)
        locator = PacketLocator(
            StreamStore(database, "gate"),
            on_stored=lambda _stream, stored, _packet: ticks.update({stored.data: stored.tick}),
        )
        for index, (received_at, packet) in enumerate(arrivals):
            locator.add_packet(packet, parse_packet(packet), received_at)
            if index % 16 == 0:
                locator.resolve_pending(received_at, has_time=lambda: True)
        locator.resolve_pending(math.inf, has_time=lambda: True)
    return ticks


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("delivery", ["shuffled", "lossy burst", "jitter", "late"])
def test_locator_disordered_delivery_recovers_every_tick(delivery, seed):
    rng = random.Random(seed)
    ticks = generate_packets(rng)
    arrivals = deliver_packets(ticks, delivery, rng)
    assert locate_packets(arrivals) == {packet: ticks[packet] for _, packet in arrivals}
