"""Crops of the objects that the sensor detects in footage, for training the diffusion decoder."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from semcam.errors import InputError
from semcam.imaging.boxes import expand_box
from semcam.imaging.transforms import crop_and_resize, get_size, resize, to_pixel_box
from semcam.inference.bundle import Bundle
from semcam.perception.pipeline import Observation
from semcam.perception.tracking.track import Track
from semcam.types import Array, Size
from semcam_export.data.track_dataset import observe_footage
from semcam_export.data.video import decimate
from semcam_export.training.training_run import TrainingRun
from semcam_runtime.rendering.conditioning import compute_heading

_TIMESTAMP_TOLERANCE_S = 1e-3


@dataclass(frozen=True)
class CropConfig:
    """Which objects are cropped, and how they are stored.

    Attributes:
        segment_duration_s: Long footage is subsampled in whole segments, so that a crop keeps
            its predecessors.
        min_fill_fraction: Of the box. Sparser regions are usually edges of the background.
        margin_fraction: Of the box, on each side. It leaves space for the shear augmentation.
        halo_fraction: Of the box's side. Pixels this near the mask are kept, because they hold
            the object's shadow and any parts that the mask missed.
    """

    frame_interval_s: float = 0.1
    segment_duration_s: float = 4
    max_crop_count: int = 6000
    min_side_pixels: int = 10
    max_side_pixels: int = 128
    min_fill_fraction: float = 0.25
    margin_fraction: float = 0.25
    halo_fraction: float = 0.07


_CONFIG = CropConfig()


@dataclass(frozen=True)
class Crop:
    """One view of one object.

    Attributes:
        image: The object over the background, without its neighbors. Channel 3 is its mask.
        box_size: In the footage's pixels. A large object is stored downscaled.
        previous: The same object in the previous sampled frame, if any.
    """

    image: Array
    background: Array
    box_size: Size
    kind: str
    heading: tuple[float, float]
    previous: "Crop | None"
    time_s: float = 0.0
    track_id: int = 0


def collect_crops(
    path: Path, bundle: Bundle, max_crops: int = _CONFIG.max_crop_count
) -> list[Crop]:
    """Return the crops of `path` in time order, subsampled evenly to at most `max_crops`."""
    nonempty_segments = filter(None, _generate_segments(path, bundle))
    segments = decimate(nonempty_segments, max_size=max_crops, get_size=len)
    return [crop for segment in segments for crop in segment]


def collect_run_crops(
    run: TrainingRun, max_crops: int = _CONFIG.max_crop_count
) -> list[list[Crop]]:
    """Return the crops of each path in `run.footage` that has any.

    Raises:
        InputError: If no path has a crop.
    """
    recordings = [collect_crops(path, run.base_bundle, max_crops) for path in run.footage]
    if not any(recordings):
        raise InputError(f"the footage has no moving objects: {', '.join(map(str, run.footage))}")
    return [crops for crops in recordings if crops]


def _generate_segments(path: Path, bundle: Bundle) -> Iterator[list[Crop]]:
    """Yield the crops of each segment. `Crop.previous` never refers to another segment."""
    segments = itertools.groupby(
        _sample_observations(path, bundle),
        key=lambda sample: sample[0] // _CONFIG.segment_duration_s,
    )
    for _, samples in segments:
        crops = []
        latest_crops: dict[int, Crop] = {}
        for time_s, observation in samples:
            for track in filter(_is_usable, observation.tracks):
                crop = _extract_crop(observation, track, latest_crops.get(track.id), time_s)
                latest_crops[track.id] = crop
                crops.append(crop)
        yield crops


def _sample_observations(path: Path, bundle: Bundle) -> Iterator[tuple[float, Observation[Track]]]:
    next_sample_s = 0.0
    for timestamp_s, observation in observe_footage(path, bundle):
        if timestamp_s >= next_sample_s:
            next_sample_s = timestamp_s + _CONFIG.frame_interval_s - _TIMESTAMP_TOLERANCE_S
            yield timestamp_s, observation


def _is_usable(track: Track) -> bool:
    # A stationary object would fill the dataset with copies of one image.
    if track.unseen_s or track.is_stationary or not track.has_moved:
        return False
    mask = track.region.mask
    if max(mask.shape) < _CONFIG.min_side_pixels:
        return False
    return bool(mask.mean() > 255 * _CONFIG.min_fill_fraction)


def _extract_crop(
    observation: Observation[Track], track: Track, previous: Crop | None, time_s: float
) -> Crop:
    frame_size = get_size(observation.background)
    x0, y0, x1, y1 = to_pixel_box(np.array(track.region.box), frame_size)
    box_size = (x1 - x0, y1 - y0)

    # The stored box is a whole multiple of the margin, so that the mask aligns with the image.
    scale = min(_CONFIG.max_side_pixels / max(box_size), 1)
    margins = (np.array(box_size) * scale * _CONFIG.margin_fraction).round().clip(min=2)
    margin_x, margin_y = margins.astype(int).tolist()
    margins_per_box = round(1 / _CONFIG.margin_fraction)
    stored_size = (margins_per_box * margin_x, margins_per_box * margin_y)
    mask = resize(track.region.mask, stored_size, cv2.INTER_CUBIC)
    mask = np.pad(mask, ((margin_y, margin_y), (margin_x, margin_x)))

    outer_box = np.array(expand_box(track.region.box, _CONFIG.margin_fraction))
    image = crop_and_resize(observation.get_image(), outer_box, get_size(mask))
    background = crop_and_resize(observation.background, outer_box, get_size(mask))
    halo_radius = 1 + _CONFIG.halo_fraction * margins_per_box * math.sqrt(margin_x * margin_y)
    center_velocity = np.reshape(track.velocity, (2, 2)).mean(axis=0) * frame_size
    return Crop(
        image=np.dstack([_remove_neighbors(image, background, mask, halo_radius), mask]),
        background=background,
        box_size=box_size,
        kind=track.kind,
        heading=compute_heading(center_velocity, box_size),
        previous=previous,
        time_s=time_s,
        track_id=track.id,
    )


def _remove_neighbors(image: Array, background: Array, mask: Array, halo_radius: float) -> Array:
    """Fade `image` into `background` at about `halo_radius` pixels from `mask`."""
    distances = cv2.distanceTransform((mask < 128).view(np.uint8), cv2.DIST_L2, 3)
    alpha = (2 - 1.5 * distances / halo_radius).clip(0, 1).astype(np.float32)
    return cv2.blendLinear(image, background, alpha, 1 - alpha)
