"""A simulated link, which queues, drops, duplicates and delays packets."""

import heapq
import math
import random
from dataclasses import dataclass

from semcam.errors import InputError

_MAX_DELAY_S = 86400


@dataclass(frozen=True)
class LinkModel:
    """The impairments of a simulated link."""

    bitrate: float | None = None
    loss: float = 0.0
    """The probability that a packet is dropped."""
    delay_s: float = 0.0
    jitter_s: float = 0.0
    """The maximum of a uniform extra delay, which can reorder packets."""
    duplicate_probability: float = 0.0
    """The probability that a packet arrives twice."""

    def __post_init__(self) -> None:
        probabilities = {"loss": self.loss, "duplicate_probability": self.duplicate_probability}
        for name, value in probabilities.items():
            if not 0 <= value <= 1:
                raise InputError(f"{name} must be between 0 and 1 (0.2 is 20%), not {value:g}")
        for name, value in {"delay": self.delay_s, "jitter": self.jitter_s}.items():
            if not 0 <= value <= _MAX_DELAY_S:
                raise InputError(f"{name} must be between 0 and {_MAX_DELAY_S} s, not {value:g}")
        if self.bitrate is not None and not self.bitrate > 0:
            raise InputError(f"bitrate must be above 0, not {self.bitrate:g}")


class LinkSimulator:
    """Delivers packets as a `LinkModel` specifies, on the caller's clock.

    >>> link = LinkSimulator(LinkModel(bitrate=800, delay_s=1), random.Random(0))
    >>> link.send(b"ten bytes!", now_s=0)
    >>> link.receive(1.0), link.receive(1.2)
    ([], [(1.1, b'ten bytes!')])
    """

    def __init__(self, model: LinkModel, rng: random.Random) -> None:
        self.lost_count = 0
        self._model = model
        self._rng = rng
        self._busy_until_s = -math.inf
        self._in_flight: list[tuple[float, int, bytes]] = []
        self._sent_count = 0

    def send(self, packet: bytes, now_s: float) -> None:
        """Transmit `packet` after those that are still queued at `now_s`."""
        model = self._model
        self._sent_count += 1
        transmission_s = 8 * len(packet) / (model.bitrate or math.inf)
        self._busy_until_s = max(self._busy_until_s, now_s) + transmission_s
        if self._rng.random() < model.loss:
            self.lost_count += 1
            return
        copy_count = 2 if self._rng.random() < model.duplicate_probability else 1
        for _ in range(copy_count):
            arrival_s = self._busy_until_s + model.delay_s + self._rng.uniform(0, model.jitter_s)
            heapq.heappush(self._in_flight, (arrival_s, self._sent_count, packet))

    def receive(self, now_s: float) -> list[tuple[float, bytes]]:
        """Return the packets that have arrived since the last call, with their arrival times."""
        arrivals = []
        while self._in_flight and self._in_flight[0][0] <= now_s:
            arrival_s, _, packet = heapq.heappop(self._in_flight)
            arrivals.append((arrival_s, packet))
        return arrivals
