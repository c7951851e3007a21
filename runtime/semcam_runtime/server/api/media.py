"""HTTP: streams, snapshots, replays and real photos."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse

from semcam_runtime.server.api.dependencies import CameraDependency, IngestDependency, parse_time
from semcam_runtime.server.frame_renderer import (
    FPS,
    MAX_WIDTH,
    FrameRenderer,
    RenderedFrame,
    get_next_frame_time,
    letterbox_frame,
)
from semcam_runtime.server.ingest.client import IngestClient
from semcam_runtime.server.ingest.snapshot import CameraHandle
from semcam_runtime.server.replay import Replay

router = APIRouter(prefix="/api/cameras/{camera}", tags=["media"])

MAX_VIEWERS = 500
_REPLAY_THREAD_COUNT = 2
_RESTORE_TIMEOUT_S = 5

FrameSource = Callable[[], Awaitable[RenderedFrame]]


class ViewerManager:
    """Counts the open streams, and gives each a source of frames."""

    def __init__(self, ingest: IngestClient, is_stopping: Callable[[], bool]) -> None:
        self._ingest = ingest
        self.renderer = FrameRenderer()
        self.stream_count = 0
        self.is_stopping = is_stopping
        self._replay_slots = asyncio.Semaphore(_REPLAY_THREAD_COUNT)

    def open_frame_source(
        self, camera: CameraHandle, at: str | None, width: int | None
    ) -> FrameSource:
        """Return a function that renders the next frame: live, or replayed from the time `at`."""
        if at is None:
            return lambda: self.renderer.get_live_frame(
                self._ingest.find_camera(camera.config.id) or camera, width
            )
        start_s = min(parse_time(at), time.time())
        replay = Replay(camera.recordings_directory, camera.loader)
        first_frame_at_s: float | None = None

        async def render_replay_frame() -> RenderedFrame:
            nonlocal first_frame_at_s
            async with self._replay_slots:
                elapsed_s = 0 if first_frame_at_s is None else time.monotonic() - first_frame_at_s
                frame = await asyncio.to_thread(replay.render_frame, start_s + elapsed_s, width)
            if first_frame_at_s is None:
                first_frame_at_s = time.monotonic()
            return frame

        return render_replay_frame


async def _get_viewer_manager(request: Request) -> ViewerManager:
    viewers: ViewerManager = request.app.state.viewers
    return viewers


ViewerManagerDependency = Annotated[ViewerManager, Depends(_get_viewer_manager)]
ReplayTime = Annotated[
    str | None, Query(description="A past time, Unix or ISO 8601. Default: live.")
]
Width = Annotated[int | None, Query(ge=160, le=MAX_WIDTH, description="Default: the camera's.")]


class JpegResponse(Response):
    media_type = "image/jpeg"


@router.get("/snapshot.jpg", response_class=JpegResponse)
async def get_snapshot(
    viewers: ViewerManagerDependency,
    handle: CameraDependency,
    at: ReplayTime = None,
    width: Width = None,
) -> JpegResponse:
    """Return one generated frame. The camera's stream token is enough."""
    frame = await viewers.open_frame_source(handle, at, width)()
    return JpegResponse(frame.jpeg, headers={"X-Timestamp": f"{frame.timestamp_s:.3f}"})


@router.get("/stream.mjpg", response_class=StreamingResponse)
async def get_stream(
    request: Request,
    ingest: IngestDependency,
    viewers: ViewerManagerDependency,
    handle: CameraDependency,
    at: ReplayTime = None,
    width: Width = None,
    objects: Annotated[bool, Query(description="Add each frame's objects, as X-Scene.")] = False,
) -> StreamingResponse:
    """Stream MJPEG at 15 frames a second. The camera's stream token is enough.

    Every frame has the size of the first, as recorders require, unless `objects` is set.
    """
    if viewers.stream_count >= MAX_VIEWERS:
        raise HTTPException(503, f"the server has {MAX_VIEWERS} viewers already")
    get_next_frame = viewers.open_frame_source(handle, at, width)
    loop = asyncio.get_running_loop()

    def is_open() -> bool:
        latest = ingest.find_camera(handle.config.id)
        is_registered = latest is not None and latest.decoder is handle.decoder
        return is_registered and request.state.is_authorized() and not viewers.is_stopping()

    async def generate_parts() -> AsyncIterator[bytes]:
        viewers.stream_count += 1
        stream_size = None
        try:
            if at is None:
                await _wait_for_restore(ingest, handle.config.id)
            while is_open():
                due_s = get_next_frame_time(loop.time())
                frame = await get_next_frame()
                stream_size = stream_size or frame.size
                if frame.size != stream_size and not objects:
                    frame = await asyncio.to_thread(letterbox_frame, frame, stream_size)
                yield _format_part(frame, objects)
                await asyncio.sleep(due_s - loop.time())
        finally:
            viewers.stream_count -= 1

    media_type = "multipart/x-mixed-replace; boundary=frame"
    return StreamingResponse(generate_parts(), media_type=media_type)


@router.post("/photo", status_code=202)
async def request_photo(ingest: IngestDependency, handle: CameraDependency) -> None:
    """Request a real photo. Only a sensor that allows photos answers."""
    if not await ingest.request_photo(handle.config.id):
        raise HTTPException(409, f"camera {handle.config.id} has no downlink")


@router.get("/photo.jpg", response_class=JpegResponse)
async def get_photo(ingest: IngestDependency, handle: CameraDependency) -> JpegResponse:
    """Return the latest real photo, which is not generated."""
    if (photo := await ingest.get_photo(handle.config.id)) is None:
        raise HTTPException(404, "this camera has no photo")
    return JpegResponse(photo.jpeg, headers={"X-Timestamp": f"{photo.received_at:.3f}"})


async def _wait_for_restore(ingest: IngestClient, camera_id: str) -> None:
    """Keep a player that reconnects after a restart from getting the placeholder's size."""
    deadline_s = time.monotonic() + _RESTORE_TIMEOUT_S
    while time.monotonic() < deadline_s:
        camera = ingest.find_camera(camera_id)
        if camera is None or not camera.is_restoring:
            return
        camera.viewed.set()  # viewed cameras are restored first
        await asyncio.sleep(1 / FPS)


def _format_part(frame: RenderedFrame, include_scene: bool) -> bytes:
    lines = [
        "--frame",
        "Content-Type: image/jpeg",
        f"Content-Length: {len(frame.jpeg)}",
        f"X-Timestamp: {frame.timestamp_s:.3f}",
    ]
    if include_scene:
        lines.append(f"X-Scene: {frame.scene_json}")
    return "\r\n".join([*lines, "", ""]).encode() + frame.jpeg + b"\r\n"
