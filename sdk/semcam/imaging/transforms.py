"""Frame validation, resizing, cropping, warping and inpainting."""

import math
from fractions import Fraction

import cv2
import numpy as np

from semcam.errors import InputError
from semcam.types import Array, Size

MAX_SIDE = 8192
MAX_PIXELS = 8192 * 4320
MAX_IMAGE_PIXELS = 1_100_000
"""Backgrounds and appearances are taken from frames downscaled to at most this many pixels."""


def get_size(image: Array) -> Size:
    """Return the width and height of `image`."""
    return image.shape[1], image.shape[0]


def is_supported_size(size: Size) -> bool:
    """Return whether the packet format can describe frames of `size`."""
    return min(size) >= 1 and max(size) <= MAX_SIDE and size[0] * size[1] <= MAX_PIXELS


def to_aspect_ratio(pixel_aspect: float) -> Fraction:
    """Return a pixel's width over its height as a ratio of 16-bit integers, as in H.264."""
    return Fraction(min(max(pixel_aspect, 1 / 16), 16)).limit_denominator(4000)


def to_bgr(frame: object, any_size: bool = False) -> Array:
    """Return a grayscale, BGR or BGRA frame as contiguous BGR, or raise `InputError`.

    Args:
        any_size: Whether to accept a frame that is too large for the packet format.
    """
    if not isinstance(frame, np.ndarray):
        raise InputError(f"a frame must be a numpy array, not {type(frame).__name__}")
    if frame.dtype != np.uint8:
        raise InputError(f"a frame must be uint8, not {frame.dtype}")
    channel_shape = frame.shape[2:]
    if frame.ndim < 2 or channel_shape not in ((), (1,), (3,), (4,)):
        raise InputError(f"a frame must be height x width x 1, 3 or 4, not {frame.shape}")
    width, height = get_size(frame)
    if frame.size == 0 or not (any_size or is_supported_size((width, height))):
        raise InputError(f"a frame must be between 1x1 and 8192x4320, not {width}x{height}")
    pixels = np.ascontiguousarray(frame)
    if channel_shape == (3,):
        return pixels
    conversion = cv2.COLOR_BGRA2BGR if channel_shape == (4,) else cv2.COLOR_GRAY2BGR
    return cv2.cvtColor(pixels, conversion)


def compute_downscaled_size(size: Size, max_pixels: int) -> Size:
    """Divide `size` by the smallest integer that brings it within `max_pixels`, rounding up.

    >>> compute_downscaled_size((1920, 1080), MAX_IMAGE_PIXELS)
    (960, 540)
    """
    width, height = size
    factor = 1
    while width * height > max_pixels * factor**2:
        factor += 1
    return math.ceil(width / factor), math.ceil(height / factor)


def resize(image: Array, size: Size, upscale_interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Resize `image` without aliasing. If it already has `size`, it is returned without a copy."""
    width, height = get_size(image)
    if (width, height) == size:
        return image
    new_width, new_height = size
    if new_width <= width and new_height <= height:
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    if new_width < width or new_height < height:
        # OpenCV averages areas only when neither axis grows, so the shrinking axis goes first.
        image = resize(image, (min(width, new_width), min(height, new_height)))
    return cv2.resize(image, size, interpolation=upscale_interpolation)


def downscale_fast(image: Array, size: Size) -> Array:
    """Downscale by repeated halving. It aliases slightly, and is faster than `resize`."""
    width, height = get_size(image)
    while width >= 2 * size[0] and height >= 2 * size[1]:
        width //= 2
        height //= 2
        image = cv2.resize(image, (width, height))
    if (width, height) == size:
        return image
    return cv2.resize(image, size)


def threshold_image(image: Array, threshold: float) -> Array:
    """Return a mask with the dtype of `image`: 255 above `threshold`, and 0 elsewhere."""
    return cv2.threshold(image, threshold, 255, cv2.THRESH_BINARY)[1]


def compute_color_distance(first: Array, second: Array) -> Array:
    """Return each pixel's largest absolute difference over the three channels."""
    blue, green, red = cv2.split(cv2.absdiff(first, second))
    return cv2.max(cv2.max(blue, green), red)


def to_pixel_box(box: Array, size: Size) -> tuple[int, int, int, int]:
    """Round a normalized `box` to pixels, with a size of at least 1x1. It is not clipped."""
    x0, y0, x1, y1 = (math.floor(edge + 0.5) for edge in _scale_box(box, size))
    return x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)


def crop_and_resize(image: Array, box: Array, size: Size) -> Array:
    """Resample a normalized `box` of `image` to `size`, replicating the border outside it."""
    width, height = get_size(image)
    x0, y0, x1, y1 = to_pixel_box(box, (width, height))
    left = min(max(x0, 0), width - 1)
    top = min(max(y0, 0), height - 1)
    right = max(min(x1, width), left + 1)
    bottom = max(min(y1, height), top + 1)
    crop = cv2.copyMakeBorder(
        image[top:bottom, left:right],
        top=max(top - y0, 0),
        bottom=max(y1 - bottom, 0),
        left=max(left - x0, 0),
        right=max(x1 - right, 0),
        borderType=cv2.BORDER_REPLICATE,
    )
    return resize(crop, size, upscale_interpolation=cv2.INTER_CUBIC)


def warp_to_box(image: Array, box: Array, size: Size) -> tuple[tuple[slice, slice], Array] | None:
    """Stretch `image` over a normalized `box` of a canvas of `size`, with subpixel accuracy.

    Returns:
        The covered region of the canvas and its pixels, or None if the region is empty.
    """
    x0, y0, x1, y1 = _scale_box(box, size)
    left = max(0, round(x0))
    top = max(0, round(y0))
    right = min(size[0], round(x1))
    bottom = min(size[1], round(y1))
    if right <= left or bottom <= top:
        return None
    scale_x = image.shape[1] / (x1 - x0)
    scale_y = image.shape[0] / (y1 - y0)
    region_to_image = [
        [scale_x, 0, (left + 0.5 - x0) * scale_x - 0.5],
        [0, scale_y, (top + 0.5 - y0) * scale_y - 0.5],
    ]
    pixels = cv2.warpAffine(
        image,
        np.array(region_to_image),
        (right - left, bottom - top),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return (slice(top, bottom), slice(left, right)), pixels


def inpaint_image(image: Array, weight: Array) -> Array:
    """Fill a color image smoothly where `weight`, from 0 to 1, is low. The result is float32."""
    weight = weight.astype(np.float32)
    return _fill_push_pull(np.dstack([image * weight[..., None], weight]).astype(np.float32))


def _fill_push_pull(premultiplied: Array) -> Array:
    """Composite a premultiplied image over its own recursively filled half-size copy."""
    width, height = get_size(premultiplied)
    color = premultiplied[..., :3]
    weight = premultiplied[..., 3:]
    if max(width, height) == 1:
        return np.asarray(color / weight if weight.any() else color + 128)
    halved = resize(premultiplied, (math.ceil(width / 2), math.ceil(height / 2)))
    halved /= np.maximum(halved[..., 3:], 0.25)  # One known pixel of four makes its cell opaque.
    return np.asarray(color + (1 - weight) * resize(_fill_push_pull(halved), (width, height)))


def _scale_box(box: Array, size: Size) -> list[float]:
    """Convert a normalized `box` to fractional pixels."""
    edges: list[float] = (box * (*size, *size)).tolist()
    return edges
