"""The receiver rules of docs/packet-format.md, on packets built record by record."""

import pytest

from semcam import PacketError
from semcam.stream.prediction import Predictor
from semcam.stream.reassembler import StreamReassembler
from semcam.wire.dct_patch import Patch
from semcam.wire.packet import Packet
from semcam.wire.records import Block, Departure, Header, Motion, Sleep, Span, StreamParameters

# The box is 0.25 wide, starts at x = 0.25 and moves 0.125 of the frame per second.
MOTION = Motion(id=1, x=Span(5, 8, 8, 2, 0), y=Span(5, 8, 8, 0, 0), refresh_s=2)


def create_packet(tick, *records, epoch=1, sequence=0, has_parameters=True):
    timestamp_high, timestamp_low = divmod(tick, 2**14)
    parameters = StreamParameters(epoch, view=0, size=(320, 240), timestamp_high=timestamp_high)
    header = Header(
        epoch_low=epoch % 16,
        sequence=sequence,
        timestamp_low=timestamp_low,
        heartbeat_s=10,
        parameters=parameters if has_parameters else None,
    )
    return Packet(header, records)


def create_timeline(*packets):
    reassembler = StreamReassembler(Predictor())
    arrivals = [reassembler.add_packet(packet) for packet in packets]
    return arrivals[-1].timeline


def test_reassembler_packet_before_parameters_is_added_across_timestamp_wrap():
    early_packet = create_packet(2**14 - 10, MOTION, has_parameters=False)
    timeline = create_timeline(early_packet, create_packet(2**14 + 10))
    assert timeline.objects.predict_objects(2**14 - 11) == []
    assert [item.id for item in timeline.objects.predict_objects(2**14 - 10)] == [1]


def test_reassembler_late_packet_of_ended_epoch_yields_after_four_packets():
    reassembler = StreamReassembler(Predictor())
    reassembler.add_packet(create_packet(100, epoch=2))
    reassembler.add_packet(create_packet(50, epoch=1))
    arrivals = [reassembler.add_packet(create_packet(200 + tick, epoch=2)) for tick in range(4)]
    assert arrivals[:3] == [None] * 3
    assert arrivals[3].timeline.parameters.epoch == 2


def test_reassembler_block_index_outside_background_raises():
    patch = Patch(quantizer_index=0, dc_levels=(0, 0, 0), ac_levels=((), (), ()))
    assert create_timeline(create_packet(0, Block(319, patch))).background.received_mask[319]
    with pytest.raises(PacketError, match="block index 320"):
        create_timeline(create_packet(0, Block(320, patch)))


def test_object_history_without_refresh_extrapolates_then_holds_then_times_out():
    objects = create_timeline(create_packet(0, MOTION)).objects
    assert objects.predict_object(1, tick=200).box[0] == pytest.approx(0.5)
    held = objects.predict_object(1, tick=500)
    assert held.box[0] == pytest.approx(0.625)
    assert not held.velocity.any()
    assert objects.predict_object(1, tick=501) is None


def test_object_history_departure_before_motion_in_arrival_order_applies_by_tick():
    objects = create_timeline(create_packet(100, Departure(1)), create_packet(0, MOTION)).objects
    assert len(objects.predict_objects(99)) == 1
    assert objects.predict_objects(100) == []


def test_timeline_sleep_extends_the_heartbeat_timeout():
    timeline = create_timeline(create_packet(0), create_packet(100, Sleep(60)))
    statuses = [timeline.get_status(tick) for tick in (-1, 99, 100, 8600, 8601)]
    assert statuses == [None, "live", "asleep", "asleep", "lost"]


@pytest.mark.parametrize(
    ("gap_ticks", "sequence", "expected"),
    [(350, 2, True), (351, 2, False), (1300, 1, True), (1301, 1, False)],
)
def test_timeline_gap_is_observed_if_short_or_without_loss(gap_ticks, sequence, expected):
    timeline = create_timeline(create_packet(0), create_packet(gap_ticks, sequence=sequence))
    assert timeline.is_observed(100) == expected
