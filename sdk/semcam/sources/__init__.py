"""Frames and their timestamps from a video file or a directory of images."""

import os
from pathlib import Path

from semcam.errors import InputError
from semcam.sources.frame import CorruptFrame, Frame, Source
from semcam.sources.image_directory import (
    IMAGE_SUFFIXES,
    ImageDirectory,
    list_images,
    read_crop,
    read_image,
)
from semcam.sources.video_file import MAX_GAP_S, VideoFile
from semcam.validation import is_number

__all__ = [
    "IMAGE_SUFFIXES",
    "MAX_GAP_S",
    "CorruptFrame",
    "Frame",
    "Source",
    "list_images",
    "open_source",
    "read_crop",
    "read_image",
]

_MIN_FPS = 1 / MAX_GAP_S
_MAX_FPS = 1000


def open_source(
    path: str | os.PathLike[str], fps: float | None = None
) -> VideoFile | ImageDirectory:
    """Open a video file or an image directory. `fps` replaces the timestamps of a file."""
    if fps is not None and not (is_number(fps) and _MIN_FPS <= fps <= _MAX_FPS):
        raise InputError(f"--fps must be between 1/3600 and 1000, not {fps!r}")
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir():
        return ImageDirectory(path, fps)
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device, not a file or a directory")
    return VideoFile(path, fps)
