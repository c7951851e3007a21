"""Selects the objects that the link can carry, and weights their errors."""

from collections.abc import Mapping, Sequence

from semcam.encoder.objects.config import AdmissionConfig
from semcam.encoder.objects.measurement import ObjectMeasurement
from semcam.encoder.objects.state import TransmitState
from semcam.encoder.scheduler import SLOT_S


class AdmissionController:
    """Admits the largest objects, and keeps the running mean area that normalizes importance."""

    def __init__(self, config: AdmissionConfig) -> None:
        self._config = config
        self._mean_area = 0.0
        self._window_s = 0.0

    def admit_objects(
        self,
        measurements: Sequence[ObjectMeasurement],
        states: Mapping[int, TransmitState],
        *,
        now_s: float,
        refresh_interval_s: float,
        bytes_per_s: float,
    ) -> tuple[list[ObjectMeasurement], list[ObjectMeasurement]]:
        """Return the admitted and the rejected objects, each in descending priority.

        The first object is always admitted.

        Args:
            refresh_interval_s: The interval between the repeats of a moving object.
            bytes_per_s: The link's sustainable rate.
        """

        def compute_priority(measurement: ObjectMeasurement) -> float:
            if states[measurement.id].is_active(now_s):
                return measurement.size**2 * self._config.hysteresis_ratio
            return measurement.size**2

        ranked = sorted(measurements, key=compute_priority, reverse=True)
        self._update_mean_area(ranked)
        for index, measurement in enumerate(ranked):
            state = states[measurement.id]
            interval_s = refresh_interval_s
            if measurement.is_stationary and state.is_active(now_s):
                interval_s = max(interval_s, state.refresh_interval_s)
            bytes_per_s -= self._config.bytes_per_refresh / interval_s
            if bytes_per_s < 0 and index > 0:
                return ranked[:index], ranked[index:]
        return ranked, []

    def compute_importance(self, measurement: ObjectMeasurement) -> float:
        """Return the weight of an object's error, from its class and its relative area."""
        config = self._config
        minimum, maximum = config.relative_area_range
        relative_area = measurement.size**2 / (self._mean_area + config.mean_area_offset)
        is_person = measurement.object_class == "person"
        class_weight = config.person_weight if is_person else config.default_weight
        return min(max(relative_area, minimum), maximum) * class_weight

    def _update_mean_area(self, measurements: Sequence[ObjectMeasurement]) -> None:
        """Average the areas of the moving objects. A stationary one can only seed the mean."""
        max_window_s = self._config.mean_area_time_constant_s * len(measurements)
        for measurement in measurements:
            if measurement.is_stationary and self._window_s:
                continue
            self._window_s = min(self._window_s + SLOT_S, max_window_s)
            self._mean_area += (measurement.size**2 - self._mean_area) * SLOT_S / self._window_s
