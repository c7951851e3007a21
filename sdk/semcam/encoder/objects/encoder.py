"""Encodes the objects, by comparing them with a replica of what the receiver shows.

The guards decide on arrivals, departures, the error bound and repeats. The policy decides on the
remaining updates, and the rate limits overrule both.
"""

from collections.abc import Iterable, Mapping, Sequence

from semcam.encoder.config import EncoderConfig
from semcam.encoder.objects import guards
from semcam.encoder.objects.admission import AdmissionController
from semcam.encoder.objects.departures import DepartureQueue
from semcam.encoder.objects.distortion import Distortions, measure_distortions
from semcam.encoder.objects.measurement import ObjectMeasurement, measure_object
from semcam.encoder.objects.plan import Candidate, LinkState, ObjectPlan, SourceImage
from semcam.encoder.objects.policy_features import build_policy_observation
from semcam.encoder.objects.record_writer import RecordWriter, Transmission
from semcam.encoder.objects.state import NEVER_S, TransmitState
from semcam.encoder.packetizer import Packetizer
from semcam.encoder.policy import Action
from semcam.imaging.transforms import get_size
from semcam.perception.pipeline import Observation
from semcam.perception.tracking.track import TrackSnapshot
from semcam.stream.object_history import ObjectHistory, PredictedObject, is_in_frame
from semcam.stream.prediction import Predictor
from semcam.wire.records import ID_BITS, TICKS_PER_S, Departure, ObjectRecord


class ObjectEncoder:
    """Encodes the objects of one epoch.

    It feeds each record that it sends to its own `ObjectHistory`, as the receiver does.
    """

    def __init__(self, config: EncoderConfig) -> None:
        self._config = config
        self._history = ObjectHistory(Predictor(config.engines.predictor))
        self._admission = AdmissionController(config.objects.admission)
        self._departures = DepartureQueue(config.objects.departure)
        self._states: dict[int, TransmitState] = {}
        self._writer = RecordWriter(config, self._states, self._history)

    def has_arrival(self, tracks: Iterable[TrackSnapshot]) -> bool:
        """Return whether a visible track is new to the encoder."""
        return any(
            not track.unseen_s and _to_object_id(track) not in self._states for track in tracks
        )

    def count_omitted_objects(self, now_s: float) -> int:
        """Return the number of tracked objects that the receiver does not show."""
        return sum(not state.is_active(now_s) for state in self._states.values())

    def plan(self, observation: Observation[TrackSnapshot] | None, link: LinkState) -> ObjectPlan:
        """Measure and admit a frame's objects, apply the guards, and build the policy's input."""
        if observation is None:
            return ObjectPlan(link)
        now_s = link.now_s
        arrivals = []
        shown = []
        for measurement in self._admit_objects(observation.tracks, link):
            state = self._states[measurement.id]
            prediction = self._predict(measurement.id, link) if state.is_active(now_s) else None
            if prediction:
                shown.append((measurement, state, prediction))
            else:
                state.record_arrival(now_s)
                importance = self._compute_importance(measurement, link)
                arrivals.append(Candidate(measurement, importance, None, Action.SHAPE))

        updates = []
        undecided = []
        all_distortions = measure_distortions(self._config.engines.change_detector, shown)
        for (measurement, state, prediction), distortions in zip(
            shown, all_distortions, strict=True
        ):
            candidate = self._apply_guards(measurement, distortions, link)
            updates.append(candidate)
            is_moving = not measurement.is_stationary or prediction.velocity.any()
            if is_moving:
                state.record_change(now_s)
            if is_moving or guards.has_stationary_error(distortions, self._config.objects.guards):
                undecided.append((candidate, state, prediction))

        is_packet_scheduled = link.is_packet_scheduled or self._guards_trigger_packet(
            [*arrivals, *updates], now_s
        )
        observations = tuple(
            build_policy_observation(
                candidate,
                state,
                prediction,
                link=link,
                frame_size=observation.frame_size,
                is_packet_scheduled=is_packet_scheduled,
                object_count=len(undecided),
            )
            for candidate, state, prediction in undecided
        )
        for (_, state, _), distortions in zip(shown, all_distortions, strict=True):
            state.record_error(distortions.predicted)
        return ObjectPlan(
            link=link,
            source=SourceImage(observation.get_image, get_size(observation.background)),
            arrivals=tuple(arrivals),
            updates=tuple(updates),
            policy_object_ids=tuple(candidate.measurement.id for candidate, _, _ in undecided),
            observations=observations,
        )

    def record_actions(self, plan: ObjectPlan, actions: Mapping[int, Action]) -> None:
        """Count each object whose action, by object ID, triggers a packet as changed."""
        for object_id, action in actions.items():
            if action.triggers_packet:
                self._states[object_id].record_change(plan.link.now_s)

    def has_activity(self, plan: ObjectPlan) -> bool:
        """Return whether an object changed. A stationary arrival, as after a reboot, does not."""
        return any(not arrival.measurement.is_stationary for arrival in plan.arrivals) or any(
            self._states[update.measurement.id].changed_s == plan.link.now_s
            for update in plan.updates
        )

    def triggers_packet(self, plan: ObjectPlan, actions: Mapping[int, Action]) -> bool:
        """Return whether a guard or one of the `actions` requires a packet."""
        if any(action.triggers_packet for action in actions.values()):
            return True
        return self._guards_trigger_packet([*plan.arrivals, *plan.updates], plan.link.now_s)

    def write_events(self, plan: ObjectPlan, packetizer: Packetizer) -> list[Transmission]:
        """Pack the departures and the arrivals' motions. Return what `write_updates` must add."""
        now_s = plan.link.now_s
        for object_id in self._departures.find_due_ids(now_s):
            if self._writer.pack_record(Departure(object_id), packetizer):
                self._departures.record_sent(object_id, now_s + packetizer.time_to_flush_s)
        return self._writer.write_motions(plan.arrivals, plan, {}, packetizer)

    def write_updates(
        self,
        plan: ObjectPlan,
        actions: Mapping[int, Action],
        arrivals: Sequence[Transmission],
        packetizer: Packetizer,
    ) -> None:
        """Pack the updates' motions, then all shapes, then all appearances, while they fit."""
        due = [
            update
            for update in plan.updates
            if update.guard_action != Action.HOLD
            or actions.get(update.measurement.id, Action.HOLD) != Action.HOLD
        ]
        transmissions = [*arrivals, *self._writer.write_motions(due, plan, actions, packetizer)]
        self._writer.write_details(transmissions, plan.link, packetizer)
        self._history.prune(packetizer.tick)

    def roll_back(self, tick: int, record: ObjectRecord) -> None:
        """Forget a record that was never transmitted, so that a current one replaces it."""
        self._history.remove_record(tick, record)
        state = self._states.get(record.id)
        if state is not None and state.expires_s > NEVER_S:
            state.roll_back(record, tick / TICKS_PER_S)
        elif isinstance(record, Departure):
            self._departures.add(record.id, is_urgent=True)

    def _predict(
        self, object_id: int, link: LinkState, after_s: float = 0
    ) -> PredictedObject | None:
        return self._history.predict_object(object_id, link.exact_tick + after_s * TICKS_PER_S)

    def _admit_objects(
        self, tracks: Iterable[TrackSnapshot], link: LinkState
    ) -> list[ObjectMeasurement]:
        """Return the visible objects that the link can carry, and queue the others' departures."""
        now_s = link.now_s
        tracks_by_id = {_to_object_id(track): track for track in tracks}
        for object_id in self._states.keys() - tracks_by_id.keys():
            self._evict_object(object_id, link)
            del self._states[object_id]
        measurements = []
        for object_id, track in tracks_by_id.items():
            if track.unseen_s:
                continue
            if object_id not in self._states:
                self._states[object_id] = TransmitState(now_s, self._config.refresh)
            state = self._states[object_id]
            state.record_track(track, now_s)
            measurements.append(measure_object(object_id, track, state.trajectory, self._config))
        admitted, rejected = self._admission.admit_objects(
            measurements,
            self._states,
            now_s=now_s,
            refresh_interval_s=max(self._config.refresh.nominal_interval_s, link.min_interval_s),
            bytes_per_s=link.sustainable_bytes_per_s,
        )
        for measurement in rejected:
            self._evict_object(measurement.id, link)
        for measurement in admitted:
            self._departures.cancel(measurement.id)
        return admitted

    def _evict_object(self, object_id: int, link: LinkState) -> None:
        """Queue a departure if the receiver shows the object."""
        state = self._states[object_id]
        if not state.is_active(link.now_s):
            return
        state.record_eviction()
        horizon_s = max(self._config.objects.departure.urgency_horizon_s, link.min_interval_s)
        prediction = self._predict(object_id, link, after_s=horizon_s)
        self._departures.add(
            object_id,
            is_urgent=bool(prediction and is_in_frame(prediction.box)),
            is_link_slow=link.min_interval_s > 2 * self._config.refresh.nominal_interval_s,
        )

    def _compute_importance(self, measurement: ObjectMeasurement, link: LinkState) -> float:
        degradation = self._config.objects.degradation
        link_factor = min(max(link.fill_ratio / degradation.coarse_shape_fill_ratio, 0) ** 2, 1)
        importance = self._admission.compute_importance(measurement) * self._config.fidelity
        return importance * max(link_factor, degradation.min_importance_factor)

    def _apply_guards(
        self, measurement: ObjectMeasurement, distortions: Distortions, link: LinkState
    ) -> Candidate:
        config = self._config.objects
        state = self._states[measurement.id]
        state.record_change_degree(distortions.since_sent)
        state.record_shape_drift(
            link.now_s, old_error=distortions.after_motion, new_error=distortions.after_shape
        )
        action = guards.select_error_bound_action(
            distortions, self._config.max_error, config.guards
        )
        if action != Action.HOLD:
            state.record_change(link.now_s)
        elif (
            link.fill_ratio > config.degradation.full_appearance_fill_ratio
            and not link.is_fading
            and guards.has_outgrown_appearance(measurement, state, config.guards)
        ):
            action = Action.SHAPE
        else:
            action = guards.select_refresh_action(state, link.now_s, config.guards)
        return Candidate(
            measurement, self._compute_importance(measurement, link), distortions, action
        )

    def _guards_trigger_packet(self, candidates: Iterable[Candidate], now_s: float) -> bool:
        return self._departures.triggers_packet(now_s) or any(
            candidate.guard_action.triggers_packet for candidate in candidates
        )


def _to_object_id(track: TrackSnapshot) -> int:
    return track.id % (1 << ID_BITS)
