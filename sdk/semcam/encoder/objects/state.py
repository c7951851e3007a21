"""What the encoder remembers of one object between transmit slots."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from semcam.encoder.objects.trajectory import Trajectory, align_boxes
from semcam.encoder.scheduler import SLOT_S, RefreshConfig, compute_backoff_interval_s
from semcam.perception.tracking.track import TrackSnapshot
from semcam.types import Array
from semcam.wire.dct_patch import Patch
from semcam.wire.records import (
    TIMEOUT_MULTIPLIER,
    Appearance,
    Motion,
    ObjectRecord,
    ShapeUpdate,
    round_up_interval,
)

NEVER_S = -math.inf
_CHANGE_HISTORY_LENGTH = 3


class RefreshSchedule(NamedTuple):
    """When an object's motion is next repeated."""

    interval_s: float
    announced_interval_s: int
    """The upper bound that the motion record states. It allows for one lost repeat."""


class TransmitState:
    """What was sent of one object, and when. Only its own methods change its attributes.

    Times are in seconds on the sensor's clock, or `NEVER_S`.
    """

    def __init__(self, now_s: float, config: RefreshConfig) -> None:
        self._config = config
        self.trajectory = Trajectory()
        self.created_s = now_s
        self.changed_s = now_s
        self.expires_s = NEVER_S
        """When the receiver drops the object, unless it gets another motion."""
        self.motion_sent_s = NEVER_S
        self.shape_sent_s = NEVER_S
        self.appearance_sent_s = NEVER_S
        self.refresh_interval_s = 0.0
        self.sent_box: Array = np.zeros(4)
        self.sent_patch: Patch | None = None
        self.partial_appearance_size: float | None = None
        """The object's size at its last appearance, if it was then only partly in view."""
        self.change_degrees = deque([0.0] * _CHANGE_HISTORY_LENGTH, maxlen=_CHANGE_HISTORY_LENGTH)
        """Against the mask that was last sent, newest first."""
        self.previous_error = 0.0
        self.shape_drift = 0.0
        self._sent_alignment: Array | None = None

    @property
    def has_shape(self) -> bool:
        return self.shape_sent_s > NEVER_S

    @property
    def has_appearance(self) -> bool:
        return self.appearance_sent_s > NEVER_S

    def is_active(self, now_s: float) -> bool:
        """Return whether the receiver has a motion that has not expired."""
        return self.expires_s > now_s

    def is_shape_stale(self, now_s: float) -> bool:
        return now_s - self.shape_sent_s >= self._get_detail_interval_s(now_s)

    def is_appearance_stale(self, now_s: float) -> bool:
        return now_s - self.appearance_sent_s >= self._get_detail_interval_s(now_s)

    def get_alignment(self, *, with_new_shape: bool) -> Array:
        """Return the alignment of the receiver's shape, or of a new one."""
        if with_new_shape or self._sent_alignment is None:
            return self.trajectory.alignment
        return self._sent_alignment

    def compute_box_state(self, *, with_new_shape: bool) -> Array:
        """Return the box and velocity that align the sent shape, or a new one, with the object."""
        alignment = self.get_alignment(with_new_shape=with_new_shape)
        return align_boxes(self.trajectory.moment_box, alignment)

    def compute_refresh_schedule(self, now_s: float, min_interval_s: float) -> RefreshSchedule:
        """Repeat a new object soon, in case it was lost, and an unchanged one ever less often."""
        config = self._config
        idle_s = now_s - self.changed_s
        age_s = now_s - self.created_s
        nominal_s = min(max(age_s, config.min_interval_s), config.nominal_interval_s)
        interval_s = compute_backoff_interval_s(
            idle_s,
            factor=config.backoff_factor,
            min_s=max(nominal_s, min_interval_s),
            max_s=config.max_interval_s,
        )
        announced_s = compute_backoff_interval_s(
            idle_s,
            factor=config.timeout_backoff_factor,
            min_s=max(interval_s, config.nominal_interval_s),
            max_s=config.max_interval_s,
        )
        return RefreshSchedule(interval_s, round_up_interval(announced_s))

    def record_track(self, track: TrackSnapshot, now_s: float) -> None:
        self.trajectory.add(now_s, track.whole, track.velocity)

    def record_arrival(self, now_s: float) -> None:
        """Record that the receiver does not show the object, and needs all of its records."""
        self.changed_s = now_s
        self.shape_sent_s = NEVER_S
        self.appearance_sent_s = NEVER_S

    def record_change(self, now_s: float) -> None:
        """Reset the backoff of the refresh interval."""
        self.changed_s = now_s

    def record_change_degree(self, change_degree: float) -> None:
        self.change_degrees.appendleft(change_degree)

    def record_shape_drift(self, now_s: float, *, old_error: float, new_error: float) -> None:
        """In the slot after a shape is sent, average its error against that of a new shape."""
        if now_s - self.shape_sent_s < 1.5 * SLOT_S:
            self.shape_drift = (self.shape_drift + old_error - new_error) / 2

    def record_error(self, error: float) -> None:
        """Record the error that remains at the receiver after this slot."""
        self.previous_error = error

    def record_motion(self, now_s: float, schedule: RefreshSchedule, box: Array) -> None:
        self.motion_sent_s = now_s
        self.refresh_interval_s = schedule.interval_s
        self.expires_s = now_s + TIMEOUT_MULTIPLIER * schedule.announced_interval_s
        self.sent_box = box

    def record_shape(self, now_s: float) -> None:
        self.shape_sent_s = now_s
        self._sent_alignment = self.trajectory.alignment

    def record_appearance(self, now_s: float, patch: Patch, partial_size: float | None) -> None:
        self.appearance_sent_s = now_s
        self.sent_patch = patch
        self.partial_appearance_size = partial_size

    def record_eviction(self) -> None:
        self.expires_s = NEVER_S

    def roll_back(self, record: ObjectRecord, sent_s: float) -> None:
        """Make the object due now, unless a newer record has replaced the untransmitted one."""
        match record:
            case Motion() if self.motion_sent_s == sent_s:
                self.refresh_interval_s = 0
            case ShapeUpdate() if self.shape_sent_s == sent_s:
                self.refresh_interval_s = 0
                self.shape_sent_s = NEVER_S
            case Appearance() if self.appearance_sent_s == sent_s:
                self.refresh_interval_s = 0
                self.appearance_sent_s = NEVER_S

    def _get_detail_interval_s(self, now_s: float) -> float:
        if now_s - self.changed_s > self._config.settle_time_s:
            return self._config.settled_detail_interval_s
        return self._config.detail_interval_s
