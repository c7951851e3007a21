"""The paper's transmission of whole maps: its receiver (section IV-A) and environment (V-B)."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import gymnasium
import numpy as np
from gymnasium import spaces

from semcam.channel import Radio
from semcam.imaging.masks import compute_change_degree
from semcam.inference.base import Engine
from semcam.types import Array
from semcam_export.models.map_predictor import MAP_SIZE, PREDICTION_HORIZON
from semcam_export.rl.reward import Reward

RADIO = Radio()
STATE_SIZE = PREDICTION_HORIZON + 4
"""The state is the interval, the map's JPEG size, six change degrees and the channel gain."""
_EPISODE_FRAMES = 150
_INITIAL_FRAMES = 2
_DROPPED_FRAMES = 20
MIN_SEQUENCE_FRAMES = _EPISODE_FRAMES + _DROPPED_FRAMES + _INITIAL_FRAMES
_MEAN_GAIN = 1  # Constant, because the camera is fixed.

MapPolicy = Callable[[Array], bool]
"""Returns whether to send the current map, given the environment's state."""


def to_uint8(image: Array) -> Array:
    """Convert a boolean map to 0 and 255. Return any other image unchanged."""
    return image * np.uint8(255) if image.dtype == bool else image


def compute_jpeg_size(image: Array) -> int:
    """Return the size in bytes of an image or boolean map at OpenCV's default JPEG quality."""
    return len(cv2.imencode(".jpg", to_uint8(image))[1])


_EMPTY_MAP_BYTES = compute_jpeg_size(np.zeros(MAP_SIZE[::-1], bool))
_REWARD = Reward(free_energy_j=RADIO.radiated_j(8 * _EMPTY_MAP_BYTES))


def predict_maps(predictor: Engine, earlier: Array, latest: Array, interval: int) -> Array:
    """Return the five maps after `latest`, which is `interval` frames after `earlier`."""
    inputs = {
        "maps": np.array([[earlier, latest]], np.float32),
        "interval": np.array([interval], np.float32),
    }
    return np.asarray(predictor.run(inputs)["chances"][0] > 0.5)


class MapReceiver:
    """Starts from two consecutive maps, and predicts autoregressively until another arrives.

    Attributes:
        last_received: The most recent map that was sent.
        interval: The number of frames since `last_received`.
    """

    def __init__(self, predictor: Engine, first: Array, second: Array) -> None:
        self._predictor = predictor
        self._predictor_inputs = (first, second, 1)
        self._predictions: deque[Array] = deque()
        self.last_received = second
        self.interval = 0

    def receive(self, true_map: Array) -> None:
        """Accept the map of the frame that `advance` last predicted."""
        self._predictor_inputs = (self.last_received, true_map, self.interval)
        self._predictions.clear()
        self.last_received = true_map
        self.interval = 0

    def advance(self) -> Array:
        """Return the predicted map of the next frame."""
        if not self._predictions:
            self._predictions.extend(predict_maps(self._predictor, *self._predictor_inputs))
            self._predictor_inputs = (self._predictions[-2], self._predictions[-1], 1)
        self.interval += 1
        return self._predictions.popleft()


def sample_episode(maps: Array, rng: np.random.Generator, steady: bool) -> Array:
    """Return a random run of `maps`. Unless `steady`, it drops 20 frames in groups of 2 to 4."""
    start = rng.integers(len(maps) - MIN_SEQUENCE_FRAMES + 1)
    strides = np.ones(_INITIAL_FRAMES + _EPISODE_FRAMES, int)
    remaining = 0 if steady else _DROPPED_FRAMES
    for index in rng.permutation(_EPISODE_FRAMES) + _INITIAL_FRAMES:
        # The upper bound leaves at least 2 frames for the last group.
        dropped = remaining if remaining <= 4 else int(rng.integers(2, min(remaining - 2, 4) + 1))
        strides[index] += dropped
        remaining -= dropped
    return np.asarray(maps[start - 1 + strides.cumsum()])


class StepResult(NamedTuple):
    """The outcome of one frame. `deviation` is the change degree of `receiver_map`."""

    reward: float
    was_sent: bool
    deviation: float
    receiver_map: Array


class MapEnv(gymnasium.Env[Array, Array]):
    """The paper's Algorithm 1. As in the paper, the agent does not observe the receiver's error.

    To `semcam_export.rl.sac.Learner`, the whole map is one object with ID 0. `reset` accepts the
    option `maps`, which replaces the random episode.
    """

    def __init__(self, sequences: Sequence[Array], predictor: Engine, steady: bool) -> None:
        self._sequences = [maps for maps in sequences if len(maps) >= MIN_SEQUENCE_FRAMES]
        self._predictor = predictor
        self._steady = steady
        self.observation_space = spaces.Box(0, 1e6, (1, STATE_SIZE), np.float32)
        self.action_space = spaces.MultiDiscrete([2])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        if options and "maps" in options:
            self._maps = options["maps"]
        else:
            sequence = self._sequences[self.np_random.integers(len(self._sequences))]
            self._maps = sample_episode(sequence, self.np_random, self._steady)
        self._receiver = MapReceiver(self._predictor, self._maps[0], self._maps[1])
        self._frame_index = 1
        self._change_degrees = deque(
            [0.0] * (PREDICTION_HORIZON + 1), maxlen=PREDICTION_HORIZON + 1
        )
        return self._advance_frame(), {"ids": [0]}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        true_map = self._maps[self._frame_index]
        was_sent = bool(action[0])
        if was_sent:
            self._receiver.receive(true_map)
            receiver_map = true_map
            energy_j = RADIO.radiated_j(8 * self._jpeg_bytes)
            deviation = 0.0
        else:
            receiver_map = self._predicted_map
            energy_j = 0.0
            deviation = compute_change_degree(true_map, receiver_map)
        action_reward = _REWARD.compute_action_reward(energy_j)
        reward = action_reward + _REWARD.compute_deviation_reward(deviation)  # Eq. 13
        truncated = self._frame_index == len(self._maps) - 1
        info = {
            "ids": [] if truncated else [0],
            "rewards": {0: reward},
            "gone": [],
            "result": StepResult(reward, was_sent, deviation, receiver_map),
        }
        state = np.zeros((1, STATE_SIZE), np.float32) if truncated else self._advance_frame()
        return state, reward, False, truncated, info

    def _advance_frame(self) -> Array:
        """Move to the next frame, and return its state."""
        self._frame_index += 1
        true_map = self._maps[self._frame_index]
        self._predicted_map = self._receiver.advance()
        self._jpeg_bytes = compute_jpeg_size(true_map)
        self._change_degrees.appendleft(
            compute_change_degree(true_map, self._receiver.last_received)
        )
        relative_size = self._jpeg_bytes / _EMPTY_MAP_BYTES
        state = [self._receiver.interval, relative_size, *self._change_degrees, _MEAN_GAIN]
        return np.array([state], np.float32)


def create_periodic_policy(period: int) -> MapPolicy:
    """Return a policy that sends one map every `period` frames."""
    return lambda state: bool(state[0, 0] >= period)


def run_episode(policy: MapPolicy, maps: Array, predictor: Engine) -> Iterator[StepResult]:
    """Yield the result of each frame of `maps`, from the third on."""
    environment = MapEnv([], predictor, steady=True)
    state, _ = environment.reset(options={"maps": maps})
    truncated = False
    while not truncated:
        state, _, _, truncated, info = environment.step(np.array([policy(state)]))
        yield info["result"]
