"""Video decoding that files and live streams share: corruption tracking and conversion to BGR."""

from collections import deque
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from semcam.imaging.transforms import get_size
from semcam.sources.h264 import FrameGapDetector
from semcam.sources.tone_mapping import ToneMapper
from semcam.types import Array

UNTIMED_FORMATS = {"jpeg_pipe", "mjpeg", "mpjpeg"}
"""Container formats without timestamps, for which FFmpeg assumes 25 frames a second."""
OPEN_OPTIONS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}
"""Before PyAV 19, which needs Python 3.11, a tag that is not UTF-8 makes `av.open` fail."""
_MAX_DECODER_DELAY = 64
_MAX_SINGLE_THREAD_PIXELS = 1280 * 720
_THREAD_COUNT = 4


class DecodedFrame(NamedTuple):
    """A frame as the decoder returned it."""

    frame: av.VideoFrame
    is_corrupt: bool
    """Whether it, or a frame that it is predicted from, has lost data."""


class VideoDecoder:
    """Decodes packets, and marks every frame from a loss until the next intact keyframe.

    FFmpeg conceals lost data and flags only the frame that it was in, but the concealed blocks
    are copied into all the frames that are predicted from it, where they look like objects.
    """

    def __init__(self, codec: av.VideoCodecContext) -> None:
        self.has_errors = False
        self._codec = codec
        # With slice threads, PyAV's default, FFmpeg does not flag the frames that it conceals.
        # Frame threads add a frame of latency each, which a small stream need not pay.
        is_large = codec.width * codec.height > _MAX_SINGLE_THREAD_PIXELS
        codec.thread_type = "FRAME"
        codec.thread_count = _THREAD_COUNT if is_large else 1
        # MP4 and Matroska have another packet format, and an extradata whose first byte is 1.
        is_annex_b = codec.name == "h264" and not (codec.extradata or b"").startswith(b"\x01")
        self._gap_detector = FrameGapDetector(codec.extradata) if is_annex_b else None
        self._was_packet_flagged = False
        self._is_after_packet_loss = False
        self._recovery_pts: int | None = None
        self._is_after_frame_error = False
        # Frames leave the decoder late and reordered, so they are matched to packets by pts.
        self._corrupt_pts: deque[int | None] = deque(maxlen=_MAX_DECODER_DELAY)

    def decode_packet(self, packet: "av.Packet[Any] | None") -> list[DecodedFrame]:
        """Return the frames that `packet` completes. None flushes the decoder."""
        if packet is not None and packet.size:
            self._record_packet(packet)
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            self.has_errors = True
            self._is_after_packet_loss = True
            return []
        return [DecodedFrame(frame, self._check_frame(frame)) for frame in frames]

    def _record_packet(self, packet: "av.Packet[Any]") -> None:
        has_gap = self._gap_detector and self._gap_detector.detect_gap(
            bytes(packet), packet.is_keyframe
        )
        # FFmpeg's parser reads one packet ahead, so it can flag the packet before the damaged one.
        if has_gap or packet.is_corrupt or self._was_packet_flagged:
            self.has_errors = True
            self._is_after_packet_loss = True
        elif packet.is_keyframe:
            self._recovery_pts = packet.pts if self._is_after_packet_loss else None
            self._is_after_packet_loss = False
        self._was_packet_flagged = packet.is_corrupt
        if self._is_after_packet_loss or self._precedes_recovery(packet.pts):
            self._corrupt_pts.append(packet.pts)

    def _precedes_recovery(self, pts: int | None) -> bool:
        """Return whether a frame is shown before the keyframe that ended a loss.

        In an open GOP, such a frame is decoded after the keyframe, but refers to the damaged GOP.
        """
        return pts is not None and self._recovery_pts is not None and pts < self._recovery_pts

    def _check_frame(self, frame: av.VideoFrame) -> bool:
        if frame.is_corrupt:
            self.has_errors = True
            self._is_after_frame_error = True
        elif frame.key_frame:
            self._is_after_frame_error = False
        if frame.pts in self._corrupt_pts:
            self._corrupt_pts.remove(frame.pts)
            return True
        return self._is_after_frame_error


def convert_to_bgr(frame: av.VideoFrame, tone_mapper: ToneMapper) -> Array:
    """Return a frame as an upright, progressive, 8-bit BGR image."""
    image: Array
    if frame.format.name.startswith("gray") and frame.format.components[0].bits > 8:
        gray = tone_mapper.convert_image(frame.to_ndarray(format="gray16le"))
        image = cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR)
    else:
        image = frame.to_ndarray(format="bgr24")
    if frame.interlaced_frame:
        # The two fields show different instants, which would give moving objects combed edges.
        image = cv2.resize(image[::2], get_size(image), interpolation=cv2.INTER_LINEAR)
    return np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))
