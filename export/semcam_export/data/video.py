"""Reads training footage: video files, image directories and directories in CDnet's layout."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import cv2

from semcam.errors import InputError
from semcam.sources import Frame, list_images, open_source, read_image
from semcam.types import Array
from semcam_export.data.stabilization import stabilize_frames

# CDnet's label values. The last two are excluded from losses and scores. Any other is background.
FOREGROUND_LABEL = 255
UNKNOWN_LABEL = 170
OUTSIDE_ROI_LABEL = 85

LABELLERS_FILE_NAME = "model-labelled.txt"
_DIRECTORY_FPS = 25  # Image directories carry no frame rate.

_Item = TypeVar("_Item")


def read_footage(path: Path) -> Iterator[Frame]:
    """Yield the stabilized frames of a video, or a CDnet directory's labelled frames and masks."""
    if not is_labelled(path):
        fps = _DIRECTORY_FPS if path.is_dir() else None
        yield from stabilize_frames(open_source(path, fps))
        return
    for index, (image_path, label_path) in list_labelled_paths(path).items():
        mask = read_label(label_path) == FOREGROUND_LABEL
        yield Frame(read_required_image(image_path), index / _DIRECTORY_FPS, mask)


def is_labelled(path: Path) -> bool:
    """Return whether `path` is a directory with ground truth."""
    return (path / "groundtruth").is_dir()


def list_labelled_paths(scene_directory: Path) -> dict[int, tuple[Path, Path]]:
    """Return the image and label paths of a CDnet directory's labelled frames, by 0-based index."""
    if not scene_directory.exists():
        raise InputError(f"{scene_directory} does not exist")
    for entry_name in ("input", "groundtruth", "temporalROI.txt"):
        if not (scene_directory / entry_name).exists():
            raise InputError(
                f"{scene_directory} is not a CDnet directory: it has no {entry_name}. "
                "`semcam train label` creates one from a video"
            )
    range_path = scene_directory / "temporalROI.txt"
    try:
        first, last = map(int, range_path.read_text("utf-8-sig").split())
    except ValueError:
        raise InputError(f"{range_path} must contain two frame numbers") from None
    image_paths = list_images(scene_directory / "input")
    label_paths = list_images(scene_directory / "groundtruth")
    if len(image_paths) != len(label_paths):
        raise InputError(
            f"{scene_directory} has {len(image_paths)} frames but {len(label_paths)} label images"
        )
    pairs = enumerate(zip(image_paths, label_paths, strict=True))
    selected = {index: pair for index, pair in pairs if first <= index + 1 <= last}
    if not selected:
        raise InputError(
            f"{range_path}: the range {first} to {last} has none of the {len(image_paths)} frames"
        )
    return selected


def read_labeller_names(scene_directory: Path) -> list[str]:
    """Return the names of the models that labelled a directory, if any did."""
    path = scene_directory / LABELLERS_FILE_NAME
    if not path.exists():
        return []
    return path.read_text("utf-8-sig").split()


def read_required_image(path: Path, flags: int = cv2.IMREAD_COLOR) -> Array:
    """Return a decoded image, or raise `InputError`."""
    image = read_image(path, flags)
    if image is None:
        raise InputError(f"{path} cannot be read as an image")
    return image


def read_label(path: Path) -> Array:
    """Return a grayscale label image."""
    return read_required_image(path, cv2.IMREAD_GRAYSCALE)


def decimate(
    items: Iterable[_Item], max_size: int, get_size: Callable[[_Item], int] = lambda _: 1
) -> list[_Item]:
    """Keep every n-th item of a stream, doubling n whenever their total size exceeds `max_size`."""
    kept: list[_Item] = []
    stride = 1
    for index, item in enumerate(items):
        if index % stride:
            continue
        kept.append(item)
        if len(kept) > 1 and sum(map(get_size, kept)) > max_size:
            kept = kept[::2]
            stride *= 2
    return kept


def subsample_evenly(items: Iterable[_Item], count: int) -> list[_Item]:
    """Return at most `count` evenly spaced items, with about twice as many in memory at once."""
    kept = decimate(items, max_size=2 * count)
    if len(kept) <= count:
        return kept
    return [kept[index * len(kept) // count] for index in range(count)]
