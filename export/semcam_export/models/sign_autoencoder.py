"""The autoencoder of a sign's image. Both halves are conditioned on the class label.

Module attribute names are safetensors keys, and the parameters of `forward` are ONNX input names.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from semcam.signs.code import IMAGE_SIZE, LATENT_COUNT
from semcam_export.models.layers import Conv

_LUMA_WEIGHTS = (0.114, 0.587, 0.299)
_CHROMA_TO_BGR = ((1.773, -0.344, 0.0), (0.0, -0.714, 1.403))  # the rows are Cb and Cr
_BRIGHTNESS_RANGE = (6.0, 260.0)
_CONTRAST_RANGE = (2.0, 130.0)
_EMBEDDING_SIZE = 32
_HIDDEN_SIZE = 384
_GRID_SIZE = 9
_GRID_CHANNELS = 16
_DECODER_CHANNELS = 48
_CHROMA_LOSS_WEIGHT = 0.15
_SSIM_WINDOW = 7
_SSIM_C1 = (0.01 * 255) ** 2
_SSIM_C2 = (0.03 * 255) ** 2


class _GatedBlock(nn.Module):
    """A residual SwiGLU layer."""

    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 2 * hidden_width)
        self.project = nn.Linear(hidden_width, width)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.expand(x).chunk(2, 1)
        update: Tensor = self.project(functional.silu(gate) * value)
        return x + update


class SignImageEncoder(nn.Module):
    """Maps an image and its label to latents in [-1, 1]: brightness, contrast, then the rest."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.classes = nn.Embedding(class_count, _EMBEDDING_SIZE)
        self.first = Conv(3, 32, 4, stride=2)
        self.second = Conv(32, 48, 3, stride=2, gain=1.4)
        self.refine = Conv(48, 48, 3, gain=0.5)
        self.narrow = Conv(48, 12, 1)
        self.gather = nn.Linear(_GRID_SIZE**2 * 12 + _EMBEDDING_SIZE + 2, _HIDDEN_SIZE)
        self.block = _GatedBlock(_HIDDEN_SIZE, _HIDDEN_SIZE // 2)
        self.out = nn.Linear(_HIDDEN_SIZE, LATENT_COUNT - 2)

    def forward(self, picture: Tensor, label: Tensor) -> tuple[Tensor]:
        image = picture.float()  # the only operation that TensorRT supports on uint8
        luma = compute_luma(image)[..., None]
        mean = luma.mean((1, 2), keepdim=True)
        variance = (luma - mean).square().mean((1, 2), keepdim=True)
        deviation = (variance + _CONTRAST_RANGE[0] ** 2).sqrt()
        brightness = _to_latent(mean, _BRIGHTNESS_RANGE)
        contrast = _to_latent(deviation, _CONTRAST_RANGE)
        exposure_latents = torch.cat([brightness, contrast], 1).flatten(1)
        x = self.second(self.first(((image - mean) / deviation).permute(0, 3, 1, 2)).relu())
        x = self.narrow(x + self.refine(x.relu())).permute(0, 2, 3, 1).flatten(1)
        x = self.block(self.gather(torch.cat([x, self.classes(label), exposure_latents], 1)))
        return (torch.cat([exposure_latents, self.out(x).float().tanh()], 1),)


class SignImageDecoder(nn.Module):
    """Maps quantized latents, the label and the code's size in bytes to an image."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.classes = nn.Embedding(class_count, _EMBEDDING_SIZE)
        self.gather = nn.Linear(LATENT_COUNT + _EMBEDDING_SIZE + 1, _HIDDEN_SIZE)
        self.blocks = nn.Sequential(
            *(_GatedBlock(_HIDDEN_SIZE, _HIDDEN_SIZE // 2) for _ in range(2))
        )
        self.spread = nn.Linear(_HIDDEN_SIZE, _GRID_SIZE**2 * _GRID_CHANNELS)
        self.coarse = Conv(_GRID_CHANNELS, _DECODER_CHANNELS, 3)
        self.refine = Conv(_DECODER_CHANNELS, _DECODER_CHANNELS, 3, gain=0.5)
        self.up = Conv(_DECODER_CHANNELS, 4 * 24, 1)
        self.out = Conv(24, 4 + 2, 3, gain=0.3)

    def decode_planes(self, latents: Tensor, label: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        """Return luma, and Cb and Cr at half the resolution, on a scale of 0 to 255."""
        conditioning = [2 * latents, self.classes(label), (size[:, None] / 32).log()]
        x = self.spread(self.blocks(self.gather(torch.cat(conditioning, 1))))
        x = self.coarse(x.view(-1, _GRID_SIZE, _GRID_SIZE, _GRID_CHANNELS).permute(0, 3, 1, 2))
        x = x + self.refine(functional.silu(x))
        x = functional.silu(functional.pixel_shuffle(self.up(functional.silu(x)), 2))
        exposure_latents = latents[:, :2, None, None]
        brightness = _from_latent(exposure_latents[:, :1], _BRIGHTNESS_RANGE)
        contrast = _from_latent(exposure_latents[:, 1:], _CONTRAST_RANGE)
        x = self.out(x)[..., : IMAGE_SIZE // 2, : IMAGE_SIZE // 2].float() * contrast
        luma = functional.pixel_shuffle(x[:, :4], 2) + brightness
        return luma[:, 0], x[:, 4:]

    def forward(self, latents: Tensor, label: Tensor, size: Tensor) -> tuple[Tensor]:
        """Return a BGR image on a scale of 0 to 1."""
        luma, chroma = self.decode_planes(latents, label, size)
        chroma = functional.interpolate(chroma, scale_factor=2, mode="bilinear").permute(0, 2, 3, 1)
        return ((luma[..., None] + chroma @ chroma.new_tensor(_CHROMA_TO_BGR)) / 255,)


def compute_luma(images: Tensor) -> Tensor:
    blue, green, red = images.float().unbind(-1)
    return _LUMA_WEIGHTS[0] * blue + _LUMA_WEIGHTS[1] * green + _LUMA_WEIGHTS[2] * red


def compute_distortion(luma: Tensor, chroma: Tensor, target_images: Tensor) -> Tensor:
    """Return, for each image, 1 - SSIM plus the chroma error relative to the image's contrast."""
    target_luma = compute_luma(target_images)
    target_cb = (target_images[..., 0] - target_luma) * 0.564
    target_cr = (target_images[..., 2] - target_luma) * 0.713
    target_chroma = functional.avg_pool2d(torch.stack([target_cb, target_cr], 1), 2)
    chroma_error = (chroma - target_chroma).abs().mean((1, 2, 3))
    contrast = target_luma.std((1, 2)) + 8
    return 1 - compute_ssim(luma, target_luma) + _CHROMA_LOSS_WEIGHT * chroma_error / contrast


def quantize_latents(latents: Tensor, bit_depths: Tensor) -> Tensor:
    """Quantize as a code does, with a straight-through gradient for the transmitted latents."""
    bin_count = bit_depths.exp2()
    bin_index = ((latents + 1) / 2 * bin_count).floor().minimum(bin_count - 1)
    quantized = (bin_index + 0.5) / bin_count * 2 - 1
    return torch.where(bit_depths > 0, latents + (quantized - latents).detach(), 0)


def compute_ssim(first: Tensor, second: Tensor) -> Tensor:
    """Return the SSIM (Eq. 7) of each pair of gray images in [0, 255], as in scikit-image."""
    radius = _SSIM_WINDOW // 2
    index = torch.arange(IMAGE_SIZE, device=first.device)
    box_filter = ((index[radius:-radius, None] - index).abs() <= radius) / _SSIM_WINDOW
    moments = torch.stack([first, second, first * first + second * second, first * second])
    first_mean, second_mean, mean_squares, mean_product = box_filter @ moments @ box_filter.T
    product_of_means = first_mean * second_mean
    squared_means = first_mean * first_mean + second_mean * second_mean
    bessel_correction = _SSIM_WINDOW**2 / (_SSIM_WINDOW**2 - 1)
    covariance = bessel_correction * (mean_product - product_of_means)
    variance_sum = bessel_correction * (mean_squares - squared_means)
    luminance = (2 * product_of_means + _SSIM_C1) / (squared_means + _SSIM_C1)
    structure = (2 * covariance + _SSIM_C2) / (variance_sum + _SSIM_C2)
    return torch.mean(luminance * structure, (1, 2))


def _to_latent(value: Tensor, value_range: tuple[float, float]) -> Tensor:
    """Map `value_range` to [-1, 1] logarithmically."""
    low, high = value_range
    return (value.clamp(low, high) / low).log() * (2 / math.log(high / low)) - 1


def _from_latent(latent: Tensor, value_range: tuple[float, float]) -> Tensor:
    low, high = value_range
    return ((latent + 1) * (math.log(high / low) / 2)).exp() * low
