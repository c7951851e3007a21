"""Plays a recording as received: each frame uses only the packets that had arrived by then."""

import contextlib
from collections import deque
from collections.abc import Iterator

from semcam.errors import PacketError
from semcam.recording import Recording
from semcam.sources import MAX_GAP_S
from semcam.stream.statistics import StreamStatistics
from semcam_runtime.receiver import Receiver
from semcam_runtime.scene import Scene

_FRAME_INTERVAL_S = 1 / 15  # for a recording that has no frame times
_MAX_SILENCE_S = 60  # a longer silence in such a recording is cut


def play_recording(
    recording: Recording, receiver: Receiver, statistics: StreamStatistics
) -> Iterator[tuple[float, Scene | None]]:
    """Yield scenes at ascending times from 0: at the camera's frame times, or else as seen live."""
    if statistics.totals.frames:
        scenes = _render_at_frame_times(recording, receiver, statistics.batch_s)
    else:
        scenes = _render_live(recording, receiver)
    position_s = 0.0
    previous_s = None
    for time_s, scene in scenes:
        if previous_s is not None:
            elapsed_s = time_s - previous_s
            position_s += elapsed_s if 0 < elapsed_s <= MAX_GAP_S else _FRAME_INTERVAL_S
        previous_s = time_s
        yield position_s, scene


def _render_at_frame_times(
    recording: Recording, receiver: Receiver, batch_s: float
) -> Iterator[tuple[float, Scene | None]]:
    """Render each frame once the batch that describes it has arrived, as a live viewer does."""
    pending_times_s: deque[float] = deque()
    for time_s, packet in recording.read_entries():
        if packet is not None:
            _feed_packet(receiver, packet, time_s)
            continue
        pending_times_s.append(time_s)
        while pending_times_s and not (batch_s and 0 <= time_s - pending_times_s[0] <= batch_s):
            yield pending_times_s[0], receiver.render(pending_times_s.popleft())
    for time_s in pending_times_s:
        yield time_s, receiver.render(time_s)


def _render_live(recording: Recording, receiver: Receiver) -> Iterator[tuple[float, Scene | None]]:
    now_s = None
    for time_s, packet in recording.read_entries():
        if now_s is not None:
            until_s = min(time_s, now_s + _MAX_SILENCE_S)
            while now_s < until_s:
                yield now_s, receiver.render(now=now_s)
                now_s += _FRAME_INTERVAL_S
        if now_s is None or abs(now_s - time_s) > _FRAME_INTERVAL_S:
            now_s = time_s
        _feed_packet(receiver, packet or b"", time_s)
    if now_s is not None:
        yield now_s, receiver.render(now=now_s)


def _feed_packet(receiver: Receiver, packet: bytes, received_at: float) -> None:
    with contextlib.suppress(PacketError):  # `compute_statistics` counts these
        receiver.feed(packet, received_at)
