"""The diffusion decoder's network: a small U-Net that predicts the clean image."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from semcam_export.models.layers import Conv
from semcam_runtime.rendering.conditioning import CONDITION_VECTOR_SIZE

WIDTHS = (32, 64, 128, 128, 128)
PAPER_WIDTHS = (64, 64, 128, 128, 256, 256, 512, 512)
_EMBEDDING_SIZE = 96
_FREQUENCY_COUNT = 6


class ResidualBlock(nn.Module):
    """A residual block, modulated by the embedded noise level and conditioning vector."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = Conv(width, width, 3)
        self.second = Conv(width, width, 3, gain=0.1)
        self.shift = nn.Linear(_EMBEDDING_SIZE, width)
        self.scale = nn.Linear(_EMBEDDING_SIZE, width)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        hidden = self.first(x + self.shift(embedding)[..., None, None]).relu()
        out: Tensor = x + self.second(hidden * (1 + self.scale(embedding).tanh()[..., None, None]))
        return out


class UNetStage(nn.Module):
    """The blocks at one resolution, with all the coarser ones inside."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        width, block_count = next((key, len(list(run))) for key, run in itertools.groupby(widths))
        inner_widths = widths[block_count:]
        self.before = nn.ModuleList(ResidualBlock(width) for _ in range(block_count))
        self.inner = UNetStage(inner_widths) if inner_widths else None
        if inner_widths:
            self.down = Conv(width, inner_widths[0], 2, 2)
            self.up = Conv(inner_widths[0], width, 1)
            self.after = nn.ModuleList(ResidualBlock(width) for _ in range(block_count + 1))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        for block in self.before:
            x = block(x, embedding)
        if self.inner:
            coarse = self.up(self.inner(self.down(x), embedding))
            x = x + functional.interpolate(coarse, scale_factor=2)
            for block in self.after:
                x = block(x, embedding)
        return x


class Generator(nn.Module):
    """Predicts the object as a layer over the background, so that it can be moved without a halo.

    The inputs are those of `conditioning.Condition`, with the noisy image and its
    noise level. The outputs are the clean image and the layer's opacity.

    `widths` has one entry for each block on the way down. The resolution halves at the start, and
    wherever the width changes.
    """

    def __init__(self, widths: Sequence[int] = WIDTHS) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(_FREQUENCY_COUNT + CONDITION_VECTOR_SIZE, _EMBEDDING_SIZE),
            nn.SiLU(),
            nn.Linear(_EMBEDDING_SIZE, _EMBEDDING_SIZE),
            nn.SiLU(),
        )
        self.stem = Conv(10, widths[0], 4, stride=2)
        self.body = UNetStage(widths)
        self.head = Conv(widths[0], 4 * 4, 3, gain=0.1)

    def forward(
        self, noisy: Tensor, level: Tensor, background: Tensor, layout: Tensor, traits: Tensor
    ) -> tuple[Tensor, Tensor]:
        angles = (
            level[:, None] * torch.arange(1, _FREQUENCY_COUNT + 1, device=level.device) * math.pi
        )
        embedding = self.embed(torch.cat([angles.cos(), traits], 1))
        # Pure noise carries no information, so the input is attenuated with its noise level.
        signal = noisy * (level * math.pi / 2).cos()[:, None, None, None]
        x = self.body(self.stem(torch.cat([signal, background, layout], 1)), embedding)
        residual = functional.pixel_shuffle(self.head(x), 2).float()
        color = layout[:, 1:] + residual[:, 1:]
        opacity = (4 * (residual[:, :1] + layout[:, :1]) - 2).sigmoid()
        return background + opacity * (color - background), opacity
