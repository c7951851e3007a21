"""The sign paper's autoencoder (section III) for joint source-channel coding (JSCC).

Its latents are transmitted as analog symbols. One network serves every code size: a smaller code
is the first channels of a larger one. Module attribute names are safetensors keys, and the
parameters of `forward` are ONNX input names. Tensors are channels-last, which is faster on a CPU.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from semcam.signs.satellite import CODE_SIZES, VALUES_PER_CHANNEL, SatelliteLink, equalize
from semcam.types import Array
from semcam_export.models.layers import Conv
from semcam_export.models.sign_autoencoder import compute_luma

_CHANNELS = 48
_KERNEL_SIZE = 5
_CLASSIFIER_HIDDEN_SIZE = 128
_LATENT_CHANNELS = max(CODE_SIZES)
_MAX_VALUE_COUNT = _LATENT_CHANNELS * VALUES_PER_CHANNEL


class _Gdn(nn.Module):
    """Generalized divisive normalization, or its inverse. Squaring keeps its weights positive."""

    def __init__(self, channels: int, inverse: bool = False) -> None:
        super().__init__()
        self.gamma = nn.Parameter((0.3 * torch.eye(channels) + 0.01)[..., None])
        self.beta = nn.Parameter(torch.ones(channels))
        self.inverse = inverse

    def forward(self, x: Tensor) -> Tensor:
        norm = functional.linear(x * x, self.gamma.square()[..., 0], self.beta.square() + 1e-3)
        return x * (norm.sqrt() if self.inverse else norm.rsqrt())


class _StridedConv(Conv):
    """A convolution with a stride of 2."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, _KERNEL_SIZE, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).contiguous()


class _TransposedConv(Conv):
    """The transpose of `_StridedConv`, computed as four polyphase 3x3 convolutions for speed."""

    def __init__(
        self, in_channels: int, out_channels: int, output_padding: int = 0, gain: float = 1
    ) -> None:
        super().__init__(in_channels, out_channels, _KERNEL_SIZE, stride=2, gain=gain)
        self.output_padding = output_padding

    def forward(self, x: Tensor) -> Tensor:
        _, size, _, in_channels = x.shape
        out_channels = len(self.weight)
        taps = self.weight.view(out_channels, _KERNEL_SIZE, _KERNEL_SIZE, in_channels)
        taps = functional.pad(taps, (0, 0, 1, 0, 1, 0))
        taps = taps.view(out_channels, 3, 2, 3, 2, in_channels).flip(2, 4).permute(2, 4, 0, 1, 3, 5)
        kernel = taps.reshape(4 * out_channels, 3, 3, in_channels).permute(0, 3, 1, 2)
        phases = functional.conv2d(x.permute(0, 3, 1, 2), kernel, self.bias.repeat(4), padding=1)
        phases = phases.permute(0, 2, 3, 1).reshape(-1, size, size, 2, 2 * out_channels)
        interleaved = phases.transpose(2, 3).reshape(-1, 2 * size, 2 * size, out_channels)
        output_size = 2 * size - 1 + self.output_padding
        return interleaved[:, :output_size, :output_size].contiguous()


class JsccEncoder(nn.Module):
    """Eq. 2. Pairs of its values are symbols of mean power 1, and values past the code are 0."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for in_channels in (1, _CHANNELS, _CHANNELS):
            self.layers.append(_StridedConv(in_channels, _CHANNELS))
            self.layers.append(_Gdn(_CHANNELS))
        self.layers.append(_StridedConv(_CHANNELS, _LATENT_CHANNELS))

    def forward(self, picture: Tensor, code: Tensor) -> tuple[Tensor]:
        # The square root expands the range of dark signs.
        luma = ((compute_luma(picture)[..., None] / 255).sqrt() - 0.55) * 5
        values = self.layers(luma).float().permute(0, 3, 1, 2).flatten(1) * _get_code_mask(code)
        symbol_count = code[:, None] * VALUES_PER_CHANNEL / 2
        energy = values.square().sum(1, keepdim=True) + 1e-12
        return (values * (symbol_count / energy).sqrt(),)


class JsccDecoder(nn.Module):
    """Eq. 3 and 5: reconstructs the image and classifies it, from the same received values."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for in_channels in (_LATENT_CHANNELS, _CHANNELS, _CHANNELS):
            self.layers.append(_TransposedConv(in_channels, _CHANNELS))
            self.layers.append(_Gdn(_CHANNELS, inverse=True))
        self.layers.append(_TransposedConv(_CHANNELS, 1, output_padding=1, gain=0.3))
        self.hidden = nn.Linear(_MAX_VALUE_COUNT, _CLASSIFIER_HIDDEN_SIZE)
        self.head = nn.Linear(_CLASSIFIER_HIDDEN_SIZE, class_count)

    def predict(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gray image on a scale of 0 to 1, and the class logits."""
        planes = values.view(-1, _LATENT_CHANNELS, 3, 3).permute(0, 2, 3, 1).contiguous()
        luma = self.layers(planes)[..., 0].float() / 4 + 0.35
        return luma, self.head(self.hidden(values).relu()).float()

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        luma, logits = self.predict(values)
        return luma, logits.softmax(1)


def simulate_channel(
    link: SatelliteLink, values: Tensor, code: Tensor, power_dbm: Array, rng: np.random.Generator
) -> Tensor:
    """Return the equalizer's output for `values`. It is linear in them, and so differentiable."""
    zero_symbols = np.zeros((len(values), _MAX_VALUE_COUNT // 2), np.complex64)
    noise, gain = link.transmit(zero_symbols, power_dbm, rng)
    scale = equalize(gain, gain).real.repeat(_MAX_VALUE_COUNT // gain.shape[1], 1)
    offset = equalize(noise, gain).view(np.float32)
    return (values * values.new_tensor(scale) + values.new_tensor(offset)) * _get_code_mask(code)


def _get_code_mask(code: Tensor) -> Tensor:
    """Return, for each code size in the batch, which values are transmitted."""
    return torch.arange(_MAX_VALUE_COUNT, device=code.device) < code[:, None] * VALUES_PER_CHANNEL
