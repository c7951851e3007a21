"""The simulated link's queueing, loss, duplication and reordering."""

import math
import random

import pytest

from semcam.link.simulator import LinkModel, LinkSimulator

PACKETS = [b"%010d" % index for index in range(2000)]


def transmit_packets(model):
    link = LinkSimulator(model, random.Random(0))
    for packet in PACKETS:
        link.send(packet, now_s=0)
    return link, link.receive(math.inf)


def test_link_simulator_bitrate_serializes_packets():
    _, arrivals = transmit_packets(LinkModel(bitrate=80, delay_s=5))
    assert arrivals == [(6 + index, packet) for index, packet in enumerate(PACKETS)]


def test_link_simulator_loss_drops_that_fraction():
    link, arrivals = transmit_packets(LinkModel(loss=0.25))
    assert len(arrivals) + link.lost_count == len(PACKETS)
    assert link.lost_count / len(PACKETS) == pytest.approx(0.25, abs=0.03)


def test_link_simulator_jitter_reorders_duplicates():
    _, arrivals = transmit_packets(LinkModel(jitter_s=1, duplicate_probability=1))
    received = [packet for _, packet in arrivals]
    assert received != sorted(received)
    assert sorted(received) == sorted(2 * PACKETS)
