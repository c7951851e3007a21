"""Features of pretrained image networks, and the distance between two images in them."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from semcam_export.training.device import DEVICE


class ResNetFeatures(nn.Module):
    """The first three stages of an ImageNet ResNet-18, which respond to edges and textures."""

    repository = "timm/resnet18.a1_in1k"
    channel_counts = (64, 128, 256)

    def __init__(self) -> None:
        super().__init__()
        self.backbone = timm.create_model(
            "resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(1, 2, 3)
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, rgb: Tensor) -> list[Tensor]:
        rgb = functional.interpolate(rgb, scale_factor=1.34, mode="bilinear")
        return list(self.backbone(rgb.contiguous(memory_format=torch.channels_last)))


class DinoFeatures(nn.Module):
    """The outputs of layers 4 and 8 of DINOv2-small, which respond to object parts."""

    repository = "facebook/dinov2-small"
    channel_counts = (384, 384)
    _INPUT_PIXELS_PER_PATCH = 6

    def __init__(self) -> None:
        from transformers import Dinov2Model  # A slow import, which CPU training does not need.

        super().__init__()
        self.backbone = Dinov2Model.from_pretrained(self.repository)
        del self.backbone.encoder.layer[8:]

    def forward(self, rgb: Tensor) -> list[Tensor]:
        grid = [round(side / self._INPUT_PIXELS_PER_PATCH) for side in rgb.shape[2:]]
        size = [side * self.backbone.config.patch_size for side in grid]
        rgb = functional.interpolate(rgb, size, mode="bilinear")
        states = self.backbone(rgb, output_hidden_states=True).hidden_states
        return [states[layer][:, 1:].unflatten(1, grid).permute(0, 3, 1, 2) for layer in (4, 8)]


class FeatureExtractor(nn.Module):
    """Takes BGR batches in [-1, 1]. The first use downloads the weights.

    Args:
        use_dino: Whether to add DINOv2, which costs ten times as much as the ResNet.
    """

    def __init__(self, use_dino: bool = DEVICE == "cuda") -> None:
        super().__init__()
        networks: list[ResNetFeatures | DinoFeatures] = [ResNetFeatures()]
        if use_dino:
            networks.append(DinoFeatures())
        self.networks = nn.ModuleList(networks)
        self.channel_counts = [count for network in networks for count in network.channel_counts]
        self.sources = [f"features of {network.repository}" for network in networks]
        self.eval().requires_grad_(False).to(DEVICE)

    def forward(self, bgr: Tensor) -> list[Tensor]:
        rgb = bgr.flip(1) * 2.2 + 0.22  # Approximates ImageNet's normalization.
        return [features for network in self.networks for features in network(rgb)]


def compute_feature_distance(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Return the mean cosine distance of each pair of images."""
    pairs = zip(first, second, strict=True)
    similarities = [functional.cosine_similarity(a, b).mean(dim=(1, 2)) for a, b in pairs]
    return 1 - torch.stack(similarities).mean(dim=0)
