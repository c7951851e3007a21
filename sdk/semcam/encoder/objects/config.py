"""The tuned constants of the object encoder.

An object's size is the square root of its box's fraction of the frame area. Errors are change
degrees (1 - Dice), and fill ratios are those of the link's rate limits.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class GuardConfig:
    """The rules that a policy cannot overrule."""

    min_error_reduction: float = 0.05
    """`max_error` forces no record that would remove less error."""
    piggyback_fraction: float = 0.7
    """A repeat may piggyback on a packet once this fraction of its interval has elapsed."""
    stationary_error_threshold: float = 0.08
    """A stationary object goes to the policy only if more error than this can be removed."""
    entering_growth_ratio: float = 1.45
    """A partial appearance is replaced at this size ratio while the object touches the border."""
    entered_growth_ratio: float = 1.1
    """The same once the object is inside the frame."""


@dataclass(frozen=True)
class AdmissionConfig:
    """Which objects a rate-limited link carries, and the weights of their errors."""

    bytes_per_refresh: float = 18
    """The cost of one repeat, with its part of the headers, shapes and corrections."""
    hysteresis_ratio: float = 1.5
    """A new object evicts an admitted one only if its area is this many times larger."""
    mean_area_time_constant_s: float = 20
    mean_area_offset: float = 0.002
    """Added to the mean area, because the errors of tiny objects are mostly noise."""
    relative_area_range: tuple[float, float] = (0.08, 4.0)
    default_weight: float = 0.6
    person_weight: float = 3.6
    """Higher, because a person is recognized by pose and a vehicle by its box."""


@dataclass(frozen=True)
class DepartureConfig:
    """How often a departure is repeated."""

    urgent_send_count: int = 6
    send_count: int = 4
    slow_link_send_count: int = 2
    repeat_interval_s: float = 0.4
    urgency_horizon_s: float = 1.5
    """A departure is urgent if the receiver would still show the object this much later."""


@dataclass(frozen=True)
class AppearanceConfig:
    """When an appearance is replaced, and how many DCT coefficients it keeps."""

    levels_per_size: float = 195
    level_range: tuple[float, float] = (10, 70)
    entering_level_fraction: float = 0.6
    """Fewer coefficients for an object that is partly in view, which is soon sent again."""
    min_interval_s: float = 0.4
    min_error_ratio: float = 1.3
    """The old appearance's error must be this many times that of a new one."""
    small_object_size: float = 0.045
    """At this size the required error reduction doubles, because single pixels dominate."""
    reference_pixel_count: int = 360 * 240
    """The objects of a camera with more pixels get more detail, up to `max_resolution_scale`."""
    max_resolution_scale: float = 2


@dataclass(frozen=True)
class DegradationConfig:
    """As the fill ratio falls, appearances lose detail, then shapes, and then motions thin out."""

    full_appearance_fill_ratio: float = 0.6
    no_appearance_fill_ratio: float = 0.4
    coarse_shape_fill_ratio: float = 0.25
    min_importance_factor: float = 0.1


@dataclass(frozen=True)
class MotionConfig:
    """A box's side is quantized to `nominal_cells * importance**importance_exponent` cells."""

    nominal_cells: float = 20
    importance_exponent: float = 0.4
    cell_range: tuple[float, float] = (8, 31)


@dataclass(frozen=True)
class ObjectEncoderConfig:
    guards: GuardConfig = field(default_factory=GuardConfig)
    admission: AdmissionConfig = field(default_factory=AdmissionConfig)
    departure: DepartureConfig = field(default_factory=DepartureConfig)
    appearance: AppearanceConfig = field(default_factory=AppearanceConfig)
    degradation: DegradationConfig = field(default_factory=DegradationConfig)
    motion: MotionConfig = field(default_factory=MotionConfig)
