"""The segmentation network: a small U-Net that compares a frame with its background."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from semcam.wire.records import KINDS
from semcam_export.models.layers import Conv

_WIDTHS = (16, 32, 48, 64)  # ONNX Runtime processes channels in blocks of 16.
_CONTEXT_DILATIONS = (1, 2, 3)
_INPUT_CHANNELS = 8
_RATIO_EPSILON = 24  # In gray levels. Keeps noise in dark regions from giving a large ratio.
_LOG_SIZE_PRIOR = 2.5


class SegmentationPrediction(NamedTuple):
    """The network's raw outputs. All but `mask_logits` have one value per 4x4 cell."""

    mask_logits: Tensor
    """The foreground logit of each pixel, as (N, 1, H, W)."""
    center_logits: Tensor
    """A heatmap that peaks at each object's center, whether or not the object is foreground."""
    boxes: Tensor
    """The x and y offsets to the box center in box sizes, and the log width and log height."""
    class_logits: Tensor
    """One channel per object class, in the order of `KINDS`."""


def _build_conv(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, gain: float = 1.4
) -> Conv:
    return Conv(in_channels, out_channels, kernel_size, stride, gain, channels_last=False)


class _ResidualBlock(Conv):
    def __init__(self, channels: int, dilation: int = 1, gain: float = 0.5) -> None:
        super().__init__(
            channels, channels, kernel_size=3, gain=gain, dilation=dilation, channels_last=False
        )

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(super().forward(x) + x)


class SegmenterNet(nn.Module):
    """Takes uint8 BGR batches of shape (N, H, W, 3), where H and W are multiples of 16.

    The attribute names are the keys of the stored weights.
    """

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(
                _build_conv(in_channels, width, kernel_size=3, stride=2),
                nn.ReLU(),
                _ResidualBlock(width),
            )
            for in_channels, width in pairwise((_INPUT_CHANNELS, *_WIDTHS))
        )
        self.middle = _ResidualBlock(_WIDTHS[-1])
        self.appearance = nn.Sequential(*(_ResidualBlock(_WIDTHS[2], gain=0) for _ in range(2)))
        self.context = nn.Sequential(
            *(_ResidualBlock(_WIDTHS[3], dilation, gain=0) for dilation in _CONTEXT_DILATIONS)
        )
        self.narrow = nn.ModuleList(
            _build_conv(deeper_width, width, kernel_size=1, gain=0.7)
            for width, deeper_width in pairwise(_WIDTHS)
        )
        self.up = nn.ModuleList(_ResidualBlock(width) for width in _WIDTHS[:-1])
        self.to_cover = _build_conv(_WIDTHS[0], 4, kernel_size=1, gain=0.1)
        self.to_objects = nn.Sequential(
            _build_conv(_WIDTHS[1], _WIDTHS[1], kernel_size=1),
            nn.ReLU(),
            _build_conv(_WIDTHS[1], 5 + len(KINDS), kernel_size=1, gain=0.1),
        )
        self.register_load_state_dict_pre_hook(_add_identity_blocks)  # type: ignore[no-untyped-call]

    def predict(self, frame: Tensor, background: Tensor) -> SegmentationPrediction:
        """Return the logits and box regressions that the loss is computed on."""
        x = _compute_input_features(frame, background)
        if self.training:
            # PyTorch is much faster in this layout. ONNX Runtime chooses its own.
            x = x.contiguous(memory_format=torch.channels_last)
        skip_features = []
        for stage in self.down[:-1]:
            x = stage(x)
            skip_features.append(x)
        x = self.appearance(x)
        skip_features[-1] = x
        x = self.context(self.middle(self.down[-1](x)))
        for level in reversed(range(len(self.up))):
            cell_features = x
            x = functional.interpolate(self.narrow[level](x), scale_factor=2.0)
            x = self.up[level](x + skip_features[level])
        mask_logits = functional.pixel_shuffle(self.to_cover(x).float(), 2)
        detections = self.to_objects(cell_features).float()
        center_logits, offsets, log_sizes, class_logits = detections.split([1, 2, 2, len(KINDS)], 1)
        return SegmentationPrediction(
            mask_logits=mask_logits - 2,
            center_logits=center_logits - 3,
            boxes=torch.cat([offsets, log_sizes + _LOG_SIZE_PRIOR], dim=1),
            class_logits=class_logits,
        )

    def forward(self, frame: Tensor, background: Tensor) -> tuple[Tensor, Tensor]:
        """Return the ONNX outputs `cover` (the soft mask) and `objects` (the detections)."""
        mask_logits, center_logits, boxes, class_logits = self.predict(frame, background)
        detections = torch.cat([center_logits.sigmoid(), boxes, class_logits], dim=1)
        return mask_logits.sigmoid(), detections


def _add_identity_blocks(
    model: SegmenterNet, state_dict: dict[str, Tensor], prefix: str, *_: object
) -> None:
    """Complete the weights of a release 0.1.0 bundle. A block of zeros is the identity."""
    for name, parameter in model.named_parameters():
        if name.startswith(("appearance.", "context.")):
            state_dict.setdefault(prefix + name, torch.zeros_like(parameter))


def _compute_input_features(frame: Tensor, background: Tensor) -> Tensor:
    frame = frame.float().permute(0, 3, 1, 2).contiguous()
    background = background.float().permute(0, 3, 1, 2).contiguous()
    # A shadow gives the same ratio on any surface, which a plain difference would not.
    ratio = (frame - background) / (frame + background + _RATIO_EPSILON)
    magnitude = ratio.abs().sum(dim=1, keepdim=True)
    background_green = background[:, 1:2]
    return torch.cat([frame / 64 - 2, ratio * 6, magnitude * 3, background_green / 64 - 2], dim=1)
