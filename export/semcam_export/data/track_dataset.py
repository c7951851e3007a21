"""Tracked objects from footage and synthetic traffic, stored so that training can replay them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from semcam.errors import InputError
from semcam.imaging.boxes import Box
from semcam.inference.bundle import Bundle
from semcam.inference.loader import open_bundle
from semcam.perception.config import PerceptionConfig
from semcam.perception.pipeline import Observation, Perception
from semcam.perception.segmentation.external_mask import find_regions
from semcam.perception.segmentation.regions import Region, find_connected_regions
from semcam.perception.tracking.track import Track
from semcam.perception.tracking.tracker import Tracker
from semcam.types import Size
from semcam_export.data.synthetic.traffic import FRAME_SIZE, render_traffic_maps
from semcam_export.data.video import read_footage
from semcam_export.training.model_selection import split_tail
from semcam_export.training.training_run import TrainingRun


@dataclass(frozen=True)
class TrackDatasetConfig:
    """The amounts of real and synthetic data.

    Attributes:
        max_footage_duration_s: The limit for each video or directory.
        real_fraction: The total sampling weight of the real clips.
        scenes_per_training_s: The number of synthetic scenes grows with the training duration.
        merged_instances_probability: The probability that touching objects of a synthetic scene
            form one region, as they often do in the segmenter's output.
    """

    min_frame_interval_s: float = 0.06
    max_footage_duration_s: float = 1200
    real_fraction: float = 0.22
    scene_duration_s: float = 30
    scene_fps_range: tuple[float, float] = (10, 18)
    scenes_per_training_s: float = 1
    min_scene_count: int = 2
    max_scene_count: int = 400
    max_validation_scene_count: int = 12
    merged_instances_probability: float = 0.6
    min_region_pixels: int = 12


_CONFIG = TrackDatasetConfig()


class RecordedTrack(NamedTuple):
    """An immutable copy of a track. It implements the encoder's `TrackSnapshot` protocol."""

    id: int
    kind: str
    whole: Region
    velocity: Box
    unseen_s: float
    widening: bool

    @classmethod
    def from_track(cls, track: Track) -> "RecordedTrack":
        """Copy the current state of `track`."""
        return cls(
            id=track.id,
            kind=track.kind,
            whole=track.whole,
            velocity=track.velocity,
            unseen_s=track.unseen_s,
            widening=track.widening,
        )


class TrackedFrame(NamedTuple):
    """The confirmed tracks of one frame."""

    timestamp_s: float
    frame_size: Size
    objects: list[RecordedTrack]


Clip = list[TrackedFrame]


class TrackDataset(NamedTuple):
    """Clips, and the sampling weight of each."""

    clips: list[Clip]
    weights: list[float]

    @classmethod
    def from_clips(cls, real: list[Clip], synthetic: list[Clip]) -> "TrackDataset":
        """Weight each real clip by the square root of its detection count."""
        sizes = np.sqrt([sum(len(frame.objects) for frame in clip) for clip in real])
        real_weights = (_CONFIG.real_fraction * sizes / sizes.sum()).tolist()
        synthetic_weights = [(1 - _CONFIG.real_fraction) / len(synthetic)] * len(synthetic)
        return cls(clips=real + synthetic, weights=real_weights + synthetic_weights)


def build_track_datasets(run: TrainingRun) -> tuple[TrackDataset, TrackDataset]:
    """Return training and validation data. Validation has each real clip's last occupied frames."""
    training_clips = []
    validation_clips = []
    for path in run.footage:
        clip = track_footage(path, run.base_bundle)
        occupied_indices = [index for index, frame in enumerate(clip) if frame.objects]
        training_indices, validation_indices = split_tail(occupied_indices)
        training_clips.append(clip[: training_indices[-1] + 1])
        if validation_indices:
            validation_clips.append(clip[validation_indices[0] : validation_indices[-1] + 1])
    scene_count = round(run.duration_s * _CONFIG.scenes_per_training_s)
    scene_count = min(max(scene_count, _CONFIG.min_scene_count), _CONFIG.max_scene_count)
    validation_scene_count = min(scene_count, _CONFIG.max_validation_scene_count)
    rng = np.random.default_rng(run.seed)
    return (
        TrackDataset.from_clips(training_clips, create_synthetic_clips(rng, scene_count)),
        TrackDataset.from_clips(
            validation_clips, create_synthetic_clips(rng, validation_scene_count)
        ),
    )


def observe_footage(path: Path, bundle: Bundle) -> Iterator[tuple[float, Observation[Track]]]:
    """Yield the observation of every frame, from ground-truth masks if the footage has them."""
    perception = Perception(
        open_bundle(bundle).load_engine("segmenter"),
        config=PerceptionConfig(sample_frames=False, detect_video_faults=False),
    )
    start_s = None
    for frame in read_footage(path):
        if start_s is None:
            start_s = frame.timestamp_s
        if frame.timestamp_s - start_s > _CONFIG.max_footage_duration_s:
            return
        observation = perception.process(frame.image, frame.timestamp_s, frame.mask)
        assert observation is not None
        yield frame.timestamp_s, observation


def track_footage(
    path: Path, bundle: Bundle, min_frame_interval_s: float = _CONFIG.min_frame_interval_s
) -> Clip:
    """Track every frame of `path`, and keep frames that are `min_frame_interval_s` apart.

    Raises:
        InputError: If no frame has an object.
    """
    clip: Clip = []
    for timestamp_s, observation in observe_footage(path, bundle):
        if not clip or timestamp_s >= clip[-1].timestamp_s + min_frame_interval_s:
            clip.append(_record_frame(timestamp_s, observation.frame_size, observation.tracks))
    if not _has_objects(clip):
        raise InputError(f"{path} contains no moving objects")
    return clip


def create_synthetic_clips(rng: np.random.Generator, count: int) -> list[Clip]:
    """Return `count` tracked scenes of synthetic traffic, each with at least one object."""
    clips: list[Clip] = []
    while len(clips) < count:
        clip = _track_synthetic_scene(rng)
        if _has_objects(clip):
            clips.append(clip)
    return clips


def _track_synthetic_scene(rng: np.random.Generator) -> Clip:
    """Track a scene by instance, or as connected components that merge and split."""
    fps = rng.uniform(*_CONFIG.scene_fps_range)
    merge_instances = rng.random() < _CONFIG.merged_instances_probability
    is_external_mask = not merge_instances or rng.random() < 0.5
    tracker = Tracker()
    clip = []
    for index, labels in enumerate(render_traffic_maps(rng, _CONFIG.scene_duration_s, fps)):
        if merge_instances:
            regions = find_connected_regions(labels, _CONFIG.min_region_pixels)
        else:
            regions = find_regions(labels, {})
        tracker.update(regions, 1 / fps, is_external_mask)
        for track in tracker.tentative_tracks:
            if track.seen_s:
                tracker.confirm_track(track)
        clip.append(_record_frame(index / fps, FRAME_SIZE, tracker.confirmed_tracks))
    return clip


def _record_frame(timestamp_s: float, frame_size: Size, tracks: Iterable[Track]) -> TrackedFrame:
    return TrackedFrame(timestamp_s, frame_size, list(map(RecordedTrack.from_track, tracks)))


def _has_objects(clip: Clip) -> bool:
    return any(frame.objects for frame in clip)
