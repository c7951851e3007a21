"""Runs a sensor and a receiver with a simulated link between them."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from semcam import Sensor
from semcam.imaging.transforms import compute_downscaled_size, get_size, resize
from semcam.link.simulator import LinkSimulator
from semcam.sources import CorruptFrame, Frame
from semcam.stream.statistics import StreamTotals
from semcam.types import Array, Size
from semcam_runtime.receiver import Receiver
from semcam_runtime.rendering.overlay import draw_label, draw_overlay
from semcam_runtime.scene import Scene

_MAX_PANEL_PIXELS = 1280 * 720


def transmit_packets(
    packets: Iterable[bytes],
    link: LinkSimulator,
    receiver: Receiver,
    now_s: float,
    wait_s: float = 0,
) -> None:
    """Send `packets` at `now_s`, and feed `receiver` all that have arrived `wait_s` later."""
    for packet in packets:
        link.send(packet, now_s)
    for arrival_s, packet in link.receive(now_s + wait_s):
        receiver.feed(packet, arrival_s)


class Simulation:
    def __init__(self, sensor: Sensor, link: LinkSimulator, receiver: Receiver) -> None:
        self.sensor = sensor
        self.link = link
        self.receiver = receiver
        self.totals = StreamTotals()
        self._source_image: Array = np.zeros((1, 1, 3), np.uint8)
        """The last intact frame, which stands in for corrupt ones."""

    def step(self, frame: Frame | CorruptFrame) -> Scene | None:
        """Send `frame`, and return the live scene at its timestamp, with the playout delay."""
        now_s = frame.timestamp_s
        if isinstance(frame, CorruptFrame):
            packets = self.sensor.tick(now_s, corrupt=True)
        else:
            self._source_image = frame.image
            packets = self.sensor.push(frame.image, now_s)
        self.totals.add_frame(now_s, get_size(self._source_image))
        for packet in packets:
            self.totals.add_packet(packet, now_s)
        transmit_packets(packets, self.link, self.receiver, now_s)
        timestamp = self.receiver.live_timestamp(now_s)
        return None if timestamp is None else self.receiver.render(timestamp)

    def render_comparison(
        self, frames: Iterable[Frame | CorruptFrame]
    ) -> Iterator[tuple[float, Array]]:
        """Yield each frame's time, and an image of the source, the received map and the scene."""
        size = None
        for frame in frames:
            scene = self.step(frame)
            size = size or _compute_panel_size(get_size(self._source_image))
            source = draw_label(resize(self._source_image, size).copy(), "SOURCE")
            yield (
                frame.timestamp_s,
                np.hstack([source, _draw_map_panel(scene, size), draw_overlay(scene, size)]),
            )


def _compute_panel_size(frame_size: Size) -> Size:
    """Return a size with an even width and height, which browsers require of H.264."""
    width, height = compute_downscaled_size(frame_size, _MAX_PANEL_PIXELS)
    return min(width + width % 2, 4096), height + height % 2


def _draw_map_panel(scene: Scene | None, size: Size) -> Array:
    if scene is None:
        mask = np.zeros(size[::-1], np.uint8)
    else:
        mask = resize(scene.mask * np.uint8(200), size)
    return draw_label(cv2.cvtColor(mask + np.uint8(32), cv2.COLOR_GRAY2BGR), "MAP")
