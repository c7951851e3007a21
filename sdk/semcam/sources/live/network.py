"""Network cameras, read by FFmpeg: streams, and URLs that serve one image for each request."""

import contextlib
import functools
import re
import time
from collections.abc import Generator
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import av
from av.container import InputContainer

from semcam.sources.decoding import OPEN_OPTIONS, UNTIMED_FORMATS, VideoDecoder, convert_to_bgr
from semcam.sources.live import tls
from semcam.sources.live.camera import (
    STALL_TIMEOUT_S,
    LiveFrame,
    LiveFrames,
    TlsConfig,
    get_boot_time_s,
)
from semcam.sources.live.https_opener import HttpsOpener
from semcam.sources.live.packet_reader import PacketReader
from semcam.sources.tone_mapping import ToneMapper
from semcam.transports.address import find_credentials

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "udp", "tcp")
_CONNECT_TIMEOUT_S = 10
_SEGMENT_TIMEOUT_S = 30
_KEYFRAME_TIMEOUT_S = 30
_SEGMENTED_FORMATS = {"hls", "dash"}
_IMAGE_FORMAT_PATTERN = re.compile(r"image2.*|\w+_pipe")
_SNAPSHOT_INTERVAL_S = 0.1
_MAX_DUPLICATE_S = 1.5
# Probing holds frames back, and their arrival times are lost, so it is kept short.
_DEMUXER_OPTIONS = {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000", "fpsprobesize": "0"}


def is_stream_url(source: str) -> bool:
    """Return whether `source` is a URL that `read_stream` takes."""
    scheme, separator, _ = source.partition("://")
    return bool(separator) and scheme.lower() in SCHEMES


def escape_password(url: str) -> str:
    """Percent-encode a password that was typed literally.

    >>> escape_password("rtsp://me:a#b@cam/live"), escape_password("rtsp://10.0.0.5:554/a@b")
    ('rtsp://me:a%23b@cam/live', 'rtsp://10.0.0.5:554/a@b')
    """
    login = find_credentials(url)
    if not (login and login[2]):
        return url
    return url[: login.start(2)] + quote(unquote(login[2]), safe="") + url[login.end(2) :]


def read_stream(url: str, tls_config: TlsConfig) -> LiveFrames:
    """Yield the frames of a stream, or poll a URL that answers with a single image."""
    tone_mapper = ToneMapper()
    duplicate_filter = _DuplicateFilter()
    while True:
        request_s = get_boot_time_s()
        container = _open_container(url, tls_config)
        is_image_format = _IMAGE_FORMAT_PATTERN.fullmatch(container.format.name)
        frame_count = 0
        with contextlib.closing(_decode_container(container, tone_mapper)) as frames:
            for frame, content in frames:
                frame_count += 1
                if not (is_image_format and duplicate_filter.is_duplicate(content)):
                    yield frame
        if not (is_image_format and frame_count):
            return
        time.sleep(max(request_s + _SNAPSHOT_INTERVAL_S - get_boot_time_s(), 0))


def _open_container(url: str, tls_config: TlsConfig) -> InputContainer:
    options = _DEMUXER_OPTIONS | tls.build_ffmpeg_options(tls_config)
    # An HLS server is silent until it has recorded the next segment.
    read_timeout_s = _SEGMENT_TIMEOUT_S if url.lower().startswith("http") else STALL_TIMEOUT_S
    arguments: dict[str, Any] = {"timeout": (_CONNECT_TIMEOUT_S, read_timeout_s), **OPEN_OPTIONS}
    try:
        resolved_url = url
        parts = urlsplit(url)
        if parts.scheme == "https" and parts.path.lower().endswith(".m3u8"):
            opener = HttpsOpener(url, tls_config)
            resolved_url = opener.resolve_url()
            arguments |= {"format": "hls", "io_open": opener.open_url}
            # FFmpeg can reuse only the connections that it opened itself.
            options |= {"http_persistent": "0", "http_multiple": "0"}
        container: InputContainer = av.open(resolved_url, "r", options=options, **arguments)
    except (av.FFmpegError, OSError):
        if message := tls.find_certificate_error(url, tls_config):
            raise OSError(message) from None
        raise
    if not container.streams.video or container.streams.video[0].codec_context is None:
        container.close()
        raise OSError("it has no video that can be decoded")
    return container


def _decode_container(
    container: InputContainer, tone_mapper: ToneMapper
) -> Generator[tuple[LiveFrame, bytes], None, None]:
    """Yield each frame with the content of the last packet, and close `container` at the end."""
    stream = container.streams.video[0]
    decoder = VideoDecoder(stream.codec_context)
    time_base_s = float(stream.time_base or 0) if _has_timestamps(container) else 0
    is_segmented = container.format.name in _SEGMENTED_FORMATS
    is_recorded = is_segmented or bool(container.duration)
    timeout_s = _SEGMENT_TIMEOUT_S if is_segmented else STALL_TIMEOUT_S
    intact_s = get_boot_time_s()
    content = b""
    with contextlib.closing(PacketReader(container, stream.index, timeout_s)) as reader:
        for packet, arrival_s in reader:
            if packet is not None:
                content = bytes(packet)
            for frame, is_corrupt in decoder.decode_packet(packet):
                get_image = None
                if not is_corrupt:
                    get_image = functools.partial(convert_to_bgr, frame, tone_mapper)
                    intact_s = arrival_s
                source_time_s = None
                if time_base_s and frame.pts is not None:
                    source_time_s = frame.pts * time_base_s
                live_frame = LiveFrame(
                    get_image,
                    arrival_s=arrival_s,
                    source_time_s=source_time_s,
                    is_recorded=is_recorded,
                    is_buffered=True,
                )
                yield live_frame, content
            if arrival_s - intact_s > _KEYFRAME_TIMEOUT_S:
                raise TimeoutError(f"it has sent no intact frame for {_KEYFRAME_TIMEOUT_S} s")


def _has_timestamps(container: InputContainer) -> bool:
    """Return False for the formats whose timestamps FFmpeg generates from an assumed rate."""
    name = container.format.name
    is_raw_stream = container.format.flags & av.format.Flags.no_timestamps.value
    return not (is_raw_stream or name in UNTIMED_FORMATS or _IMAGE_FORMAT_PATTERN.fullmatch(name))


class _DuplicateFilter:
    """Recognizes an image that was requested again before the camera had replaced it.

    Passing it on would make objects stop and jump. An image that never changes is passed on after
    a while, so that the sensor can judge whether the video is frozen.
    """

    def __init__(self) -> None:
        self._content = b""
        self._changed_s = 0.0

    def is_duplicate(self, content: bytes) -> bool:
        if content == self._content:
            return get_boot_time_s() - self._changed_s < _MAX_DUPLICATE_S
        self._content = content
        self._changed_s = get_boot_time_s()
        return False
