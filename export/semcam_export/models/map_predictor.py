"""The surveillance paper's predictor of whole maps (section IV-A)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from semcam_export.models.layers import Conv

MAP_PREDICTOR_NAME = "map_predictor"
MAP_SIZE = (128, 96)
PREDICTION_HORIZON = 5
MAX_INTERVAL = 8
_WIDTH = 8
_EMBEDDING_SIZE = 32


class DilatedResidualBlock(nn.Module):
    """Two dilated convolutions, with feature-wise modulation between them."""

    def __init__(self, in_channels: int, dilations: tuple[int, int]) -> None:
        super().__init__()
        self.first = Conv(in_channels, _WIDTH, 3, dilation=dilations[0])
        self.second = Conv(_WIDTH, _WIDTH, 3, dilation=dilations[1])
        self.norm = nn.GroupNorm(2, _WIDTH)

    def forward(self, x: Tensor, scale: Tensor | float = 1, shift: Tensor | float = 0) -> Tensor:
        hidden = self.first(x)
        modulated = functional.silu(self.norm(hidden) * scale + shift)
        return functional.silu(hidden + self.second(modulated))


class MapPredictor(nn.Module):
    """Predicts the next five maps from two maps (batch, 2, height, width) and their interval."""

    def __init__(self) -> None:
        super().__init__()
        self.shared = DilatedResidualBlock(1, dilations=(1, 2))
        self.embed = nn.Sequential(
            nn.Linear(_EMBEDDING_SIZE, _EMBEDDING_SIZE),
            nn.SiLU(),
            nn.Linear(_EMBEDDING_SIZE, 4 * _WIDTH),
        )
        self.fused = DilatedResidualBlock(2 * _WIDTH, dilations=(2, 3))
        self.head = Conv(_WIDTH + 1, PREDICTION_HORIZON, 3)

    def forward(self, maps: Tensor, interval: Tensor) -> tuple[Tensor]:
        """Return the foreground probability of each pixel."""
        return (self.compute_logits(maps, interval).sigmoid(),)

    def compute_logits(self, maps: Tensor, interval: Tensor) -> Tensor:
        """Return the foreground logits. `interval` is the number of frames between the maps."""
        frequencies = torch.logspace(0, -2, _EMBEDDING_SIZE // 2, device=maps.device) * math.pi / 2
        angles = interval[:, None].clamp(max=MAX_INTERVAL) * frequencies
        embedding = self.embed(torch.cat([angles.sin(), angles.cos()], 1))[..., None, None]
        gate, scale, shift = embedding.split([2 * _WIDTH, _WIDTH, _WIDTH], 1)
        features = torch.cat([self.shared(maps[:, :1]), self.shared(maps[:, 1:])], 1)
        fused = self.fused(features * (1 + gate), 1 + scale, shift)
        residual: Tensor = self.head(torch.cat([fused, maps[:, 1:]], 1))
        # With a zero residual, the prediction is the latest map.
        return residual + 6 * maps[:, 1:] - 4
