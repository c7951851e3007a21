"""Dependencies of the HTTP routes: the ingest client, the camera, and time parameters."""

import math
import re
from datetime import datetime
from typing import Annotated

from fastapi import Depends, Request

from semcam.errors import InputError
from semcam_runtime.server.ingest.client import IngestClient, UnknownCameraError
from semcam_runtime.server.ingest.snapshot import CameraHandle

_MAX_UNIX_TIME_S = 1e10


async def _get_ingest_client(request: Request) -> IngestClient:
    ingest: IngestClient = request.app.state.ingest
    return ingest


IngestDependency = Annotated[IngestClient, Depends(_get_ingest_client)]


async def _get_camera_handle(ingest: IngestDependency, camera: str) -> CameraHandle:
    if handle := ingest.find_camera(camera):
        return handle
    raise UnknownCameraError(camera)


CameraDependency = Annotated[CameraHandle, Depends(_get_camera_handle)]


def parse_time(text: str) -> float:
    """Parse Unix seconds or ISO 8601. The default time zone is the server's.

    >>> parse_time("2027-01-01T00:00:00Z") == parse_time("1798761600")
    True
    """
    try:
        time_s = float(text)
    except ValueError:
        # A + that was typed into a URL arrives as a space.
        iso = re.sub(r"(?<=:\d\d)((?:\.\d+)?) (?=\d\d(?::?\d\d)?$)", r"\1+", text.upper())
        # Python 3.10 reads an offset only as +HH:MM.
        iso = re.sub(
            r"(:\d\d(?:\.\d+)?[+-]\d\d)(\d\d)?$",
            lambda match: f"{match[1]}:{match[2] or '00'}",
            iso.replace("Z", "+00:00"),
        )
        try:
            time_s = datetime.fromisoformat(iso).timestamp()
        except (ValueError, OverflowError, OSError):
            time_s = math.nan
    if not 0 <= time_s < _MAX_UNIX_TIME_S or re.fullmatch(
        r"\d{8}", text
    ):  # ambiguous: a date or 1970
        raise InputError(f"a time is Unix seconds or like 2027-01-31T08:00:00Z, not {text!r}")
    return time_s
