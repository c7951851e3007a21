"""The diffusion decoder's training objective: recover an image from its noised copy (Eq. 10)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from semcam.types import Array
from semcam_export.losses.adversarial import PerceptualAdversarialLoss
from semcam_export.models.diffusion_unet import Generator
from semcam_export.training.device import autocast_if_supported, move_to_device
from semcam_runtime.rendering.conditioning import CONDITIONED_FLAG_INDEX, Condition
from semcam_runtime.rendering.sampler import add_noise

_UNCONDITIONED_FRACTION = 0.1  # For classifier-free guidance
_MIN_PERCEPTUAL_NOISE_LEVEL = 0.3  # At lower levels, a pixel loss gives a sharp image.
_INTERIOR_WEIGHT = 0.1
_EXTERIOR_WEIGHT = 0.02


def build_noisy_inputs(
    clean: Array, condition: Condition, rng: np.random.Generator, pure_noise_fraction: float = 0.65
) -> dict[str, Array]:
    """Return the generator's inputs for a batch, each at a random noise level.

    `pure_noise_fraction` of them are pure noise, which is where sampling starts.
    """
    count = len(clean)
    level = np.where(rng.random(count) < pure_noise_fraction, 1, rng.uniform(0.01, 1, count))
    noise = rng.standard_normal(clean.shape, np.float32)
    is_conditioned = rng.random(count) >= _UNCONDITIONED_FRACTION
    return {
        "noisy": add_noise(clean, noise, level[:, None, None, None]),
        "level": level.astype(np.float32),
        "background": condition.background,
        "layout": condition.layout * is_conditioned[:, None, None, None],
        "traits": condition.traits * is_conditioned[:, None],
    }


def compute_denoising_loss(
    model: Generator,
    clean: Array,
    inputs: dict[str, Array],
    perceptual_loss: PerceptualAdversarialLoss | None,
) -> Tensor:
    """Return the pixel, perceptual and opacity losses of a batch from `build_noisy_inputs`."""
    target = move_to_device(clean)
    tensors = {name: move_to_device(array) for name, array in inputs.items()}
    is_conditioned = tensors["traits"][:, CONDITIONED_FLAG_INDEX] > 0
    is_noisy = is_conditioned & (tensors["level"] > _MIN_PERCEPTUAL_NOISE_LEVEL)
    with autocast_if_supported():
        generated, opacity = model(**tensors)
        loss = functional.smooth_l1_loss(generated, target, beta=0.1)
        if perceptual_loss and is_noisy.any():
            loss = loss + perceptual_loss(generated[is_noisy], target[is_noisy])
    # Opacity should be 1 inside the mask. Outside, it is penalized, because background that is
    # copied into the object's layer would move with it as a halo.
    interior = -functional.max_pool2d(-tensors["layout"][:, :1], kernel_size=5, stride=1, padding=2)
    errors = (
        _INTERIOR_WEIGHT * (interior - opacity).relu()
        + _EXTERIOR_WEIGHT * (opacity - interior).relu()
    )
    return loss + torch.mean(errors * is_conditioned[:, None, None, None])
