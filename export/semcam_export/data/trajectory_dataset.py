"""Samples of past and future motion, for the velocity estimator and the trajectory predictor.

A state has 8 values, as in `semcam.stream.prediction`: a box's center x, center y, width and
height in normalized coordinates, and the rate of each.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from semcam.encoder.objects.trajectory import HISTORY_LENGTH, Trajectory, align_boxes
from semcam.encoder.scheduler import SLOT_S
from semcam.stream.prediction import KNOTS_S, MAX_GAP_S
from semcam.types import Array
from semcam_export.data.track_dataset import Clip
from semcam_export.training.device import DEVICE

_TRACK_GAP_S = 100  # Separates the tracks on the dataset's common time axis.
_MIN_SAMPLING_WEIGHT = 1e-9


@dataclass(frozen=True)
class TrajectorySamplingConfig:
    """The sampling weights and the augmentation of `TrajectoryDataset`.

    Attributes:
        area_exponent: A moving state's sampling weight is its area to this power.
        log_speed_deviation: The standard deviation of the logarithm of the playback speed.
        every_slot_probability: Otherwise, a history is up to `max_slots_per_step` times sparser.
        mean_extra_record_gap_s: The mean time between two records, beyond one transmit slot.
        previous_record_probability: Otherwise, the current record is the object's first.
        shape_update_probability: The probability that the current record has a new shape mask.
    """

    area_exponent: float = 0.4
    log_speed_deviation: float = 0.25
    every_slot_probability: float = 0.9
    max_slots_per_step: float = 5
    mean_extra_record_gap_s: float = 0.7
    previous_record_probability: float = 0.9
    shape_update_probability: float = 0.4


class TrajectoryBatch(NamedTuple):
    """A batch of objects, each at the time of a record.

    Attributes:
        current_history: The latest states and their ages, with shape (batch, history, 9).
        previous_history: The same at the time of the previous record.
        future_boxes: The true box at each prediction horizon, with shape (batch, horizon, 4).
        is_future_known: 1 for the horizons that end before the track does, and otherwise 0.
    """

    current_history: Tensor
    previous_history: Tensor
    future_boxes: Tensor
    is_future_known: Tensor


class _TrackSamples(NamedTuple):
    """The moment boxes of one object, with their timestamps and box alignments."""

    states: Array
    times_s: Array
    alignments: Array


@dataclass(frozen=True)
class _Augmentation:
    """A playback speed (batch, 1) and a horizontal flip (batch, 1, 1) for each sample."""

    speed_factors: Array
    x_signs: Array

    def transform_states(self, states: Array) -> Array:
        """Return augmented `states`, which have shape (batch, count, 8)."""
        scales = np.ones((len(states), 1, 8))
        scales[..., 0::4] = self.x_signs
        scales[..., 4:] *= self.speed_factors[..., None]
        offsets = np.zeros_like(scales)
        offsets[..., :1] = np.where(self.x_signs < 0, 1, 0)  # A flip maps x to 1 - x.
        return np.asarray(states * scales + offsets)


class TrajectoryDataset:
    """Every track of some clips, concatenated on one time axis so that sampling is vectorized."""

    def __init__(
        self,
        clips: Sequence[Clip],
        clip_weights: Sequence[float],
        config: TrajectorySamplingConfig | None = None,
    ) -> None:
        self._config = config or TrajectorySamplingConfig()
        tracks = []
        sampling_weights = []
        for clip, clip_weight in zip(clips, clip_weights, strict=True):
            clip_tracks = _extract_tracks(clip)
            track_weights = [self._compute_state_weights(track.states) for track in clip_tracks]
            total_weight = sum(map(np.sum, track_weights))
            sampling_weights += [weights * clip_weight / total_weight for weights in track_weights]
            tracks += clip_tracks
        track_times_s = []
        start_s = 0.0
        for track in tracks:
            times_s = track.times_s + (start_s - track.times_s[0])
            track_times_s.append(times_s)
            start_s = times_s[-1] + _TRACK_GAP_S
        lengths = list(map(len, track_times_s))
        self._states = np.concatenate([track.states for track in tracks])
        self._alignments = np.concatenate([track.alignments for track in tracks])
        self._times_s = np.concatenate(track_times_s)
        self._track_starts_s = np.repeat([times_s[0] for times_s in track_times_s], lengths)
        self._track_ends_s = np.repeat([times_s[-1] for times_s in track_times_s], lengths)
        self._cumulative_weights = np.cumsum(np.concatenate(sampling_weights))

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> TrajectoryBatch:
        """Return augmented samples on the training device."""
        config = self._config
        quantiles = rng.uniform(0, self._cumulative_weights[-1], batch_size)
        indices = np.searchsorted(self._cumulative_weights, quantiles)[:, None]
        current_s = self._times_s[indices]
        track_start_s = self._track_starts_s[indices]
        track_end_s = self._track_ends_s[indices]
        speed_factors = np.exp(rng.normal(0, config.log_speed_deviation, (batch_size, 1)))
        augmentation = _Augmentation(speed_factors, x_signs=rng.choice([-1, 1], (batch_size, 1, 1)))

        record_gap_s = self._sample_record_gaps_s(rng, batch_size)
        previous_s = np.maximum(current_s - record_gap_s * speed_factors, track_start_s)
        previous_alignments = self._alignments[self._find_latest_indices(previous_s)]
        has_shape_update = rng.random((batch_size, 1, 1)) < config.shape_update_probability
        alignments = np.where(has_shape_update, self._alignments[indices], previous_alignments)

        def sample_history(end_s: Array, history_alignments: Array) -> Array:
            is_dense = rng.random((batch_size, 1)) < config.every_slot_probability
            step_s = SLOT_S * np.where(is_dense, 1, rng.uniform(1, config.max_slots_per_step))
            times_s = end_s - np.arange(HISTORY_LENGTH) * step_s * speed_factors
            rows = self._find_latest_indices(np.maximum(times_s, track_start_s))
            states = align_boxes(self._states[rows], history_alignments)
            ages_s = (current_s - self._times_s[rows]) / speed_factors
            return np.dstack([augmentation.transform_states(states), ages_s])

        future_s = current_s + np.array(KNOTS_S[1:]) * speed_factors
        future_states = align_boxes(self._interpolate_states(future_s, track_end_s), alignments)
        return TrajectoryBatch(
            current_history=_to_tensor(sample_history(current_s, alignments)),
            previous_history=_to_tensor(sample_history(previous_s, previous_alignments)),
            future_boxes=_to_tensor(augmentation.transform_states(future_states)[..., :4]),
            is_future_known=_to_tensor(future_s <= track_end_s),
        )

    def _compute_state_weights(self, states: Array) -> Array:
        area_weights = states[:, 2:4].prod(axis=1) ** self._config.area_exponent
        is_moving = states[:, 4:].any(axis=1)
        return np.asarray(np.where(is_moving, area_weights, 0) + _MIN_SAMPLING_WEIGHT)

    def _sample_record_gaps_s(self, rng: np.random.Generator, batch_size: int) -> Array:
        """Return the time since each sample's previous record, or 0 if it has none."""
        config = self._config
        gaps_s = SLOT_S + rng.exponential(config.mean_extra_record_gap_s, (batch_size, 1))
        has_previous = rng.random((batch_size, 1)) < config.previous_record_probability
        return np.asarray(np.where(has_previous, np.minimum(gaps_s, MAX_GAP_S), 0))

    def _find_latest_indices(self, times_s: Array) -> Array:
        """Return the index of the last state at or before each of `times_s`."""
        return np.searchsorted(self._times_s, times_s, side="right") - 1

    def _interpolate_states(self, times_s: Array, track_end_s: Array) -> Array:
        """Interpolate linearly, and hold a track's last state after `track_end_s`."""
        upper = np.searchsorted(self._times_s, np.minimum(times_s, track_end_s)).clip(min=1)
        lower = upper - 1
        intervals_s = self._times_s[upper] - self._times_s[lower]
        fractions = ((times_s - self._times_s[lower]) / intervals_s).clip(0, 1)[..., None]
        return np.asarray((1 - fractions) * self._states[lower] + fractions * self._states[upper])


def _extract_tracks(clip: Clip) -> list[_TrackSamples]:
    """Replay each object's detections through the encoder's `Trajectory`."""
    trajectories: defaultdict[int, Trajectory] = defaultdict(Trajectory)
    rows_by_id = defaultdict(list)
    for frame in clip:
        for track in frame.objects:
            if track.unseen_s:
                continue
            trajectory = trajectories[track.id]
            trajectory.add(frame.timestamp_s, track.whole, track.velocity)
            row = (trajectory.moment_box, frame.timestamp_s, trajectory.alignment)
            rows_by_id[track.id].append(row)
    return [_TrackSamples(*map(np.array, zip(*rows, strict=True))) for rows in rows_by_id.values()]


def _to_tensor(array: Array) -> Tensor:
    return torch.tensor(array, dtype=torch.float32, device=DEVICE)
