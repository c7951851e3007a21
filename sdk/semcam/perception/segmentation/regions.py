"""The mask of one object in one frame, and operations that find, merge and split such masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from semcam.imaging.boxes import Box
from semcam.imaging.transforms import get_size, to_pixel_box
from semcam.types import Array, Size

MAX_OBJECTS = 200
"""In a frame with more objects, the largest are kept."""
_CORE_DISTANCE = 0.5  # see `split_region`
_MIN_PART_FILL_FRACTION = 0.15


@dataclass(slots=True)
class Region:
    """One object in one frame. `box` and `centroid` are in normalized coordinates."""

    mask: Array
    """uint8, cropped to the box, and 255 on the object."""
    window: tuple[slice, slice]
    """The rows and columns of the grid that `mask` covers."""
    grid: Size
    """The size of the whole frame at the resolution of `mask`."""
    box: Box
    centroid: tuple[float, float]
    pixel_count: int
    kind: str | None = None
    color: tuple[float, ...] | None = None
    """The mean BGR color, if it was measured."""

    @classmethod
    def from_mask(cls, mask: Array, left: int, top: int, grid: Size) -> "Region":
        """Create a region from a tightly cropped, nonempty mask and its position in the grid."""
        width, height = get_size(mask)
        grid_width, grid_height = grid
        right = left + width
        bottom = top + height
        moments = cv2.moments(mask)
        mass = moments["m00"]
        center_x = left + 0.5 + moments["m10"] / mass
        center_y = top + 0.5 + moments["m01"] / mass
        return cls(
            mask=mask,
            window=(slice(top, bottom), slice(left, right)),
            grid=grid,
            box=(left / grid_width, top / grid_height, right / grid_width, bottom / grid_height),
            centroid=(center_x / grid_width, center_y / grid_height),
            pixel_count=round(mass / 255),
        )

    def expand_box(self, box: Box) -> "Region":
        """Return the same pixels, padded to include `box` as far as the frame's border."""
        rows, columns = self.window
        grid_width, grid_height = self.grid
        x0, y0, x1, y1 = to_pixel_box(np.clip(box, 0, 1), self.grid)
        left = min(x0, columns.start)
        top = min(y0, rows.start)
        right = min(max(x1, columns.stop), grid_width)
        bottom = min(max(y1, rows.stop), grid_height)
        padding_y = (rows.start - top, bottom - rows.stop)
        padding_x = (columns.start - left, right - columns.stop)
        return replace(
            self,
            mask=np.pad(self.mask, (padding_y, padding_x)),
            window=(slice(top, bottom), slice(left, right)),
            box=(left / grid_width, top / grid_height, right / grid_width, bottom / grid_height),
        )


def find_connected_regions(mask: Array, min_pixels: int) -> list[Region]:
    """Return the connected components of `mask` with their holes filled, largest first."""
    grid = get_size(mask)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    regions = []
    for contour in contours:
        left, top, width, height = cv2.boundingRect(contour)
        if width * height >= min_pixels:
            component = np.zeros((height, width), np.uint8)
            cv2.drawContours(component, [contour], 0, (255,), cv2.FILLED, offset=(-left, -top))
            regions.append(Region.from_mask(component, left, top, grid))
    return select_largest_regions(regions, min_pixels)


def select_largest_regions(regions: list[Region], min_pixels: int) -> list[Region]:
    """Return at most `MAX_OBJECTS` regions of at least `min_pixels`, largest first."""
    regions = [region for region in regions if region.pixel_count >= min_pixels]
    return sorted(regions, key=lambda region: -region.pixel_count)[:MAX_OBJECTS]


def draw_regions(regions: Sequence[Region], grid: Size) -> Array:
    """Return the union of `regions` as a mask of the whole frame."""
    mask = np.zeros(grid[::-1], np.uint8)
    for region in regions:
        mask[region.window] |= region.mask
    return mask


def merge_regions(regions: Sequence[Region]) -> Region:
    """Return the union of one or more regions."""
    if len(regions) == 1:
        return regions[0]
    grid = regions[0].grid
    return _crop_region(draw_regions(regions, grid), left=0, top=0, grid=grid)


def split_region(region: Region, boxes: Sequence[Box]) -> list[Region | None]:
    """Assign each pixel to the nearest box. A box that gets too few pixels gives None.

    Distance is the fourth power of the L4 norm, in half box sizes. A box also gets every pixel
    within `_CORE_DISTANCE` of its center, since one object may occlude another.
    """
    rows, columns = region.window
    grid_width, grid_height = region.grid
    x0, y0, x1, y1 = np.array(boxes, np.float32).T[..., None]
    doubled_x = (np.arange(columns.start, columns.stop, dtype=np.float32) + 0.5) * (2 / grid_width)
    doubled_y = (np.arange(rows.start, rows.stop, dtype=np.float32) + 0.5) * (2 / grid_height)
    distances_x = np.square(np.square((doubled_x - x0 - x1) / np.maximum(x1 - x0, 1 / grid_width)))
    distances_y = np.square(np.square((doubled_y - y0 - y1) / np.maximum(y1 - y0, 1 / grid_height)))
    min_distance = np.full(region.mask.shape, np.inf, np.float32)
    for distance_x, distance_y in zip(distances_x, distances_y, strict=True):
        np.minimum(min_distance, distance_y[:, None] + distance_x, out=min_distance)
    np.maximum(min_distance, _CORE_DISTANCE, out=min_distance)
    parts: list[Region | None] = []
    for box, distance_x, distance_y in zip(boxes, distances_x, distances_y, strict=True):
        mask = region.mask * (distance_y[:, None] + distance_x <= min_distance)
        min_area = _MIN_PART_FILL_FRACTION * (box[2] - box[0]) * (box[3] - box[1])
        if cv2.countNonZero(mask) > max(min_area * grid_width * grid_height, 0):
            parts.append(_crop_region(mask, columns.start, rows.start, region.grid))
        else:
            parts.append(None)
    return parts


def _crop_region(mask: Array, left: int, top: int, grid: Size) -> Region:
    x, y, width, height = cv2.boundingRect(mask)
    return Region.from_mask(mask[y : y + height, x : x + width], left + x, top + y, grid)
