"""A built-in street scene with ground-truth masks, for the demo and the tests."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from semcam.imaging.transforms import resize
from semcam.sources.frame import Frame
from semcam.types import Array, Size

Color = tuple[float, float, float]
Points = Sequence[tuple[float, float]]

# The scene is laid out in these units, whatever its size in pixels.
_WIDTH = 320
_HEIGHT = 240
_SUBPIXEL_BITS = 4
_FIRST_LABEL = 2  # A mask of only 0 and 1 would be read as a binary mask.
_BODY_COLORS = (
    (40, 40, 190),
    (170, 90, 30),
    (235, 235, 232),
    (34, 30, 30),
    (40, 190, 235),
    (70, 130, 40),
)
_DARK = (24, 22, 22)
_GLASS = (74, 58, 44)
_SKIN = (135, 165, 215)


@dataclass(frozen=True)
class _Lane:
    ground_y: float
    speed: float
    """Units a second; negative is leftward."""
    scale: float
    headway_s: float
    has_pedestrians: bool = False


_LANES = (  # From far to near.
    _Lane(113, 17, 0.85, 13, has_pedestrians=True),
    _Lane(150, -62, 0.85, 4.4),
    _Lane(189, 78, 1.1, 3.7),
    _Lane(235, -23, 1.1, 11, has_pedestrians=True),
)


class Street:
    """Two lanes of cars and two sidewalks. The same seed gives the same frames.

    >>> frame = Street().render_frame(6.0)
    >>> frame.image.shape, bool(frame.mask.any())
    ((240, 320, 3), True)
    """

    stored_bytes = None
    pixel_aspect = 1.0
    damage = None

    def __init__(
        self, size: Size = (320, 240), seconds: float = 20, fps: float = 25, seed: int = 0
    ) -> None:
        self.frame_count = max(round(seconds * fps), 1)
        self._fps = fps
        self._seed = seed
        rng = np.random.default_rng(seed)
        self.background = _draw_background(size, rng)
        self._noise = rng.integers(0, 4, (5, size[1], size[0], 3), np.uint8)

    def __iter__(self) -> Iterator[Frame]:
        return (self.render_frame(index / self._fps) for index in range(self.frame_count))

    def read_all_frames(self) -> Iterator[Frame]:
        """Yield the frames, of which none is corrupt."""
        return iter(self)

    def render_frame(self, timestamp_s: float) -> Frame:
        """Return the frame at a timestamp, with a mask of int32 instance ids."""
        image = self.background.copy()
        labels = np.zeros(image.shape[:2], np.int32)
        for lane_index, lane in enumerate(_LANES):
            crossing_s = (_WIDTH + 90) / abs(lane.speed)
            first_index = max(math.floor((timestamp_s - crossing_s) / lane.headway_s) - 1, 0)
            last_index = math.floor(timestamp_s / lane.headway_s)
            for object_index in range(first_index, last_index + 1):
                rng = np.random.default_rng([self._seed, lane_index, object_index])
                age_s = timestamp_s - (object_index + rng.uniform(0, 0.4)) * lane.headway_s
                heading = math.copysign(1, lane.speed)
                entry_margin = 12 if lane.has_pedestrians else 45
                x = _WIDTH / 2 - heading * (_WIDTH / 2 + entry_margin) + lane.speed * age_s
                canvas = _Canvas(image, (x, lane.ground_y), (heading * lane.scale, lane.scale))
                canvas.labels = labels
                canvas.label = _FIRST_LABEL + object_index * len(_LANES) + lane_index
                if lane.has_pedestrians:
                    _draw_pedestrian(canvas, rng, age_s)
                else:
                    _draw_car(canvas, rng)
        noise = self._noise[round(timestamp_s * self._fps) % len(self._noise)]
        return Frame(cv2.add(image, noise), timestamp_s, labels)

    @staticmethod
    def get_object_class(label: int) -> str:
        """Return the object class of an instance id in a frame's mask."""
        lane = _LANES[(label - _FIRST_LABEL) % len(_LANES)]
        return "person" if lane.has_pedestrians else "vehicle"


class _Canvas:
    """Draws in scene units about an origin, into the image and, if it has them, the labels."""

    def __init__(
        self, image: Array, origin: Sequence[float] = (0, 0), scale: Sequence[float] = (1, 1)
    ) -> None:
        self.labels: Array | None = None
        self.label = 0
        self._image = image
        self._origin = origin
        self._scale = scale
        pixels_per_unit = np.array([image.shape[1] / _WIDTH, image.shape[0] / _HEIGHT])
        self._subpixels_per_unit = pixels_per_unit * (1 << _SUBPIXEL_BITS)

    def fill_polygon(self, points: Points | Array, color: Color) -> None:
        scene_points = np.array(points) * self._scale + self._origin
        vertices = (scene_points * self._subpixels_per_unit).astype(np.int32)
        cv2.fillPoly(self._image, [vertices], color, cv2.LINE_AA, _SUBPIXEL_BITS)
        if self.labels is not None:
            cv2.fillPoly(self.labels, [vertices], (self.label,), cv2.LINE_8, _SUBPIXEL_BITS)

    def fill_box(self, x0: float, y0: float, x1: float, y1: float, color: Color) -> None:
        self.fill_polygon([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], color)

    def fill_disc(self, x: float, y: float, radius: float, color: Color) -> None:
        angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
        self.fill_polygon(
            np.column_stack([np.cos(angles), np.sin(angles)]) * radius + (x, y), color
        )


def _scale_brightness(color: Color, factor: float) -> Color:
    blue, green, red = (min(channel * factor, 255) for channel in color)
    return blue, green, red


def _draw_car(canvas: _Canvas, rng: np.random.Generator) -> None:
    body_color = _BODY_COLORS[rng.integers(len(_BODY_COLORS))]
    rear, roof = ((-17, -22), (-27, -24))[rng.integers(2)]  # A sedan or a wagon.
    canvas.fill_box(-27, -6, 27, -1, _DARK)
    canvas.fill_polygon(
        [(rear - 3, -13), (rear + 3, roof), (7, roof), (17, -13)],
        _scale_brightness(body_color, 1.15),
    )
    canvas.fill_polygon([(-30, -4), (-30, -14), (17, -14), (29, -11), (31, -4)], body_color)
    canvas.fill_box(-30, -6, 31, -4, _scale_brightness(body_color, 0.6))
    canvas.fill_polygon([(rear + 1, -14), (rear + 5, roof + 2), (-5, roof + 2), (-5, -14)], _GLASS)
    canvas.fill_polygon([(-2, -14), (-2, roof + 2), (6, roof + 2), (13, -14)], _GLASS)
    canvas.fill_box(27, -11, 29, -9, (210, 245, 255))
    canvas.fill_box(-30, -13, -28, -10, (30, 30, 210))
    for x in (-18, 19):
        canvas.fill_disc(x, -4, 5.2, _DARK)
        canvas.fill_disc(x, -4, 2.3, (175, 175, 175))


def _draw_pedestrian(canvas: _Canvas, rng: np.random.Generator, age_s: float) -> None:
    coat = _BODY_COLORS[rng.integers(len(_BODY_COLORS))]
    stride = 5 * math.sin(age_s * 6)
    for swing, trousers in ((-stride, (50, 34, 26)), (stride, (84, 54, 38))):
        canvas.fill_polygon([(-2.5, -16), (2.5, -16), (swing + 2, 0), (swing - 1.5, 0)], trousers)
    canvas.fill_polygon([(-3.5, -15), (-4, -26), (-2, -29), (2, -29), (4, -26), (3.5, -15)], coat)
    canvas.fill_polygon(
        [(-1, -27), (1, -27), (1 - stride, -16), (-1 - stride, -16)], _scale_brightness(coat, 0.7)
    )
    canvas.fill_disc(0, -32.5, 3, (30, 38, 52))
    canvas.fill_disc(1, -31.5, 2.2, _SKIN)


def _draw_background(size: Size, rng: np.random.Generator) -> Array:
    image = np.full((size[1], size[0], 3), (228, 200, 168), np.uint8)
    canvas = _Canvas(image)
    walls = ((120, 140, 188), (178, 202, 216), (160, 158, 150), (138, 172, 200))
    for index, left in enumerate(range(-8, _WIDTH, 68)):
        top = rng.uniform(4, 30)
        wall = walls[index % len(walls)]
        canvas.fill_box(left, top, left + 66, 100, wall)
        canvas.fill_box(left, top, left + 66, top + 3, _scale_brightness(wall, 0.6))
        for x in range(left + 8, left + 60, 19):
            for y in np.arange(top + 10, 62, 20).tolist():
                canvas.fill_box(
                    x, y, x + 11, y + 12, _scale_brightness(_GLASS, rng.uniform(1.2, 2))
                )
        canvas.fill_box(left + 27, 78, left + 39, 100, _scale_brightness(wall, 0.7))
    canvas.fill_box(0, 100, _WIDTH, _HEIGHT, (172, 178, 182))
    canvas.fill_box(0, 118, _WIDTH, 198, (204, 206, 208))
    canvas.fill_box(0, 121, _WIDTH, 195, (122, 118, 116))
    for x in range(4, _WIDTH, 40):
        canvas.fill_box(x, 156, x + 20, 157.5, (226, 228, 228))
    for x in (58, 196, 262):
        canvas.fill_box(x - 1.5, 72, x + 1.5, 103, (46, 66, 88))
        for dx, dy, brightness in rng.uniform((-12, -12, 0.7), (12, 8, 1.3), (24, 3)).tolist():
            canvas.fill_disc(x + dx, 62 + dy, 6, _scale_brightness((58, 124, 70), brightness))
    texture = resize(rng.normal(1, 0.02, (30, 40)).astype(np.float32), size, cv2.INTER_CUBIC)
    return np.asarray((image * texture[..., None]).clip(0, 255).astype(np.uint8))
