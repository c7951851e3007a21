"""The video codec baselines, configured for a low-bandwidth live link."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import av

from semcam.imaging.transforms import get_size, resize
from semcam.sources import Frame
from semcam.types import Array

TimedPacket = tuple[float, bytes]
"""A packet with the timestamp of its frame, in seconds."""

_SINGLE_KEYFRAME_INTERVAL = 1 << 20
_SIZE_ALIGNMENT = 8
_MIN_SIDE = 64
_TIMESTAMP_TOLERANCE = 0.01  # of a frame interval


class Codec(NamedTuple):
    """FFmpeg's encoder and decoder names, and the encoder's options."""

    encoder: str
    decoder: str
    options: Mapping[str, str]


_CODECS = {
    "x264": Codec("libx264", "h264", {"preset": "veryslow", "tune": "zerolatency"}),
    "x264, fast": Codec("libx264", "h264", {"preset": "veryfast", "tune": "zerolatency"}),
    "x265": Codec(
        "libx265",
        "hevc",
        {"preset": "slow", "tune": "zerolatency", "x265-params": "log-level=none:keyint=-1"},
    ),
    "SVT-AV1": Codec(
        "libsvtav1", "libdav1d", {"preset": "7", "svtav1-params": "pred-struct=1:keyint=-1"}
    ),
}


def encode_images(
    images: Iterable[Array],
    encoder_name: str,
    options: Mapping[str, str],
    *,
    fps: int,
    keyframe_interval: int,
) -> list[tuple[int, bytes]]:
    """Encode BGR or grayscale images of one size on one thread.

    Returns:
        Each packet with the index of its image.
    """
    os.environ.setdefault("SVT_LOG", "1")  # Log errors only.
    encoder = av.CodecContext.create(encoder_name, "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.pix_fmt = "yuv420p"
    encoder.options.update(options)
    encoder.time_base = Fraction(1, fps)
    encoder.framerate = Fraction(fps)
    encoder.gop_size = keyframe_interval
    encoder.thread_count = 1
    packets = []
    for index, image in enumerate(images):
        if index == 0:
            encoder.width, encoder.height = get_size(image)
        frame = av.VideoFrame.from_ndarray(image, "gray" if image.ndim == 2 else "bgr24")
        frame.pts = index
        packets += encoder.encode(frame)
        if index == 0 and encoder_name == "libsvtav1" and sys.platform == "linux":
            # As root, SVT-AV1 gives the calling thread real-time priority and never restores it.
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    packets += encoder.encode(None)
    return [(packet.pts or 0, bytes(packet)) for packet in packets]


@dataclass(frozen=True)
class CodecConfig:
    """One operating point of a codec, with low delay and a single keyframe."""

    codec: str
    scale: float
    fps: int
    crf: int

    def __str__(self) -> str:
        return f"{self.scale:.0%} size, {self.fps} frames/s, CRF {self.crf}"

    def encode(self, frames: Iterable[Frame]) -> list[TimedPacket]:
        """Subsample `frames` to `fps`, resize them by `scale` and encode them."""
        sampled = list(self._subsample_frames(frames))
        width, height = get_size(sampled[0].image)
        size = (self._scale_side(width), self._scale_side(height))
        codec = _CODECS[self.codec]
        packets = encode_images(
            (resize(frame.image, size) for frame in sampled),
            codec.encoder,
            {**codec.options, "crf": str(self.crf)},
            fps=self.fps,
            keyframe_interval=_SINGLE_KEYFRAME_INTERVAL,
        )
        return [(sampled[index].timestamp_s, payload) for index, payload in packets]

    def decode(self, packets: Sequence[TimedPacket]) -> Iterator[av.VideoFrame]:
        """Yield one frame for each packet."""
        decoder = av.CodecContext.create(_CODECS[self.codec].decoder, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        for _, payload in packets:
            yield from decoder.decode(av.Packet(payload))
        yield from decoder.decode(None)

    def _subsample_frames(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        previous_slot = None
        for frame in frames:
            slot = int(frame.timestamp_s * self.fps + _TIMESTAMP_TOLERANCE)
            if slot != previous_slot:
                yield frame
            previous_slot = slot

    def _scale_side(self, side: int) -> int:
        return max(round(side * self.scale / _SIZE_ALIGNMENT) * _SIZE_ALIGNMENT, _MIN_SIDE)
