"""Trains the K-SAC transmit policy on footage and synthetic traffic."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from semcam.encoder.config import EncoderEngines
from semcam.encoder.objects import distortion
from semcam.encoder.policy import POLICY_INPUT_NAME, Action, PolicyObservation
from semcam.imaging.masks import compute_change_degrees
from semcam.inference.base import Engine
from semcam.inference.loader import open_bundle
from semcam_export.data.track_dataset import build_track_datasets
from semcam_export.deployment.bundle_writer import save_model
from semcam_export.deployment.onnx_export import DYNAMIC_BATCH_AXIS, export_onnx
from semcam_export.models.layers import soft_clip
from semcam_export.rl.environment import TransmitEnv
from semcam_export.rl.sac import LEARNING_RATE, Agent, Learner
from semcam_export.training.model_selection import Metric, TrainingResult, save_if_better
from semcam_export.training.training_run import TrainingRun

_NOMINAL_OBSERVATION = PolicyObservation(
    motion_age_s=1,
    shape_bits=60,
    change_degree=0.5,
    previous_change_degree=0.5,
    oldest_change_degree=0.5,
    gain_db=5,
    error=0.15,
    error_after_motion=0.15,
    error_after_shape=0.15,
    previous_error=0.15,
    fill_ratio=1,
    importance=4,
    shape_age_s=2,
    shape_drift=0.08,
    age_s=3,
    time_to_refresh_s=1,
    time_to_exit_s=3,
    normalized_speed=1.5,
    velocity_error=0.3,
    aspect_ratio=2,
    packet_scheduled=1,
    object_count=5,
)
"""The typical magnitude of each input, which normalizes it."""
_EPISODES_PER_VALIDATION_CLIP = 2


class ChangeDetection(nn.Module):
    """Eq. 12 for pairs of maps (batch, 2, pixels). It has no parameters."""

    def forward(self, maps: Tensor) -> tuple[Tensor]:
        return (compute_change_degrees(maps[:, 0], maps[:, 1]),)


def compute_policy_features(observations: Tensor) -> Tensor:
    """Normalize the inputs, and add each update's error reduction, weighted by importance."""
    columns = PolicyObservation._make(observations.split(1, dim=1))
    reductions = 12 * torch.cat(
        [
            torch.as_tensor(columns.error - columns.error_after_motion),
            torch.as_tensor(columns.error_after_motion - columns.error_after_shape),
            torch.as_tensor(columns.error - columns.previous_error),
        ],
        dim=1,
    )
    log_importance = torch.as_tensor(columns.importance).clamp(min=1e-3).log()
    log_utility = log_importance + columns.gain_db * math.log(10) / 10
    weighted = [reductions * (log / 2).exp() for log in (log_importance, log_utility)]
    normalized = observations / observations.new_tensor(_NOMINAL_OBSERVATION)
    features = [normalized, reductions, *weighted, log_importance, log_utility]
    return soft_clip(torch.cat(features, dim=1))


def train_policy(run: TrainingRun) -> TrainingResult:
    """Train the policy, and keep it if its reward on held-out tracks is higher."""
    training, validation = build_track_datasets(run)
    # The policy is trained for the predictor that it ships with, which may be a new one.
    engines = EncoderEngines.load(open_bundle(run.open_output_bundle() or run.base_bundle))
    trainer = run.create_trainer(
        "policy",
        lambda: Agent(compute_policy_features, len(_NOMINAL_OBSERVATION), len(Action)),
        LEARNING_RATE,
    )
    learner = Learner(TransmitEnv(*training, engines), trainer, run.seed)
    trainer.run(learner.compute_next_loss, run.duration_s, run.report_progress)
    learner.compute_next_loss()  # A run that resumed at its end has an empty replay buffer.
    inputs = {POLICY_INPUT_NAME: learner.get_observations(256)}
    exported = export_onnx(trainer.averaged_model, inputs, ["logits"], DYNAMIC_BATCH_AXIS)

    validation_env = TransmitEnv(*validation, engines)
    episode_count = _EPISODES_PER_VALIDATION_CLIP * len(validation.clips)
    metric = Metric(
        name="episode reward",
        compute=lambda get_engine: evaluate_policy(
            get_engine("policy"), validation_env, episode_count
        ),
        higher_is_better=True,
    )
    result = save_if_better(
        run, {"policy": exported}, metric, learner.transition_count, ["virtual traffic"]
    )
    if result.is_new_model_kept:
        _save_change_detection(run)
    return result


def evaluate_policy(engine: Engine, env: TransmitEnv, episode_count: int) -> float:
    """Return the greedy policy's mean total reward over seeded episodes."""
    total_reward = 0.0
    for seed in range(episode_count):
        observation, _ = env.reset(seed=seed)
        truncated = False
        while not truncated:
            actions = engine.run({POLICY_INPUT_NAME: observation})["logits"].argmax(axis=1)
            observation, reward, _, truncated, _ = env.step(actions)
            total_reward += reward
    return total_reward / episode_count


def _save_change_detection(run: TrainingRun) -> None:
    maps = np.random.default_rng(0).integers(0, 2, (8, 2, distortion.SIDE**2)).astype(np.float32)
    exported = export_onnx(ChangeDetection(), {"maps": maps}, ["degree"], DYNAMIC_BATCH_AXIS)
    save_model(
        run.output_directory,
        "change",
        exported,
        trained_on=[],
        examples_seen=0,
        base_bundle=run.base_bundle,
    )
