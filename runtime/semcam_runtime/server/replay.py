"""Replays a camera from its recordings."""

import contextlib
import math
import time
from collections import deque
from pathlib import Path

from semcam.errors import PacketError
from semcam.inference.loader import EngineLoader
from semcam.stream.prediction import Predictor
from semcam_runtime.scene_renderer import SceneRenderer
from semcam_runtime.server.frame_renderer import RenderedFrame, render_frame
from semcam_runtime.server.storage import segment_writer
from semcam_runtime.stream_decoder import StreamDecoder

_POLL_INTERVAL_S = 0.5
_CLOCK_STEP_S = 60  # a packet further out of sequence may carry the time of a wrong clock


class Replay:
    """Renders what a live viewer saw, at ascending times."""

    def __init__(self, directory: Path, loader: EngineLoader) -> None:
        self._directory = directory
        self._loader = loader
        self._renderer = self._create_renderer()
        self._latest_arrival_s = -math.inf
        self._has_clock_stepped = False
        self._path: Path | None = None
        self._read_count = 0
        self._queue: deque[segment_writer.TimedPacket] = deque()
        self._polled_at_s = -math.inf

    def render_frame(self, time_s: float, width: int | None) -> RenderedFrame:
        self._feed_packets(time_s)
        needs_packets = not self._queue or self._queue[0][0] > time_s + _CLOCK_STEP_S
        if needs_packets and time_s - self._polled_at_s > _POLL_INTERVAL_S:
            self._polled_at_s = time_s
            self._load_packets(time_s)
            self._feed_packets(time_s)
        return render_frame(self._renderer, time_s, width, "GENERATED REPLAY")

    def _create_renderer(self) -> SceneRenderer:
        decoder = StreamDecoder(Predictor(self._loader.load_engine("predictor")))
        return SceneRenderer(decoder, self._loader)

    def _feed_packets(self, time_s: float) -> None:
        while self._queue and self._queue[0][0] <= time_s:
            arrival_s, packet = self._queue.popleft()
            self._has_clock_stepped |= arrival_s < self._latest_arrival_s - _CLOCK_STEP_S
            self._latest_arrival_s = arrival_s
            with contextlib.suppress(PacketError):
                self._renderer.decoder.feed(packet, arrival_s)
            time.sleep(0)  # yields the interpreter to the ingest thread

    def _load_packets(self, time_s: float) -> None:
        """Switch to the segment that covers `time_s`, or read what the current one has gained."""
        path = segment_writer.find_segment(self._directory, time_s)
        if path != self._path:
            self._path = path
            self._read_count = 0
            self._queue.clear()
            if self._has_clock_stepped:  # its playout clock would take the step for a delay
                self._renderer = self._create_renderer()
                self._has_clock_stepped = False
        arrivals = segment_writer.read_segment(path)[self._read_count :]
        self._read_count += len(arrivals)
        self._queue.extend(arrivals)
