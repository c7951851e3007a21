"""The experience replay buffer of an off-policy learner."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from semcam.types import Array


class Transitions(NamedTuple):
    """A batch of transitions. `not_done` is 0 where the episode terminated, and otherwise 1."""

    states: Tensor
    actions: Tensor
    rewards: Tensor
    next_states: Tensor
    not_done: Tensor


class ReplayBuffer:
    """A ring buffer of the latest `capacity` transitions.

    Attributes:
        added_count: The number of transitions ever added, including the overwritten ones.
    """

    def __init__(self, capacity: int, state_size: int) -> None:
        self.added_count = 0
        self._capacity = capacity
        self._state_size = state_size
        # One table needs only one copy to the GPU. Its columns are the action, the reward,
        # not_done, the state and the next state.
        self._rows = np.zeros((capacity, 3 + 2 * state_size), np.float32)

    def add_transition(
        self, state: Array, action: int, reward: float, next_state: Array | None
    ) -> None:
        """Add a transition. `next_state` is None if it terminated the episode."""
        row = self._rows[self.added_count % self._capacity]
        row[:3] = (action, reward, next_state is not None)
        row[3 : -self._state_size] = state
        row[-self._state_size :] = state if next_state is None else next_state
        self.added_count += 1

    def sample_batch(
        self, batch_size: int, rng: np.random.Generator, device: torch.device
    ) -> Transitions:
        """Sample transitions uniformly, with replacement."""
        indices = rng.integers(min(self.added_count, self._capacity), size=batch_size)
        rows = torch.from_numpy(self._rows[indices]).to(device)
        return Transitions(
            states=rows[:, 3 : -self._state_size],
            actions=rows[:, 0],
            rewards=rows[:, 1],
            next_states=rows[:, -self._state_size :],
            not_done=rows[:, 2],
        )

    def get_states(self, max_count: int) -> Array:
        """Return at most `max_count` of the stored states."""
        return self._rows[: min(max_count, self.added_count), 3 : -self._state_size]
