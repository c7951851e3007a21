"""Reads labelled scenes: CDnet directories that also hold their frames as `video.mp4`."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from semcam.errors import InputError
from semcam.sources import Frame, open_source
from semcam.types import Array
from semcam_export.data.augmentation.weather import WEATHER_AUGMENTATIONS
from semcam_export.data.video import FOREGROUND_LABEL, list_labelled_paths, read_label

Labels = Mapping[int, Array]
"""CDnet label images by frame index. The frames before the first label are the lead-in."""

_FPS_SAMPLE_FRAMES = 10


def read_labels(scene: Path) -> Labels:
    """Return the label images of the frames within the scene's `temporalROI.txt`."""
    return {index: read_label(path) for index, (_, path) in list_labelled_paths(scene).items()}


def read_frames(scene: Path, weather: str | None = None) -> Iterator[Frame]:
    """Yield the scene's frames, with the synthetic `weather` filter applied if one is named."""
    rng = np.random.default_rng(0)
    for frame in open_source(scene / "video.mp4"):
        if weather is not None:
            frame = frame._replace(image=WEATHER_AUGMENTATIONS[weather](frame.image, rng))
        yield frame


def attach_true_masks(frames: Iterable[Frame], labels: Labels) -> Iterator[Frame]:
    """Yield `frames` with their ground-truth masks. An unlabelled frame gets an empty mask."""
    for index, frame in enumerate(frames):
        if index in labels:
            yield frame._replace(mask=labels[index] == FOREGROUND_LABEL)
        else:
            yield frame._replace(mask=np.zeros(frame.image.shape[:2], bool))


def estimate_fps(frames: Iterable[Frame]) -> float:
    """Return the frame rate, from the timestamps of the first few `frames`."""
    timestamps_s = [frame.timestamp_s for frame in itertools.islice(frames, _FPS_SAMPLE_FRAMES)]
    if len(timestamps_s) < 2:
        raise InputError(f"the video must have at least 2 frames, got {len(timestamps_s)}")
    return (len(timestamps_s) - 1) / (timestamps_s[-1] - timestamps_s[0])
