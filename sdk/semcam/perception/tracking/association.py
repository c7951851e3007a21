"""Matches the regions of a frame to tracks. Nothing here modifies its arguments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from semcam.imaging.boxes import Box, compute_area, compute_intersections, compute_iou
from semcam.perception.segmentation.regions import Region, merge_regions
from semcam.perception.tracking.config import AssociationConfig
from semcam.perception.tracking.track import Track
from semcam.types import Array


@dataclass(frozen=True)
class Association:
    """The result of `associate_regions`."""

    regions: list[Region]
    """The input regions. A matched one also includes the fragments that were joined to it."""
    matches: dict[int, list[Track]]
    """The tracks by region index. A fragment has an empty list, and a new object has no entry."""
    duplicate_tracks: list[Track] = field(default_factory=list)
    """Unmatched tracks that proved to be a part of another object."""
    fragmented_tracks: list[Track] = field(default_factory=list)
    """The tracks whose region was joined from fragments."""


def associate_regions(
    tracks: Sequence[Track],
    regions: Sequence[Region],
    elapsed_s: float,
    config: AssociationConfig,
    *,
    is_external: bool = False,
) -> Association:
    """Match `regions` to the predicted boxes of `tracks` greedily. Neither may be empty.

    Args:
        is_external: True if each region is exactly one object, so none is merged or fragmented.
    """
    matcher = _Matcher(tracks, regions, elapsed_s, config)
    if is_external:
        return Association(matcher.regions, matcher.matches)
    duplicate_tracks = matcher.match_merged_tracks()
    fragmented_tracks = matcher.join_fragments()
    return Association(matcher.regions, matcher.matches, duplicate_tracks, fragmented_tracks)


def compute_match_costs(predicted_boxes: list[Box], boxes: list[Box]) -> tuple[Array, Array]:
    """Return the intersection area and the cost of each pair, with a row per predicted box.

    The cost is 1 - IoU, plus the RMS distance between the corners in box sizes.
    """
    intersections = compute_intersections(predicted_boxes, boxes)
    predicted_areas = np.array([[max(compute_area(box), 1e-9)] for box in predicted_boxes])
    areas = np.array([compute_area(box) for box in boxes])
    squared_distances = np.square(np.array(predicted_boxes)[:, None] - boxes).sum(2) / 2
    distances = np.sqrt(squared_distances / np.sqrt(predicted_areas * areas))
    return intersections, 1 - intersections / (predicted_areas + areas - intersections) + distances


class _Matcher:
    """The intermediate results of one association. Rows are tracks, and columns are regions."""

    def __init__(
        self,
        tracks: Sequence[Track],
        regions: Sequence[Region],
        elapsed_s: float,
        config: AssociationConfig,
    ) -> None:
        self._config = config
        self._tracks = tracks
        self._elapsed_s = elapsed_s
        self._predicted_boxes = [track.box for track in tracks]
        self.regions = list(regions)
        boxes = [region.box for region in regions]
        self._intersections, costs = compute_match_costs(self._predicted_boxes, boxes)
        if elapsed_s > config.lost_timeout_s:  # an object may have stopped in this time
            _, stopped_costs = compute_match_costs([track.region.box for track in tracks], boxes)
            costs = np.minimum(costs, stopped_costs)
        self._reduce_occluded_costs(costs, boxes)
        self._column_by_row = self._assign_greedily(costs)
        self.matches = {column: [tracks[row]] for row, column in self._column_by_row.items()}

    def match_merged_tracks(self) -> list[Track]:
        """Add each unmatched track to the region that contains it, and return the duplicates."""
        config = self._config
        duplicate_tracks = []
        for row, track in enumerate(self._tracks):
            if row in self._column_by_row:
                continue
            column = int(self._intersections[row].argmax())
            area = compute_area(self._predicted_boxes[row])
            if self._intersections[row, column] <= config.min_merged_overlap_fraction * area:
                continue
            if not track.id or track.seen_s < config.min_merged_age_s:
                duplicate_tracks.append(track)
            elif track.is_stationary or track.merged_s < config.merged_timeout_s:
                self.matches.setdefault(column, []).append(track)
        return duplicate_tracks

    def join_fragments(self) -> list[Track]:
        """Join the regions of objects that a thin occluder divides, and return their tracks."""
        fragmented_tracks = []
        for fragment_column in set(range(len(self.regions))) - set(self.matches):
            row = int(self._intersections[:, fragment_column].argmax())
            column = self._column_by_row.get(row)
            if column is None or not self._is_fragment_candidate(row, column, fragment_column):
                continue
            predicted_box = self._predicted_boxes[row]
            region = self.regions[column]
            joined_region = merge_regions([region, self.regions[fragment_column]])
            joined_iou = compute_iou(joined_region.box, predicted_box)
            if joined_iou > compute_iou(region.box, predicted_box):
                self.regions[column] = joined_region
                self.matches[fragment_column] = []
                fragmented_tracks.append(self._tracks[row])
        return fragmented_tracks

    def _is_fragment_candidate(self, row: int, column: int, fragment_column: int) -> bool:
        config = self._config
        track = self._tracks[row]
        fragment = self.regions[fragment_column]
        min_intersection = config.min_fragment_overlap_fraction * compute_area(fragment.box)
        if not track.id or self._intersections[row, fragment_column] <= min_intersection:
            return False
        # A part that emerges from behind a pole starts small. Two people who separate do not.
        max_pixel_count = config.max_new_fragment_area_ratio * self.regions[column].pixel_count
        if not track.fragmented_s and fragment.pixel_count > max_pixel_count:
            return False
        x0, _, x1, _ = self._predicted_boxes[row]
        transit_s = (x1 - x0) / (abs(track.motion.center_velocity[0]) or 1)
        timeout_s = max(transit_s, config.min_fragmented_timeout_s)
        return track.fragmented_s < min(timeout_s, config.max_fragmented_timeout_s)

    def _reduce_occluded_costs(self, costs: Array, boxes: list[Box]) -> None:
        """Let a partly occluded track match a small region inside its predicted box."""
        config = self._config
        for row, track in enumerate(self._tracks):
            if not track.id or not track.motion.partial_s or track.is_stationary:
                continue
            x0, y0, x1, y1 = self._predicted_boxes[row]
            margin_x, margin_y = (
                abs(velocity) * track.unseen_s * config.occluded_drift_fraction
                for velocity in track.motion.center_velocity
            )
            search_box = (x0 - margin_x, y0 - margin_y, x1 + margin_x, y1 + margin_y)
            areas = [compute_area(box) for box in boxes]
            inside_fractions = compute_intersections([search_box], boxes)[0] / areas
            outside_costs = config.occluded_outside_cost * (1 - inside_fractions)
            np.minimum(costs[row], config.occluded_base_cost + outside_costs, out=costs[row])

    def _assign_greedily(self, costs: Array) -> dict[int, int]:
        """Return the column of each matched row, choosing pairs in order of increasing cost."""
        config = self._config
        candidates = []
        for row, column in np.argwhere(costs < config.max_cost).tolist():
            track = self._tracks[row]
            cost = float(costs[row, column])
            is_lost = track.unseen_s > self._elapsed_s + config.lost_timeout_s
            if cost >= self._get_max_cost(track, is_lost):
                continue
            penalty = config.lost_penalty if is_lost else 0.0
            if not track.id:
                penalty += config.tentative_penalty
            cost += penalty
            if track.color and (color := self.regions[column].color):
                cost += min(math.dist(track.color, color) / config.max_color_distance_levels, 1)
            candidates.append((cost, row, column))
        column_by_row: dict[int, int] = {}
        matched_columns = set()
        for _, row, column in sorted(candidates):
            if row not in column_by_row and column not in matched_columns:
                column_by_row[row] = column
                matched_columns.add(column)
        return column_by_row

    def _get_max_cost(self, track: Track, is_lost: bool) -> float:
        if track.is_stationary:
            return self._config.max_stationary_cost
        return self._config.max_lost_cost if is_lost else self._config.max_cost
