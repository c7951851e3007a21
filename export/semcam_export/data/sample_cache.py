"""A ring buffer of augmented samples. Generating one costs as much as training on it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from semcam.signs.code import IMAGE_SIZE
from semcam.types import Array
from semcam_export.training.device import DEVICE

_CAPACITY = 20_000
_MIN_FILL = _CAPACITY // 4
_USES_PER_SAMPLE = 3
_MIN_PRIORITY = 0.1


class SampleCache:
    """Serves random batches, in which each generated sample appears three times on average.

    Sampling is uniform unless `update_priorities` is called.
    """

    def __init__(
        self, generate_sample: Callable[[], tuple[Array, int]], rng: np.random.Generator
    ) -> None:
        self._generate_sample = generate_sample
        self._rng = rng
        self._generated_count = 0
        self._images = np.empty((_CAPACITY, IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        self._labels = np.empty(_CAPACITY, np.int64)
        self._priorities = np.zeros(_CAPACITY)
        self._batch_indices: Array = np.empty(0, np.int64)

    def sample_batch(self, batch_size: int) -> tuple[Tensor, Tensor]:
        """Return images and labels on the training device."""
        if self._generated_count < _MIN_FILL:
            new_count = batch_size
        else:
            new_count = batch_size // _USES_PER_SAMPLE
        for _ in range(new_count):
            index = self._generated_count % _CAPACITY
            self._images[index], self._labels[index] = self._generate_sample()
            self._priorities[index] = 1
            self._generated_count += 1
        probabilities = self._priorities / self._priorities.sum()
        self._batch_indices = self._rng.choice(_CAPACITY, batch_size, p=probabilities)
        images = torch.from_numpy(self._images[self._batch_indices])
        labels = torch.from_numpy(self._labels[self._batch_indices])
        return images.to(DEVICE), labels.to(DEVICE)

    def update_priorities(self, errors: Tensor) -> None:
        """Replay the last batch's samples in proportion to their `errors`, which are in [0, 1]."""
        self._priorities[self._batch_indices] = errors.detach().cpu().numpy().clip(_MIN_PRIORITY)
