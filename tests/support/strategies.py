"""Hypothesis strategies for every header and record of the packet format."""

from hypothesis import strategies as st

from semcam.wire.dct_patch import STEPS, Patch
from semcam.wire.packet import PacketBuilder
from semcam.wire.records import (
    BLIND_CODES,
    INTERVALS_S,
    KINDS,
    Appearance,
    Blind,
    Block,
    Departure,
    Header,
    Motion,
    OmittedCount,
    ShapeUpdate,
    Sleep,
    Span,
    StreamParameters,
    TimeDelta,
)
from semcam.wire.shape import BITMAP_SIZES, Shape

ANY_SIZE = st.tuples(st.integers(1, 8192), st.integers(1, 4320))
object_ids = st.integers(0, 3) | st.integers(0, 65535)
intervals_s = st.sampled_from(INTERVALS_S)
levels = st.integers(-2, 2) | st.integers(-511, 511)


@st.composite
def spans(draw):
    level = draw(st.integers(0, 11))
    length = draw(st.integers(1, min(63, 2**level)))
    coded_cell = draw(st.integers(0, 2**level - 1))
    start = draw(st.sampled_from([coded_cell, coded_cell + 1 - length]))
    speed = draw(st.integers(-1023, 1023))
    growth = draw(st.integers(-1023, 1023))
    return Span(level=level, start=start, length=length, speed=speed, growth=growth)


@st.composite
def shapes(draw):
    side = draw(st.sampled_from(BITMAP_SIZES))
    random_bytes = draw(st.binary(min_size=side**2, max_size=side**2))
    return Shape(side=side, cells=bytes(value & 1 for value in random_bytes))


ac_planes = st.one_of(
    st.lists(levels, max_size=20).map(tuple),
    levels.map(lambda level: (0,) * 254 + (level,)),
)
patches = st.builds(
    Patch,
    st.integers(0, len(STEPS) - 1),
    st.tuples(levels, levels, levels),
    st.tuples(ac_planes, ac_planes, ac_planes),
)
records = st.one_of(
    st.builds(Motion, object_ids, spans(), spans(), intervals_s),
    st.builds(ShapeUpdate, object_ids, st.sampled_from(KINDS), shapes())
    | st.builds(ShapeUpdate, object_ids, st.just("person"), shapes(), st.booleans()),
    st.builds(Appearance, object_ids, patches),
    st.builds(Departure, object_ids),
    st.builds(Block, st.integers(0, 30) | st.integers(0, 8191), patches),
    st.builds(Sleep, st.integers(0, 2**25) | st.just(2**26 - 1)),
    st.builds(Blind, st.sampled_from(BLIND_CODES)),
    st.builds(OmittedCount, st.integers(0, 255)),
    st.builds(TimeDelta, st.integers(0, 8191)),
)


@st.composite
def headers(draw, sizes=ANY_SIZE):
    epoch = draw(st.integers(0, 2) | st.integers(0, 65535))
    size = draw(sizes)
    timestamp_high = draw(st.integers(0, 1) | st.integers(1 - 2**27, 2**27 - 1))
    parameters = StreamParameters(
        epoch=epoch,
        view=draw(st.integers(0, 255)),
        size=size,
        timestamp_high=timestamp_high,
        uses_learned_predictor=draw(st.booleans()),
    )
    return Header(
        parameters=draw(st.none() | st.just(parameters)),
        epoch_low=epoch % 16,
        timestamp_low=draw(st.integers(0, 2**14 - 1)),
        sequence=draw(st.integers(0, 63)),
        heartbeat_s=draw(intervals_s),
    )


def build_packet(header, requested_records):
    """Return a packet with as many of `requested_records` as fit, and the records that fit."""
    builder = PacketBuilder(header)
    added_records = tuple(filter(builder.add, requested_records))
    return builder.finish(), added_records
