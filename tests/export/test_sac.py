"""K-SAC's reward, replay buffer and learner."""

import numpy as np
import pytest

pytest.importorskip("torch", reason="training needs the train extra")

import gymnasium
import torch

from semcam_export.rl.replay_buffer import ReplayBuffer
from semcam_export.rl.reward import Reward
from semcam_export.rl.sac import LEARNING_RATE, Agent, Learner, SacConfig
from semcam_export.training.trainer import Trainer


class DriftEnv(gymnasium.Env):
    """A reset costs more than any one step's error, so a greedy policy never resets."""

    def reset(self, seed=None):
        self.step_count = 0
        self.error = 0
        return np.zeros((1, 1), np.float32), {"ids": [0]}

    def step(self, action):
        self.step_count += 1
        if action[0]:
            reward = -1.2
            self.error = 0
        else:
            reward = -self.error
            self.error = min(self.error + 0.1, 1)
        info = {"ids": [0], "rewards": {0: reward}, "gone": []}
        return np.full((1, 1), self.error, np.float32), reward, False, self.step_count == 50, info


def test_reward_default_settings_match_paper_equations():
    reward = Reward(free_energy_j=1 / (2 * 500))
    assert reward.compute_action_reward(0.004) == pytest.approx(-np.log(2 * max(0.5, 500 * 0.004)))
    assert reward.compute_action_reward(0.0001) == 0
    assert reward.compute_action_reward(0) == 2
    assert reward.compute_deviation_reward(0.1) == pytest.approx(1 - np.exp(0.2))
    assert reward.compute_deviation_reward(0.2) == pytest.approx(1 - np.exp(1.6))
    assert reward.compute_deviation_reward(0.9) == pytest.approx(1 - np.exp(2))


def test_replay_buffer_over_capacity_samples_only_latest_transitions():
    buffer = ReplayBuffer(capacity=2, state_size=1)
    buffer.add_transition(np.array([10]), action=0, reward=-1, next_state=np.array([20]))
    buffer.add_transition(np.array([20]), action=1, reward=-2, next_state=np.array([30]))
    buffer.add_transition(np.array([30]), action=2, reward=-3, next_state=None)
    batch = buffer.sample_batch(20, np.random.default_rng(0), torch.device("cpu"))
    rows = {tuple(row) for row in torch.column_stack(batch).tolist()}
    assert rows == {(20, 1, -2, 30, 1), (30, 2, -3, 30, 0)}


@pytest.mark.usefixtures("_fake_training_clock")
def test_learner_delayed_reward_learns_optimal_action(tmp_path):
    torch.manual_seed(0)
    agent = Agent(lambda error: 4 * error - 1, state_size=1, action_count=2)
    trainer = Trainer(agent, tmp_path / "checkpoint", learning_rate=3 * LEARNING_RATE)
    learner = Learner(DriftEnv(), trainer, config=SacConfig(transitions_per_step=2, batch_size=128))
    trainer.run(learner.compute_next_loss, 600, lambda *_: None)
    (logits,) = trainer.averaged_model(torch.tensor([[0.0], [0.9]]))
    assert logits.argmax(dim=1).tolist() == [0, 1]
    assert agent.log_temperature.exp().item() != pytest.approx(0.2, abs=0.02)
