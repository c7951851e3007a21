"""The state of one tracked object."""

import math
from collections import Counter
from typing import Protocol

from semcam.imaging.boxes import Box, compute_area, compute_iou
from semcam.perception.segmentation.regions import Region, merge_regions
from semcam.perception.state import SavedTrack, decode_image, encode_image
from semcam.perception.tracking.config import TrackConfig
from semcam.perception.tracking.motion_model import MotionModel
from semcam.wire.records import KINDS


class TrackSnapshot(Protocol):
    """The attributes of a `Track` that the encoder reads."""

    @property
    def id(self) -> int: ...
    @property
    def kind(self) -> str: ...
    @property
    def whole(self) -> Region: ...
    @property
    def velocity(self) -> Box: ...
    @property
    def unseen_s(self) -> float: ...
    @property
    def widening(self) -> bool: ...


class Track:
    """One object across frames. Coordinates are normalized."""

    def __init__(self, region: Region, config: TrackConfig) -> None:
        self._config = config
        self.id = 0
        """0 while the track is tentative."""
        self.region = region
        """The last matched region."""
        self.first_box = region.box
        self.kind = region.kind or KINDS[0]
        self.color = region.color
        self.motion = MotionModel(region, config.motion)
        self.seen_s = 0.0
        """The time from the first match to the last."""
        self.unseen_s = 0.0
        """The time since the last match."""
        self.stationary_s = 0.0
        self.merged_s = 0.0
        """The time for which the track has shared a region with another."""
        self.fragmented_s = 0.0
        """The time for which its region has been joined from fragments."""
        self.matches_prediction = False
        """Whether the last match overlapped the predicted box, which an insect's does not."""
        self.parts: list[Track] = []
        """Tentative tracks that split from this one, and count as part of it until confirmed."""
        self.widening = False
        """Whether the region's width last increased, as it does during a stride."""
        self._stationary_region = region
        self._class_votes = Counter([region.kind] if region.kind else [])

    @classmethod
    def from_state(cls, saved: SavedTrack, config: TrackConfig) -> "Track":
        """Restore a track from the result of `save_state`, with zero velocity."""
        region = Region.from_mask(decode_image(saved.mask), *saved.top_left, saved.grid)
        region.kind = saved.kind
        track = cls(region, config)
        track.id = saved.id
        track.first_box = saved.first_box
        track.seen_s = saved.seen_s
        track.stationary_s = saved.stationary_s
        return track

    def save_state(self) -> SavedTrack:
        rows, columns = self.region.window
        return SavedTrack(
            id=self.id,
            kind=self.kind,
            mask=encode_image(self.region.mask),
            top_left=(columns.start, rows.start),
            grid=self.region.grid,
            first_box=self.first_box,
            seen_s=self.seen_s,
            stationary_s=self.stationary_s,
        )

    @property
    def is_stationary(self) -> bool:
        return self.stationary_s >= self._config.stationary_duration_s

    @property
    def has_moved(self) -> bool:
        """Whether the box has left `first_box`, which ghosts and illumination changes do not.

        Both edges of one axis must have moved the same way. An edge on the border is ignored.
        """
        box = self.region.box
        for axis in 0, 1:
            low_shift = box[axis] - self.first_box[axis]
            high_shift = box[axis + 2] - self.first_box[axis + 2]
            shifts = (
                high_shift if box[axis] == 0 else low_shift,
                low_shift if box[axis + 2] == 1 else high_shift,
            )
            min_shift = self._config.min_travel_fraction * (box[axis + 2] - box[axis])
            if min(shifts) > min_shift or max(shifts) < -min_shift:
                return True
        return False

    @property
    def velocity(self) -> Box:
        """The velocity of each edge of the box, per second."""
        return (0.0, 0.0, 0.0, 0.0) if self.is_stationary else self.motion.velocity

    @property
    def normalized_speed(self) -> float:
        """The speed in object sizes per second."""
        return math.hypot(*self.motion.center_velocity) / math.sqrt(compute_area(self.region.box))

    @property
    def box(self) -> Box:
        """The predicted current box, including occluded parts."""
        if self.is_stationary:
            return self._stationary_region.box
        return self.motion.predict_box(self.unseen_s)

    @property
    def whole(self) -> Region:
        """The last region with its `parts`. A pedestrian's box is smoothed across strides."""
        if self.parts:
            return merge_regions([self.region, *(part.region for part in self.parts)])
        if self.kind == "person" and not self.is_stationary:
            return self.region.expand_box(self.motion.smoothed_box)
        return self.region

    def update(self, region: Region, is_merged: bool = False) -> None:
        """Update the track with its matched region.

        Args:
            is_merged: True if `region` was split from a larger one by the predicted box.
        """
        config = self._config
        self.matches_prediction = (
            self.id > 0 or compute_iou(region.box, self.box) > config.min_prediction_iou
        )
        previous_region = self.region
        self.region = region
        if width_change := region.mask.shape[1] - previous_region.mask.shape[1]:
            self.widening = width_change > 0
        elapsed_s = self.unseen_s
        self.unseen_s = 0.0
        self.seen_s += elapsed_s
        self.merged_s = self.merged_s + elapsed_s if is_merged else 0.0
        if self._matches_stationary_region(region):
            self.stationary_s += min(elapsed_s, config.max_frame_duration_s)
        else:
            self.stationary_s = 0.0
            self._stationary_region = region
        if region.kind and region is not previous_region:
            self._add_class_vote(region.kind)
        if region.color and self.color and not self.motion.partial_s:
            weight = 1 - math.exp(-elapsed_s / config.color_memory_s)
            self.color = tuple(
                mean + weight * (measured - mean)
                for mean, measured in zip(self.color, region.color, strict=True)
            )
        if elapsed_s:
            self.motion.update(region, elapsed_s, is_merged)

    def _add_class_vote(self, kind: str) -> None:
        votes = self._class_votes
        votes[kind] += 1
        if votes[kind] > self._config.class_switch_vote_ratio * votes[self.kind]:
            self.kind = kind
        if votes[kind] > self._config.max_class_votes:
            self._class_votes = Counter({name: count // 2 for name, count in votes.items()})

    def _matches_stationary_region(self, region: Region) -> bool:
        config = self._config
        reference = self._stationary_region
        if region is reference:
            return True
        if compute_iou(region.box, reference.box) <= config.stationary_min_iou:
            return False
        for axis in 0, 1:
            size = reference.box[axis + 2] - reference.box[axis]
            max_shift = max(
                config.stationary_max_shift_fraction * size,
                config.stationary_max_shift_pixels / reference.grid[axis],
            )
            if abs(region.centroid[axis] - reference.centroid[axis]) >= max_shift:
                return False
        return True
