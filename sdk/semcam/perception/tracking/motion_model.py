"""Estimates an object's velocity and size from regions that may show only a part of it."""

import math

from semcam.imaging.boxes import Box
from semcam.perception.segmentation.regions import Region
from semcam.perception.tracking.config import MotionModelConfig


class MotionModel:
    """A constant-velocity model of a box. Coordinates are normalized, and pairs are x, y."""

    def __init__(self, region: Region, config: MotionModelConfig) -> None:
        self._config = config
        self.center_velocity = [0.0, 0.0]
        self._growth_rate = [0.0, 0.0]
        self._region = region
        self._full_box = list(region.box)  # includes the occluded parts
        self._mean_size = _get_box_size(region.box)
        self._mean_pixel_count = float(region.pixel_count)
        self._age_s = 0.0
        self.partial_s = 0.0
        """The time for which the regions have shown only a part of the object."""

    @property
    def velocity(self) -> Box:
        """The velocity of each edge of the box, per second."""
        velocity_x, velocity_y = self.center_velocity
        growth_x, growth_y = self._growth_rate
        x0, y0, x1, y1 = self._region.box
        left = velocity_x - growth_x / 2
        top = velocity_y - growth_y / 2
        right = velocity_x + growth_x / 2
        bottom = velocity_y + growth_y / 2
        # An object that is entering the frame stays attached to the border.
        return (
            left if x0 > 0 else min(left, 0),
            top if y0 > 0 else min(top, 0),
            right if x1 < 1 else max(right, 0),
            bottom if y1 < 1 else max(bottom, 0),
        )

    @property
    def smoothed_box(self) -> Box:
        """The last box, with the object's mean width or with its occluded parts."""
        x0, y0, x1, y1 = self.predict_box(0)
        if self.partial_s or x0 == 0 or x1 == 1:
            return x0, y0, x1, y1
        center_x = self._region.centroid[0]
        half_width = self._mean_size[0] / 2
        return center_x - half_width, y0, center_x + half_width, y1

    def predict_box(self, elapsed_s: float) -> Box:
        """Return the box of the whole object, `elapsed_s` after the last update."""
        x0, y0, x1, y1 = self._full_box
        left, top, right, bottom = self.velocity
        # Growth is extrapolated for less time than translation.
        growth_s = min(elapsed_s, self._config.velocity_memory_s)
        shift_x = (left + right) * (elapsed_s - growth_s) / 2
        shift_y = (top + bottom) * (elapsed_s - growth_s) / 2
        return (
            x0 + left * growth_s + shift_x,
            y0 + top * growth_s + shift_y,
            x1 + right * growth_s + shift_x,
            y1 + bottom * growth_s + shift_y,
        )

    def update(self, region: Region, elapsed_s: float, is_merged: bool) -> None:
        """Update the estimates with `region`. See `Track.update` for `is_merged`."""
        config = self._config
        predicted_box = self.predict_box(elapsed_s)
        is_inside = [region.box[axis] > 0 and region.box[axis + 2] < 1 for axis in (0, 1)]
        area_anomaly = self._compute_area_anomaly(region)
        is_partial = is_merged or area_anomaly < -config.max_log_area_change
        is_enlarged = (
            area_anomaly > config.max_log_area_change and self._age_s > config.initial_duration_s
        )
        self.partial_s = self.partial_s + elapsed_s if is_partial else 0.0
        self._age_s += elapsed_s
        if not (is_partial and all(is_inside) and self.partial_s < config.partial_timeout_s):
            is_entering = self._age_s < config.initial_duration_s or not all(is_inside)
            self._update_mean_size(region, elapsed_s, is_entering)
        self._full_box = list(region.box)
        for axis in 0, 1:
            if (is_partial or is_enlarged) and is_inside[axis]:
                self._update_from_single_edge(axis, predicted_box, elapsed_s)
            else:
                self._update_from_region(axis, region, elapsed_s)
        self._region = region

    def reset_size(self) -> None:
        """Use the last region as the whole object, because the remainder was another object."""
        self.partial_s = 0.0
        self._full_box = list(self._region.box)
        self._mean_size = _get_box_size(self._region.box)
        self._mean_pixel_count = self._region.pixel_count

    def _compute_area_anomaly(self, region: Region) -> float:
        """Return the log of the area's ratio to its mean if the aspect ratio changed, or else 0.

        Occlusion and merging change both. Perspective keeps the aspect ratio, and a pedestrian's
        stride keeps the area.
        """
        if self._age_s <= self._config.min_size_history_s:
            return 0.0
        width, height = _get_box_size(region.box)
        log_width_ratio = math.log(width / self._mean_size[0])
        log_height_ratio = math.log(height / self._mean_size[1])
        if abs(log_width_ratio - log_height_ratio) <= self._config.max_log_aspect_change:
            return 0.0
        return math.log(region.pixel_count / self._mean_pixel_count)

    def _update_mean_size(self, region: Region, elapsed_s: float, is_entering: bool) -> None:
        memory_s = self._config.initial_size_memory_s if is_entering else self._config.size_memory_s
        weight = 1 - math.exp(-elapsed_s / memory_s)
        self._mean_pixel_count += weight * (region.pixel_count - self._mean_pixel_count)
        self._mean_size = [
            mean + weight * (measured - mean)
            for mean, measured in zip(self._mean_size, _get_box_size(region.box), strict=True)
        ]

    def _update_from_single_edge(self, axis: int, predicted_box: Box, elapsed_s: float) -> None:
        """Update one axis from the edge that is nearer to its prediction."""
        config = self._config
        box = self._full_box
        low_error = box[axis] - predicted_box[axis]
        high_error = box[axis + 2] - predicted_box[axis + 2]
        if abs(low_error) < abs(high_error):
            box[axis + 2] = box[axis] + self._mean_size[axis]
        else:
            box[axis] = box[axis + 2] - self._mean_size[axis]
        error = min(low_error, high_error, key=abs)
        self.center_velocity[axis] += error / max(config.single_edge_memory_s, elapsed_s)
        self._growth_rate[axis] *= math.exp(-elapsed_s / config.growth_memory_s)

    def _update_from_region(self, axis: int, region: Region, elapsed_s: float) -> None:
        config = self._config
        old_box = self._region.box
        new_box = region.box
        low_shift = new_box[axis] - old_box[axis]
        high_shift = new_box[axis + 2] - old_box[axis + 2]
        max_growth = config.max_size_step_fraction * (old_box[axis + 2] - old_box[axis])
        max_growth += abs(self.center_velocity[axis]) * elapsed_s
        if self._age_s > elapsed_s and abs(high_shift - low_shift) > max_growth:
            return
        # Where the border clips an object, only the opposite edge shows its motion.
        growth = 0.0
        if min(new_box[axis], old_box[axis]) == 0:
            shift = high_shift
        elif max(new_box[axis + 2], old_box[axis + 2]) == 1:
            shift = low_shift
        else:
            shift = region.centroid[axis] - self._region.centroid[axis]
            # Growth is measured by area, since a stride widens the box at constant distance.
            scale = math.sqrt(region.pixel_count / self._region.pixel_count)
            growth = (scale - 1) * (new_box[axis + 2] - new_box[axis])
            growth = min(max(growth, -max_growth), max_growth)
        weight = max(1 - math.exp(-elapsed_s / config.velocity_memory_s), elapsed_s / self._age_s)
        self.center_velocity[axis] += weight * (shift / elapsed_s - self.center_velocity[axis])
        weight = 1 - math.exp(-elapsed_s / config.growth_memory_s)
        self._growth_rate[axis] += weight * (growth / elapsed_s - self._growth_rate[axis])


def _get_box_size(box: Box) -> list[float]:
    return [box[2] - box[0], box[3] - box[1]]
