"""The transmit slots and interval estimates of `TransmitScheduler`."""

import pytest

from semcam.encoder.scheduler import SLOT_S, SchedulerConfig, TransmitScheduler


def create_scheduler(frame_interval_s, batch_s=0):
    """Return a scheduler that has had five frames and has just used a slot on time."""
    scheduler = TransmitScheduler(batch_s, SchedulerConfig())
    for _ in range(5):
        scheduler.advance(frame_interval_s)
        scheduler.record_frame()
    scheduler.consume_slot()
    scheduler.consume_slot()
    return scheduler


def is_slot_due(scheduler, has_content=True, has_arrival=False, packet_interval_s=0):
    return scheduler.is_slot_due(
        has_content=has_content, has_arrival=has_arrival, packet_interval_s=packet_interval_s
    )


@pytest.mark.parametrize(("fps", "expected_rate"), [(2, 2), (10, 1 / SLOT_S), (25, 1 / SLOT_S)])
def test_scheduler_steady_frames_open_slots_at_expected_rate(fps, expected_rate):
    scheduler = create_scheduler(1 / fps)
    slot_count = 0
    for _ in range(100 * fps):
        scheduler.advance(1 / fps)
        scheduler.record_frame()
        if is_slot_due(scheduler):
            scheduler.consume_slot()
            slot_count += 1
    assert slot_count / 100 == pytest.approx(expected_rate, rel=0.02)


def test_scheduler_arrival_opens_extra_slot_only_with_packet_tokens():
    scheduler = create_scheduler(0.04)
    assert not is_slot_due(scheduler)
    assert is_slot_due(scheduler, has_arrival=True)
    scheduler.record_packets(2)
    assert not is_slot_due(scheduler, has_arrival=True)


@pytest.mark.parametrize(("elapsed_s", "expected"), [(0.5, True), (0.9, False), (1.5, True)])
def test_scheduler_call_without_frame_leaves_slot_to_imminent_frame(elapsed_s, expected):
    scheduler = create_scheduler(1)
    scheduler.advance(elapsed_s)
    assert is_slot_due(scheduler, has_content=False) == expected


def test_scheduler_sleeps_do_not_change_frame_interval():
    scheduler = create_scheduler(0.1)
    for _ in range(3):
        scheduler.record_sleep(600)
        assert scheduler.advance(602) == 2
        scheduler.record_frame()
    assert scheduler.frame_interval_s == pytest.approx(0.1)


def test_scheduler_short_wake_on_sparse_link_opens_no_slot():
    scheduler = create_scheduler(0.1)
    scheduler.record_sleep(600)
    scheduler.advance(600)
    assert is_slot_due(scheduler, packet_interval_s=1)
    assert not is_slot_due(scheduler, packet_interval_s=60)


@pytest.mark.parametrize(("frame_interval_s", "expected_batch_s"), [(1, 20), (11, 0)])
def test_scheduler_batch_requires_two_frames(frame_interval_s, expected_batch_s):
    assert create_scheduler(frame_interval_s, batch_s=20).batch_s == expected_batch_s
