"""The thread that receives, records and counts every packet.

One thread is enough: the work is bound by the GIL.
"""

import asyncio
import contextlib
import hmac
import math
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from semcam.counting.rules import Event
from semcam.errors import PacketError
from semcam.system.health import Health
from semcam.transports import Send, Transport, open_transport
from semcam.transports.address import Address
from semcam.transports.mqtt import MqttTransport
from semcam.wire.messages import is_control_message, read_message
from semcam.wire.packet import parse_packet
from semcam_runtime.inference.batching import BatchingLoader
from semcam_runtime.server.ingest.camera_registry import CameraRegistry
from semcam_runtime.server.ingest.camera_session import CameraSession
from semcam_runtime.server.ingest.event_sinks import EventSink, LogEventSink, MqttEventSink
from semcam_runtime.server.ingest.session_counter import MIN_COUNT_INTERVAL_S
from semcam_runtime.server.ingest.snapshot import ServerSnapshot
from semcam_runtime.server.storage.database import ServerDatabase, create_data_directory
from semcam_runtime.server.storage.directory_lock import lock_directory
from semcam_runtime.server.storage.retention import RetentionPolicy, RetentionSweeper
from semcam_runtime.server.storage.write_queue import WriteQueue

T = TypeVar("T")

MAX_UNWRITTEN_PACKETS = 1_000_000
"""Of all cameras together, held in memory while recordings cannot be written."""

_CYCLE_S = 0.02
_VIEWED_CAMERA_BUDGET_S = 0.01  # per camera and cycle
_SHARED_BUDGET_S = 0.014  # per cycle
_ROUND_S = 0.7  # each camera's recording is flushed this often
_RELOAD_RETRY_S = 30
_MAX_COUNT_TRANSACTIONS_PER_S = 100  # of all cameras together, since each has a fixed cost


class IngestWorker:
    """Owns the cameras and the database connection. Other threads use `IngestClient`."""

    def __init__(
        self,
        directory: Path,
        addresses: Sequence[Address],
        retention: RetentionPolicy,
        loader: BatchingLoader,
    ) -> None:
        """Open the data directory and the transports. No thread runs until `start`."""
        self._event_sinks: list[EventSink] = [LogEventSink()]
        with contextlib.ExitStack() as stack:
            create_data_directory(directory)
            stack.enter_context(lock_directory(directory))
            self.database = stack.enter_context(contextlib.closing(ServerDatabase(directory)))
            self.database.check_integrity()
            self._sweeper = RetentionSweeper(self.database, retention)
            self.transports = [
                stack.enter_context(contextlib.closing(self._open_transport(address, index)))
                for index, address in enumerate(addresses)
            ]
            self._event_sinks += [
                MqttEventSink(transport)
                for transport in self.transports
                if isinstance(transport, MqttTransport)
            ]
            self._write_queue = WriteQueue(self.database, self._publish_events)
            self.registry = CameraRegistry(self.database, self._write_queue, loader)
            self._database_version = self.database.data_version
            self.registry.reload_cameras()
            self._resources = stack.pop_all()
        self._recording_health = Health("recording")
        self._storage_health = Health("storage")
        self._load_health = Health("load")
        self.is_overflowing = False
        """`MAX_UNWRITTEN_PACKETS` are waiting for the disk, so new ones are not recorded."""
        self._reloaded_at_s = time.monotonic()
        self._jobs: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._busy_cameras: dict[CameraSession, None] = {}
        self._round_queue: deque[CameraSession] = deque()
        self._round_end_s = 0.0
        self._round_error: OSError | None = None
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        """Start the ingest and retention threads."""
        self._threads = [
            threading.Thread(target=self._run_cycles, name="ingest", daemon=True),
            threading.Thread(
                target=self._sweeper.run, args=(self._stop,), name="retention", daemon=True
            ),
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Stop the threads, and write everything that is still in memory."""
        self._stop.set()
        for thread in self._threads:
            thread.join()
        with self._resources:
            self._receive_packets()
            self.registry.save_sequence_numbers(force=True)
            for camera in self.registry.cameras.values():
                with self.registry.catch_errors(camera):
                    camera.close()
                with self.registry.catch_errors(camera):
                    camera.flush_recording(sync=True)
            self._write_queue.commit(force=True)

    @property
    def is_running(self) -> bool:
        return bool(self._threads) and all(thread.is_alive() for thread in self._threads)

    @property
    def problems(self) -> dict[str, str]:
        """The server's own problems, by component. Any thread may read this."""
        components = [
            self._recording_health,
            self._storage_health,
            self._load_health,
            self._write_queue.health,
            self._sweeper.health,
            self.registry.startup_health,
            self.registry.replay_health,
            *(transport.health for transport in self.transports),
        ]
        return {item.component_name: problem for item in components if (problem := item.problem)}

    async def run_job(self, job: Callable[[], T]) -> T:
        """Run `job` on the ingest thread, and return its result."""
        future = Future[T]()
        self._jobs.append((job, future))
        return await asyncio.wrap_future(future)

    def get_snapshot(self) -> ServerSnapshot:
        cameras = tuple(camera.get_metrics() for camera in self.registry.cameras.values())
        return ServerSnapshot(self.problems, self.registry.forged_count, cameras)

    def ingest_packet(
        self,
        packet: bytes,
        reply: Send | None = None,
        unencrypted_camera: CameraSession | None = None,
        sent_at: float | None = None,
    ) -> CameraSession | None:
        """Give a packet to its camera and return that, or return None if the packet is dropped.

        Args:
            reply: Sends a downlink packet along the path that this one came by.
            unencrypted_camera: The camera without a key that a gateway names as the sender. It
                gets the packet only if no key decrypts it.
            sent_at: The Unix time at which a gateway received the packet.
        """
        if decrypted := self.registry.decrypt_packet(packet):
            camera, plaintext, number = decrypted
        elif unencrypted_camera and _is_valid_packet(packet):
            camera = unencrypted_camera
            plaintext = packet
            number = None
        else:
            if unencrypted_camera:
                unencrypted_camera.traffic_stats.unreadable_count += 1
            else:
                self.registry.record_forged_packet()
            return None
        with self.registry.catch_errors(camera):
            if number is None or self.registry.admit_number(camera, number):
                camera.enqueue_packet(plaintext, len(packet), time.time(), reply, sent_at=sent_at)
                self._busy_cameras[camera] = None
                return camera
        return None

    def flush_camera(self, camera: CameraSession) -> None:
        """Write a camera's pending packets now, and not in its turn."""
        self.registry.save_sequence_numbers()
        with self.registry.catch_errors(camera):
            try:
                camera.flush_recording()
            except OSError as error:
                self._round_error = error

    def run_cycle(self) -> None:
        """Do one cycle of the ingest thread's work. Without `start`, the caller may drive this."""
        self._receive_packets()
        self._run_jobs()
        # Numbers are saved before their packets are used, so that a crash admits none twice.
        self.registry.save_sequence_numbers()
        self._write_queue.commit()
        self._decode_backlogs()
        self._continue_round()

    def _open_transport(self, address: Address, index: int) -> Transport:
        # A stable client ID makes the broker replace this server's dead session, whose last will
        # would otherwise mark a running server as offline.
        identity = os.fsencode(f"mqtt client {index} {self.database.directory.resolve()}")
        digest = hmac.digest(self.database.read_token().encode(), identity, "sha256")
        if address.scheme.startswith("mqtt"):
            options = {"client_id": f"semcam{digest[:8].hex()}"} | address.options
            address = replace(address, options=options)
        return open_transport(address, None)

    def _run_cycles(self) -> None:
        next_cycle_s = 0.0
        while not self._stop.wait(max(next_cycle_s - time.monotonic(), 0.001)):
            next_cycle_s = time.monotonic() + _CYCLE_S
            self.run_cycle()

    def _receive_packets(self) -> None:
        for transport in self.transports:
            for packet, reply in transport.receive():
                self.ingest_packet(packet, reply)

    def _run_jobs(self) -> None:
        for _ in range(len(self._jobs)):
            job, future = self._jobs.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except Exception as error:
                    future.set_exception(error)

    def _decode_backlogs(self) -> None:
        """Serve viewed cameras first, and the others round-robin in the rest of the cycle."""
        for camera in [camera for camera in self._busy_cameras if camera.is_viewed]:
            self._decode_backlog(camera, time.monotonic() + _VIEWED_CAMERA_BUDGET_S)
        deadline_s = time.monotonic() + _SHARED_BUDGET_S
        for camera in sorted(self._busy_cameras, key=lambda camera: camera.is_restoring):
            if time.monotonic() > deadline_s:
                break
            self._decode_backlog(camera, deadline_s)

    def _decode_backlog(self, camera: CameraSession, deadline_s: float) -> None:
        del self._busy_cameras[camera]
        if not self._is_registered(camera):
            return
        count_interval_s = max(
            len(self.registry.cameras) / _MAX_COUNT_TRANSACTIONS_PER_S, MIN_COUNT_INTERVAL_S
        )
        with self.registry.catch_errors(camera):
            if not camera.process_backlog(lambda: time.monotonic() < deadline_s, count_interval_s):
                self._busy_cameras[camera] = None

    def _continue_round(self) -> None:
        """Flush and update each camera once a round, spread evenly over the round's cycles."""
        if not self._round_queue and time.monotonic() >= self._round_end_s:
            self._start_round()
        remaining_cycles = max((self._round_end_s - time.monotonic()) / _CYCLE_S, 1)
        for _ in range(math.ceil(len(self._round_queue) / remaining_cycles)):
            camera = self._round_queue.popleft()
            if not self._is_registered(camera):
                continue
            # This starts a camera's restore, and resumes a backlog whose decoding raised.
            self._busy_cameras[camera] = None
            self.flush_camera(camera)
            with self.registry.catch_errors(camera):
                camera.run_periodic_tasks(time.time())

    def _is_registered(self, camera: CameraSession) -> bool:
        return self.registry.cameras.get(camera.config.id) is camera

    def _start_round(self) -> None:
        self._check_recording()
        if any(camera.is_far_behind for camera in self._busy_cameras):
            self._load_health.record_failure(
                "packets are recorded, but arrive faster than they can be decoded"
            )
        else:
            self._load_health.record_success()
        try:
            self._check_database()
        except (sqlite3.Error, OSError) as error:
            self._storage_health.record_failure(error)
        else:
            self._storage_health.record_success()
        self._round_queue = deque(self.registry.cameras.values())
        self._round_end_s = time.monotonic() + _ROUND_S

    def _check_recording(self) -> None:
        segment_writers = [camera.segment_writer for camera in self.registry.cameras.values()]
        unwritten_count = sum(segment_writer.pending_count for segment_writer in segment_writers)
        is_over_limit = unwritten_count >= MAX_UNWRITTEN_PACKETS
        self.is_overflowing = is_over_limit and self._round_error is not None
        for segment_writer in segment_writers:
            segment_writer.is_overflowing = self.is_overflowing
        if self.is_overflowing:
            self._recording_health.record_failure(
                f"{MAX_UNWRITTEN_PACKETS:,} packets are waiting for disk space, "
                "so new ones are not recorded"
            )
        elif self._round_error:
            self._recording_health.record_failure(self._round_error)
        else:
            self._recording_health.record_success()
        self._round_error = None

    def _check_database(self) -> None:
        """Follow other processes' changes of cameras, and recover from a start on a full disk."""
        version = self.database.data_version
        has_failures = self.registry.startup_health.problem is not None
        is_retry_due = has_failures and time.monotonic() - self._reloaded_at_s > _RELOAD_RETRY_S
        if version != self._database_version or is_retry_due:
            self.registry.reload_cameras()
            self._database_version = version
            self._reloaded_at_s = time.monotonic()
        if self.database.is_exclusive:
            self.database.release_exclusive_lock()

    def _publish_events(self, camera_id: str, events: Iterable[Event]) -> None:
        for event in events:
            for sink in self._event_sinks:
                sink.publish_event(camera_id, event)


def _is_valid_packet(packet: bytes) -> bool:
    """Return whether unauthenticated bytes parse. A device can send other payloads too."""
    try:
        if is_control_message(packet):
            read_message(packet)
        else:
            parse_packet(packet)
    except PacketError:
        return False
    return True
