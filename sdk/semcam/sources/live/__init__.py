"""Live sources: network streams, USB cameras, GStreamer pipelines and files played in real time."""

import functools
import os
from pathlib import Path

from semcam.errors import InputError
from semcam.sources import open_source
from semcam.sources.live import gstreamer, network, tls, usb
from semcam.sources.live.camera import Camera, CameraConfig, TlsConfig
from semcam.sources.live.playback import play_frames, play_source
from semcam.system.health import redact_secrets

__all__ = ["Camera", "CameraConfig", "TlsConfig", "describe_source", "open_camera", "play_frames"]


def open_camera(source: str, config: CameraConfig | None = None) -> Camera:
    """Open a device's number or path, a URL, a GStreamer pipeline, a file or a directory."""
    config = config or CameraConfig()
    is_device = source.startswith("/dev/") or (source.isdecimal() and not _exists(source))
    if config.size and not is_device:
        raise InputError("--camera-size is for a USB camera")
    if network.is_stream_url(source):
        tls.check_config(config.tls)
        url = network.escape_password(source)
        return Camera(functools.partial(network.read_stream, url, config.tls))
    if config.tls != TlsConfig():
        raise InputError("--camera-ca, --camera-hostname and --camera-no-verify are for a URL")
    if is_device:
        device = int(source) if source.isdecimal() else source
        return Camera(functools.partial(usb.read_device, device, config.size))
    if _is_pipeline(source):
        return gstreamer.open_pipeline(source)
    if "://" in source:
        raise InputError(f"a stream's URL starts with one of {', '.join(network.SCHEMES)}")
    try:
        frames = open_source(Path(source), config.fps)
    except InputError as error:  # It may be a URL without its scheme.
        raise InputError(redact_secrets(str(error))) from None
    return Camera(functools.partial(play_source, frames, config.loop), reconnects=config.loop)


def describe_source(source: str) -> str:
    """Return a name for the log. Any part of a path, a query or a pipeline may be a secret.

    >>> describe_source("rtsps://cam:7441/a secret"), describe_source("srtsrc streamid=a ! x")
    ('rtsps://cam:7441/***', 'srtsrc')
    """
    if network.is_stream_url(source):
        return redact_secrets("%20".join(source.split()))
    if _is_pipeline(source):
        return source.split()[0]
    return source


def _is_pipeline(source: str) -> bool:
    return "!" in source and " " in source and not _exists(source)


def _exists(source: str) -> bool:
    # Unlike `Path.exists`, this raises nothing for a string that is too long for a file name.
    return os.path.exists(source)  # noqa: PTH110
