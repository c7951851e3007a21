"""The measurements behind the paper's figures 4, 6, 7 and 10."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from semcam.imaging.masks import compute_change_degree
from semcam.imaging.transforms import resize
from semcam.inference.base import Engine
from semcam.types import Array
from semcam_bench.baselines.video_codecs import encode_images
from semcam_bench.paper.map_environment import (
    MIN_SEQUENCE_FRAMES,
    RADIO,
    STATE_SIZE,
    MapEnv,
    MapPolicy,
    compute_jpeg_size,
    predict_maps,
    run_episode,
    sample_episode,
    to_uint8,
)
from semcam_export.data.augmentation.weather import WEATHER_AUGMENTATIONS
from semcam_export.models.layers import soft_clip
from semcam_export.models.map_predictor import MAP_SIZE, PREDICTION_HORIZON
from semcam_export.rl.sac import LEARNING_RATE, Agent, Learner, SacConfig
from semcam_export.training.trainer import Trainer

INTERVALS = (1, 4, 7)
"""The frame intervals between the two maps from which the predictor is tested."""
PERIODS = (4, 5, 6)
"""The periods of the baseline policies, in frames."""
SCENARIOS = {"steady": True, "unsteady": False}
"""The value of `MapEnv`'s `steady` parameter, by scenario name."""

_PREDICTION_STRIDE = 5
# A typical value of each state component.
_STATE_SCALE = (4, 4, *[0.2] * (PREDICTION_HORIZON + 1), 1)

Table = dict[str, dict[str, float]]


def compute_prediction_errors(maps: Array, predictor: Engine) -> dict[str, list[float]]:
    """Return the mean change degree at each of the five predicted frames, by input interval."""
    indices = range(max(INTERVALS), len(maps) - PREDICTION_HORIZON, _PREDICTION_STRIDE)

    def compute_mean_errors(predictions: list[Array]) -> list[float]:
        errors = [
            [
                compute_change_degree(predicted[step], maps[index + 1 + step])
                for step in range(PREDICTION_HORIZON)
            ]
            for index, predicted in zip(indices, predictions, strict=True)
        ]
        return list(np.mean(errors, axis=0).tolist())

    results = {}
    for interval in INTERVALS:
        results[f"interval {interval}"] = compute_mean_errors(
            [
                predict_maps(predictor, maps[index - interval], maps[index], interval)
                for index in indices
            ]
        )
    results["last map held"] = compute_mean_errors(
        [maps[[index] * PREDICTION_HORIZON] for index in indices]
    )
    return results


def train_agent(environment: MapEnv, duration_s: float, seed: int) -> tuple[MapPolicy, list[float]]:
    """Return a K-SAC policy, and the mean reward of each training episode."""
    torch.manual_seed(seed)

    def normalize_state(state: torch.Tensor) -> torch.Tensor:
        return soft_clip(state / state.new_tensor(_STATE_SCALE))

    agent = Agent(normalize_state, STATE_SIZE, action_count=2, initial_temperature=3)
    with tempfile.TemporaryDirectory() as directory:
        trainer = Trainer(agent, Path(directory) / "checkpoint", LEARNING_RATE)
        learner = Learner(environment, trainer, seed, SacConfig(transitions_per_step=12))
        trainer.run(learner.compute_next_loss, duration_s, lambda *_: None)

    def should_send(state: Array) -> bool:
        return bool(trainer.averaged_model(torch.from_numpy(state))[0].argmax())

    return should_send, learner.episode_mean_rewards


def compare_policies(
    policies: Mapping[str, MapPolicy],
    sequences: Sequence[Array],
    steady: bool,
    predictor: Engine,
    episode_count: int,
) -> Table:
    """Run every policy on the same random episodes, and return its means a frame."""
    rng = np.random.default_rng(0)
    usable = [maps for maps in sequences if len(maps) >= MIN_SEQUENCE_FRAMES]
    indices = rng.integers(len(usable), size=episode_count)
    episodes = [sample_episode(usable[index], rng, steady) for index in indices]
    table = {}
    for name, policy in policies.items():
        steps = [step for maps in episodes for step in run_episode(policy, maps, predictor)]
        table[name] = {
            "reward": float(np.mean([step.reward for step in steps])),
            "sampled share": float(np.mean([step.was_sent for step in steps])),
            "deviation": float(np.mean([step.deviation for step in steps])),
        }
    return table


def compute_radiated_energies_j(
    images: Iterable[Array], maps: Array, policy: MapPolicy, predictor: Engine
) -> Table:
    """Return the modelled radiated energy of a whole scene, by codec and by content.

    `maps` is the ground truth, so the weather filters do not affect it.
    """
    rng = np.random.default_rng(0)
    # The receiver is initialized with the first two maps.
    is_sent = [True, True] + [step.was_sent for step in run_episode(policy, maps, predictor)]
    streams: dict[str, list[Array]] = defaultdict(list)
    for image in images:
        streams["frames, clear"].append(resize(image, MAP_SIZE))
        for name, apply_weather in WEATHER_AUGMENTATIONS.items():
            streams[f"frames, {name}"].append(resize(apply_weather(image, rng), MAP_SIZE))
    streams["all maps"] = list(maps)
    streams["sampled maps"] = list(maps[is_sent])
    size_functions = {"JPEG": _compute_jpeg_stream_size, "H.264": _compute_h264_stream_size}
    return {
        codec: {name: RADIO.radiated_j(8 * compute_size(data)) for name, data in streams.items()}
        for codec, compute_size in size_functions.items()
    }


def _compute_jpeg_stream_size(images: list[Array]) -> int:
    return sum(map(compute_jpeg_size, images))


def _compute_h264_stream_size(images: list[Array]) -> int:
    """Return the size in bytes at x264's default quality and keyframe interval, with low delay."""
    packets = encode_images(
        map(to_uint8, images), "libx264", {"tune": "zerolatency"}, fps=24, keyframe_interval=250
    )
    return sum(len(payload) for _, payload in packets)
