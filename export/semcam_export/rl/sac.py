"""Discrete soft actor-critic (Eq. 21-24), with one shared policy and one action for each object.

An environment's observation has a row for each object. Its `info` has `ids`, the object IDs of the
rows in use. After a step it also has `rewards`, by ID, and `gone`, the IDs whose episode has
terminated.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from semcam.types import Array
from semcam_export.models.layers import build_mlp
from semcam_export.rl.replay_buffer import ReplayBuffer, Transitions
from semcam_export.training.trainer import Trainer

LEARNING_RATE = 2e-3
_HIDDEN_SIZE = 96
_CRITIC_COUNT = 2
_STATE_VALUE_SCALE = 4


@dataclass(frozen=True)
class SacConfig:
    """The learner's hyperparameters.

    Attributes:
        target_entropy_nats: Must be below ln 2, the maximum entropy of two actions.
        transitions_per_step: The transitions to collect for each gradient step.
        warm_up_transitions: The transitions to collect before the first gradient step.
        random_action_probability: Keeps the critics accurate for actions that the actor avoids.
    """

    discount: float = 0.7
    target_entropy_nats: float = 0.35
    huber_delta: float = 10.0
    batch_size: int = 1024
    replay_capacity: int = 500_000
    transitions_per_step: int = 64
    warm_up_transitions: int = 2000
    random_action_probability: float = 0.05


class Agent(nn.Module):
    """An actor, twin critics and an entropy temperature. The ONNX export has only the actor.

    Args:
        compute_features: Maps a batch of states to the inputs of the actor and the critics.
        initial_temperature: If this is far below the differences between rewards, the actor
            collapses to one action and stops learning.
    """

    def __init__(
        self,
        compute_features: Callable[[Tensor], Tensor],
        state_size: int,
        action_count: int,
        initial_temperature: float = 0.2,
    ) -> None:
        super().__init__()
        self.compute_features = compute_features
        feature_count = compute_features(torch.ones(1, state_size)).shape[1]
        self.actor = build_mlp(feature_count, _HIDDEN_SIZE, _HIDDEN_SIZE, action_count)
        self.critics = nn.ModuleList(
            build_mlp(feature_count, _HIDDEN_SIZE, _HIDDEN_SIZE, 1 + action_count)
            for _ in range(_CRITIC_COUNT)
        )
        self.log_temperature = nn.Parameter(torch.tensor(math.log(initial_temperature)))

    def forward(self, situations: Tensor) -> tuple[Tensor]:
        """Return the action logits of a batch of states. `situations` is the ONNX input name."""
        return (self.actor(self.compute_features(situations)),)

    def compute_q_values(self, features: Tensor) -> Tensor:
        """Return the soft Q values, with shape (critic, batch, action)."""
        # The critics are dueling networks, because values vary far more by state than by action.
        outputs = torch.stack([critic(features) for critic in self.critics])
        state_values = _STATE_VALUE_SCALE * outputs[..., :1]
        advantages = outputs[..., 1:]
        return state_values + advantages


def compute_sac_loss(
    agent: Agent, target_agent: Agent, batch: Transitions, config: SacConfig
) -> Tensor:
    """Return the sum of the critic (Eq. 22), actor (Eq. 23) and temperature (Eq. 24) losses.

    Each has a gradient only for its own parameters, so one optimizer step serves all three.
    """
    temperature = agent.log_temperature.detach().exp()
    features = agent.compute_features(batch.states)

    targets = _compute_q_targets(agent, target_agent, batch, config.discount)
    q_values = agent.compute_q_values(features)
    chosen_q_values = q_values[:, torch.arange(len(targets)), batch.actions.long()]
    critic_loss = functional.huber_loss(
        chosen_q_values, targets.expand_as(chosen_q_values), delta=config.huber_delta
    )

    log_probabilities = agent.actor(features).log_softmax(dim=-1)
    probabilities = log_probabilities.exp()
    min_q_values = q_values.detach().amin(dim=0)
    advantages = min_q_values - min_q_values.amax(dim=-1, keepdim=True)
    action_costs = temperature * log_probabilities - advantages
    actor_loss = (probabilities * action_costs).sum(dim=-1).mean()

    entropy = -(probabilities * log_probabilities).sum(dim=-1).mean().detach()
    # This is 0 with a gradient of 1, so the term does not shift the reported loss.
    centered_log_temperature = agent.log_temperature - agent.log_temperature.detach()
    temperature_loss = centered_log_temperature * (entropy - config.target_entropy_nats)

    return torch.stack([critic_loss, actor_loss, temperature_loss]).sum()


@torch.no_grad()
def _compute_q_targets(
    agent: Agent, target_agent: Agent, batch: Transitions, discount: float
) -> Tensor:
    """Return the soft Bellman backup of each transition."""
    features = agent.compute_features(batch.next_states)
    log_probabilities = agent.actor(features).log_softmax(dim=-1)
    min_q_values = target_agent.compute_q_values(features).amin(dim=0)
    soft_q_values = min_q_values - agent.log_temperature.exp() * log_probabilities
    next_values: Tensor = (log_probabilities.exp() * soft_q_values).sum(dim=-1)
    return batch.rewards + discount * batch.not_done * next_values


class Learner:
    """Collects transitions with the current actor, and computes losses on replayed ones.

    The trainer's averaged model is the target network.

    Attributes:
        episode_mean_rewards: The mean reward of a transition in each finished episode.
    """

    def __init__(
        self,
        env: gymnasium.Env[Array, Array],
        trainer: Trainer[Agent],
        seed: int = 0,
        config: SacConfig | None = None,
    ) -> None:
        self.episode_mean_rewards: list[float] = []
        self._env = env
        self._trainer = trainer
        self._config = config or SacConfig()
        self._device = trainer.model.log_temperature.device
        self._rng = np.random.default_rng([seed, trainer.step_count])
        self._states, info = env.reset(seed=int(self._rng.integers(2**31)))
        self._object_ids: list[int] = info["ids"]
        self._replay_buffer = ReplayBuffer(
            capacity=self._config.replay_capacity, state_size=self._states.shape[1]
        )
        self._required_transition_count = 0
        self._episode_rewards: list[float] = []

    @property
    def transition_count(self) -> int:
        """The number of transitions collected so far."""
        return self._replay_buffer.added_count

    def compute_next_loss(self) -> Tensor:
        """Collect the transitions of one gradient step, and return the loss of a random batch."""
        config = self._config
        self._required_transition_count = max(
            self._required_transition_count + config.transitions_per_step,
            config.warm_up_transitions,
        )
        while self.transition_count < self._required_transition_count:
            self._step_environment()
        batch = self._replay_buffer.sample_batch(config.batch_size, self._rng, self._device)
        return compute_sac_loss(self._trainer.model, self._trainer.averaged_model, batch, config)

    def get_observations(self, max_count: int) -> Array:
        """Return at most `max_count` collected states."""
        return self._replay_buffer.get_states(max_count)

    def _step_environment(self) -> None:
        actions = self._sample_actions()
        next_states, _, terminated, truncated, info = self._env.step(actions)
        next_states_by_id = dict(zip(info["ids"], next_states, strict=False))
        for object_id, state, action in zip(self._object_ids, self._states, actions, strict=False):
            next_state = next_states_by_id.get(object_id)
            if next_state is None and object_id not in info["gone"]:
                continue  # The episode was truncated, so there is no state to bootstrap from.
            reward = info["rewards"][object_id]
            self._replay_buffer.add_transition(state, action, reward, next_state)
            self._episode_rewards.append(reward)
        if terminated or truncated:
            self.episode_mean_rewards.append(float(np.mean(self._episode_rewards or [0])))
            self._episode_rewards = []
            next_states, info = self._env.reset()
        self._states = next_states
        self._object_ids = info["ids"]

    def _sample_actions(self) -> Array:
        """Sample from the actor by the Gumbel-max trick, with epsilon-uniform exploration."""
        with torch.inference_mode():
            (logits,) = self._trainer.model(torch.from_numpy(self._states).to(self._device))
        row_count, action_count = logits.shape
        actor_actions = (logits.cpu().numpy() + self._rng.gumbel(size=logits.shape)).argmax(axis=1)
        random_actions = self._rng.integers(action_count, size=row_count)
        is_random = self._rng.random(row_count) < self._config.random_action_probability
        return np.asarray(np.where(is_random, random_actions, actor_actions))
