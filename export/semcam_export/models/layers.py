"""Layers and activation functions that several networks share."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class Conv(nn.Module):
    """A 2D convolution whose weight is stored as a matrix, so that Muon can optimize it.

    Args:
        gain: Scales the standard deviation of the initial weights.
        channels_last: Whether each row of the weight is a flattened (height, width, channel)
            kernel or a flattened (channel, height, width) one. Stored weights depend on this.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        gain: float = 1,
        dilation: int = 1,
        channels_last: bool = True,
    ) -> None:
        super().__init__()
        fan_in = in_channels * kernel_size * kernel_size
        self.weight = nn.Parameter(torch.randn(out_channels, fan_in) * gain / math.sqrt(fan_in))
        self.bias = nn.Parameter(torch.zeros(out_channels))
        self._kernel_size = kernel_size
        self._stride = stride
        self._dilation = dilation
        self._channels_last = channels_last

    def forward(self, x: Tensor) -> Tensor:
        size = self._kernel_size
        if self._channels_last:
            kernel = self.weight.view(len(self.weight), size, size, -1).permute(0, 3, 1, 2)
        else:
            kernel = self.weight.view(len(self.weight), -1, size, size)
        padding = (size - 1) // 2 * self._dilation
        return functional.conv2d(
            x, kernel, self.bias, stride=self._stride, padding=padding, dilation=self._dilation
        )


def build_mlp(*widths: int) -> nn.Sequential:
    """Return linear layers with SiLU between them, whose initial output is near zero."""
    linear_layers = [nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    with torch.no_grad():
        for parameter in linear_layers[-1].parameters():
            parameter.mul_(0.05)
    layers = nn.Sequential(linear_layers[0])
    for layer in linear_layers[1:]:
        layers.extend([nn.SiLU(), layer])
    return layers


def soft_clip(values: Tensor) -> Tensor:
    """Apply a scaled softsign: the identity near zero, bounded to (-4, 4)."""
    return values / (1 + values.abs() / 4)
