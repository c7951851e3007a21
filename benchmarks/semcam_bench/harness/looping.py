"""Extends a short clip without introducing a scene cut."""

from collections.abc import Sequence

from semcam.types import Array


def get_looped_image(images: Sequence[Array], index: int) -> Array:
    """Return image `index` of `images` played forward and backward in turn (ping-pong).

    >>> [get_looped_image("abc", index) for index in range(6)]
    ['a', 'b', 'c', 'b', 'a', 'b']
    """
    period = max(2 * len(images) - 2, 1)
    phase = index % period
    return images[min(phase, period - phase)]
