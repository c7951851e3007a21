"""One camera in the server: its recorder, live decoder, counter and downlink scheduler.

Only the ingest thread calls it. Other threads read its `handle`.
"""

import threading
import time
from collections import deque
from collections.abc import Callable

from semcam.counting.rules import MAX_RULES, Event, Rules
from semcam.counting.zone_counter import UNKNOWN
from semcam.errors import PacketError
from semcam.inference.loader import EngineLoader
from semcam.stream.prediction import Predictor
from semcam.system.health import Health
from semcam.transports import Send
from semcam.wire.messages import TotalsMessage
from semcam.wire.packet import Packet
from semcam.wire.records import BLIND_DESCRIPTIONS, TIMEOUT_MULTIPLIER, BlindReason
from semcam_runtime.counting.camera_counter import CameraCounter
from semcam_runtime.counting.scene_change import SceneChangeDetector
from semcam_runtime.secure_channel import SecureChannel
from semcam_runtime.server.ingest.downlink_scheduler import DownlinkScheduler
from semcam_runtime.server.ingest.session_counter import MIN_COUNT_INTERVAL_S, SessionCounter
from semcam_runtime.server.ingest.snapshot import (
    CameraHandle,
    CameraMetrics,
    CameraSnapshot,
    CameraStatus,
)
from semcam_runtime.server.ingest.traffic_stats import TrafficStats, get_local_midnight
from semcam_runtime.server.storage.database import CameraConfig, ServerDatabase
from semcam_runtime.server.storage.segment_writer import SegmentWriter, TimedPacket
from semcam_runtime.server.storage.write_queue import WriteQueue
from semcam_runtime.stream_decoder import (
    BackgroundUpdated,
    PhotoCompleted,
    SceneReceived,
    StreamDecoder,
    TotalsReceived,
)

_MAX_BACKLOG = 20_000
_FAR_BEHIND_BACKLOG = 1000
_TRAFFIC_SAVE_INTERVAL_S = 10
_VIEW_TIMEOUT_S = 30


class CameraSession:
    def __init__(
        self,
        config: CameraConfig,
        loader: EngineLoader,
        database: ServerDatabase,
        write_queue: WriteQueue,
    ) -> None:
        self.config = config
        self._loader = loader
        predictor = Predictor(loader.load_engine("predictor"))
        self.health = Health(f"camera {config.id}")
        self.secure_channel = None if config.key is None else SecureChannel(config.key)
        self.decoder = StreamDecoder(predictor)
        self.segment_writer = SegmentWriter(database.recordings_directory / config.id)
        self.traffic_stats = TrafficStats(
            database.get_traffic(config.id, get_local_midnight(time.time()))
        )
        self.downlink_scheduler = DownlinkScheduler(self.decoder)
        self.reply: Send | None = None
        """Sends a downlink packet, if the latest packet's transport can."""
        self.status: CameraStatus = "waiting"
        self.background_at = database.get_background_time(config.id)
        self._viewed = threading.Event()
        self._viewed_at: float | None = None
        self.is_restoring = True
        """It is decoding its latest recording, to show what it did before a restart."""
        counter = CameraCounter(database.connection, config.id, predictor)
        self._counting = SessionCounter(
            config.id, counter, config.read_rules(), self.segment_writer, write_queue
        )
        self._write_queue = write_queue
        self._scene_changes = SceneChangeDetector()
        self._backlog = deque[tuple[float, bytes, float | None]]()
        self._restore_queue: deque[TimedPacket] | None = None
        self._has_segment = False
        self._totals: TotalsMessage | None = None
        self._totals_deadline: float | None = None
        self._totals_blind_reason: BlindReason | None = None
        self._totals_zones: dict[str, tuple[str, int]] = {}
        self._traffic_saved_at = 0.0
        self.handle = self._build_handle()

    @property
    def is_viewed(self) -> bool:
        return self._viewed_at is not None or self._viewed.is_set()

    @property
    def is_far_behind(self) -> bool:
        return len(self._backlog) > _FAR_BEHIND_BACKLOG

    @property
    def is_totals_only(self) -> bool:
        return self._totals_deadline is not None

    @property
    def open_stream_ids(self) -> list[int]:
        return self._counting.counter.open_stream_ids

    @property
    def problem(self) -> str | None:
        if self.health.problem:
            return self.health.problem
        now = time.time()
        if self._counting.counter.has_conflict(now):
            return "two sensors are sending with this camera's key, and their counts are added"
        if self.status != "blind":
            return None
        reason = self._totals_blind_reason
        if not self.is_totals_only and (timeline := self.decoder.timeline):
            reason = timeline.get_blind_reason(timeline.latest_record_tick)
        return None if reason is None else BLIND_DESCRIPTIONS[reason]

    def get_snapshot(self, now: float) -> CameraSnapshot:
        timeline = self.decoder.timeline
        photo_parts = self.decoder.photo_parts
        return CameraSnapshot(
            id=self.config.id,
            name=self.config.name,
            status=self.status,
            problem=self.problem,
            stream_token=self.config.token,
            counts_only=self.is_totals_only,
            size=timeline.parameters.size if timeline else None,
            last_heard=self.traffic_stats.last_packet_s,
            bitrate=round(self.traffic_stats.get_bitrate(now), 1),
            bytes_today=self.traffic_stats.get_bytes_today(now),
            delay_s=round(self.decoder.clock.delay_s, 2),
            background_at=self.background_at,
            background_share=round(timeline.background.received_fraction, 3) if timeline else 0,
            zones=self._get_zones(),
            photo=self.downlink_scheduler.photo_state,
            photo_at=self.segment_writer.photo_time_s,
            photo_progress=round(photo_parts.progress, 2) if photo_parts else 0,
            packets=self.traffic_stats.packet_count,
            replayed=self.traffic_stats.replayed_count,
            unreadable=self.traffic_stats.unreadable_count,
        )

    def get_metrics(self) -> CameraMetrics:
        return CameraMetrics(
            id=self.config.id,
            status=self.status,
            problem=self.problem,
            last_packet_s=self.traffic_stats.last_packet_s,
            counters={
                "packets": self.traffic_stats.packet_count,
                "bytes": self.traffic_stats.byte_count,
                "replayed": self.traffic_stats.replayed_count,
                "unreadable": self.traffic_stats.unreadable_count,
                "unrecorded": self.segment_writer.unrecorded_count,
            },
        )

    def set_config(self, config: CameraConfig) -> None:
        """Replace the configuration with one that has the same key and models."""
        self.config = config
        self.handle = self._build_handle()

    def set_rules(self, rules: Rules) -> None:
        """Count with `rules` from now on."""
        self._counting.set_rules(rules, time.time())

    def enqueue_packet(
        self, packet: bytes, size: int, now: float, reply: Send | None, sent_at: float | None = None
    ) -> None:
        """Queue a decrypted packet of this camera.

        Args:
            size: Its bytes on the link.
            sent_at: The Unix time at which a gateway received it.
        """
        self.traffic_stats.record_packet(size, now)
        arrival_s = now if sent_at is None else sent_at
        self.segment_writer.add_packet(arrival_s, packet, from_gateway=sent_at is not None)
        self._backlog.append((now, packet, sent_at))
        if len(self._backlog) > _MAX_BACKLOG:
            self._backlog.popleft()  # only the live decoder skips it
            self._counting.skip_to_recording()
        self.downlink_scheduler.record_packet(now)
        self.reply = reply

    def process_backlog(
        self, has_time: Callable[[], bool], count_interval_s: float = MIN_COUNT_INTERVAL_S
    ) -> bool:
        """Decode and count while `has_time()`, and return whether all is done.

        Args:
            count_interval_s: The time between counting transactions, unless the camera is viewed.
        """
        if self.is_restoring:
            self._restore_from_recording(has_time)
        while self._backlog and not self.is_restoring and has_time():
            received_at, packet, sent_at = self._backlog.popleft()
            parsed = None
            try:
                parsed = self._decode_packet(packet, received_at, sent_at)
            except PacketError:
                self.traffic_stats.unreadable_count += 1
            finally:
                arrival_s = received_at if sent_at is None else sent_at
                self._counting.add_packet(packet, arrival_s, parsed)
        if self._backlog or self.is_restoring:
            return False
        if self.is_viewed:
            count_interval_s = MIN_COUNT_INTERVAL_S
        return self._counting.count(time.time(), has_time, count_interval_s)

    def flush_recording(self, sync: bool = False) -> bool:
        """Write the pending packets to the recording, and return whether there were any."""
        build_snapshot: Callable[[], list[bytes]] | None = None
        # A first segment starts with the packets themselves, which a snapshot would precede.
        if self._has_segment and not (self._backlog or self.is_restoring):
            timeline = self.decoder.timeline
            build_snapshot = timeline.build_snapshot_packets if timeline else list
        has_written = self.segment_writer.flush(build_snapshot, sync)
        self._has_segment |= has_written
        return has_written

    def run_periodic_tasks(self, now: float) -> None:
        """Update the status and `handle`, and send a due request."""
        if abs(now - self._traffic_saved_at) > _TRAFFIC_SAVE_INTERVAL_S:
            self._save_traffic(now)
        if self._backlog or self.is_restoring:
            return
        if timeline := self.decoder.timeline:
            self._write_queue.add_events(
                self.config.id, self._scene_changes.detect_changes(timeline, now)
            )
        if (status := self._get_status(now)) != self.status:
            self.status = status
            self._write_queue.add_events(self.config.id, [Event(now, "status", state=status)])
        self.handle = self._build_handle()
        request = self.downlink_scheduler.get_due_request(now)
        if request and self.reply and self.secure_channel:
            self.reply(self.secure_channel.encrypt_request(request))
        if self._viewed.is_set():
            self._viewed.clear()
            self._viewed_at = now
        elif self._viewed_at is not None and abs(now - self._viewed_at) > _VIEW_TIMEOUT_S:
            self._viewed_at = None

    def close(self) -> None:
        self._counting.close()
        self._save_traffic(0)

    def _build_handle(self) -> CameraHandle:
        return CameraHandle(
            config=self.config,
            status=self.status,
            is_totals_only=self.is_totals_only,
            is_restoring=self.is_restoring,
            recordings_directory=self.segment_writer.directory,
            loader=self._loader,
            decoder=self.decoder,
            viewed=self._viewed,
        )

    def _restore_from_recording(self, has_time: Callable[[], bool]) -> None:
        if self._restore_queue is None:
            self._restore_queue = deque(self.segment_writer.read_current_segment())
            self._has_segment |= bool(self._restore_queue)
        while self._restore_queue and has_time():
            received_at, packet = self._restore_queue.popleft()
            self.traffic_stats.last_packet_s = max(
                received_at, self.traffic_stats.last_packet_s or received_at
            )
            try:
                self._decode_packet(packet, received_at, None)
            except PacketError:
                continue
        if not self._restore_queue:
            self.is_restoring = False
            self.handle = self._build_handle()

    def _decode_packet(
        self, packet: bytes, received_at: float, sent_at: float | None
    ) -> Packet | None:
        """Update the live state, and return the parsed packet if it is a scene packet."""
        parsed = None
        for event in self.decoder.feed(packet, received_at, sent_at):
            match event:
                case SceneReceived():
                    parsed = event.packet
                    self._totals_deadline = None
                case TotalsReceived() if event.totals is self.decoder.totals:
                    self._update_totals(event.totals, received_at)
                case BackgroundUpdated() if not (self.is_restoring and self.background_at):
                    self.background_at = received_at
                case PhotoCompleted() if not self.is_restoring:
                    self.downlink_scheduler.record_photo()
                    self.segment_writer.store_photo(event.photo)
        return parsed

    def _update_totals(self, totals: TotalsMessage, received_at: float) -> None:
        previous = self._totals
        self._totals = totals
        self._totals_deadline = received_at + TIMEOUT_MULTIPLIER * totals.max_interval_s
        if previous is None or previous.boot_id != totals.boot_id:
            self._totals_zones = {}
            self._totals_blind_reason = totals.blind_reason
        elif previous.uptime_s != totals.uptime_s:
            self._totals_blind_reason = totals.blind_reason
            # Sensors of version 0.1 send no reason.
            if totals.blind_reason is None and totals.observed_s == previous.observed_s:
                self._totals_blind_reason = "no_frames"
        self._totals_zones = dict(list((self._totals_zones | totals.zones).items())[-MAX_RULES:])

    def _get_status(self, now: float) -> CameraStatus:
        if self._totals_deadline is None:
            status = self.decoder.get_status(now)
            return status or ("lost" if self.decoder.timeline else "waiting")
        if now > self._totals_deadline:
            return "lost"
        return "blind" if self._totals_blind_reason else "live"

    def _get_zones(self) -> dict[str, tuple[str, int]]:
        if self.is_totals_only:
            names = list(self._totals_zones)
            states = self._totals_zones
        else:
            names = [zone.name for zone in self._counting.rules.zones]
            states = self._counting.counter.zones
        if self.status != "live":
            states = {}
        return {name: states.get(name, UNKNOWN) for name in names}

    def _save_traffic(self, now: float) -> None:
        self._traffic_saved_at = now
        if buckets := dict(self.traffic_stats.unsaved_buckets):
            self.traffic_stats.unsaved_buckets.clear()
            self._write_queue.add_traffic(self.config.id, buckets, self.background_at)
