"""Transmit policies: they decide whether to update an object, given the receiver's error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from semcam.errors import InputError
from semcam.inference.base import Engine
from semcam.inference.loader import EngineLoader
from semcam.validation import is_number

POLICY_INPUT_NAME = "situations"
"""The name of the policy model's input in a bundle."""
_PIGGYBACK_URGENCY = 0.7


class PolicyObservation(NamedTuple):
    """A policy's input for one object in one transmit slot.

    The field order is the column order of the policy model's input, so trained bundles depend on
    it. Errors are change degrees (1 - Dice) against the object's true mask.
    """

    motion_age_s: float
    """The time since its last motion was sent."""
    shape_bits: float
    """The estimated size of its shape record."""
    change_degree: float
    """Against the mask that was last sent. The next two are from the two previous slots."""
    previous_change_degree: float
    oldest_change_degree: float
    gain_db: float
    """The channel's SNR relative to its running mean."""
    error: float
    """The error of the receiver's prediction."""
    error_after_motion: float
    """The error that would remain after a new motion."""
    error_after_shape: float
    """The error that would remain after a new motion and shape."""
    previous_error: float
    """The error that remained after the previous slot."""
    fill_ratio: float
    """The fill ratio of the link's rate limits, from 0 to 1."""
    importance: float
    """The weight of its error: 0.6 for a vehicle of the scene's mean size on an idle link."""
    shape_age_s: float
    shape_drift: float
    """The mean error that its shapes gain in the slot after they are sent."""
    age_s: float
    time_to_refresh_s: float
    """The time until a guard repeats its motion."""
    time_to_exit_s: float
    """The time until it leaves the frame at its current velocity."""
    normalized_speed: float
    """In box sizes per second."""
    velocity_error: float
    """The difference from the receiver's velocity, in box sizes per second."""
    aspect_ratio: float
    """Its height divided by its width, in pixels."""
    packet_scheduled: float
    """1 if this slot sends a packet whatever the policy decides, and otherwise 0."""
    object_count: float
    """The number of objects that the policy decides on in this slot."""


class Action(IntEnum):
    """What to send for one object. The values index the policy model's logits.

    A shape is always sent with a motion. A piggybacked record is sent only if something else
    triggers a packet.
    """

    HOLD = 0
    MOTION = 1
    PIGGYBACK_MOTION = 2
    SHAPE = 3
    PIGGYBACK_SHAPE = 4

    @classmethod
    def from_urgency(cls, *, motion: float, shape: float) -> "Action":
        """Return the action for two urgencies. An urgency of 1 or more triggers a packet."""
        urgency = max(motion, shape)
        if urgency < _PIGGYBACK_URGENCY:
            return cls.HOLD
        if shape >= _PIGGYBACK_URGENCY:
            return cls.PIGGYBACK_SHAPE if urgency < 1 else cls.SHAPE
        return cls.PIGGYBACK_MOTION if urgency < 1 else cls.MOTION

    @property
    def triggers_packet(self) -> bool:
        return self in (Action.MOTION, Action.SHAPE)

    @property
    def includes_shape(self) -> bool:
        return self >= Action.SHAPE


class Policy(Protocol):
    def decide(self, observations: Sequence[PolicyObservation], /) -> list[Action]:
        """Return one action for each observation."""


class KSacPolicy:
    """The paper's K-SAC agent. It takes each object's most probable action."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def decide(self, observations: Sequence[PolicyObservation]) -> list[Action]:
        outputs = self._engine.run({POLICY_INPUT_NAME: np.array(observations, np.float32)})
        return [Action(index) for index in outputs["logits"].argmax(axis=1).tolist()]


@dataclass(frozen=True)
class ThresholdPolicy:
    """Sends a motion or a shape when its weighted error reduction reaches a threshold."""

    motion: float = 0.07
    outline: float = 0.09
    """The threshold for a shape."""

    def __post_init__(self) -> None:
        _validate_positive_fields(self)

    def decide(self, observations: Sequence[PolicyObservation]) -> list[Action]:
        return [self._select_action(observation) for observation in observations]

    def _select_action(self, observation: PolicyObservation) -> Action:
        # For an error that grows linearly, the optimal threshold scales with 1 / sqrt(importance).
        weight = math.sqrt(observation.importance)
        motion_reduction = observation.error - observation.error_after_motion
        shape_reduction = observation.error_after_motion - observation.error_after_shape
        return Action.from_urgency(
            motion=motion_reduction * weight / self.motion,
            shape=shape_reduction * weight / self.outline,
        )


@dataclass(frozen=True)
class PeriodicPolicy:
    """Sends each object's motion and shape at fixed intervals."""

    motion_s: float = 0.6
    outline_s: float = 1.8
    """The interval for a shape."""

    def __post_init__(self) -> None:
        _validate_positive_fields(self)

    def decide(self, observations: Sequence[PolicyObservation]) -> list[Action]:
        return [self._select_action(observation) for observation in observations]

    def _select_action(self, observation: PolicyObservation) -> Action:
        urgency = observation.motion_age_s / self.motion_s
        is_shape_due = observation.shape_age_s >= self.outline_s
        return Action.from_urgency(motion=urgency, shape=urgency if is_shape_due else 0)


def _validate_positive_fields(policy: object) -> None:
    for name, value in vars(policy).items():
        if not (is_number(value) and value > 0):
            raise InputError(f"a policy's {name} must be above 0, not {value!r}")


def create_policy(policy: str | Policy, loader: EngineLoader) -> Policy:
    """Return the policy with that name, or `policy` itself if it is already a `Policy`."""
    match policy.lower() if isinstance(policy, str) else policy:
        case "k-sac" | "ksac":
            return KSacPolicy(loader.load_engine("policy"))
        case "threshold":
            return ThresholdPolicy()
        case "periodic":
            return PeriodicPolicy()
    if isinstance(policy, str | type) or not hasattr(policy, "decide"):
        raise InputError(f"policy must be k-sac, threshold or periodic, not {policy!r}")
    return policy
