"""Generates training batches in worker processes, so that a GPU does not wait for them."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import cv2
import numpy as np
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from semcam_export.training.device import DEVICE

_MAX_WORKERS = 16

Batch = TypeVar("Batch")
BatchGenerator = Callable[[np.random.Generator], Iterator[Batch]]


def get_worker_count() -> int:
    """Return the number of CPU cores that the optimization itself leaves idle."""
    if DEVICE != "cuda":
        return 0
    return min((os.cpu_count() or 1) - 1, _MAX_WORKERS)


def load_batches(
    generate_batches: BatchGenerator[Batch], seed: Sequence[int], worker_count: int
) -> Iterator[Batch]:
    """Yield batches from the workers in round-robin order, with arrays converted to tensors."""
    # Forked workers share the dataset's memory. Spawned ones would each receive a copy.
    start_method = "fork" if worker_count and sys.platform == "linux" else None
    loader = DataLoader(
        _SeededDataset(generate_batches, seed),
        batch_size=None,
        num_workers=worker_count,
        multiprocessing_context=start_method,
    )
    return iter(loader)


class _SeededDataset(IterableDataset[Batch]):
    def __init__(self, generate_batches: BatchGenerator[Batch], seed: Sequence[int]) -> None:
        self._generate_batches: BatchGenerator[Batch] = generate_batches
        self._seed = seed

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        worker_id = 0
        if worker is not None:
            cv2.setNumThreads(0)
            worker_id = worker.id
        return self._generate_batches(np.random.default_rng([*self._seed, worker_id]))
