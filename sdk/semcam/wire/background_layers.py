"""The division of a background into numbered blocks: a base layer, then an enhancement layer."""

import math
from dataclasses import dataclass

import cv2

from semcam.imaging.transforms import MAX_IMAGE_PIXELS, compute_downscaled_size, resize
from semcam.types import Array, Size
from semcam.wire.dct_patch import SIDE

_MAX_BASE_LAYER_PIXELS = 4800


@dataclass(frozen=True)
class Layer:
    """The background at one resolution, in blocks numbered row by row from `start`."""

    size: Size
    start: int

    @property
    def grid(self) -> Size:
        """The number of block columns and block rows."""
        width, height = self.size
        return math.ceil(width / SIDE), math.ceil(height / SIDE)

    @property
    def stop(self) -> int:
        """The index after the layer's last block."""
        columns, rows = self.grid
        return self.start + columns * rows

    def resize_and_pad(self, image: Array) -> Array:
        """Resize `image` to the layer's size and pad it to whole blocks by edge replication."""
        columns, rows = self.grid
        width, height = self.size
        bottom_padding = rows * SIDE - height
        right_padding = columns * SIDE - width
        image = resize(image, self.size)
        if not bottom_padding and not right_padding:
            return image
        return cv2.copyMakeBorder(image, 0, bottom_padding, 0, right_padding, cv2.BORDER_REPLICATE)

    def view_tiles(self, padded_image: Array) -> Array:
        """Return a (rows, columns, side, side, 3) view of a padded, possibly downscaled image."""
        columns, rows = self.grid
        side = len(padded_image) // rows
        return padded_image.reshape(rows, side, columns, side, 3).swapaxes(1, 2)

    def split(self, image: Array) -> Array:
        """Return the blocks (count, 16, 16, 3) of an image of any size."""
        return self.view_tiles(self.resize_and_pad(image)).reshape(-1, SIDE, SIDE, 3)

    def join(self, blocks: Array) -> Array:
        """Assemble `blocks` into an image of the layer's size. This is the inverse of `split`."""
        columns, rows = self.grid
        width, height = self.size
        tiles = blocks.reshape(rows, columns, SIDE, SIDE, -1).swapaxes(1, 2)
        return tiles.reshape(rows * SIDE, columns * SIDE, -1)[:height, :width]


def get_layers(frame_size: Size) -> tuple[Layer, Layer]:
    """Return the base layer and the enhancement layer for frames of `frame_size`.

    >>> [(layer.size, layer.start, layer.stop) for layer in get_layers((320, 240))]
    [((80, 60), 0, 20), ((320, 240), 20, 320)]
    """
    base = Layer(size=compute_downscaled_size(frame_size, _MAX_BASE_LAYER_PIXELS), start=0)
    enhancement = Layer(size=compute_downscaled_size(frame_size, MAX_IMAGE_PIXELS), start=base.stop)
    return base, enhancement
