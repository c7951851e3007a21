"""The frame type, and the interface of the sources that yield it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from semcam.errors import InputError
from semcam.imaging.transforms import is_supported_size
from semcam.types import Array, Size


class Frame(NamedTuple):
    """One image of a video."""

    image: Array
    """The upright BGR image."""
    timestamp_s: float
    """The timestamp, which starts at 0 and increases."""
    mask: Array | None = None
    """The ground-truth objects, if the source has them."""


class CorruptFrame(NamedTuple):
    """The timestamp of a frame that has lost data, and has no usable image."""

    timestamp_s: float


class Source(Protocol):
    """A sequence of frames. Iterating raises `InputError` if there are none."""

    @property
    def frame_count(self) -> int | None:
        """The expected number of frames, if it is known."""

    @property
    def stored_bytes(self) -> int | None:
        """The size of the source on disk, if it is stored there."""

    @property
    def pixel_aspect(self) -> float:
        """A pixel's width divided by its height."""

    @property
    def damage(self) -> str | None:
        """After iterating, a description of what could not be read, if anything."""

    def __iter__(self) -> Iterator[Frame]: ...

    def read_all_frames(self) -> Iterator[Frame | CorruptFrame]:
        """Yield the frames that iterating does, and the corrupt ones after the first of them."""


def check_frame_size(path: Path, size: Size) -> None:
    """Raise `InputError` if the frames in `path` are too large."""
    if not is_supported_size(size):
        raise InputError(f"{path} is {size[0]}x{size[1]}, above 8192x4320")
