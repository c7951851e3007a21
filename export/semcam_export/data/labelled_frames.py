"""Labelled frames in memory, with their estimated backgrounds and object cutouts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from semcam.errors import InputError
from semcam.imaging.transforms import compute_downscaled_size, get_size, resize
from semcam.perception.background.temporal_median import compute_masked_median
from semcam.sources import list_images
from semcam.sources.synthetic import Street
from semcam.types import Array
from semcam_export.data.instance_codes import (
    CLASS_CODE_STEP,
    CODE_LIMIT,
    IGNORE_CODE,
    UNCLASSIFIED_CODE,
    create_instance_code,
    get_kind_index,
    get_object_mask,
    select_instances,
)
from semcam_export.data.video import (
    FOREGROUND_LABEL,
    OUTSIDE_ROI_LABEL,
    UNKNOWN_LABEL,
    list_labelled_paths,
    read_label,
    read_required_image,
    subsample_evenly,
)

MAX_FRAMES = 150
MAX_STORED_PIXELS = 150_000
_BACKGROUND_COUNT = 4
_FRAMES_PER_BACKGROUND = 21
_MASK_DILATION_KERNEL = np.ones((9, 9), np.uint8)
_MIN_CUTOUT_PIXELS = 150


@dataclass(frozen=True)
class LabelledFrame:
    """A BGR image with a label for each pixel."""

    image: Array
    instance_codes: Array
    """uint16: 0 for background, `UNCLASSIFIED_CODE`, `IGNORE_CODE`, or an object's code."""
    stationary_codes: frozenset[int] = frozenset()
    """The objects that never move, and so are also in the background."""

    @property
    def foreground_mask(self) -> Array:
        """A boolean mask of the objects that are not part of the background."""
        is_stationary = select_instances(self.instance_codes, self.stationary_codes)
        return np.asarray(get_object_mask(self.instance_codes) & ~is_stationary)


@dataclass(frozen=True)
class Cutout:
    """One object, cropped to its box."""

    pixels: Array
    """BGRA, with the mask as alpha."""
    kind_index: int | None
    """An index into `KINDS`, or None if the class is unknown."""


@dataclass(frozen=True)
class LabelledScene:
    """The training data of one fixed camera."""

    frames: list[LabelledFrame]
    backgrounds: list[Array]
    cutouts: list[Cutout]
    sampling_weight: float

    @classmethod
    def from_frames(cls, frames: list[LabelledFrame], camera_count: int = 1) -> "LabelledScene":
        """Estimate backgrounds from random subsets of `frames`, and extract their objects.

        Args:
            camera_count: The number of cameras in the scene's data set. Each camera of a large
                set is sampled less often, so that one set does not crowd out the others.
        """
        rng = np.random.default_rng(0)
        backgrounds = []
        for _ in range(_BACKGROUND_COUNT if len(frames) > _FRAMES_PER_BACKGROUND else 1):
            indices = rng.permutation(len(frames))[:_FRAMES_PER_BACKGROUND]
            backgrounds.append(_estimate_background([frames[index] for index in indices]))
        cutouts = [cutout for frame in frames for cutout in _extract_cutouts(frame)]
        sampling_weight = (len(frames) / camera_count) ** 0.25
        return cls(frames, backgrounds, cutouts, sampling_weight)


def read_labelled_frames(scene_directory: Path) -> list[LabelledFrame]:
    """Read evenly spaced frames of a CDnet directory, with the classes in `objects/` if present."""
    objects_directory = scene_directory / "objects"
    object_paths = list_images(objects_directory) if objects_directory.is_dir() else []
    paths = list_labelled_paths(scene_directory)
    if object_paths and len(object_paths) <= max(paths):
        raise InputError(
            f"{objects_directory} has {len(object_paths)} images, expected {max(paths) + 1}"
        )
    frames = []
    for index, (image_path, label_path) in subsample_evenly(paths.items(), MAX_FRAMES):
        objects_path = object_paths[index] if object_paths else None
        frames.append(_read_labelled_frame(image_path, label_path, objects_path))
    if len({get_size(frame.image) for frame in frames}) > 1:
        raise InputError(f"the frames of {scene_directory} differ in size")
    return frames


def render_street_frames(seed: int = 1) -> list[LabelledFrame]:
    """Render the synthetic street, so that the model learns the classes of the demo's objects."""
    frames = []
    for image, _, labels in Street(seconds=60, fps=0.5, seed=seed):
        assert labels is not None
        label_codes = [0] + [
            create_instance_code(Street.get_object_class(label), label)
            for label in range(1, labels.max() + 1)
        ]
        codes = np.array(label_codes)[labels]
        frames.append(LabelledFrame(image, codes.astype(np.uint16)))
    return frames


def _read_labelled_frame(
    image_path: Path, label_path: Path, objects_path: Path | None
) -> LabelledFrame:
    image = read_required_image(image_path)
    label = read_label(label_path)
    if objects_path is None:
        objects = np.zeros_like(label)
    else:
        objects = read_required_image(objects_path, cv2.IMREAD_ANYDEPTH)
    if not get_size(image) == get_size(label) == get_size(objects):
        raise InputError(f"{image_path} and its labels differ in size")
    if objects.max() >= CODE_LIMIT:
        raise InputError(f"{objects_path}: codes must be below {CODE_LIMIT}, got {objects.max()}")
    if label.max() == 1:
        raise InputError(
            f"{label_path} has only the values 0 and 1; an object must be {FOREGROUND_LABEL}"
        )
    codes = np.where(objects < CLASS_CODE_STEP, UNCLASSIFIED_CODE, objects).astype(np.uint16)
    codes[(label != FOREGROUND_LABEL) & (codes == UNCLASSIFIED_CODE)] = 0
    codes[np.isin(label, (UNKNOWN_LABEL, OUTSIDE_ROI_LABEL))] = IGNORE_CODE
    stationary_codes = set(np.unique(codes).tolist()) - set(
        np.unique(codes[label == FOREGROUND_LABEL]).tolist()
    )
    size = compute_downscaled_size(get_size(image), MAX_STORED_PIXELS)
    return LabelledFrame(
        image=resize(image, size),
        instance_codes=cv2.resize(codes, size, interpolation=cv2.INTER_NEAREST_EXACT),
        stationary_codes=frozenset(stationary_codes - {0, IGNORE_CODE}),
    )


def _estimate_background(frames: Sequence[LabelledFrame]) -> Array:
    samples = []
    for frame in frames:
        mask = frame.foreground_mask * np.uint8(255)
        samples.append((frame.image, cv2.dilate(mask, _MASK_DILATION_KERNEL)))
    median, sample_counts = compute_masked_median(samples)
    # Where an object stands in every frame, the background has one too, as it does on a sensor.
    return np.where(sample_counts[..., None] > 0, median, frames[0].image)


def _extract_cutouts(frame: LabelledFrame) -> list[Cutout]:
    """Return the unoccluded objects: those that touch neither another object nor the border."""
    foreground = get_object_mask(frame.instance_codes).view(np.uint8)
    component_count, components, statistics, _ = cv2.connectedComponentsWithStats(foreground)
    frame_width, frame_height = get_size(components)
    cutouts = []
    for component in range(1, component_count):
        x, y, width, height, area = statistics[component]
        is_inside = min(x, y, frame_width - x - width, frame_height - y - height) > 1
        window = np.s_[y : y + height, x : x + width]
        mask = components[window] == component
        codes = np.unique(frame.instance_codes[window][mask]).tolist()
        if is_inside and area >= _MIN_CUTOUT_PIXELS and len(codes) == 1:
            pixels = np.dstack([frame.image[window], mask * np.uint8(255)])
            cutouts.append(Cutout(pixels, get_kind_index(codes[0])))
    return cutouts
