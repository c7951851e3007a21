"""Reads labelled signs: `SPLIT/CLASS/*`, `CLASS/*`, or files named `CLASS_*` as in TSRD."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from semcam.errors import InputError
from semcam.signs.code import IMAGE_SIZE, MAX_CLASSES
from semcam.signs.preprocessing import preprocess_crop
from semcam.sources import list_images, read_crop
from semcam.types import Array

HELD_OUT_PREFIX = "held out"
"""Marks the name of a second dataset's class that is used only for evaluation."""
_SPLIT_PATTERNS = {
    "train": re.compile(r"(.*[-_ ])?train(ing)?", re.IGNORECASE),
    "val": re.compile(r"(.*[-_ ])?val(id|idation)?", re.IGNORECASE),
    "test": re.compile(r"(.*[-_ ])?test(ing)?", re.IGNORECASE),
}
_CLASS_PREFIX_PATTERN = re.compile(r"(\d{3})_\d")  # 014_0023.png, 014_1_0023.png, 014_0023_j.png
_VALIDATION_FRACTION = 0.1

_FilesByClass = dict[str, list[Path]]


class LabelledImages(NamedTuple):
    """34x34 BGR images and their labels."""

    images: Array
    labels: Array


@dataclass(frozen=True)
class SignDataset:
    """A dataset of signs, in three splits."""

    classes: list[str]
    """The class names by label: numbered classes in numeric order, then the others by name."""
    train: LabelledImages
    val: LabelledImages
    test: LabelledImages
    duplicate_count: int
    """The number of files dropped because an earlier one, in any split, has the same image."""


def read_sign_dataset(
    directory: Path, names: Path | None = None, drop_duplicates: bool = True
) -> SignDataset:
    """Read a dataset of signs.

    If it has no validation split, the last tenth of each class becomes one. A random tenth would
    leak, because neighboring files often show the same physical sign.

    Args:
        directory: The dataset's root.
        names: A CSV file of each class and its name.
        distinct: Whether to drop images that equal an earlier one.
    """
    display_names = _read_names(names) if names else {}
    files = _find_files(directory)
    classes = sorted(files["train"], key=_get_sort_key)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{directory} must have 2 to {MAX_CLASSES} classes to train on, got {len(classes)}"
        )
    for split, files_by_class in files.items():
        if untrained_classes := files_by_class.keys() - set(classes):
            raise InputError(f"class {min(untrained_classes)} is in {split}, but not in train")
    if display_names and (unnamed := [name for name in classes if not display_names.get(name)]):
        raise InputError(f"{names} has no name for class {unnamed[0]}")
    splits = _load_splits(files, classes, drop_duplicates)
    file_count = sum(len(paths) for by_class in files.values() for paths in by_class.values())
    return SignDataset(
        classes=[display_names.get(name, name) for name in classes],
        train=splits["train"],
        val=splits["val"],
        test=splits["test"],
        duplicate_count=file_count - sum(len(examples.labels) for examples in splits.values()),
    )


def read_other_signs(directory: Path, names: Path | None, classes: Sequence[str]) -> LabelledImages:
    """Read the training split of a second dataset, with the labels of the first's `classes`.

    A class that the CSV file `names` gives one of `classes` as its name gets that label. A class
    whose name starts with `HELD_OUT_PREFIX` is dropped. All others get the unknown label, which is
    `len(classes)`.
    """
    dataset = read_sign_dataset(directory, names)
    labels_by_name = {name: label for label, name in enumerate(classes)} if names else {}
    new_labels = np.array([labels_by_name.get(name, len(classes)) for name in dataset.classes])
    is_held_out = np.array([name.startswith(HELD_OUT_PREFIX) for name in dataset.classes])
    images, labels = dataset.train
    is_kept = ~is_held_out[labels]
    if not is_kept.any():
        raise InputError(f"every class of {directory} is held out")
    return LabelledImages(images[is_kept], new_labels[labels[is_kept]])


def _get_sort_key(class_name: str) -> tuple[bool, str]:
    if class_name.isdecimal():
        return False, class_name.zfill(20)
    return True, class_name


def _load_splits(
    files: dict[str, _FilesByClass], classes: list[str], distinct: bool
) -> dict[str, LabelledImages]:
    seen_images: set[bytes] = set()
    samples: dict[str, list[tuple[Array, int]]] = {split: [] for split in _SPLIT_PATTERNS}
    for split in _SPLIT_PATTERNS:
        for label, name in enumerate(classes):
            class_samples = []
            for path in files[split].get(name, []):
                image = preprocess_crop(read_crop(path))
                if not (distinct and image.tobytes() in seen_images):
                    seen_images.add(image.tobytes())
                    class_samples.append((image, label))
            if split == "train" and not files["val"] and len(class_samples) > 1:
                validation_count = max(round(len(class_samples) * _VALIDATION_FRACTION), 1)
                samples["val"] += [class_samples.pop() for _ in range(validation_count)]
            samples[split] += class_samples
    return {split: stack_samples(split_samples) for split, split_samples in samples.items()}


def stack_samples(samples: Sequence[tuple[Array, int]]) -> LabelledImages:
    """Convert pairs of an image and a label, of which there may be none, to arrays."""
    images = np.array([image for image, _ in samples], np.uint8)
    labels = np.array([label for _, label in samples], np.int64)
    return LabelledImages(images.reshape(-1, IMAGE_SIZE, IMAGE_SIZE, 3), labels)


def _find_files(directory: Path) -> dict[str, _FilesByClass]:
    """Return the image files by split and class."""
    if not directory.exists():
        raise InputError(f"{directory} does not exist")
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    subdirectories = _list_subdirectories(directory)
    files = {
        split: _group_by_class([path for path in subdirectories if pattern.fullmatch(path.name)])
        for split, pattern in _SPLIT_PATTERNS.items()
    }
    if files["train"]:
        return files
    return {"train": _group_by_class([directory]), "val": {}, "test": {}}


def _group_by_class(directories: list[Path]) -> _FilesByClass:
    files: _FilesByClass = defaultdict(list)
    for directory in directories:
        for class_directory in _list_subdirectories(directory):
            files[_normalize_class(class_directory.name)] += _find_images(class_directory)
        for path in list_images(directory):
            if match := _CLASS_PREFIX_PATTERN.match(path.name):
                files[_normalize_class(match[1])].append(path)
    return {name: paths for name, paths in files.items() if paths}


def _find_images(directory: Path) -> list[Path]:
    """Return the images in `directory` and, recursively, in its subdirectories."""
    paths = list_images(directory)
    for subdirectory in _list_subdirectories(directory):
        paths += _find_images(subdirectory)
    return paths


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(
        path
        for path in directory.iterdir()
        if not path.name.startswith((".", "__MACOSX")) and path.is_dir()
    )


def _normalize_class(name: str) -> str:
    """Strip whitespace and leading zeros, so that `007` and `7` are one class."""
    name = name.strip()
    return str(int(name)) if name.isdecimal() else name


def _read_names(path: Path) -> dict[str, str]:
    """Read a CSV file whose first column is a class's directory, and second its name."""
    try:
        text = path.read_text("utf-8-sig")
        # In locales with a decimal comma, spreadsheets export with another delimiter.
        delimiter = next((character for character in text if character in ",;\t"), ",")
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [row for row in reader if "".join(row).strip()]
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{path} must be a CSV file in UTF-8") from None
    if not rows or min(map(len, rows)) < 2:
        raise InputError(f"each row of {path} must have a class, a comma and a name")
    names: dict[str, str] = {}
    for key, name, *_ in rows:
        if names.setdefault(_normalize_class(key), name.strip()) != name.strip():
            raise InputError(f"{path} has two names for class {key}")
    return names
