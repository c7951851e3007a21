"""Tracks regions across frames, through missed detections, merges and brief occlusion."""

from collections.abc import Iterable

import numpy as np

from semcam.imaging.boxes import Box, compute_area, compute_intersection, expand_box
from semcam.perception.segmentation.regions import Region, split_region
from semcam.perception.state import SavedTrack
from semcam.perception.tracking.association import (
    Association,
    associate_regions,
    compute_match_costs,
)
from semcam.perception.tracking.config import TrackerConfig
from semcam.perception.tracking.track import Track


class Tracker:
    """Creates, updates and deletes tracks, and assigns their IDs.

    Args:
        id_modulus: If given, the IDs of concurrent tracks also differ modulo this number, so
            that a packet need only carry the low bits of an ID.
    """

    def __init__(self, config: TrackerConfig | None = None, id_modulus: int | None = None) -> None:
        self._config = config or TrackerConfig()
        self._id_modulus = id_modulus
        self.tracks: list[Track] = []
        """All tracks: tentative, confirmed and lost."""
        self.last_id = 0

    @property
    def confirmed_tracks(self) -> list[Track]:
        """The tracks to report, including those that are briefly unmatched (`unseen_s` > 0)."""
        moving_timeout_s = self._config.report_timeout_s
        stationary_timeout_s = self._config.stationary_report_timeout_s
        return [
            track
            for track in self.tracks
            if track.id
            and track.unseen_s
            <= (stationary_timeout_s if track.is_stationary else moving_timeout_s)
        ]

    @property
    def tentative_tracks(self) -> list[Track]:
        """The unconfirmed tracks that were matched in the last frame."""
        return [track for track in self.tracks if not track.id and not track.unseen_s]

    def update(self, regions: list[Region], elapsed_s: float, is_external: bool = False) -> None:
        """Update the tracks with the regions of a frame.

        Args:
            is_external: True if each region is exactly one object. Its track is confirmed at once.
        """
        for track in self.tracks:
            track.unseen_s += elapsed_s
        association = Association(regions, matches={})
        if regions and self.tracks:
            association = associate_regions(
                self.tracks, regions, elapsed_s, self._config.association, is_external=is_external
            )
            if not is_external:
                self._record_fragmentation(association.fragmented_tracks, elapsed_s)
        for track in association.duplicate_tracks:
            self.remove_track(track)
        self._apply_matches(association, elapsed_s)
        self.tracks = [track for track in self.tracks if not self._is_expired(track)]
        tentative_tracks = self.tentative_tracks
        for track in self.tracks:
            track.parts = [part for part in track.parts if part in tentative_tracks]
        if is_external:
            for track in tentative_tracks:
                self.confirm_track(track)

    def confirm_track(self, track: Track) -> None:
        """Promote a tentative track. It takes the ID of a matching lost track, or a new ID."""
        for other in self.tracks:
            other.parts = [part for part in other.parts if part is not track]
        if lost_track := self._find_lost_track(track):
            self.remove_track(lost_track)
            track.id = lost_track.id
            track.first_box = lost_track.first_box
            return
        box = track.box
        min_intersection = self._config.min_group_overlap_fraction * compute_area(box)
        for other in self.tracks:
            is_single = other.id and not other.merged_s
            if is_single and compute_intersection(other.box, box) > min_intersection:
                other.motion.reset_size()  # it was a group that included `track`
        track.id = self._allocate_id()

    def remove_track(self, track: Track) -> None:
        self.tracks.remove(track)

    def clear(self) -> None:
        """Delete all tracks. Their IDs are not reused."""
        self.tracks = []

    def restore_tracks(self, saved_tracks: Iterable[SavedTrack]) -> None:
        """Replace all tracks with saved ones."""
        self.tracks = [Track.from_state(saved, self._config.track) for saved in saved_tracks]

    def _record_fragmentation(self, fragmented_tracks: list[Track], elapsed_s: float) -> None:
        for track in self.tracks:
            if track in fragmented_tracks:
                track.fragmented_s += elapsed_s
            else:
                track.fragmented_s = 0.0

    def _apply_matches(self, association: Association, elapsed_s: float) -> None:
        """Update the matched tracks, and start a tentative track for each unmatched region."""
        moving_boxes = [
            expand_box(track.box, self._config.moving_box_margin_fraction)
            for track in self.tracks
            if not track.is_stationary and track.unseen_s <= elapsed_s
        ]
        vehicles = [
            (track, track.whole.box)
            for track in self.confirmed_tracks
            if track.kind == "vehicle" and not track.is_stationary
        ]
        for index, region in enumerate(association.regions):
            if index not in association.matches:
                self._start_track(region, vehicles)
            elif association.matches[index]:
                self._update_matched_tracks(association.matches[index], region, moving_boxes)

    def _start_track(self, region: Region, vehicles: list[tuple[Track, Box]]) -> None:
        track = Track(region, self._config.track)
        self.tracks.append(track)
        min_intersection = self._config.min_part_overlap_fraction * compute_area(region.box)
        for vehicle, vehicle_box in vehicles:
            if compute_intersection(vehicle_box, region.box) > min_intersection:
                vehicle.parts.append(track)
                return

    def _update_matched_tracks(
        self, tracks: list[Track], region: Region, moving_boxes: list[Box]
    ) -> None:
        """Update each of `tracks` with its own part of `region`."""
        boxes = [track.box for track in tracks]
        is_merged = len(tracks) > 1
        parts = split_region(region, boxes) if is_merged else [region]
        for track, box, part in zip(tracks, boxes, parts, strict=True):
            if track.is_stationary and any(self._is_occluded(box, other) for other in boxes):
                # It may have left unseen, so it is neither reported nor deleted.
                track.unseen_s = min(track.unseen_s, 1.1 * self._config.stationary_report_timeout_s)
            elif track.is_stationary and (
                is_merged or any(compute_intersection(box, other) for other in moving_boxes)
            ):
                # Passing traffic changes a stationary object's mask, but not its position.
                track.update(track.region, is_merged)
            elif part:
                track.update(part, is_merged)

    def _is_occluded(self, box: Box, occluder_box: Box) -> bool:
        area = compute_area(box)
        if compute_area(occluder_box) <= area:
            return False
        return compute_intersection(occluder_box, box) > self._config.min_occluded_fraction * area

    def _is_expired(self, track: Track) -> bool:
        config = self._config
        if not track.unseen_s:
            return False
        if not track.id:
            return track.unseen_s > config.tentative_deletion_timeout_s
        x0, y0, x1, y1 = track.box
        if 0 < x0 + x1 < 2 and 0 < y0 + y1 < 2:  # the center is inside the frame
            return track.unseen_s > config.deletion_timeout_s
        return track.unseen_s > config.association.lost_timeout_s

    def _find_lost_track(self, track: Track) -> Track | None:
        """Return the lowest-cost lost track that was moving in the direction of `track`."""
        min_unseen_s = max(track.seen_s - self._config.max_handover_overlap_s, 0)
        candidates = [
            other
            for other in self.tracks
            if other.id
            and other.unseen_s > min_unseen_s
            and np.dot(other.motion.center_velocity, track.motion.center_velocity) > 0
        ]
        if not candidates:
            return None
        intersections, costs = compute_match_costs([other.box for other in candidates], [track.box])
        # `track` may be only the first part of the object to emerge from an occlusion.
        costs *= 1 - intersections / compute_area(track.box)
        if costs.min() < self._config.association.max_cost:
            return candidates[int(costs.argmin())]
        return None

    def _allocate_id(self) -> int:
        self.last_id += 1
        if modulus := self._id_modulus:
            used_residues = {track.id % modulus for track in self.tracks if track.id}
            while self.last_id % modulus in used_residues:
                self.last_id += 1
        return self.last_id
