"""The settings of all perception stages."""

from dataclasses import dataclass, field

from semcam.perception.background.config import BackgroundConfig
from semcam.perception.frame_sampler import FrameSamplerConfig
from semcam.perception.frame_statistics import FrameStatisticsConfig
from semcam.perception.registration_config import RegistrationConfig
from semcam.perception.segmentation.config import SegmentationConfig
from semcam.perception.tracking.config import TrackerConfig, TrackValidatorConfig
from semcam.perception.video_faults import VideoFaultConfig


@dataclass(frozen=True)
class PerceptionConfig:
    """Selects the optional stages, and holds the settings of each stage."""

    sample_frames: bool = True
    """If False, the frame sampler skips no frame."""
    detect_video_faults: bool = True
    """If False, blank and frozen frames are processed like any other."""
    estimate_background: bool = True
    """If False, there is no temporal median, and an observation's background is its frame."""
    frame_sampler: FrameSamplerConfig = field(default_factory=FrameSamplerConfig)
    frame_statistics: FrameStatisticsConfig = field(default_factory=FrameStatisticsConfig)
    video_faults: VideoFaultConfig = field(default_factory=VideoFaultConfig)
    registration: RegistrationConfig = field(default_factory=RegistrationConfig)
    segmentation: SegmentationConfig = field(default_factory=SegmentationConfig)
    tracker: TrackerConfig = field(default_factory=TrackerConfig)
    validator: TrackValidatorConfig = field(default_factory=TrackValidatorConfig)
    background: BackgroundConfig = field(default_factory=BackgroundConfig)
