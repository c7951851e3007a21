"""Image files, and a directory of them as a source of frames."""

import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import cv2
import numpy as np

from semcam.errors import InputError
from semcam.imaging.transforms import get_size
from semcam.sources.frame import CorruptFrame, Frame, check_frame_size
from semcam.sources.tone_mapping import ToneMapper
from semcam.types import Array

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# A name that is a timestamp, or holds a Unix time, can have decimals.
_NUMBER_PATTERN = re.compile(r"(^\d+\.\d+$|\d{9,}\.\d+|\d+)")


class ImageDirectory:
    """The images of a directory, as frames at a fixed rate."""

    pixel_aspect = 1.0

    def __init__(self, directory: Path, fps: float | None) -> None:
        self._directory = directory
        self._paths = list_images(directory)
        if not self._paths:
            raise InputError(f"{directory} holds no images")
        if fps is None:
            raise InputError(
                f"the images in {directory} have no timestamps: give their rate with --fps"
            )
        self._fps = fps
        self.frame_count = len(self._paths)
        self.stored_bytes = sum(path.stat().st_size for path in self._paths)
        self.damage: str | None = None

    def __iter__(self) -> Iterator[Frame]:
        return (frame for frame in self.read_all_frames() if isinstance(frame, Frame))

    def read_all_frames(self) -> Iterator[Frame | CorruptFrame]:
        """Yield the readable images, and the unreadable ones after the first readable one."""
        tone_mapper = ToneMapper()
        unreadable: list[Path] = []
        first_index = None
        for index, path in enumerate(self._paths):
            image = read_image(path, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
            if image is None:
                unreadable.append(path)
                self.damage = (
                    f"skipped {len(unreadable)} unreadable image(s), first {unreadable[0]}"
                )
                if first_index is not None:
                    yield CorruptFrame((index - first_index) / self._fps)
                continue
            check_frame_size(path, get_size(image))
            image = tone_mapper.convert_image(image)
            if image.ndim == 2:
                image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
            if first_index is None:
                first_index = index
            yield Frame(image, (index - first_index) / self._fps)
        if first_index is None:
            raise InputError(f"none of the images in {self._directory} can be read")


def list_images(directory: Path) -> list[Path]:
    """Return a directory's images in natural order: 2 before 10, in any letter case."""
    # Hidden files are not frames: macOS leaves a "._" file beside each file that it copies.
    visible = (path for path in directory.iterdir() if not path.name.startswith("."))
    images = (path for path in visible if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file())
    return sorted(images, key=_get_natural_sort_key)


def _get_natural_sort_key(path: Path) -> tuple[list[Decimal | str], str]:
    parts = _NUMBER_PATTERN.split(path.stem.casefold())
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def read_image(path: Path, flags: int = cv2.IMREAD_COLOR) -> Array | None:
    """Return an image, rotated as its metadata says, or None if it does not decode."""
    try:
        return cv2.imdecode(np.fromfile(path, np.uint8), flags)
    except cv2.error:  # The file is empty, or states an impossible size.
        return None


def read_crop(path: Path) -> Array:
    """Return an image composited over white, as a viewer shows it."""
    image = read_image(path)
    if image is None:
        raise InputError(f"{path} is not an image that can be read")
    stored = read_image(path, cv2.IMREAD_UNCHANGED)
    if stored is None or stored.shape != (*image.shape[:2], 4) or stored.dtype.kind != "u":
        return image
    opacity = stored[..., 3] / np.float32(np.iinfo(stored.dtype).max)
    return cv2.blendLinear(image, np.full_like(image, 255), opacity, 1 - opacity)
