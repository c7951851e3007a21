"""Type aliases that all packages use. This module imports no OpenCV."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Size = tuple[int, int]
"""A width and a height, in pixels."""
