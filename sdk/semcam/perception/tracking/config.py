"""The settings of tracking."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class MotionModelConfig:
    """The settings of `MotionModel`. A `*_memory_s` is the time constant of a moving average."""

    velocity_memory_s: float = 0.2
    growth_memory_s: float = 0.5
    size_memory_s: float = 1.2
    initial_size_memory_s: float = 0.1
    initial_duration_s: float = 1.0
    """`initial_size_memory_s` applies for this long, and while the box touches the border."""
    single_edge_memory_s: float = 1.0
    """Applies to the velocity while only one edge of the box is reliable."""
    max_size_step_fraction: float = 0.2
    """A box whose size changes more in one frame has merged or split."""
    max_log_aspect_change: float = 0.15
    max_log_area_change: float = 0.1
    """A region that exceeds both limits is partly occluded, or includes another object."""
    min_size_history_s: float = 0.3
    partial_timeout_s: float = 1.5
    """After this, the smaller size is accepted: the object has turned, or a person has sat down."""


@dataclass(frozen=True)
class AssociationConfig:
    """The settings of `associate_regions`. Costs are those of `compute_match_costs`."""

    lost_timeout_s: float = 0.3
    """A track that is unmatched for longer is lost."""
    max_cost: float = 2.2
    """Corresponds to a distance of about one box size, with no overlap."""
    max_lost_cost: float = 1.6
    max_stationary_cost: float = 1.3
    lost_penalty: float = 0.3
    tentative_penalty: float = 0.25
    max_color_distance_levels: float = 50
    """A color difference of this many gray levels costs as much as no overlap."""
    occluded_base_cost: float = 1.0
    occluded_outside_cost: float = 1.5
    """Weights the fraction of a region outside the search box of a partly occluded track."""
    occluded_drift_fraction: float = 0.3
    """The search box grows by this fraction of the predicted displacement."""
    min_merged_overlap_fraction: float = 0.45
    """An unmatched track with this much of its box in a region has merged into that region."""
    min_merged_age_s: float = 0.6
    """A younger track that merges is a duplicate of the other."""
    merged_timeout_s: float = 2.0
    min_fragment_overlap_fraction: float = 0.6
    """An unmatched region with this much of its box in a track's box may be its fragment."""
    max_new_fragment_area_ratio: float = 0.25
    min_fragmented_timeout_s: float = 0.4
    max_fragmented_timeout_s: float = 1.5


@dataclass(frozen=True)
class TrackConfig:
    """The settings of `Track`."""

    min_travel_fraction: float = 0.3
    """A track has moved once it is this fraction of its own size from its first box."""
    stationary_min_iou: float = 0.7
    stationary_max_shift_fraction: float = 0.04
    stationary_max_shift_pixels: float = 1.5
    """The larger of the two shift limits applies."""
    stationary_duration_s: float = 1.0
    max_frame_duration_s: float = 1.0
    """One frame counts for at most this much stationary time, even after a sleep."""
    min_prediction_iou: float = 0.35
    color_memory_s: float = 1.0
    class_switch_vote_ratio: float = 1.5
    max_class_votes: int = 200
    """All votes are halved when one class exceeds this count."""
    motion: MotionModelConfig = field(default_factory=MotionModelConfig)


@dataclass(frozen=True)
class TrackerConfig:
    """The settings of `Tracker`. Timeouts run from a track's last match."""

    deletion_timeout_s: float = 2.0
    tentative_deletion_timeout_s: float = 0.1
    report_timeout_s: float = 0.15
    stationary_report_timeout_s: float = 0.7
    max_handover_overlap_s: float = 0.5
    """A new track may take the ID of one that was still matched this long after it began.

    The front of a long car emerges from behind a wall before its rear is occluded.
    """
    min_group_overlap_fraction: float = 0.4
    """A new track with this much of its box in another's has split from that one."""
    min_occluded_fraction: float = 0.9
    min_part_overlap_fraction: float = 0.7
    """A new region with this much of its box in a vehicle's is a part of it, such as a roof."""
    moving_box_margin_fraction: float = 0.15
    track: TrackConfig = field(default_factory=TrackConfig)
    association: AssociationConfig = field(default_factory=AssociationConfig)


@dataclass(frozen=True)
class TrackValidatorConfig:
    """The settings of `TrackValidator`."""

    min_object_contrast_ratio: float = 1.3
    max_ghost_contrast_ratio: float = 0.65
    moving_confirmation_s: float = 0.1
    static_confirmation_s: float = 0.25
    single_frame_interval_s: float = 0.18
    """At this frame interval an object may appear only once, so one frame can confirm it."""
    illumination_holdoff_s: float = 2.0
    """Only moving tracks are confirmed for this long after an illumination change."""
    ghost_check_delay_s: float = 0.5
    tentative_timeout_s: float = 3.0
    unmoved_timeout_s: float = 120.0
    """A confirmed track that has never moved becomes background after this."""
    verified_background_s: float = 3.0
    """Background that has matched the frames for less time may itself show an object."""
    min_background_match_s: float = 0.7
    max_origin_age_difference_s: float = 3.0
    """A ghost and the object that left it are at most this far apart in age."""
