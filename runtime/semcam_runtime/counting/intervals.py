"""The intervals that a table of counts is divided into."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from datetime import datetime, time, timedelta

from semcam.errors import InputError

MAX_INTERVALS = 100_000
_DAY_S = 86400


def build_boundaries(start: float, stop: float, every_s: float, local_days: bool) -> list[float]:
    """Return the start of each interval, and then `stop`.

    Args:
        local_days: Whole days from a local midnight follow the calendar, so that one may last
            23 or 25 hours.

    >>> build_boundaries(0, 25, 10, local_days=False)
    [0, 10, 20, 25]
    """
    if not (start < stop and every_s > 0):
        raise InputError(
            f"counts need start < stop and every > 0, got {start=}, {stop=} and every={every_s}"
        )
    if (stop - start) / every_s > MAX_INTERVALS:
        raise InputError(f"every={every_s:g} gives over {MAX_INTERVALS:,} intervals: increase it")
    count = max(math.ceil((stop - start) / every_s - 1e-9), 1)
    if local_days and every_s % _DAY_S == 0:
        midnight = datetime.combine(datetime.fromtimestamp(start).date(), time())
        if midnight.timestamp() == start:
            days = (midnight + timedelta(seconds=index * every_s) for index in range(count + 1))
            return [*(day.timestamp() for day in days if day.timestamp() < stop), stop]
    return [*(start + index * every_s for index in range(count)), stop]


def split_range(
    boundaries: list[float], start: float, stop: float
) -> Iterator[tuple[int, float, float]]:
    """Yield each interval that a range overlaps, with the fractions of the range at its ends."""
    first_index = max(bisect_right(boundaries, start) - 1, 0)
    end_index = min(bisect_right(boundaries, stop), len(boundaries) - 1)
    for index in range(first_index, end_index):
        if start == stop:
            yield index, 0, 1
        else:
            low = max((boundaries[index] - start) / (stop - start), 0)
            high = min((boundaries[index + 1] - start) / (stop - start), 1)
            yield index, low, high
