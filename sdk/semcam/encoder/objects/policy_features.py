"""Builds a policy's observation of one object."""

import math

from semcam.encoder.objects.plan import Candidate, LinkState
from semcam.encoder.objects.state import TransmitState
from semcam.encoder.policy import PolicyObservation
from semcam.stream.object_history import PredictedObject
from semcam.types import Size

# The policy model is trained on features with these values.
_MAX_TIME_S = 10
_SHAPE_BITS_PER_SIDE = 4.5


def build_policy_observation(
    candidate: Candidate,
    state: TransmitState,
    prediction: PredictedObject,
    *,
    link: LinkState,
    frame_size: Size,
    is_packet_scheduled: bool,
    object_count: int,
) -> PolicyObservation:
    """Describe an object that the receiver shows as `prediction`."""
    distortions = candidate.distortions
    assert distortions is not None
    now_s = link.now_s
    box_state = state.compute_box_state(with_new_shape=True).tolist()
    center_x, center_y, width, height, speed_x, speed_y = box_state[:6]
    predicted_speed_x, predicted_speed_y = prediction.velocity.tolist()
    frame_width, frame_height = frame_size
    time_to_exit_s = min(
        _compute_time_to_exit_s(center_x, width, speed_x),
        _compute_time_to_exit_s(center_y, height, speed_y),
    )
    return PolicyObservation(
        motion_age_s=min(now_s - state.motion_sent_s, _MAX_TIME_S),
        shape_bits=candidate.measurement.shape.side * _SHAPE_BITS_PER_SIDE,
        change_degree=state.change_degrees[0],
        previous_change_degree=state.change_degrees[1],
        oldest_change_degree=state.change_degrees[2],
        gain_db=link.gain_db,
        error=distortions.predicted,
        error_after_motion=distortions.after_motion,
        error_after_shape=distortions.after_shape,
        previous_error=state.previous_error,
        fill_ratio=link.fill_ratio,
        importance=candidate.importance,
        shape_age_s=min(now_s - state.shape_sent_s, _MAX_TIME_S),
        shape_drift=state.shape_drift,
        age_s=min(now_s - state.created_s, _MAX_TIME_S),
        time_to_refresh_s=_clamp_time_s(state.motion_sent_s + state.refresh_interval_s - now_s),
        time_to_exit_s=_clamp_time_s(time_to_exit_s),
        normalized_speed=math.hypot(speed_x / width, speed_y / height),
        velocity_error=math.hypot(
            (speed_x - predicted_speed_x) / width, (speed_y - predicted_speed_y) / height
        ),
        aspect_ratio=height * frame_height / (width * frame_width),
        packet_scheduled=float(is_packet_scheduled),
        object_count=object_count,
    )


def _compute_time_to_exit_s(center: float, length: float, speed: float) -> float:
    """Return the time until a box has left the frame along one axis."""
    if not speed:
        return math.inf
    distance_to_border = 1 - center if speed > 0 else center
    return (distance_to_border + length / 2) / abs(speed)


def _clamp_time_s(time_s: float) -> float:
    return min(max(time_s, 0), _MAX_TIME_S)
