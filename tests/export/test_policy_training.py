"""The transmit policy's environment, and the training of the policy and the predictors."""

import functools

import numpy as np
import pytest

pytest.importorskip("torch", reason="training needs the train extra")

from gymnasium.utils.env_checker import check_env

from semcam import Sensor
from semcam.encoder.config import EncoderEngines
from semcam.encoder.policy import Action
from semcam.inference.bundle import Bundle
from semcam.inference.loader import open_bundle
from semcam_export.data.map_dataset import MapDatasetConfig
from semcam_export.data.track_dataset import create_synthetic_clips
from semcam_export.rl.environment import MAX_OBJECTS, TransmitEnv
from semcam_export.training.map_predictor import train_map_predictor
from semcam_export.training.policy import train_policy
from semcam_export.training.predictor import train_predictor
from semcam_export.training.training_run import TrainingRun
from support.streams import compute_mask_error, encode_frames, save_video


def create_environment(seed, clip_count):
    clips = create_synthetic_clips(np.random.default_rng(seed), clip_count)
    return TransmitEnv(clips, [1] * clip_count, EncoderEngines.load(open_bundle()))


def compute_total_reward(environment, choose_actions):
    total_reward = 0
    for seed in range(4):
        states, _ = environment.reset(seed=seed)
        truncated = False
        while not truncated:
            states, reward, _, truncated, _ = environment.step(choose_actions(states))
            total_reward += reward
    return total_reward


def test_transmit_env_gymnasium_checker_passes():
    check_env(create_environment(seed=0, clip_count=2), skip_render_check=True)


def test_policy_shipped_weights_beat_fixed_actions():
    environment = create_environment(seed=5, clip_count=3)
    engine = open_bundle().load_engine("policy")
    policy_reward = compute_total_reward(
        environment, lambda states: engine.run({"situations": states})["logits"].argmax(axis=1)
    )
    for action in (Action.HOLD, Action.MOTION):
        actions = np.full(MAX_OBJECTS, action)
        assert policy_reward > compute_total_reward(environment, lambda _, fixed=actions: fixed)


@pytest.mark.slow
@pytest.mark.usefixtures("_fake_training_clock")
@pytest.mark.parametrize(
    ("train", "model_names", "score_sign"),
    [
        (train_predictor, ["aim", "predictor"], -1),
        (train_policy, ["policy"], 1),
        (
            functools.partial(train_map_predictor, dataset_config=MapDatasetConfig(scene_count=3)),
            ["map_predictor"],
            -1,
        ),
    ],
    ids=["trajectory", "transmit", "map"],
)
def test_train_model_short_run_keeps_better_model(tmp_path, street, train, model_names, score_sign):
    video = save_video(tmp_path / "clip.mp4", street[:200])
    output_directory = tmp_path / "out"
    result = train(TrainingRun([video], Bundle(), output_directory, 2, lambda *_: None))
    assert np.isfinite([result.new_score, result.previous_score]).all()
    is_improved = score_sign * result.new_score > score_sign * result.previous_score
    assert result.is_new_model_kept == is_improved
    for name in model_names:
        assert (Bundle(output_directory).get_model(name) != Bundle().get_model(name)) == is_improved
    assert not list(output_directory.glob("*checkpoint*"))
    stream = encode_frames(street, Sensor(models=output_directory))
    assert compute_mask_error(street[100::10], stream) < 0.15
