"""The learned predictor's two networks. States are those of `semcam.stream.prediction`.

Their features measure motion in units of the object's size, so they are invariant to its distance.
"""

import torch
from torch import Tensor, nn

from semcam.encoder.objects.trajectory import HISTORY_LENGTH
from semcam.stream.prediction import KNOTS_S
from semcam_export.models.layers import build_mlp, soft_clip

VELOCITY_ESTIMATOR_NAME = "aim"
PREDICTOR_NAME = "predictor"
_HIDDEN_SIZE = 128
_RATE_COUNT = 4
_POSITION_FEATURE_COUNT = 7
_FEATURES_PER_EARLIER_STATE = 9
_MIN_AGE_S = 0.1
_MAX_AGE_S = 3


def get_size_units(states: Tensor) -> Tensor:
    """Return width, height, width, height: the unit of each box coordinate and of its rate."""
    return torch.cat([states[..., 2:4]] * 2, dim=-1)


def _compute_features(history: Tensor) -> Tensor:
    """Return the MLP's inputs for states and their ages (batch, count, 9), latest first."""
    latest = history[:, :1]
    ages_s = history[..., 8:]
    units = get_size_units(latest)
    center = history[:, 0, :2]
    size = history[:, 0, 2:4]
    rates = latest[..., 4:8] / units
    mean_rates = (latest[..., :4] - history[..., :4]) / units / ages_s.clamp(min=_MIN_AGE_S)
    rate_changes = torch.cat([mean_rates - rates, history[..., 4:8] / units - rates], dim=-1)
    is_earlier = ages_s > 0  # A short history is padded with copies of the latest state.
    state_features = torch.cat(
        [soft_clip(3 * (rate_changes * is_earlier)), ages_s.clamp(max=_MAX_AGE_S)], dim=-1
    )
    border_distances = torch.cat([center - size / 2, 1 - center - size / 2], dim=-1) / units[:, 0]
    position_features = torch.cat(
        [size.log() / 2 + 1, center[:, 1:], (8 * border_distances).clamp(-1, 1)], dim=-1
    )
    history_features = state_features[:, 1:].flatten(start_dim=1)
    return torch.cat([soft_clip(2 * rates[:, 0]), position_features, history_features], dim=-1)


def _build_layers(state_count: int, output_count: int) -> nn.Sequential:
    history_feature_count = (state_count - 1) * _FEATURES_PER_EARLIER_STATE
    feature_count = _RATE_COUNT + _POSITION_FEATURE_COUNT + history_feature_count
    return build_mlp(feature_count, _HIDDEN_SIZE, _HIDDEN_SIZE, output_count)


class VelocityEstimator(nn.Module):
    """Estimates, on the sensor, the velocities to transmit for an object's recent states.

    It filters out gait and mask flicker, and compensates for the tracker's lag.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers = _build_layers(state_count=HISTORY_LENGTH, output_count=2 * _RATE_COUNT)

    def forward(self, trails: Tensor) -> tuple[Tensor]:
        """Return the rates for a batch of histories. `trails` is the ONNX input name."""
        gains, offsets = self.layers(_compute_features(trails)).chunk(2, dim=-1)
        latest = trails[:, 0]
        return (latest[:, 4:8] * (1 + gains) + offsets * get_size_units(latest),)


class TrajectoryPredictor(nn.Module):
    """Predicts, at both ends of the link, an object's boxes from its last two records."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = _build_layers(state_count=2, output_count=(1 + _RATE_COUNT) * len(KNOTS_S))

    def forward(self, records: Tensor) -> tuple[Tensor]:
        """Return the box at each horizon of `KNOTS_S`, with shape (batch, horizon, 4)."""
        outputs = self.layers(_compute_features(records))
        outputs = outputs.unflatten(1, (len(KNOTS_S), 1 + _RATE_COUNT))
        latest = records[:, :1]
        horizons_s = records.new_tensor(KNOTS_S)[:, None]
        # Perspective and braking scale all four rates equally. Turning needs the offsets.
        gains = (2 * outputs[..., :1].tanh()).exp()
        rates = latest[..., 4:8] * gains + outputs[..., 1:] * get_size_units(latest)
        return (latest[..., :4] + rates * horizons_s,)
