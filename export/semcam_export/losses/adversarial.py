"""A perceptual loss with a discriminator on the same features. A pixel loss alone gives blur."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from semcam_export.losses.perceptual import (
    FeatureExtractor,
    ResNetFeatures,
    compute_feature_distance,
)
from semcam_export.training.device import DEVICE

_DISCRIMINATOR_WIDTH = 48
_DISCRIMINATOR_LEARNING_RATE = 1e-3


class PerceptualAdversarialLoss:
    """Each call trains the discriminator for one step, and returns the generator's loss.

    Args:
        warm_up_steps: The steps over which the adversarial term reaches `adversarial_weight`.
            The discriminator is not saved, so every run starts with an untrained one.
    """

    def __init__(self, adversarial_weight: float = 0.1, warm_up_steps: int = 150) -> None:
        self.extractor = FeatureExtractor()
        self._adversarial_weight = adversarial_weight
        self._warm_up_steps = warm_up_steps
        self._step_count = 0
        discriminators = map(_build_discriminator, self.extractor.channel_counts)
        self._discriminators = nn.ModuleList(discriminators).to(DEVICE)
        self._optimizer = torch.optim.Adam(
            self._discriminators.parameters(), lr=_DISCRIMINATOR_LEARNING_RATE, betas=(0.0, 0.99)
        )

    def __call__(self, generated: Tensor, real: Tensor) -> Tensor:
        generated_features = self.extractor(generated)
        real_features = self.extractor(real)
        distance = compute_feature_distance(generated_features, real_features).mean()
        if not self._adversarial_weight:
            return distance
        self._train_discriminators([x.detach() for x in generated_features], real_features)
        warm_up_scale = min(self._step_count / self._warm_up_steps, 1) ** 2
        adversarial_loss = functional.softplus(-self.compute_logits(generated_features)).mean()
        return distance + self._adversarial_weight * warm_up_scale * adversarial_loss

    def compute_logits(self, features: list[Tensor]) -> Tensor:
        """Return 4x4 patch logits for each feature map, so that all depths have equal weight."""
        logits = []
        for discriminator, x in zip(self._discriminators, features, strict=True):
            normalized = functional.normalize(x) * x.shape[1] ** 0.5
            logits.append(functional.adaptive_avg_pool2d(discriminator(normalized), 4))
        return torch.cat(logits, dim=1).float()

    def _train_discriminators(self, generated: list[Tensor], real: list[Tensor]) -> None:
        self._discriminators.requires_grad_(True).zero_grad()
        generated_hinge = (1 + self.compute_logits(generated)).relu().mean()
        real_hinge = (1 - self.compute_logits(real)).relu().mean()
        (generated_hinge + real_hinge).backward()
        self._optimizer.step()
        self._discriminators.requires_grad_(False)
        self._step_count += 1


def _build_discriminator(in_channels: int) -> nn.Module:
    width = _DISCRIMINATOR_WIDTH
    stride = 2 if in_channels == ResNetFeatures.channel_counts[0] else 1
    return nn.Sequential(
        spectral_norm(nn.Conv2d(in_channels, width, kernel_size=1)),
        nn.LeakyReLU(0.2),
        spectral_norm(nn.Conv2d(width, width, kernel_size=3, stride=stride, padding=1)),
        nn.LeakyReLU(0.2),
        spectral_norm(nn.Conv2d(width, 1, kernel_size=1)),
    )
