"""The API's only access to ingest: commands that run on its thread, and snapshots."""

import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

from semcam.counting.rules import Rules
from semcam_runtime.photo_assembler import Photo
from semcam_runtime.server.ingest.camera_session import CameraSession
from semcam_runtime.server.ingest.snapshot import CameraHandle, CameraSnapshot, ServerSnapshot
from semcam_runtime.server.ingest.worker import IngestWorker
from semcam_runtime.server.storage.database import CameraConfig, DatabaseReader

T = TypeVar("T")


class UnknownCameraError(LookupError):
    """No camera has the requested ID."""


class BufferFullError(Exception):
    """The disk and the memory buffer are full, so a packet would not be recorded."""


class IngestClient:
    """Any thread may call it. Methods that take a `camera_id` raise `UnknownCameraError`."""

    def __init__(self, worker: IngestWorker) -> None:
        self._worker = worker
        self._registry = worker.registry

    @property
    def is_healthy(self) -> bool:
        return not self._worker.problems

    def find_camera(self, camera_id: str) -> CameraHandle | None:
        """Return the camera's latest handle, or None if there is no such camera."""
        session = self._registry.cameras.get(camera_id)
        return None if session is None else session.handle

    def open_reader(self) -> contextlib.AbstractContextManager[DatabaseReader]:
        """Open a read-only database connection for the calling thread."""
        return self._worker.database.open_reader()

    async def get_server_snapshot(self) -> ServerSnapshot:
        return await self._worker.run_job(self._worker.get_snapshot)

    async def list_camera_snapshots(self) -> list[CameraSnapshot]:
        return await self._worker.run_job(
            lambda: [camera.get_snapshot(time.time()) for camera in self._registry.cameras.values()]
        )

    async def get_camera_snapshot(self, camera_id: str) -> CameraSnapshot:
        return await self._run_camera_job(
            camera_id, lambda camera: camera.get_snapshot(time.time())
        )

    async def get_photo(self, camera_id: str) -> Photo | None:
        return await self._run_camera_job(camera_id, lambda camera: camera.segment_writer.photo)

    async def add_camera(self, name: str, encrypted: bool) -> CameraConfig:
        def create_camera() -> CameraConfig:
            config = self._worker.database.create_camera_config(name, encrypted)
            self._worker.database.add_camera(config)
            self._registry.reload_cameras()
            return config

        return await self._worker.run_job(create_camera)

    async def remove_camera(self, camera_id: str) -> None:
        def delete_camera(camera: CameraSession) -> None:
            self._worker.database.remove_camera(camera.config.id)
            self._registry.reload_cameras()

        await self._run_camera_job(camera_id, delete_camera)

    async def set_rules(self, camera_id: str, rules: Rules) -> Rules:
        """Store `rules` and count with them. Return them as stored."""

        def apply_rules(camera: CameraSession) -> Rules:
            config = camera.config.with_rules(rules)
            self._worker.database.set_rules(config)
            camera.set_config(config)
            camera.set_rules(rules)
            return config.read_rules()

        return await self._run_camera_job(camera_id, apply_rules)

    async def request_photo(self, camera_id: str) -> bool:
        """Schedule a photo request. Return False if the camera has no downlink."""

        def schedule_request(camera: CameraSession) -> bool:
            if camera.reply is None or camera.is_totals_only:
                return False
            camera.downlink_scheduler.request_photo(time.time())
            return True

        return await self._run_camera_job(camera_id, schedule_request)

    async def add_gateway_packet(
        self, packet: bytes, device_name: str, sent_at: float | None
    ) -> bool:
        """Record a webhook's packet, and return whether a camera accepted it.

        Raises:
            BufferFullError: The gateway must send it again later.
        """

        def record_packet() -> bool:
            if self._worker.is_overflowing:
                raise BufferFullError
            camera = self._worker.ingest_packet(
                packet,
                unencrypted_camera=self._registry.find_unencrypted_camera(device_name),
                sent_at=sent_at,
            )
            if camera is None:
                return False
            self._worker.flush_camera(camera)  # a gateway never resends what is acknowledged
            return True

        return await self._worker.run_job(record_packet)

    async def _run_camera_job(self, camera_id: str, job: Callable[[CameraSession], T]) -> T:
        # The session is looked up on the ingest thread, which may replace it before the job runs.
        def run_job() -> T:
            if camera_id not in self._registry.cameras:
                raise UnknownCameraError(camera_id)
            return job(self._registry.cameras[camera_id])

        return await self._worker.run_job(run_job)
