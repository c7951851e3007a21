"""What one frame shows of one object."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from semcam.encoder.config import EncoderConfig
from semcam.encoder.objects.trajectory import Trajectory
from semcam.imaging.boxes import Box, compute_area, is_inside_frame
from semcam.imaging.transforms import crop_and_resize
from semcam.perception.segmentation.regions import Region
from semcam.perception.tracking.track import TrackSnapshot
from semcam.types import Array
from semcam.wire.records import ShapeUpdate
from semcam.wire.shape import BITMAP_SIZES, Shape


class ObjectMeasurement(NamedTuple):
    """One object in one frame, in normalized coordinates."""

    id: int
    """The ID in packets."""
    object_class: str
    region: Region
    """The visible part."""
    box: Box
    """The bounding box, extrapolated past the border if the object is leaving."""
    mask: Array
    """The mask within `box`."""
    shape: Shape
    """The mask at the resolution that a shape record would have."""
    size: float
    """The square root of the visible box's area."""
    resolution_scale: float
    """The camera's linear resolution relative to the reference, and at least 1."""
    is_stationary: bool
    is_entering: bool
    is_leaving: bool
    is_stride_widening: bool

    @property
    def apparent_size(self) -> float:
        return self.size * self.resolution_scale

    def build_shape_record(self, *, is_coarse: bool) -> ShapeUpdate:
        """Return a shape record, one resolution step lower if `is_coarse`."""
        shape = self.shape
        if is_coarse:
            shape = Shape.from_mask(
                self.mask, BITMAP_SIZES[max(BITMAP_SIZES.index(shape.side) - 1, 1)]
            )
        return ShapeUpdate(self.id, self.object_class, shape, self.is_stride_widening)


def measure_object(
    object_id: int, track: TrackSnapshot, trajectory: Trajectory, config: EncoderConfig
) -> ObjectMeasurement:
    """Measure a track whose current region has already been added to `trajectory`."""
    region = track.whole
    box = trajectory.box
    appearance = config.objects.appearance
    size = math.sqrt(compute_area(region.box))
    linear_resolution = math.sqrt(math.prod(region.grid) / appearance.reference_pixel_count)
    resolution_scale = min(max(linear_resolution, 1), appearance.max_resolution_scale)
    is_stationary = not any(track.velocity)
    is_leaving = box != region.box
    mask = _extrapolate_mask(region, box) if is_leaving else region.mask
    side_index = 1 + bisect_left(config.detail.shape_size_thresholds, size * resolution_scale)
    return ObjectMeasurement(
        id=object_id,
        object_class=track.kind,
        region=region,
        box=box,
        mask=mask,
        shape=Shape.from_mask(mask, BITMAP_SIZES[side_index]),
        size=size,
        resolution_scale=resolution_scale,
        is_stationary=is_stationary,
        is_entering=not is_stationary and not is_inside_frame(box),
        is_leaving=is_leaving,
        is_stride_widening=track.widening and track.kind == "person",
    )


def _extrapolate_mask(region: Region, box: Box) -> Array:
    """Extend the region's mask to `box` by replicating its edge."""
    visible_start, visible_stop = np.reshape(region.box, (2, 2))
    relative_box = (np.reshape(box, (2, 2)) - visible_start) / (visible_stop - visible_start)
    side = 2 * BITMAP_SIZES[-1]
    return crop_and_resize(region.mask, relative_box.ravel(), (side, side))
