"""Rejects replayed packets by their sequence numbers."""

from bisect import bisect_right
from dataclasses import dataclass

from semcam.errors import PacketError

_WINDOW_SIZE = 1024  # A packet is accepted after at most this many later ones.
_MAX_SEQUENCE_GAP = 1 << 20  # A number beyond a longer gap belongs to another boot.


class ReplayError(PacketError):
    """An authentic packet was accepted before, or is too old for the replay window."""


@dataclass(slots=True)
class ReplayWindow:
    """The sequence numbers that were received from one boot of a sender."""

    first: int
    last: int
    missing: int = 0
    """A bit mask, in which bit n is set if the number `last - n` is still acceptable."""

    def accept_number(self, number: int) -> None:
        """Record `number` as received, or raise `ReplayError`."""
        if number > self.last:
            shift = min(number - self.last, _WINDOW_SIZE)
            skipped_mask = (1 << shift) - 2
            self.missing = (self.missing << shift | skipped_mask) % (1 << _WINDOW_SIZE)
            self.last = number
            return
        age = self.last - number
        if not self.missing >> age & 1:
            raise ReplayError("the packet was replayed")
        self.missing ^= 1 << age


class ReplayFilter:
    """Accepts each sequence number once, in any order.

    Args:
        windows: The windows of earlier boots, sorted by `first`.

    >>> replay_filter = ReplayFilter()
    >>> [replay_filter.accept_number(number).last for number in (5, 7, 6)]
    [5, 7, 7]
    """

    def __init__(self, windows: list[ReplayWindow] | None = None) -> None:
        self._windows = windows or []

    def accept_number(self, number: int) -> ReplayWindow:
        """Record `number` as received and return its window, or raise `ReplayError`."""
        index = bisect_right(self._windows, number, key=lambda window: window.first)
        if index > 0 and number - self._windows[index - 1].last <= _MAX_SEQUENCE_GAP:
            window = self._windows[index - 1]
            window.accept_number(number)
        else:
            window = ReplayWindow(first=number, last=number)
            self._windows.insert(index, window)
        return window
