"""Lets a command decode its video on one core while it processes frames on another."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_PREFETCH_COUNT = 3

T = TypeVar("T")


def prefetch(items: Iterable[T]) -> Iterator[T]:
    """Yield `items`, none of which may be None, while a thread produces the next few.

    >>> list(prefetch(range(5)))
    [0, 1, 2, 3, 4]
    """
    iterator = iter(items)
    with ThreadPoolExecutor(max_workers=1) as executor:
        futures = deque(executor.submit(next, iterator, None) for _ in range(_PREFETCH_COUNT))
        while (item := futures.popleft().result()) is not None:
            futures.append(executor.submit(next, iterator, None))
            yield item
