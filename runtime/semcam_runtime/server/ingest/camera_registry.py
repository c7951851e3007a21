"""Keeps a session for each camera in the database, and routes each packet to its camera."""

import contextlib
import math
import sqlite3
import time
from collections import defaultdict
from dataclasses import replace
from weakref import WeakKeyDictionary, WeakValueDictionary

import msgspec

from semcam.errors import SemcamError
from semcam.inference.loader import open_bundle
from semcam.link.encryption import read_key_id
from semcam.link.replay_filter import ReplayError
from semcam.system.health import LOG, Health
from semcam_runtime.inference.batching import BatchingLoader
from semcam_runtime.server.ingest.camera_session import CameraSession
from semcam_runtime.server.ingest.fault_guard import FaultGuard
from semcam_runtime.server.storage.database import CameraConfig, ServerDatabase
from semcam_runtime.server.storage.replay_filter import StoredReplayFilter
from semcam_runtime.server.storage.write_queue import WriteQueue

_PREFIX_BYTES = 4  # of an encrypted packet; they seldom change, so they predict its key
_SAVE_RETRY_S = 2


class CameraRegistry:
    """Only the ingest thread calls it. `cameras` is replaced whole, so any thread may read it."""

    def __init__(
        self, database: ServerDatabase, write_queue: WriteQueue, loader: BatchingLoader
    ) -> None:
        """`loader` serves the cameras that have no models of their own."""
        self._database = database
        self._write_queue = write_queue
        self._default_loader = loader
        self.cameras: dict[str, CameraSession] = {}
        self.forged_count = 0
        """Packets that no camera's key decrypts."""
        self.startup_health = Health("cameras")
        self.replay_health = Health("replay protection")
        self._replay_filter = StoredReplayFilter(database.connection)
        self._save_retry_at_s = 0.0
        self._guards = WeakKeyDictionary[CameraSession, FaultGuard]()
        self._site_loaders = WeakValueDictionary[str, BatchingLoader]()
        self._by_key_id: dict[int, list[CameraSession]] = {}
        self._by_prefix: dict[bytes, list[CameraSession]] = {}
        self._unencrypted_by_name: dict[str, CameraSession] = {}

    def catch_errors(self, camera: CameraSession) -> contextlib.AbstractContextManager[None]:
        """Report an exception as the camera's problem, and continue."""
        return self._guards[camera].catch_errors()

    def reload_cameras(self) -> None:
        """Start, restart and drop sessions to match the database."""
        cameras = {}
        failures = []
        configs = self._database.list_cameras()
        for config in configs:
            try:
                cameras[config.id] = self._update_session(config)
            except Exception as error:
                if self.startup_health.problem is None:
                    LOG.exception("camera %s", config.id)
                failures.append(f"{config.id} cannot start: {error}")
        if failures:
            self.startup_health.record_failure("; ".join(failures))
        else:
            self.startup_health.record_success()
        for camera_id in self.cameras.keys() - cameras.keys():
            camera = self.cameras[camera_id]
            with self.catch_errors(camera):
                camera.segment_writer.flush(None)
            if all(config.id != camera_id for config in configs):
                # The session may have written since another process removed the camera.
                with self.catch_errors(camera):
                    self._database.delete_orphaned_rows(camera_id, camera.open_stream_ids)
            self._write_queue.discard_camera(camera_id)
            self._replay_filter.discard_camera(camera_id)
        self.cameras = cameras
        self._index_cameras()

    def decrypt_packet(self, ciphertext: bytes) -> tuple[CameraSession, bytes, int] | None:
        """Return the camera whose key decrypts a packet, the plaintext and its sequence number."""
        prefix = ciphertext[:_PREFIX_BYTES]
        candidates = self._by_prefix.get(prefix, []) + self._by_key_id.get(
            read_key_id(ciphertext), []
        )
        for camera in candidates:
            assert camera.secure_channel is not None
            if decrypted := camera.secure_channel.cipher.try_decrypt(ciphertext):
                if len(self._by_prefix) > 2 * len(self.cameras):
                    self._by_prefix.clear()
                self._by_prefix[prefix] = [camera]
                return camera, *decrypted
        return None

    def admit_number(self, camera: CameraSession, number: int) -> bool:
        """Return whether a sequence number is new, and count it as a replay if it is not."""
        assert camera.secure_channel is not None
        try:
            last_number = self._replay_filter.admit_number(camera.config.id, number)
        except ReplayError:
            camera.traffic_stats.replayed_count += 1
            return False
        camera.secure_channel.last_received_number = last_number
        return True

    def find_unencrypted_camera(self, name: str) -> CameraSession | None:
        """Return the camera without a key that has this name or ID."""
        return self._unencrypted_by_name.get(name)

    def record_forged_packet(self) -> None:
        self.forged_count += 1
        if math.log10(self.forged_count).is_integer():
            advice = (
                "check the sensors' keys, unencrypted cameras' names, and that webhooks use JSON"
            )
            LOG.warning("no camera's key decrypts %d packet(s): %s", self.forged_count, advice)

    def save_sequence_numbers(self, force: bool = False) -> None:
        """Commit the admitted numbers. After a failure, only `force` retries at once."""
        is_due = force or time.monotonic() >= self._save_retry_at_s
        if not (is_due and self._replay_filter.has_unsaved_changes):
            return
        try:
            self._replay_filter.save(time.time())
        except sqlite3.Error as error:
            self.replay_health.record_failure(error)
            self._save_retry_at_s = time.monotonic() + _SAVE_RETRY_S
        else:
            self.replay_health.record_success()

    def _update_session(self, config: CameraConfig) -> CameraSession:
        camera = self.cameras.get(config.id)
        rules_problem = _check_rules(config)
        if rules_problem:
            config = replace(config, rules="{}")
        if camera is None:
            return self._start_session(config, rules_problem)
        if (camera.config.key, camera.config.models) == (config.key, config.models):
            camera.set_config(config)
            return camera
        with self.catch_errors(camera):
            camera.close()
        with self.catch_errors(camera):
            camera.flush_recording()
        self._write_queue.commit(force=True)
        return self._start_session(config, rules_problem)

    def _start_session(self, config: CameraConfig, problem: str | None) -> CameraSession:
        """Start a camera, with the server's models if its own are unusable."""
        camera = None
        if config.models:
            try:
                loader = BatchingLoader(
                    open_bundle(config.models, self._default_loader.engine_name)
                )
                loader = self._site_loaders.setdefault(repr(loader.bundle.manifest), loader)
                for name in ("generator", "enlarger"):
                    loader.load_engine(name)  # verifies the file now, not at the first render
                camera = CameraSession(config, loader, self._database, self._write_queue)
            except (SemcamError, OSError) as error:
                problem = f"it is rendered with the server's models: {error}"
        if camera is None:
            camera = CameraSession(config, self._default_loader, self._database, self._write_queue)
        self._guards[camera] = FaultGuard(camera.health, problem)
        return camera

    def _index_cameras(self) -> None:
        by_key_id = defaultdict(list)
        unencrypted = []
        for camera in self.cameras.values():
            if camera.secure_channel:
                by_key_id[camera.secure_channel.cipher.key_id].append(camera)
            else:
                unencrypted.append(camera)
        self._by_key_id = dict(by_key_id)
        self._by_prefix = {}
        self._unencrypted_by_name = {camera.config.name: camera for camera in unencrypted}
        self._unencrypted_by_name |= {camera.config.id: camera for camera in unencrypted}


def _check_rules(config: CameraConfig) -> str | None:
    """Return why the stored rules are unusable, if they are. The camera then runs without them."""
    try:
        config.read_rules()
    except (msgspec.DecodeError, SemcamError, TypeError) as error:
        return f"its stored lines and zones cannot be read: {error}"
    return None
