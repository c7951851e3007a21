"""The camera, lighting and colors of synthetic pedestrians and vehicles.

A figure's axes are forward, up and sideways, in meters. The camera's are right, down and forward.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from semcam.types import Array


class RenderedFigure(NamedTuple):
    """Float32 images of one size, with values from 0 to 1.

    Attributes:
        shadow: The opacity of the shadow on the ground.
        heading: The figure's forward direction in the image, as an (x, y) unit vector.
    """

    color: Array
    alpha: Array
    shadow: Array
    heading: tuple[float, float]


@dataclass(frozen=True)
class OrthographicCamera:
    """A viewing direction, with one directional light and ambient light.

    Attributes:
        light_direction: A unit vector towards the light, in the camera's axes.
    """

    yaw_rad: float
    pitch_rad: float
    light_direction: Array
    ambient_intensity: float

    @classmethod
    def with_random_lighting(
        cls, rng: np.random.Generator, yaw_rad: float, pitch_rad: float
    ) -> "OrthographicCamera":
        """Return a camera whose light comes from above."""
        light_vector = np.array([rng.normal(0, 0.6), -1, rng.normal(-0.3, 0.5)], np.float32)
        return cls(
            yaw_rad=yaw_rad,
            pitch_rad=pitch_rad,
            light_direction=light_vector / np.linalg.norm(light_vector),
            ambient_intensity=rng.uniform(0.35, 0.75),
        )

    @property
    def rotation(self) -> Array:
        """The matrix from the figure's axes to the camera's. Its rows are the camera's axes."""
        sin_yaw = math.sin(self.yaw_rad)
        cos_yaw = math.cos(self.yaw_rad)
        forward = np.array([-cos_yaw, -math.tan(self.pitch_rad), -sin_yaw])
        forward /= np.linalg.norm(forward)
        right = np.array([sin_yaw, 0, -cos_yaw])
        return np.array([right, np.cross(forward, right), forward], np.float32)

    @property
    def heading(self) -> tuple[float, float]:
        """The figure's forward direction in the image."""
        x, y, _ = self.rotation[:, 0].tolist()
        length = math.hypot(x, y, 1e-3)
        return x / length, y / length

    def compute_shading(self, normals: Array) -> Array:
        """Return the diffuse light (..., 1) for `normals` (..., 3) in the camera's axes."""
        direct_light = (normals @ self.light_direction).clip(min=0)
        sky_light = 0.85 - 0.25 * normals[..., 1]
        direct_intensity = 1.15 - self.ambient_intensity
        shading = self.ambient_intensity * sky_light + direct_intensity * direct_light
        return np.asarray(shading)[..., None]


def sample_paint_color(rng: np.random.Generator, saturated_probability: float) -> Array:
    """Return a BGR color in [0, 1] for paint or cloth. Saturated ones favor red and blue."""
    is_saturated = rng.random() < saturated_probability
    hue_deg = rng.choice([rng.uniform(0, 360), rng.normal(0, 8), rng.normal(218, 12)]) % 360
    if is_saturated:
        saturation = rng.uniform(0.25, 0.85)
        value = rng.uniform(0.25, 0.8)
    else:
        saturation = 0.2 * rng.random() ** 2
        value = 0.08 + 0.9 * rng.beta(0.6, 0.7)
    hsv = np.array([[[hue_deg, saturation, value]]], np.float32)
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)[0, 0])
