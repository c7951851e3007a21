"""Builds and packs the motion, shape and appearance records of the objects that are due."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from semcam.encoder.config import EncoderConfig
from semcam.encoder.objects.appearance import (
    compute_max_levels,
    encode_appearance,
    select_thumbnail,
)
from semcam.encoder.objects.measurement import ObjectMeasurement
from semcam.encoder.objects.plan import Candidate, LinkState, ObjectPlan
from semcam.encoder.objects.state import TransmitState
from semcam.encoder.objects.trajectory import align_boxes
from semcam.encoder.packetizer import Packetizer
from semcam.encoder.policy import Action
from semcam.stream.object_history import ObjectHistory
from semcam.stream.prediction import to_box, to_motion
from semcam.types import Array
from semcam.wire.records import TICKS_PER_S, Appearance, ObjectRecord


class Transmission(NamedTuple):
    """The records that follow an object's motion."""

    candidate: Candidate
    includes_shape: bool
    thumbnail: Array | None
    """The pixels of its new appearance, if it gets one."""


class RecordWriter:
    """Packs records, and applies each to the object's state and to the receiver's replica."""

    def __init__(
        self, config: EncoderConfig, states: Mapping[int, TransmitState], history: ObjectHistory
    ) -> None:
        self._config = config
        self._states = states
        self._history = history

    def write_motions(
        self,
        candidates: Sequence[Candidate],
        plan: ObjectPlan,
        actions: Mapping[int, Action],
        packetizer: Packetizer,
    ) -> list[Transmission]:
        """Pack a motion for each candidate, and return the transmissions of those that fit."""
        if not candidates:
            return []
        fill_ratio = packetizer.fill_ratio
        transmissions = [
            self._select_records(
                candidate, actions.get(candidate.measurement.id, Action.HOLD), plan, fill_ratio
            )
            for candidate in sorted(candidates, key=lambda item: _get_sort_key(item, plan.link))
        ]
        box_states = self._estimate_box_states(transmissions, plan.link)
        packed = []
        for transmission, box_state in zip(transmissions, box_states, strict=True):
            if self._write_motion(transmission.candidate, box_state, plan, packetizer):
                packed.append(transmission)
        return packed

    def write_details(
        self, transmissions: Iterable[Transmission], link: LinkState, packetizer: Packetizer
    ) -> None:
        """Pack the shapes, and then the appearances, that follow the packed motions."""
        ordered = sorted(transmissions, key=lambda item: _get_sort_key(item.candidate, link))
        for candidate, includes_shape, _ in ordered:
            if includes_shape:
                self._write_shape(candidate, link.now_s, packetizer)
        for candidate, _, thumbnail in ordered:
            if thumbnail is not None:
                self._write_appearance(candidate.measurement, thumbnail, link, packetizer)

    def pack_record(self, record: ObjectRecord, packetizer: Packetizer) -> bool:
        """Add a record, and return whether it fits."""
        packed = packetizer.add(record, degrade_to_fit=isinstance(record, Appearance))
        if packed is None:
            return False
        self._history.add(packetizer.tick, packed)
        return True

    def _select_records(
        self, candidate: Candidate, action: Action, plan: ObjectPlan, fill_ratio: float
    ) -> Transmission:
        """Decide what follows a motion. An appearance always has a shape, so that they match."""
        assert plan.source is not None
        link = plan.link
        degradation = self._config.objects.degradation
        state = self._states[candidate.measurement.id]
        thumbnail = None
        is_affordable = fill_ratio > degradation.no_appearance_fill_ratio and not link.is_fading
        if is_affordable or not state.has_appearance:
            thumbnail = select_thumbnail(
                candidate.measurement, state, plan.source.get_image, link.now_s, self._config
            )
        if candidate.guard_action.includes_shape or thumbnail is not None or not state.has_shape:
            return Transmission(candidate, includes_shape=True, thumbnail=thumbnail)
        is_due = action.includes_shape or (not link.is_fading and state.is_shape_stale(link.now_s))
        includes_shape = is_due and fill_ratio > degradation.coarse_shape_fill_ratio
        return Transmission(candidate, includes_shape=includes_shape, thumbnail=None)

    def _estimate_box_states(self, transmissions: Sequence[Transmission], link: LinkState) -> Array:
        """Return the box and velocity to send for each object."""
        alignments = []
        histories = []
        is_moving = []
        for candidate, includes_shape, _ in transmissions:
            state = self._states[candidate.measurement.id]
            alignments.append([state.get_alignment(with_new_shape=includes_shape)])
            histories.append(state.trajectory.get_history())
            is_moving.append([not candidate.measurement.is_stationary])
        trajectories = align_boxes(np.array(histories), np.array(alignments))
        box_states = trajectories[:, 0, :8]
        if estimator := self._config.engines.velocity_estimator:
            velocities = estimator.run({"trails": trajectories.astype(np.float32)})["rates"]
            box_states[:, 4:] = np.where(is_moving, velocities, 0)
        # The record's timestamp is a whole tick, slightly before the frame's.
        box_states[:, :4] -= box_states[:, 4:] * (link.exact_tick % 1) / TICKS_PER_S
        return box_states

    def _write_motion(
        self, candidate: Candidate, box_state: Array, plan: ObjectPlan, packetizer: Packetizer
    ) -> bool:
        assert plan.source is not None
        config = self._config.objects.motion
        object_id = candidate.measurement.id
        state = self._states[object_id]
        schedule = state.compute_refresh_schedule(plan.link.now_s, plan.link.min_interval_s)
        min_cells, max_cells = config.cell_range
        cells = config.nominal_cells * candidate.importance**config.importance_exponent
        cells = min(max(cells, min_cells), max_cells)
        motion = to_motion(
            object_id, box_state, plan.source.size, schedule.announced_interval_s, cells
        )
        if not self.pack_record(motion, packetizer):
            return False
        state.record_motion(plan.link.now_s, schedule, to_box(box_state))
        state.record_error(candidate.distortions.after_motion if candidate.distortions else 0.0)
        return True

    def _write_shape(self, candidate: Candidate, now_s: float, packetizer: Packetizer) -> None:
        is_coarse = packetizer.fill_ratio < self._config.objects.degradation.coarse_shape_fill_ratio
        record = candidate.measurement.build_shape_record(is_coarse=is_coarse)
        if self.pack_record(record, packetizer):
            state = self._states[record.id]
            state.record_shape(now_s)
            state.record_error(candidate.distortions.after_shape if candidate.distortions else 0.0)

    def _write_appearance(
        self,
        measurement: ObjectMeasurement,
        thumbnail: Array,
        link: LinkState,
        packetizer: Packetizer,
    ) -> None:
        """Pack an appearance. At quality 0 it is a flat color, which only a first one may be."""
        state = self._states[measurement.id]
        low = self._config.objects.degradation.no_appearance_fill_ratio
        high = self._config.objects.degradation.full_appearance_fill_ratio
        quality = min(max((packetizer.fill_ratio - low) / (high - low), 0), 1)
        if quality == 0 and state.has_appearance:
            return
        patch = encode_appearance(
            thumbnail, compute_max_levels(measurement, self._config) * quality
        )
        if self.pack_record(Appearance(measurement.id, patch), packetizer):
            partial_size = measurement.size if measurement.is_entering else None
            state.record_appearance(link.now_s, patch, partial_size)


def _get_sort_key(candidate: Candidate, link: LinkState) -> float:
    """Sort by descending weighted error, or on an unlimited link by ID, which codes smaller."""
    if link.sustainable_bytes_per_s == math.inf:
        return candidate.measurement.id
    return -candidate.weighted_error
