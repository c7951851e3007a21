"""Composites synthetic scenes on any background, and streams them to a receiver."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from semcam import Sensor
from semcam.sources.synthetic import Street
from semcam_export.data.augmentation.weather import (
    add_fog,
    add_insects,
    add_rain,
    add_snow,
    generate_smooth_noise,
)
from semcam_runtime import Receiver


def extract_sprite(kind, seed=0):
    """Return an unclipped object of the built-in street, with its mask as a fourth channel."""
    for image, _, labels in Street(seconds=20, fps=1, seed=seed):
        for label in np.unique(labels)[:0:-1]:
            x, y, width, height = cv2.boundingRect((labels == label).view(np.uint8))
            if Street.get_object_class(label) == kind and y > 155 and 0 < x < 320 - width:
                return np.dstack([image, labels == label])[y : y + height, x : x + width]
    raise LookupError(kind)


CAR = extract_sprite("vehicle", seed=0)
RED_CAR = extract_sprite("vehicle", seed=3)
PEDESTRIAN = extract_sprite("person")


def paste_sprites(background, *sprites):
    """Each of `sprites` is an image and the x, y of its top left corner. The last is in front."""
    image = background.copy()
    for sprite, x, y in sprites:
        shift = np.array([[1, 0, round(x)], [0, 1, round(y)]], float)
        moved = cv2.warpAffine(sprite, shift, image.shape[1::-1])
        cv2.copyTo(cv2.cvtColor(moved, cv2.COLOR_BGRA2BGR), moved[..., 3].copy(), image)
    return image


def shift_image(image, offset_x, offset_y):
    shift = np.array([[1, 0, offset_x], [0, 1, offset_y]], float)
    return cv2.warpAffine(image, shift, image.shape[1::-1], borderMode=cv2.BORDER_REFLECT)


def apply_gain(image, gain):
    return (image * np.float32(gain)).clip(0, 255).astype(np.uint8)


def simulate_infrared(image, *_):
    """Return a gray image in which foliage and red paint are brighter than by day."""
    return cv2.transform(image, np.tile([-0.3, 0.5, 0.6, 20], (3, 1)))


def _add_cloud_shadow(image, seconds, _):
    edge = np.arange(image.shape[1])[:, None] / image.shape[1] - seconds / 3
    return apply_gain(image, 1 - 0.45 * np.exp(-(((edge + 0.6) / 0.45) ** 4)))


def _add_uneven_light(image, seconds, _):
    field = generate_smooth_noise(image.shape[1::-1], 3, np.random.default_rng(1))[..., None]
    return apply_gain(image, np.exp(0.35 * field * min(seconds / 3, 1)))


def _add_wind(image, seconds, _):
    """Displace the upper half periodically, with a phase that varies by position."""
    rows, columns = np.indices(image.shape[:2], np.float32)
    phases = generate_smooth_noise(image.shape[1::-1], 12, np.random.default_rng(1))
    sway = 3 * np.sin(5 * seconds + 2 * phases) * (1 - 2 * rows / len(image)).clip(0, 0.5) * 2
    return cv2.remap(
        image, columns + sway, rows + sway / 3, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
    )


DISTURBANCES = {
    "infrared switch": simulate_infrared,
    "exposure up": lambda image, *_: apply_gain(image, 2),
    "exposure down": lambda image, *_: apply_gain(image, 0.45),
    "cloud": _add_cloud_shadow,
    "uneven light": _add_uneven_light,
    "rain": lambda image, _, rng: add_rain(image, rng),
    "snow": lambda image, _, rng: add_snow(image, rng),
    "fog": lambda image, _, rng: add_fog(image, rng),
    "insects": lambda image, _, rng: add_insects(image, rng),
    "wind": _add_wind,
    "shaking mast": lambda image, _, rng: shift_image(image, *rng.uniform(-4, 4, 2)),
}
"""Each takes a frame, the seconds since it began, and a random generator."""


@dataclass
class Scenario:
    """Streams frames from a sensor to a receiver, and records the packets and objects."""

    sensor: Sensor = field(default_factory=lambda: Sensor(seed=0))
    receiver: Receiver = field(default_factory=Receiver)
    stream: list = field(default_factory=list)
    objects_by_time: dict = field(default_factory=dict)
    now_s: float = 0.0
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def run_frames(self, seconds, draw_frame, fps=15):
        """Push noisy frames for `seconds`. `draw_frame` takes the time since this call."""
        noise = self.rng.normal(0, 2, (7, *draw_frame(0).shape)).round().astype(np.int16)
        for index in range(round(seconds * fps)):
            image = cv2.add(draw_frame(index / fps), noise[self.rng.integers(7)], dtype=cv2.CV_8U)
            self.stream.append((self.now_s, self.sensor.push(image, self.now_s)))
            for packet in self.stream[-1][1]:
                self.receiver.feed(packet)
            self.objects_by_time[self.now_s] = self.receiver.objects(self.now_s)
            self.now_s += 1 / fps
        return self

    def get_object_ids(self, start_s=0):
        return {
            item.id for t, items in self.objects_by_time.items() if t >= start_s for item in items
        }

    @property
    def scene(self):
        return self.receiver.render(self.stream[-1][0])
