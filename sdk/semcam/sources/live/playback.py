"""Stored frames played in real time, as a camera would deliver them."""

import time
from collections.abc import Iterable

from semcam.sources.frame import CorruptFrame, Frame
from semcam.sources.image_directory import ImageDirectory
from semcam.sources.live.camera import LiveFrame, LiveFrames, get_boot_time_s
from semcam.sources.video_file import VideoFile

_LOOP_PAUSE_S = 0.04


def play_frames(frames: Iterable[Frame | CorruptFrame]) -> LiveFrames:
    """Yield each frame at its timestamp."""
    start_s = get_boot_time_s()
    for frame in frames:
        due_s = start_s + frame.timestamp_s
        time.sleep(max(due_s - get_boot_time_s(), 0))
        yield LiveFrame(
            frame.image.view if isinstance(frame, Frame) else None,
            arrival_s=due_s,
            source_time_s=frame.timestamp_s,
            is_recorded=True,
            is_buffered=True,
        )


def play_source(source: VideoFile | ImageDirectory, loop: bool) -> LiveFrames:
    """Play a file or a directory, once or in a loop."""
    while True:
        yield from play_frames(source.read_all_frames())
        if not loop:
            return
        time.sleep(_LOOP_PAUSE_S)
