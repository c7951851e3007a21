"""The types that all live sources share."""

import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from semcam.types import Array, Size

STALL_TIMEOUT_S = 5
"""A source that gives no data for this long is opened again."""


def get_boot_time_s() -> float:
    """Return the time since boot, which includes suspends and ignores changes of the clock."""
    clock_id = getattr(time, "CLOCK_BOOTTIME", None)
    return time.monotonic() if clock_id is None else time.clock_gettime(clock_id)


class LiveFrame(NamedTuple):
    """A frame as a live source delivers it."""

    get_image: Callable[[], Array] | None
    """Converts the frame to BGR, which a skipped frame never needs. A corrupt frame has None."""
    arrival_s: float
    """When its data arrived, by `get_boot_time_s`."""
    source_time_s: float | None = None
    """Its timestamp on the source's own clock, if the source has one."""
    is_recorded: bool = False
    """Whether it was stored before delivery, so that its arrival says nothing of its timing."""
    is_buffered: bool = False
    """Whether the source goes on recording arrival times while its reader waits."""


LiveFrames = Generator[LiveFrame, None, None]


class Camera(NamedTuple):
    """A way to connect to a source."""

    connect: Callable[[], LiveFrames]
    """Yields frames until the source ends, and raises an error if it fails or stalls."""
    reconnects: bool = True
    """Whether the source is opened again when it ends or fails."""
    exit_timeout_s: float | None = None
    """After this long without a frame, the process should exit and be started again."""


@dataclass(frozen=True)
class TlsConfig:
    """How the certificate of a camera is verified."""

    ca_file: Path | None = None
    """The certificates to trust, or None for the system's."""
    hostname: str | None = None
    """The name in the certificate, or None for the host of the URL."""
    verify: bool = True


@dataclass(frozen=True)
class CameraConfig:
    """The options of `open_camera`, each of which applies to one kind of source."""

    fps: float | None = None
    loop: bool = False
    size: Size | None = None
    tls: TlsConfig = TlsConfig()
