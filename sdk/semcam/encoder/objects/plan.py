"""The immutable description of the objects in one transmit slot."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from semcam.encoder.objects.distortion import Distortions
from semcam.encoder.objects.measurement import ObjectMeasurement
from semcam.encoder.policy import Action, PolicyObservation
from semcam.types import Array, Size
from semcam.wire.records import TICKS_PER_S


class LinkState(NamedTuple):
    """The time and the link conditions of one transmit slot."""

    exact_tick: float
    """The slot's time in ticks, before it is rounded down for the packet."""
    min_interval_s: float
    """The shortest possible interval until the next repeat."""
    fill_ratio: float
    """The fill ratio of the rate limits, from 0 to 1."""
    sustainable_bytes_per_s: float
    gain_db: float
    is_fading: bool
    is_packet_scheduled: bool
    """Whether something other than an object triggers a packet, or a batch is open."""

    @property
    def tick(self) -> int:
        return math.floor(self.exact_tick)

    @property
    def now_s(self) -> float:
        return self.tick / TICKS_PER_S


class Candidate(NamedTuple):
    """An admitted object, whose records the slot may send."""

    measurement: ObjectMeasurement
    importance: float
    distortions: Distortions | None
    """None for an arrival, which the receiver does not show yet."""
    guard_action: Action
    """What is sent whatever the policy decides."""

    @property
    def weighted_error(self) -> float:
        return self.importance * (self.distortions.predicted if self.distortions else 1)


class SourceImage(NamedTuple):
    """The frame that the objects were measured in."""

    get_image: Callable[[], Array]
    size: Size
    """The size at which it was processed, in pixels."""


class ObjectPlan(NamedTuple):
    """The guards' decisions on the objects, and the policy's input."""

    link: LinkState
    source: SourceImage | None = None
    """None in a slot without a frame, which has no objects."""
    arrivals: tuple[Candidate, ...] = ()
    updates: tuple[Candidate, ...] = ()
    """The objects that the receiver already shows."""
    policy_object_ids: tuple[int, ...] = ()
    """The updates that the policy decides on."""
    observations: tuple[PolicyObservation, ...] = ()
    """One for each of `policy_object_ids`."""

    def find_triggering_ids(self, actions: Mapping[int, Action]) -> tuple[int, ...]:
        """Return the IDs in `actions` whose guard, or whose action alone, causes a packet."""
        guarded_ids = {
            update.measurement.id for update in self.updates if update.guard_action.triggers_packet
        }
        return tuple(
            object_id
            for object_id, observation in zip(
                self.policy_object_ids, self.observations, strict=True
            )
            if object_id in guarded_ids
            or (actions[object_id].triggers_packet and not observation.packet_scheduled)
        )
