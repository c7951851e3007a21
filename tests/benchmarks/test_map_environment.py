"""The paper's transmission of whole maps."""

import numpy as np
import pytest

pytest.importorskip("torch", reason="training needs the train extra")

from gymnasium.utils.env_checker import check_env

from semcam.imaging.masks import compute_change_degree
from semcam.inference.loader import open_bundle
from semcam_bench.paper.map_environment import MapEnv, MapReceiver, sample_episode
from semcam_export.data.map_dataset import downsample_to_map


@pytest.fixture(scope="module")
def maps(street):
    return np.array([downsample_to_map(frame.mask) for frame in street[100:400]])


@pytest.fixture(scope="module")
def predictor():
    return open_bundle().load_engine("map_predictor")


def test_map_env_gymnasium_checker_passes(maps, predictor):
    check_env(MapEnv([maps], predictor, steady=False), skip_render_check=True)


def test_map_receiver_seven_frame_rollout_beats_last_map(maps, predictor):
    rollout_errors = []
    last_map_errors = []
    for start in range(0, 280, 20):
        receiver = MapReceiver(predictor, maps[start], maps[start + 1])
        predicted_maps = [receiver.advance() for _ in range(7)]
        true_map = maps[start + 8]
        rollout_errors.append(compute_change_degree(true_map, predicted_maps[-1]))
        last_map_errors.append(compute_change_degree(true_map, maps[start + 1]))
    assert np.mean(rollout_errors) < 0.8 * np.mean(last_map_errors)


@pytest.mark.parametrize("seed", range(20))
def test_sample_episode_unsteady_drops_frames_in_bursts(seed):
    indices = sample_episode(np.arange(400), np.random.default_rng(seed), steady=False)
    dropped_counts = np.diff(indices) - 1
    assert len(indices) == 152
    assert dropped_counts.sum() == 20
    assert dropped_counts[0] == 0
    assert set(dropped_counts) <= {0, 2, 3, 4}
