"""A training loop that runs for a given duration and resumes from its checkpoint."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from semcam.system.filesystem import atomic_write
from semcam_export.training.muon import Muon

_WARM_UP_STEPS = 100
_DECAY_FRACTION = 0.6  # The learning rate decays linearly over this last fraction of the time.
_EMA_DECAY = 0.995
_MAX_GRADIENT_NORM = 1.0
_CHECKPOINT_INTERVAL_S = 60

M = TypeVar("M", bound=nn.Module)


class Trainer(Generic[M]):
    """Optimizes the weight matrices with Muon, and the other parameters with AdamW.

    Attributes:
        averaged_model: The result: a copy of `model` with the moving average of its weights.
    """

    def __init__(self, model: M, checkpoint_path: Path, learning_rate: float) -> None:
        self.model = model
        self._averaged_model = AveragedModel(model, multi_avg_fn=_update_average)
        self.averaged_model = cast(M, self._averaged_model.module.requires_grad_(False))
        self.step_count = 0
        self.elapsed_s = 0.0
        self._checkpoint_path = checkpoint_path
        self._learning_rate = learning_rate
        matrices = [parameter for parameter in model.parameters() if parameter.ndim == 2]
        other_parameters = [parameter for parameter in model.parameters() if parameter.ndim != 2]
        self._optimizers: list[torch.optim.Optimizer] = [
            Muon(matrices),
            torch.optim.AdamW(other_parameters, weight_decay=0),
        ]
        if checkpoint_path.exists():
            self._load_checkpoint()

    def run(
        self,
        compute_batch_loss: Callable[[], Tensor],
        duration_s: float,
        report_progress: Callable[[float, float], None],
    ) -> None:
        """Train until `duration_s` has elapsed, including the time of resumed runs.

        Args:
            compute_batch_loss: Returns the loss of a new batch.
            report_progress: Receives the elapsed seconds and the loss after each step.
        """
        last_checkpoint_s = self.elapsed_s
        while self.elapsed_s < duration_s:
            start_s = time.monotonic()
            warm_up_scale = (self.step_count + 1) / _WARM_UP_STEPS
            decay_scale = (1 - self.elapsed_s / duration_s) / _DECAY_FRACTION
            learning_rate = self._learning_rate * min(warm_up_scale, decay_scale, 1)
            loss = compute_batch_loss()
            self._update_weights(loss, learning_rate)
            self.elapsed_s += time.monotonic() - start_s
            report_progress(self.elapsed_s, loss.item())
            if self.elapsed_s >= min(last_checkpoint_s + _CHECKPOINT_INTERVAL_S, duration_s):
                self._save_checkpoint()
                last_checkpoint_s = self.elapsed_s

    def _update_weights(self, loss: Tensor, learning_rate: float) -> None:
        self.model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(
            self.model.parameters(), _MAX_GRADIENT_NORM, error_if_nonfinite=True
        )
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()
        self.step_count += 1
        self._averaged_model.update_parameters(self.model)

    def _save_checkpoint(self) -> None:
        tensors = {"progress": torch.tensor([self.step_count, self.elapsed_s], dtype=torch.float64)}
        for name, parameter in self.model.named_parameters():
            tensors[f"model/{name}"] = parameter.detach()
            tensors[f"average/{name}"] = self.averaged_model.get_parameter(name)
            for optimizer in self._optimizers:
                for key, value in optimizer.state.get(parameter, {}).items():
                    tensors[f"optimiser/{name}/{key}"] = value
        with atomic_write(self._checkpoint_path) as temporary_path:
            save_file(tensors, temporary_path)

    def _load_checkpoint(self) -> None:
        tensors = load_file(self._checkpoint_path)
        step_count, self.elapsed_s = tensors["progress"].tolist()
        self.step_count = int(step_count)
        self._averaged_model.n_averaged.fill_(self.step_count)
        self.model.load_state_dict(_select_prefix(tensors, "model/"))
        self.averaged_model.load_state_dict(_select_prefix(tensors, "average/"))
        names = {parameter: name for name, parameter in self.model.named_parameters()}
        for optimizer in self._optimizers:
            for parameter in optimizer.param_groups[0]["params"]:
                state = _select_prefix(tensors, f"optimiser/{names[parameter]}/")
                optimizer.state[parameter] = {
                    key: value if key == "step" else value.to(parameter.device)
                    for key, value in state.items()
                }


def _update_average(averaged: Any, current: Any, averaged_count: Tensor | int) -> None:
    """Take the arithmetic mean at first, so that the initial weights do not bias a short run."""
    weight = max(1 - _EMA_DECAY, 1 / (int(averaged_count) + 1))
    torch._foreach_lerp_(averaged, current, weight)


def _select_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {
        key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)
    }
