"""GStreamer pipelines.

A pipeline runs in a child process, because the OpenCV from PyPI has no GStreamer support, and
because a process that is stuck in a camera driver can be killed.
"""

import functools
import os
import re
import select
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import IO

import av

from semcam.errors import InputError
from semcam.sources.decoding import convert_to_bgr
from semcam.sources.live.camera import (
    STALL_TIMEOUT_S,
    Camera,
    LiveFrame,
    LiveFrames,
    get_boot_time_s,
)
from semcam.sources.tone_mapping import ToneMapper

_LAUNCHER = "gst-launch-1.0"
_STARTUP_TIMEOUT_S = 60  # The first start scans every plugin, which is slow on a board.
_ARGUS_EXIT_TIMEOUT_S = 120
_APPSINK_PATTERN = re.compile(r"!\s*appsink\b[^!]*$")
# Y4M has neither row padding nor a color matrix. GStreamer pads the rows of I420 unless the width
# is a multiple of 8 and the height of 2, and FFmpeg assumes BT.601. `sync` makes the sink follow
# the buffers' timestamps, so frames that the pipeline receives in bursts leave it evenly spaced.
_OUTPUT_ELEMENTS = (
    "! videoconvert ! videoscale add-borders=false "
    "! video/x-raw,format=I420,colorimetry=bt601,width=[8,8192,8],height=[2,8192,2] "
    "! y4menc ! fdsink sync=true"
)


def open_pipeline(pipeline: str) -> Camera:
    """Return the camera for a pipeline in the syntax of `gst-launch-1.0`."""
    if not shutil.which(_LAUNCHER):
        raise InputError(f"a pipeline needs {_LAUNCHER}: install gstreamer1.0-tools")
    try:
        arguments = shlex.split(f"{_APPSINK_PATTERN.sub('', pipeline)} {_OUTPUT_ELEMENTS}")
    except ValueError as error:
        raise InputError(f"the pipeline cannot be parsed: {error}") from None
    # A systemd service sees the Argus socket only if the socket existed when the service started.
    needs_restart = "nvarguscamerasrc" in pipeline and "INVOCATION_ID" in os.environ
    return Camera(
        functools.partial(_read_pipeline, arguments),
        exit_timeout_s=_ARGUS_EXIT_TIMEOUT_S if needs_restart else None,
    )


def _read_pipeline(arguments: list[str]) -> LiveFrames:
    # Frames get a pipe of their own, because some elements print to standard output.
    read_descriptor, write_descriptor = os.pipe()
    with (
        os.fdopen(read_descriptor, "rb", buffering=0) as pipe,
        os.fdopen(write_descriptor, "wb", buffering=0) as child_pipe,
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [_LAUNCHER, "--quiet", *arguments, f"fd={write_descriptor}"],
            stdout=subprocess.DEVNULL,
            stderr=log,
            pass_fds=[write_descriptor],
            env=_build_environment(),
        ) as process,
    ):
        child_pipe.close()
        try:
            yield from _decode_y4m(_TimeoutPipeReader(pipe))
        except (av.FFmpegError, OSError):
            raise OSError(_read_error(log) or "the pipeline gives no frames") from None
        finally:
            process.kill()


def _build_environment() -> dict[str, str]:
    environment = dict(os.environ)
    if cache_directory := environment.get("CACHE_DIRECTORY"):
        # A service's user has no home directory in which GStreamer could cache its plugin list.
        environment.setdefault("GST_REGISTRY", str(Path(cache_directory, "gstreamer-registry.bin")))
    return environment


def _read_error(log: IO[str]) -> str:
    log.seek(0)
    lines = [line.strip() for line in log.readlines(1 << 16)]
    errors = [line for line in lines if line.startswith("ERROR")]
    return next(iter(errors or lines), "")


class _TimeoutPipeReader:
    """A pipe that reports the end of the file when no data comes within `timeout_s`."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self.timeout_s = _STARTUP_TIMEOUT_S

    def read(self, size: int) -> bytes:
        readable, _, _ = select.select([self._pipe], [], [], self.timeout_s)
        if readable:
            return self._pipe.read(size)
        self.timeout_s = 0
        return b""


def _decode_y4m(reader: _TimeoutPipeReader) -> LiveFrames:
    tone_mapper = ToneMapper()
    with av.open(reader, "r", "yuv4mpegpipe", buffer_size=1 << 16) as container:
        for frame in container.decode(video=0):
            reader.timeout_s = STALL_TIMEOUT_S
            get_image = functools.partial(convert_to_bgr, frame, tone_mapper)
            yield LiveFrame(get_image, arrival_s=get_boot_time_s())
