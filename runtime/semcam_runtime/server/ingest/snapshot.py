"""Immutable copies of the ingest thread's state. The API reads only these."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from semcam.inference.loader import EngineLoader
from semcam_runtime.server.storage.database import CameraConfig
from semcam_runtime.stream_decoder import StreamDecoder

CameraStatus = Literal["waiting", "live", "asleep", "blind", "lost"]


@dataclass(frozen=True)
class CameraHandle:
    """What a request needs to authorize and render a camera, without waiting for ingest."""

    config: CameraConfig
    status: CameraStatus
    is_totals_only: bool
    is_restoring: bool
    recordings_directory: Path
    loader: EngineLoader
    decoder: StreamDecoder
    """The live state, which has its own lock. It changes when the session restarts."""
    viewed: threading.Event
    """A viewer sets this for each frame, so that ingest decodes the camera first."""


@dataclass(frozen=True)
class CameraSnapshot:
    """A camera's state. The field names are those of the HTTP API."""

    id: str
    name: str
    status: CameraStatus
    problem: str | None
    stream_token: str
    counts_only: bool
    size: tuple[int, int] | None
    last_heard: float | None
    bitrate: float
    bytes_today: int
    delay_s: float
    background_at: float | None
    background_share: float
    zones: dict[str, tuple[str, int]]
    photo: str
    photo_at: float | None
    photo_progress: float
    packets: int
    replayed: int
    unreadable: int


@dataclass(frozen=True)
class CameraMetrics:
    id: str
    status: CameraStatus
    problem: str | None
    last_packet_s: float | None
    counters: Mapping[str, int]
    """Totals since the server started, by metric name."""


@dataclass(frozen=True)
class ServerSnapshot:
    problems: Mapping[str, str]
    forged_count: int
    cameras: tuple[CameraMetrics, ...]
