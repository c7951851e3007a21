"""The Muon optimizer: momentum with an orthogonalized update for each weight matrix.

`torch.optim.Muon` always computes in bfloat16. On a CPU without bfloat16 instructions, that costs
more than the rest of a training step.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from semcam_export.training.device import autocast_if_supported

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.05
_ADAM_UPDATE_RMS = 0.2  # Updates are scaled to this, so that AdamW's learning rate applies.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5


class Muon(torch.optim.Optimizer):
    """Optimizes 2D parameters. The caller sets the learning rate before each step."""

    def __init__(self, matrices: Iterable[Tensor]) -> None:
        super().__init__(matrices, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        # Matrices of equal shape are batched, to reduce the number of GPU kernel launches.
        weights_by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                weights_by_shape[weight.shape].append(weight)
        for shape, weights in weights_by_shape.items():
            for weight in weights:
                if "momentum" not in self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
            momenta = [self.state[weight]["momentum"] for weight in weights]
            gradients = [weight.grad for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            updates = orthogonalize(torch.stack(gradients).lerp_(torch.stack(momenta), _MOMENTUM))
            torch._foreach_mul_(weights, 1 - group["lr"] * _WEIGHT_DECAY)
            step_size = group["lr"] * _ADAM_UPDATE_RMS * max(shape) ** 0.5
            torch._foreach_sub_(weights, updates.contiguous().unbind(), alpha=step_size)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring all singular values of a batch of matrices near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x: Tensor = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    with autocast_if_supported():
        for _ in range(_NEWTON_SCHULZ_ITERATIONS):
            gram = x @ x.mT
            x = x.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.float()
