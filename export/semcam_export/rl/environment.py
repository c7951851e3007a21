"""A Gymnasium environment that replays tracked objects to the product's own encoder."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from semcam.channel import Drift, Radio
from semcam.encoder.config import EncoderConfig, EncoderEngines
from semcam.encoder.encoder import Encoder
from semcam.encoder.plan import EncodeResult, TransmitPlan
from semcam.encoder.policy import Action, PolicyObservation, ThresholdPolicy
from semcam.imaging.transforms import compute_downscaled_size
from semcam.link.profiles import LinkProfile
from semcam.perception.pipeline import Observation
from semcam.types import Array
from semcam.wire.records import Motion, ShapeUpdate
from semcam_export.data.track_dataset import Clip, TrackedFrame
from semcam_export.rl.reward import Reward

MAX_OBJECTS = 32
"""The most objects that decide in one transmit slot. Any others follow the threshold policy."""
_RADIO = Radio()
# Eq. 14's logarithm makes a deep fade look cheap, and Eq. 19's step makes the policy a threshold.
_REWARD = Reward(
    _RADIO.radiated_j(30), hold_reward=1, steepness=1, deviation_offset=0, energy_exponent=1
)
_BLANK_IMAGE = np.full((240, 320, 3), 128, np.uint8)
_MAX_FRAME_PIXELS = 2000  # A small frame's background needs few packets.


@dataclass(frozen=True)
class EnvironmentConfig:
    """The distribution of episodes, and the weights of the reward."""

    episode_s: float = 25
    rate_limit_probability: float = 0.15
    bitrate_range: tuple[float, float] = (300, 2000)
    log_fidelity_mean: float = 0.4
    log_fidelity_std: float = 1
    fading_probability: float = 0.5
    fading_std_range_db: tuple[float, float] = (2, 8)
    fading_time_constant_range_s: tuple[float, float] = (0.5, 2.5)
    packet_overhead_bits: float = 60
    """A packet's header, with an allowance for the link's overhead and the radio's wake-up."""
    deviation_weight: float = 16
    min_gain_db: float = -10
    """Deeper fades would only add variance to the reward."""


_CONFIG = EnvironmentConfig()


class TransmitEnv(gymnasium.Env[Array, Array]):
    """A step is one transmit slot, with a `PolicyObservation` and an `Action` per object.

    Each episode samples a clip, a fidelity, an optional rate limit and a channel model.
    Images are blank, because the policy decides on neither appearance nor background.
    """

    def __init__(
        self, clips: Sequence[Clip], weights: Sequence[float], engines: EncoderEngines
    ) -> None:
        self._clips = clips
        self._probabilities = np.divide(weights, sum(weights))
        self._engines = engines
        shape = MAX_OBJECTS, len(PolicyObservation._fields)
        self.observation_space = spaces.Box(-1e6, 1e6, shape, np.float32)
        self.action_space = spaces.MultiDiscrete([len(Action)] * MAX_OBJECTS)
        self._encoder = self._create_encoder(LinkProfile(), fidelity=1)
        self._plans: Iterator[TransmitPlan] = iter(())
        self._plan: TransmitPlan | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        frames = self._sample_frames(rng)
        is_rate_limited = rng.random() < _CONFIG.rate_limit_probability
        link = LinkProfile(bitrate=rng.uniform(*_CONFIG.bitrate_range) if is_rate_limited else None)
        fidelity = math.exp(rng.normal(_CONFIG.log_fidelity_mean, _CONFIG.log_fidelity_std))
        self._encoder = self._create_encoder(link, fidelity=min(max(fidelity, 0.1), 10))
        std_db = rng.uniform(*_CONFIG.fading_std_range_db)
        has_fading = rng.random() < _CONFIG.fading_probability
        drift = Drift(
            std_db if has_fading else 0.0, rng.uniform(*_CONFIG.fading_time_constant_range_s)
        )
        gains_db = drift.gains_db(rng, [frame.timestamp_s for frame in frames])
        self._plans = self._replay_frames(frames, gains_db)
        self._plan = next(self._plans, None)
        observations = self._get_observations()
        return _to_array(observations), {"ids": list(observations)[:MAX_OBJECTS]}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        observations = self._get_observations()
        actions = [Action(index) for index in action.tolist()[: len(observations)]]
        actions += ThresholdPolicy().decide(list(observations.values())[MAX_OBJECTS:])
        result = self._encoder.commit(self._plan, actions) if self._plan else EncodeResult(())
        self._plan = next(self._plans, None)
        next_observations = self._get_observations()
        rewards = _compute_rewards(observations, next_observations, result)
        is_truncated = self._plan is None
        gone_ids = [object_id for object_id in observations if object_id not in next_observations]
        info = {
            "ids": list(next_observations)[:MAX_OBJECTS],
            "rewards": rewards,
            "gone": [] if is_truncated else gone_ids,
        }
        return _to_array(next_observations), sum(rewards.values()), False, is_truncated, info

    def _create_encoder(self, link: LinkProfile, fidelity: float) -> Encoder:
        config = EncoderConfig(
            link=link, policy=ThresholdPolicy(), engines=self._engines, fidelity=fidelity
        )
        return Encoder(config, random.Random(0))

    def _sample_frames(self, rng: np.random.Generator) -> list[TrackedFrame]:
        clip = self._clips[rng.choice(len(self._clips), p=self._probabilities)]
        first_s = clip[0].timestamp_s
        start_s = rng.uniform(first_s, max(clip[-1].timestamp_s - _CONFIG.episode_s, first_s))
        return [frame for frame in clip if 0 <= frame.timestamp_s - start_s < _CONFIG.episode_s]

    def _replay_frames(
        self, frames: list[TrackedFrame], gains_db: Iterator[float]
    ) -> Iterator[TransmitPlan]:
        """Yield each plan that needs the policy, for the caller to commit, and commit the rest."""
        encoder = self._encoder
        previous_s = frames[0].timestamp_s if frames else 0
        for (timestamp_s, size, tracks), gain_db in zip(frames, gains_db, strict=True):
            encoder.advance(timestamp_s - previous_s)
            previous_s = timestamp_s
            encoder.report_snr(gain_db)
            encoder.observe(
                Observation(
                    frame_size=compute_downscaled_size(size, _MAX_FRAME_PIXELS),
                    view=0,
                    get_image=lambda: _BLANK_IMAGE,
                    background=_BLANK_IMAGE,
                    tracks=tracks,
                )
            )
            plan = encoder.plan(timestamp_s)
            if plan.observations:
                yield plan
            else:
                encoder.commit(plan, [])

    def _get_observations(self) -> dict[int, PolicyObservation]:
        """Return the observations of the current plan, by object ID."""
        if self._plan is None:
            return {}
        return dict(zip(self._plan.object_ids, self._plan.observations, strict=True))


def _compute_rewards(
    observations: dict[int, PolicyObservation],
    next_observations: dict[int, PolicyObservation],
    result: EncodeResult,
) -> dict[int, float]:
    """Return each object's reward for its transmit energy and its removable error."""
    motion_bits = result.count_object_bits(Motion)
    shape_bits = result.count_object_bits(ShapeUpdate)
    # The objects that caused a packet split its overhead.
    triggering_ids = motion_bits.keys() & result.triggering_ids
    rewards = {}
    for object_id, observation in observations.items():
        bits = motion_bits.get(object_id, 0.0) + shape_bits.get(object_id, 0.0)
        if object_id in triggering_ids:
            bits += _CONFIG.packet_overhead_bits / len(triggering_ids)
        if object_id in shape_bits:
            remaining_error = observation.error_after_shape
        elif object_id in motion_bits:
            remaining_error = observation.error_after_motion
        else:
            remaining_error = observation.error
        deviations = [remaining_error - observation.error_after_shape]
        if next_observation := next_observations.get(object_id):
            deviations.append(next_observation.error - next_observation.error_after_shape)
        deviation_reward = np.mean(
            [_REWARD.compute_deviation_reward(max(deviation, 0)) for deviation in deviations]
        )
        energy_j = _RADIO.radiated_j(bits, max(observation.gain_db, _CONFIG.min_gain_db))
        weight = _CONFIG.deviation_weight * observation.importance
        reward = _REWARD.compute_action_reward(energy_j) + weight * float(deviation_reward)
        # The normalization keeps the largest objects from dominating the loss.
        rewards[object_id] = reward / math.sqrt(0.5 + observation.importance)
    return rewards


def _to_array(observations: dict[int, PolicyObservation]) -> Array:
    """Return the first `MAX_OBJECTS` observations as rows, padded with zeros."""
    rows = np.zeros((MAX_OBJECTS, len(PolicyObservation._fields)), np.float32)
    for row, observation in zip(rows, observations.values(), strict=False):
        row[:] = observation
    return rows
