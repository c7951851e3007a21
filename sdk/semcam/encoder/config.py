"""The encoder's configuration: the user's options, the models and the tuned constants."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from semcam.encoder.background import BackgroundEncoderConfig
from semcam.encoder.header_builder import HeaderConfig
from semcam.encoder.objects.config import ObjectEncoderConfig
from semcam.encoder.packetizer import BatchConfig
from semcam.encoder.photo_sender import PhotoConfig
from semcam.encoder.policy import Policy
from semcam.encoder.scheduler import RefreshConfig, SchedulerConfig
from semcam.encoder.snr_estimator import SnrConfig
from semcam.errors import InputError
from semcam.inference.base import Engine
from semcam.inference.loader import EngineLoader
from semcam.link.profiles import LinkProfile
from semcam.validation import is_number

PREDICTORS = ("learned", "constant-velocity")
_OPTION_RANGES = {"fidelity": (0.1, 10), "max_error": (0.1, 1)}


@dataclass(frozen=True)
class DetailConfig:
    """How precisely the shapes and appearances of objects are coded."""

    appearance_levels: float
    """Scales the number of DCT coefficients in an appearance. With 0, no appearance is sent."""
    min_error_reduction: float
    """The RMS error, in gray levels, that a new appearance must remove."""
    shape_size_thresholds: tuple[float, float, float]
    """The apparent sizes above which a shape has 12, 16 and 24 cells per side instead of 8."""


DETAILS = {
    "outline": DetailConfig(
        appearance_levels=0, min_error_reduction=math.inf, shape_size_thresholds=(0.06, 0.11, 0.3)
    ),
    "normal": DetailConfig(
        appearance_levels=1, min_error_reduction=12, shape_size_thresholds=(0.06, 0.11, 0.3)
    ),
    "rich": DetailConfig(
        appearance_levels=3, min_error_reduction=3, shape_size_thresholds=(0.03, 0.06, 0.12)
    ),
}


def get_detail_config(name: object) -> DetailConfig:
    """Return the detail level with that name, or raise `InputError`."""
    if not isinstance(name, str) or name.lower() not in DETAILS:
        raise InputError(f"detail must be outline, normal or rich, not {name!r}")
    return DETAILS[name.lower()]


class EncoderEngines(NamedTuple):
    """The encoder's models. Without the last two, objects move at the tracker's velocity."""

    change_detector: Engine
    velocity_estimator: Engine | None
    predictor: Engine | None

    @classmethod
    def load(cls, loader: EngineLoader, predictor: str = PREDICTORS[0]) -> "EncoderEngines":
        """Load the models that `predictor`, one of `PREDICTORS`, needs."""
        name = str(predictor).lower().replace("_", "-").replace(" ", "-")
        if name not in PREDICTORS:
            raise InputError(f"predictor must be {' or '.join(PREDICTORS)}, not {predictor!r}")
        is_learned = name == "learned"
        return cls(
            change_detector=loader.load_engine("change"),
            velocity_estimator=loader.load_engine("aim") if is_learned else None,
            predictor=loader.load_engine("predictor") if is_learned else None,
        )


@dataclass(frozen=True)
class EncoderConfig:
    """`Sensor` documents the fields up to `detail`. The others hold tuned constants."""

    link: LinkProfile
    policy: Policy
    engines: EncoderEngines
    fidelity: float = 1.0
    max_error: float = 0.35
    detail: DetailConfig = DETAILS["normal"]
    scheduler: SchedulerConfig = field(default_factory=SchedulerConfig)
    refresh: RefreshConfig = field(default_factory=RefreshConfig)
    header: HeaderConfig = field(default_factory=HeaderConfig)
    batch: BatchConfig = field(default_factory=BatchConfig)
    objects: ObjectEncoderConfig = field(default_factory=ObjectEncoderConfig)
    background: BackgroundEncoderConfig = field(default_factory=BackgroundEncoderConfig)
    photo: PhotoConfig = field(default_factory=PhotoConfig)
    snr: SnrConfig = field(default_factory=SnrConfig)

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _OPTION_RANGES.items():
            value = getattr(self, name)
            if not (is_number(value) and minimum <= value <= maximum):
                raise InputError(f"{name} must be from {minimum} to {maximum}, not {value!r}")
