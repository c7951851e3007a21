"""A video file as a source of frames."""

import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import av
from av.container import InputContainer

from semcam.errors import InputError
from semcam.sources.decoding import (
    OPEN_OPTIONS,
    UNTIMED_FORMATS,
    DecodedFrame,
    VideoDecoder,
    convert_to_bgr,
)
from semcam.sources.frame import CorruptFrame, Frame, check_frame_size
from semcam.sources.tone_mapping import ToneMapper

MAX_GAP_S = 3600.0
"""A longer step between two frames of a file is a discontinuity of its clock."""
_FALLBACK_FPS = 25
_MAX_REORDER_S = 1.0  # A smaller step back is a frame out of order, not a discontinuity.
_MIN_STEP_S = 1e-5
_UNKNOWN_FRAME_COUNT = 1 << 30  # This is in the header of an AVI that was written to a pipe.
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would render these as terminal art.


class VideoFile:
    """The intact frames of a video file. Corrupt frames are skipped, and leave a gap in time."""

    def __init__(self, path: Path, fps: float | None) -> None:
        self._path = path
        self._fps = fps
        self.stored_bytes = path.stat().st_size
        self.damage: str | None = None
        if not self.stored_bytes:
            raise InputError(f"{path} is empty")
        with self._open_container() as container:
            stream = self._find_video_stream(container)
            if container.format.name in UNTIMED_FORMATS and fps is None:
                raise InputError(
                    f"the frames in {path} have no timestamps: give their rate with --fps"
                )
            self._interval_s = 1 / float(fps or stream.guessed_rate or _FALLBACK_FPS)
            self._header_duration_s = _get_header_duration_s(container, stream)
            estimate = round(self._header_duration_s * float(stream.guessed_rate or 0))
            self.frame_count = stream.frames % _UNKNOWN_FRAME_COUNT or estimate or None
            self._time_base_s = float(stream.time_base or 0)
            # AVI stores no presentation timestamps, and FFmpeg's estimates are out of order.
            self._is_avi = container.format.name == "avi"
            self.pixel_aspect = float(stream.sample_aspect_ratio or 1)
        if self.pixel_aspect != 1 and self._is_transposed():
            self.pixel_aspect = 1 / self.pixel_aspect

    def __iter__(self) -> Iterator[Frame]:
        return (frame for frame in self.read_all_frames() if isinstance(frame, Frame))

    def read_all_frames(self) -> Iterator[Frame | CorruptFrame]:
        """Yield the intact frames, and the corrupt ones after the first intact one."""
        normalizer = _TimestampNormalizer(self._interval_s)
        tone_mapper = ToneMapper()
        corrupt_count = 0
        for frame, is_corrupt in self._decode_frames():
            if is_corrupt:
                corrupt_count += 1
                if normalizer.timestamp_s is not None:
                    yield CorruptFrame(normalizer.advance(self._get_source_time_s(frame)))
                continue
            timestamp_s = normalizer.advance(self._get_source_time_s(frame))
            yield Frame(convert_to_bgr(frame, tone_mapper), timestamp_s)
        if normalizer.timestamp_s is None:
            raise InputError(f"{self._path} holds no frame that can be decoded")
        if corrupt_count:
            self.damage = f"{self.damage}, without {corrupt_count:,} corrupt frame(s)"

    def _get_source_time_s(self, frame: av.VideoFrame) -> float | None:
        ticks = frame.dts if self._is_avi else frame.pts
        if ticks is None or self._fps:
            return None
        return ticks * self._time_base_s

    def _is_transposed(self) -> bool:
        return any(frame.rotation % 180 for frame, _ in islice(self._decode_frames(), 1))

    def _decode_frames(self) -> Iterator[DecodedFrame]:
        """Yield every frame that decodes, and set `damage` if any did not."""
        start_s = math.inf
        end_s = -math.inf
        has_read_error = False
        with self._open_container() as container:
            stream = self._find_video_stream(container)
            decoder = VideoDecoder(stream.codec_context)
            try:
                for packet in container.demux(stream):
                    if packet.pts is not None:
                        end_ticks = packet.pts + (packet.duration or 0)
                        start_s = min(start_s, packet.pts * self._time_base_s)
                        end_s = max(end_s, end_ticks * self._time_base_s)
                    yield from decoder.decode_packet(packet)
            except av.FFmpegError:
                has_read_error = True
                yield from decoder.decode_packet(None)
        # Some containers end without an error where they were truncated: only the header shows it.
        min_duration_s = self._header_duration_s - max(0.2, 2 * self._interval_s)
        if end_s > start_s and max(end_s, end_s - start_s) < min_duration_s:
            self.damage = (
                f"{self._path} is damaged: it ends after {end_s - start_s:.1f} s "
                f"of {self._header_duration_s:.1f} s; kept what decodes"
            )
        elif has_read_error or decoder.has_errors:
            self.damage = f"{self._path} is damaged; kept what decodes"

    def _open_container(self) -> InputContainer:
        try:
            # An absolute path cannot be parsed as a URL, whatever colons it holds.
            container: InputContainer = av.open(str(self._path.absolute()), "r", **OPEN_OPTIONS)
        except PermissionError:
            raise
        except av.FFmpegError as error:
            message = f"{self._path} is not a video, or its index is missing ({error.strerror})"
            raise InputError(message) from None
        return container

    def _find_video_stream(self, container: InputContainer) -> av.VideoStream:
        cover_art = av.stream.Disposition.attached_pic
        streams = [item for item in container.streams.video if not item.disposition & cover_art]
        if not streams or container.format.name in _TEXT_FORMATS:
            raise InputError(f"{self._path} is not a video")
        codec = streams[0].codec_context
        if codec is None:
            raise InputError(f"{self._path} uses a video codec that cannot be decoded")
        if codec.width:
            check_frame_size(self._path, (codec.width, codec.height))
        return streams[0]


class _TimestampNormalizer:
    """Turns timestamps that may be missing, reordered or discontinuous into ones from 0."""

    def __init__(self, interval_s: float) -> None:
        self.timestamp_s: float | None = None
        self._interval_s = interval_s
        self._step_s = interval_s
        self._offset_s = math.nan

    def advance(self, source_time_s: float | None) -> float:
        """Return the timestamp of the next frame."""
        previous_s = self.timestamp_s
        if source_time_s is not None:
            step_s = source_time_s + self._offset_s - (previous_s or 0)
            if not -_MAX_REORDER_S < step_s <= MAX_GAP_S:
                step_s = self._interval_s
                self._offset_s = (0 if previous_s is None else previous_s + step_s) - source_time_s
            # After a reordered frame the offset stays, and short steps let the source catch up.
            self._step_s = step_s if step_s > _MIN_STEP_S else self._interval_s / 2
        self.timestamp_s = 0.0 if previous_s is None else previous_s + self._step_s
        return round(self.timestamp_s, 6)


def _get_header_duration_s(container: InputContainer, stream: av.VideoStream) -> float:
    """Return the duration that the header states, or 0."""
    if container.format.name == "avi" and stream.time_base:
        return float(stream.frames % _UNKNOWN_FRAME_COUNT * stream.time_base)
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        return int(tag[1]) * 3600 + int(tag[2]) * 60 + float(tag[3])
    # With several streams, the container's duration may be that of a longer audio track.
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0.0
