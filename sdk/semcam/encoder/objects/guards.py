"""Pure functions for the rules that a policy cannot overrule. Only the rate limits can."""

from semcam.encoder.config import EncoderConfig
from semcam.encoder.objects.config import GuardConfig
from semcam.encoder.objects.distortion import Distortions
from semcam.encoder.objects.measurement import ObjectMeasurement
from semcam.encoder.objects.state import TransmitState
from semcam.encoder.policy import Action


def select_error_bound_action(
    distortions: Distortions, max_error: float, config: GuardConfig
) -> Action:
    """Return the cheapest action that corrects an error above `max_error`, if any helps."""
    min_reduction = config.min_error_reduction
    if not distortions.predicted > max(max_error, distortions.after_shape + min_reduction):
        return Action.HOLD
    if distortions.after_motion > max_error - min_reduction:
        return Action.SHAPE
    return Action.MOTION


def select_refresh_action(state: TransmitState, now_s: float, config: GuardConfig) -> Action:
    """Return the repeat that lets a receiver recover from packet loss, if one is due."""
    motion_age_s = now_s - state.motion_sent_s
    if motion_age_s >= state.refresh_interval_s:
        return Action.MOTION
    if motion_age_s >= config.piggyback_fraction * state.refresh_interval_s:
        return Action.PIGGYBACK_MOTION
    return Action.HOLD


def has_outgrown_appearance(
    measurement: ObjectMeasurement, state: TransmitState, config: GuardConfig
) -> bool:
    """Return whether much more of the object is in view than at its last appearance."""
    if state.partial_appearance_size is None or measurement.is_leaving:
        return False
    ratio = config.entering_growth_ratio if measurement.is_entering else config.entered_growth_ratio
    return measurement.size > state.partial_appearance_size * ratio


def has_stationary_error(distortions: Distortions, config: GuardConfig) -> bool:
    """Return whether a stationary object's removable error exceeds the segmentation noise."""
    return distortions.predicted - distortions.after_shape > config.stationary_error_threshold


def is_appearance_allowed(
    measurement: ObjectMeasurement, state: TransmitState, now_s: float, config: EncoderConfig
) -> bool:
    """Return whether a new appearance may be sent now, whatever its pixels are."""
    if not config.detail.appearance_levels:
        return False
    if not state.has_appearance:
        return True
    if measurement.is_leaving:
        return measurement.is_stationary and state.is_appearance_stale(now_s)
    if now_s - state.appearance_sent_s >= config.objects.appearance.min_interval_s:
        return True
    return has_outgrown_appearance(measurement, state, config.objects.guards)
