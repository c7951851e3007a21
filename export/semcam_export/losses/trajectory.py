"""The joint loss of the sensor's velocity estimator and the trajectory predictor.

A record has 9 values: a state, as in `semcam.stream.prediction`, and its age in seconds.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from semcam.stream.prediction import KNOTS_S
from semcam.wire.records import SPEED_STEP
from semcam_export.data.trajectory_dataset import TrajectoryBatch
from semcam_export.models.trajectory import (
    PREDICTOR_NAME,
    VELOCITY_ESTIMATOR_NAME,
    get_size_units,
)

Network = Callable[[Tensor], tuple[Tensor]]
Networks = nn.ModuleDict | Mapping[str, Network]
"""The velocity estimator and the predictor, by their names in a bundle."""

# The simulated quantizer divides a box into 14 to 56 steps, log-uniformly.
_MIN_STEPS_PER_BOX = 14
_MAX_STEP_COUNT_RATIO = 4


@dataclass(frozen=True)
class PredictionLossConfig:
    """The weights of the loss terms.

    Attributes:
        horizon_weights: One weight for each nonzero horizon of `KNOTS_S`.
        noise_floor: In box sizes. Smaller errors are mostly mask noise.
        linear_path_weight: Keeps the velocities valid for a receiver with another predictor.
        growth_weight: The L1 penalty on the rates of width and height.
    """

    horizon_weights: tuple[float, ...] = (0.5, 1, 1, 1, 0.8, 0.6, 0.4, 0.2)
    noise_floor: float = 0.15
    linear_path_weight: float = 0.15
    growth_weight: float = 0.01


_CONFIG = PredictionLossConfig()


def compute_prediction_loss(networks: Networks, batch: TrajectoryBatch) -> Tensor:
    """Return the error of the predicted boxes, with the regularizers of the velocities."""
    records = simulate_record_pairs(networks[VELOCITY_ESTIMATOR_NAME], batch)
    (predicted_boxes,) = networks[PREDICTOR_NAME](records)
    current = records[:, :1]
    horizons_s = records.new_tensor(KNOTS_S[1:])[:, None]
    linear_boxes = current[..., :4] + current[..., 4:8] * horizons_s
    growth_rate = (current[..., 6:8] / current[..., 2:4]).abs().mean()
    return (
        compute_path_error(predicted_boxes[:, 1:], batch)
        + _CONFIG.linear_path_weight * compute_path_error(linear_boxes, batch)
        + _CONFIG.growth_weight * growth_rate
    )


def compute_path_error(boxes: Tensor, batch: TrajectoryBatch) -> Tensor:
    """Return the mean log error of the box edges, which is robust to merges and splits."""
    errors = (boxes - batch.future_boxes) / get_size_units(batch.future_boxes)
    center_errors = errors[..., :2]
    half_size_errors = errors[..., 2:] / 2
    low_edge_errors = (center_errors - half_size_errors).abs()
    high_edge_errors = (center_errors + half_size_errors).abs()
    edge_errors = (low_edge_errors + high_edge_errors).sum(dim=-1)
    log_errors = (edge_errors / _CONFIG.noise_floor).log1p()
    weights = batch.is_future_known * boxes.new_tensor(_CONFIG.horizon_weights)
    return (log_errors * weights).sum() / weights.sum().clamp(min=1)


def simulate_record_pairs(velocity_estimator: Network, batch: TrajectoryBatch) -> Tensor:
    """Return the current and the previous record of each sample, with shape (batch, 2, 9)."""
    histories = torch.cat([batch.current_history, batch.previous_history])
    current, previous = _simulate_records(velocity_estimator, histories).chunk(2)
    has_previous = previous[:, 8:] > 0
    return torch.stack([current, torch.where(has_previous, previous, current)], dim=1)


def _simulate_records(velocity_estimator: Network, histories: Tensor) -> Tensor:
    """Return the record of each history, with a packet's quantization noise."""
    latest = histories[:, 0]
    age_s = latest[:, 8:]
    relative_ages_s = histories[..., 8:] - age_s[:, None]
    (rates,) = velocity_estimator(torch.cat([histories[..., :8], relative_ages_s], dim=-1))
    steps_per_box = _MIN_STEPS_PER_BOX * _MAX_STEP_COUNT_RATIO ** torch.rand_like(age_s)
    step = get_size_units(latest) / steps_per_box
    quantized_rates = (rates / step / SPEED_STEP).round() * step * SPEED_STEP
    noisy_box = latest[:, :4] + step * (torch.rand_like(step) - 0.5)
    straight_through_rates = rates + (quantized_rates - rates).detach()
    return torch.cat([noisy_box, straight_through_rates, age_s], dim=-1)
