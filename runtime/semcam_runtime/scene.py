"""The receiver's output: the image and objects at one timestamp."""

import functools
from dataclasses import dataclass, field

from semcam.imaging.masks import draw_semantic_map
from semcam.imaging.transforms import get_size
from semcam.stream.object_history import PredictedObject
from semcam.stream.timeline import Status
from semcam.types import Array, Size
from semcam.wire.records import BlindReason
from semcam_runtime.rendering import gait


@dataclass(frozen=True)
class SceneObject:
    id: int
    kind: str
    box: tuple[float, float, float, float]
    """x0, y0, x1, y1 in pixels, within the frame."""
    velocity: tuple[float, float]
    """The velocity of the box's center, in pixels a second."""


@dataclass(frozen=True, eq=False)
class Scene:
    """The receiver's reconstruction of what the camera sees at `timestamp`."""

    timestamp: float
    status: Status
    objects: list[SceneObject]
    left_out: int
    """The number of further objects that the sensor omitted because of the rate limit."""
    image: Array = field(repr=False)
    """BGR uint8 at the camera's size. Its objects are generated, and it is not marked as such."""
    _predicted_objects: list[PredictedObject] = field(repr=False)
    blind_reason: BlindReason | None = None
    """Why the sensor cannot see, if `status` is "blind"."""

    @functools.cached_property
    def mask(self) -> Array:
        """The semantic map, as a Boolean array of the camera's size."""
        size = get_size(self.image)
        return draw_semantic_map(
            (gait.get_object_mask(item, size) for item in self._predicted_objects), size
        )


def to_scene_objects(predicted_objects: list[PredictedObject], size: Size) -> list[SceneObject]:
    """Convert normalized boxes and velocities to pixels of a frame of `size`."""
    return [
        SceneObject(
            item.id,
            item.kind,
            tuple((item.box.clip(0, 1) * (size * 2)).tolist()),
            tuple((item.velocity * size).tolist()),
        )
        for item in predicted_objects
    ]
