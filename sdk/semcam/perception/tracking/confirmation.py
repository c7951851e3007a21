"""Decides which tracks are objects, and which are ghosts or other false positives.

A ghost is foreground that is only an error in the background, such as where a parked car has left.
For edge contrast ratios, see `RunningAverageBackground.compute_edge_contrast_ratio`.
"""

from collections.abc import Callable, Sequence

from semcam.imaging.boxes import compute_area, compute_intersection, expand_box, is_inside_frame
from semcam.perception.segmentation.regions import Region
from semcam.perception.tracking.config import TrackValidatorConfig
from semcam.perception.tracking.track import Track
from semcam.wire.records import KINDS


class TrackValidator:
    """Classifies tracks without modifying them."""

    def __init__(self, config: TrackValidatorConfig) -> None:
        self._config = config
        self._holdoff_s = 0.0

    def advance(self, elapsed_s: float) -> None:
        self._holdoff_s -= elapsed_s

    def record_illumination_change(self) -> None:
        """Suspend the confirmation of static tracks, since new lighting reveals static objects."""
        self._holdoff_s = self._config.illumination_holdoff_s

    def should_confirm(
        self, track: Track, elapsed_s: float, compute_contrast_ratio: Callable[[Region], float]
    ) -> bool:
        """Return whether a tentative track has moved, or has persisted with sharp edges.

        A person or vehicle that enters at the border needs only two matches.

        Args:
            compute_contrast_ratio: Returns a region's edge contrast ratio. It is called lazily.
        """
        config = self._config
        consistent_s = track.seen_s if track.matches_prediction else 0.0
        if track.has_moved and consistent_s >= config.moving_confirmation_s:
            return True
        is_entering = track.kind != KINDS[0] and not is_inside_frame(track.region.box)
        has_persisted = (
            consistent_s >= config.static_confirmation_s
            or elapsed_s >= config.single_frame_interval_s
            or (is_entering and track.matches_prediction)
        )
        if not has_persisted or self._holdoff_s > 0:
            return False
        return compute_contrast_ratio(track.region) > config.min_object_contrast_ratio

    def is_ghost_candidate(self, track: Track) -> bool:
        """Return whether `track` has been stationary, or tentative, long enough for `is_ghost`."""
        duration_s = track.stationary_s if track.id else track.seen_s
        if track.unseen_s or track.merged_s:
            return False
        return duration_s >= self._config.ghost_check_delay_s

    def is_ghost(
        self,
        track: Track,
        confirmed_tracks: Sequence[Track],
        contrast_ratio: float,
        background_match_s: float,
    ) -> bool:
        """Return whether `track` belongs in the background. An object that drove in never does.

        Args:
            contrast_ratio: The edge contrast ratio of the track's region.
            background_match_s: The time for which frames matched the background at that region.
        """
        config = self._config
        if not track.id and not track.has_moved and self._holdoff_s > 0:
            return track.stationary_s >= config.ghost_check_delay_s
        has_weak_edges = contrast_ratio < config.min_object_contrast_ratio
        is_unverified = background_match_s < min(track.stationary_s, config.verified_background_s)
        is_transient = background_match_s < config.min_background_match_s < track.stationary_s / 2
        if is_unverified and (has_weak_edges or is_transient):
            return True
        if contrast_ratio < config.max_ghost_contrast_ratio:
            return True
        if (has_weak_edges or not track.has_moved) and any(
            self._is_origin_of(track, other) for other in confirmed_tracks
        ):
            return True
        if track.has_moved:
            return False
        if track.id:
            return track.stationary_s > config.unmoved_timeout_s
        return track.seen_s > config.tentative_timeout_s

    def _is_origin_of(self, track: Track, other: Track) -> bool:
        """Return whether `other` began with `track`, at its position and size, and has left."""
        box = track.region.box
        area = compute_area(box)
        return (
            area / 3 < compute_area(other.region.box) < 2 * area
            and abs(track.seen_s - other.seen_s) < self._config.max_origin_age_difference_s
            and compute_intersection(expand_box(box, 0.5), other.first_box) > 0
            and other.has_moved
            and not compute_intersection(box, other.region.box)
        )
