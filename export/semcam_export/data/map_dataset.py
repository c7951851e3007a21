"""Sequences of binary segmentation maps, for the map predictor."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from semcam.imaging.transforms import resize
from semcam.inference.bundle import Bundle
from semcam.perception.segmentation.regions import draw_regions
from semcam.types import Array
from semcam_export.data.synthetic.traffic import render_traffic_maps
from semcam_export.data.track_dataset import TrackedFrame, track_footage
from semcam_export.models.map_predictor import MAP_SIZE, MAX_INTERVAL, PREDICTION_HORIZON

_MAP_SHAPE = MAP_SIZE[::-1]
_WINDOW_DIVISORS = (1, 2, 3)  # A window's sides are the map's, divided by one of these.
_CROPPED_DIVISOR_PROBABILITIES = (0.06, 0.34, 0.6)
_UNCROPPED_DIVISOR_PROBABILITIES = (1, 0, 0)


@dataclass(frozen=True)
class MapDatasetConfig:
    """The synthetic traffic that is added to the footage."""

    scene_count: int = 40
    scene_duration_s: float = 10
    fps: float = 30


def downsample_to_map(mask: Array) -> Array:
    """Return the nonzero pixels of `mask` as a boolean map of `MAP_SIZE`."""
    return resize((mask > 0) * np.uint8(255), MAP_SIZE) > 127


def build_map_sequences(
    footage: Sequence[Path],
    bundle: Bundle,
    rng: np.random.Generator,
    config: MapDatasetConfig | None = None,
) -> list[Array]:
    """Return boolean (frame, height, width) arrays for `footage` and for synthetic scenes.

    Sequences without any foreground are dropped.
    """
    config = config or MapDatasetConfig()
    sequences = []
    for path in footage:
        frames = track_footage(path, bundle, min_frame_interval_s=0)
        sequences.append(np.array(list(map(_render_map, frames))))
    for _ in range(config.scene_count):
        label_maps = render_traffic_maps(rng, config.scene_duration_s, config.fps)
        sequences.append(np.array(list(map(downsample_to_map, label_maps))))
    return [maps for maps in sequences if maps.any()]


def sample_map_batch(
    sequences: Sequence[Array], batch_size: int, rng: np.random.Generator, crop: bool = True
) -> tuple[dict[str, Array], Array]:
    """Return the network's inputs, and the target maps.

    Args:
        crop: Whether most batches are windows around an object. Whole maps are mostly empty.
    """
    intervals = rng.integers(1, MAX_INTERVAL + 1, batch_size)
    probabilities = _CROPPED_DIVISOR_PROBABILITIES if crop else _UNCROPPED_DIVISOR_PROBABILITIES
    window_shape = np.array(_MAP_SHAPE) // rng.choice(_WINDOW_DIVISORS, p=probabilities)
    samples = np.array(
        [
            _crop_and_flip(_sample_maps(sequences, interval, rng), window_shape, rng)
            for interval in intervals.tolist()
        ],
        np.float32,
    )
    inputs = {"maps": samples[:, :2].copy(), "interval": intervals.astype(np.float32)}
    return inputs, samples[:, 2:]


def _render_map(frame: TrackedFrame) -> Array:
    regions = [track.whole for track in frame.objects]
    if not regions:
        return np.zeros(_MAP_SHAPE, bool)
    return downsample_to_map(draw_regions(regions, regions[0].grid))


def _sample_maps(sequences: Sequence[Array], interval: int, rng: np.random.Generator) -> Array:
    """Return an earlier map, the nonempty map `interval` frames after it, and the target maps."""
    offsets = np.array([-interval, *range(PREDICTION_HORIZON + 1)])
    while True:
        maps = sequences[int(rng.integers(len(sequences)))]
        index = int(rng.integers(len(maps)))
        if interval <= index < len(maps) - PREDICTION_HORIZON and maps[index].any():
            return np.asarray(maps[index + offsets])


def _crop_and_flip(maps: Array, window_shape: Array, rng: np.random.Generator) -> Array:
    """Crop a window around a foreground pixel of `maps[1]`, and flip it with probability 0.5."""
    foreground_pixels: Array = np.argwhere(maps[1])
    center = foreground_pixels[rng.integers(len(foreground_pixels))]
    top, left = np.clip(center - window_shape // 2, 0, maps.shape[1:] - window_shape)
    height, width = window_shape
    x_step = rng.choice([-1, 1])
    return maps[:, top : top + height, left : left + width][..., ::x_step]
