"""Announces a sleep to the receiver, so that the silence is not reported as a lost link."""

import math

from semcam.encoder.packetizer import Packetizer
from semcam.wire.records import Sleep

SLEEP_RECORD_BYTES = 8
"""The maximum size of a `Sleep` record with the `TimeDelta` before it."""


class SleepNotice:
    """Stays pending until it is written, the sleep ends or a frame cancels it."""

    def __init__(self) -> None:
        self._remaining_s = 0.0
        self._is_written = False

    @property
    def remaining_s(self) -> float:
        return self._remaining_s

    @property
    def is_pending(self) -> bool:
        return self._remaining_s > 0 and not self._is_written

    def schedule(self, duration_s: float) -> None:
        self._remaining_s = duration_s
        self._is_written = False

    def cancel(self) -> None:
        self._remaining_s = 0.0

    def advance(self, elapsed_s: float) -> None:
        self._remaining_s = max(self._remaining_s - elapsed_s, 0)

    def write(self, packetizer: Packetizer) -> None:
        """End the batch and add a `Sleep` record, if one is pending."""
        if self.is_pending:
            packetizer.end_batch()
            self._is_written = packetizer.add(Sleep(math.ceil(self._remaining_s))) is not None

    def roll_back(self) -> None:
        self._is_written = False
