"""The convolutional network that classifies a sign on the vehicle."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from semcam.signs.code import MIN_KNOWN_CONFIDENCE
from semcam_export.models.layers import Conv

_STAGE_CHANNELS = (32, 64, 96)
_FEATURE_CHANNELS = 256
_MIN_UNKNOWN_OFFSET = -2
_MAX_UNKNOWN_OFFSET = 8


class _Stage(nn.Module):
    """A strided convolution that halves the resolution, followed by a residual convolution."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 3) -> None:
        super().__init__()
        self.down = Conv(in_channels, out_channels, kernel_size, stride=2, gain=1.4)
        self.refine = Conv(out_channels, out_channels, 3, gain=0.5)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x).relu()
        return functional.relu(x + self.refine(x))


class SignClassifier(nn.Module):
    """Classifies 34x34 uint8 BGR images. The last of its `class_count + 1` outputs is unknown.

    Attribute names are safetensors keys, and the parameter of `forward` is the ONNX input's name.
    """

    def __init__(self, class_count: int) -> None:
        super().__init__()
        first, second, third = _STAGE_CHANNELS
        self.stages = nn.Sequential(
            _Stage(3, first, kernel_size=4), _Stage(first, second), _Stage(second, third)
        )
        self.widen = Conv(third, _FEATURE_CHANNELS, 1, gain=1.4)
        self.head = nn.Linear(_FEATURE_CHANNELS, class_count + 1)

    def compute_logits(self, images: Tensor) -> Tensor:
        # The logarithm turns a shadow's gain into an offset. The statistics come from the center,
        # so that a bright sky does not set the scale.
        x = (images.float()[:, 1:-1, 1:-1] + 12).log()
        center = x[:, 6:-6, 6:-6].flatten(1)
        mean = center.mean(1, keepdim=True)
        deviation = ((center - mean).square().mean(1) + 0.001).sqrt()
        x = ((x - mean[..., None, None]) / deviation[:, None, None, None]).clamp(-4, 4)
        features = self.widen(self.stages(x.permute(0, 3, 1, 2))).relu().mean((2, 3))
        logits: Tensor = self.head(functional.dropout(features, 0.1, self.training))
        return logits.float()

    def forward(self, picture: Tensor) -> tuple[Tensor]:
        """Return the class probabilities."""
        return (self.compute_logits(picture).softmax(1),)

    @torch.no_grad()
    def calibrate_temperature(self, images: Tensor, labels: Tensor) -> None:
        """Scale the logits to minimize the cross-entropy of validation data."""
        logits = self._compute_logits_in_batches(images)
        scales = 2 ** torch.linspace(-2, 2, 41)
        losses = torch.stack([functional.cross_entropy(logits * scale, labels) for scale in scales])
        for parameter in self.head.parameters():
            parameter.mul_(scales[losses.argmin()].item())

    @torch.no_grad()
    def calibrate_rejection(self, known_images: Tensor, max_rejected_fraction: float) -> None:
        """Set the highest unknown bias that rejects at most that fraction of `known_images`.

        This is the rejection threshold. It lives in the weights, because the receiver's threshold
        is part of the code format.
        """
        logits = self._compute_logits_in_batches(known_images)
        for offset in torch.linspace(_MAX_UNKNOWN_OFFSET, _MIN_UNKNOWN_OFFSET, 201).tolist():
            shifted = logits.clone()
            shifted[:, -1] += offset
            is_rejected = shifted.softmax(1)[:, :-1].amax(1) < MIN_KNOWN_CONFIDENCE
            if is_rejected.sum() <= max_rejected_fraction * len(logits):
                break
        self.head.bias[-1] += offset

    def _compute_logits_in_batches(self, images: Tensor) -> Tensor:
        return torch.cat([self.compute_logits(batch) for batch in images.split(512)])
