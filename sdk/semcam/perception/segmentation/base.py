"""The interface that the built-in segmentation and external masks both implement."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from semcam.perception.segmentation.regions import Region
from semcam.types import Array, Size


@dataclass(frozen=True)
class Segmentation:
    """The objects in one frame."""

    regions: list[Region]
    grid: Size
    """The resolution of the regions' masks."""
    is_external: bool = False
    """Whether the regions are the caller's, so that each is exactly one object."""
    is_valid: bool = True
    """If False, the frame could not be segmented, and `regions` are those of an earlier one."""
    matches_view: bool = True
    """If False, the camera may have moved, so the frame must not update a background."""
    has_illumination_change: bool = False


class FrameSegmenter(Protocol):
    """Finds the regions of a frame. It never modifies a track."""

    def stabilize_frame(self, image: Array, elapsed_s: float) -> None:
        """Make `image` the current frame, and align it with the background."""

    def segment_frame(self, tracked_regions: Sequence[Region]) -> Segmentation:
        """Segment the current frame, given the confirmed tracks' regions in the previous one."""
