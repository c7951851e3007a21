"""A container of values that stays sorted by tick, whatever the order of insertion."""

from bisect import bisect_right
from typing import Generic, TypeVar

T = TypeVar("T")


class TimeSeries(Generic[T]):
    """Holds at most one value per tick.

    >>> series = TimeSeries()
    >>> series.put(20, "late"), series.put(10, "early")
    (True, True)
    >>> series.find_latest(15), series.find_latest(5)
    ((10, 'early'), None)
    """

    def __init__(self) -> None:
        self._ticks: list[int] = []
        self._values: list[T] = []

    def __len__(self) -> int:
        return len(self._ticks)

    def put(self, tick: int, value: T) -> bool:
        """Set the value at `tick`, and return whether `tick` is new."""
        index = bisect_right(self._ticks, tick)
        if index > 0 and self._ticks[index - 1] == tick:
            self._values[index - 1] = value
            return False
        self._ticks.insert(index, tick)
        self._values.insert(index, value)
        return True

    def find_latest(self, tick: float) -> tuple[int, T] | None:
        """Return the last (tick, value) at or before `tick`."""
        index = bisect_right(self._ticks, tick) - 1
        if index < 0:
            return None
        return self._ticks[index], self._values[index]

    def find_next(self, tick: float) -> tuple[int, T] | None:
        """Return the first (tick, value) after `tick`."""
        index = bisect_right(self._ticks, tick)
        if index == len(self._ticks):
            return None
        return self._ticks[index], self._values[index]

    def remove(self, tick: int) -> None:
        """Remove the value at `tick`, if there is one."""
        index = bisect_right(self._ticks, tick) - 1
        if index >= 0 and self._ticks[index] == tick:
            del self._ticks[index]
            del self._values[index]

    def prune(self, before_tick: int, keep_count: int = 1) -> None:
        """Drop the values at or before `before_tick`, except the last `keep_count` of them."""
        drop_count = max(bisect_right(self._ticks, before_tick) - keep_count, 0)
        del self._ticks[:drop_count]
        del self._values[:drop_count]
