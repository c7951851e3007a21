"""Reassembles a real photo from its parts."""

from dataclasses import dataclass, field

import numpy as np

from semcam.types import Array
from semcam.wire.messages import MAX_RANGES, PhotoPart, Ranges


@dataclass(frozen=True)
class Photo:
    """A JPEG captured by the camera, not generated."""

    received_at: float
    """The Unix time at which its first part arrived."""
    jpeg: bytes = field(repr=False)


class PhotoAssembler:
    def __init__(self, first_part: PhotoPart, received_at: float) -> None:
        self.photo_id = first_part.photo_id
        self._received_at = received_at
        self._content = bytearray(first_part.size)
        self._received_mask = np.zeros(first_part.size, bool)

    @property
    def progress(self) -> float:
        return float(self._received_mask.mean())

    @property
    def missing_ranges(self) -> Ranges:
        return find_missing_ranges(self._received_mask)

    def matches_part(self, part: PhotoPart) -> bool:
        return (part.photo_id, part.size) == (self.photo_id, len(self._content))

    def add_part(self, part: PhotoPart) -> Photo | None:
        """Store `part`, and return the photo once it is complete."""
        byte_range = slice(part.start, part.start + len(part.content))
        self._content[byte_range] = part.content
        self._received_mask[byte_range] = True
        if not self._received_mask.all():
            return None
        return Photo(self._received_at, bytes(self._content))


def find_missing_ranges(received_mask: Array) -> Ranges:
    """Return the first `MAX_RANGES` half-open ranges in which `received_mask` is false.

    >>> find_missing_ranges(np.array([1, 0, 0, 1, 0], bool))
    ((1, 3), (4, 5))
    """
    edges = np.flatnonzero(np.diff(received_mask, prepend=True, append=True))
    return tuple((start, stop) for start, stop in edges.reshape(-1, 2)[:MAX_RANGES].tolist())
