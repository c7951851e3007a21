"""The interface of an inference engine."""

from collections.abc import Hashable, Mapping
from typing import Protocol

from semcam.types import Array


class Engine(Hashable, Protocol):
    """Runs one model. Several threads may call `run` at once."""

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Return the model's outputs by name. The first axis of every array is the batch."""
