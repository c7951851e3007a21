"""Turns observations into packets: it opens transmit slots and orders the records in each."""

import math
import random
from collections.abc import Mapping, Sequence

from semcam.encoder.background import BackgroundEncoder
from semcam.encoder.blind_notice import BlindNotice
from semcam.encoder.config import EncoderConfig
from semcam.encoder.header_builder import HeaderBuilder
from semcam.encoder.objects.encoder import ObjectEncoder
from semcam.encoder.objects.plan import LinkState, ObjectPlan
from semcam.encoder.packet_history import PacketHistory
from semcam.encoder.packetizer import EncodedPacket, OmittedCountNotice, Packetizer
from semcam.encoder.photo_sender import PhotoSender
from semcam.encoder.plan import EncodeResult, TransmitPlan
from semcam.encoder.policy import Action
from semcam.encoder.scheduler import SLOT_S, TransmitScheduler
from semcam.encoder.sleep_notice import SLEEP_RECORD_BYTES, SleepNotice
from semcam.encoder.snr_estimator import SnrEstimator
from semcam.encoder.state import SavedEncoder
from semcam.link.rate_limiter import RateLimiter
from semcam.link.token_bucket import TokenBucket
from semcam.perception.pipeline import Observation
from semcam.perception.tracking.track import TrackSnapshot
from semcam.stream.timeline import to_ticks
from semcam.types import Array, Size
from semcam.wire.messages import Request
from semcam.wire.packet import MIN_MTU
from semcam.wire.records import Blind, BlindReason, Block, ObjectRecord, OmittedCount, Sleep

_PLACEHOLDER_FRAME_SIZE = (320, 240)  # For a sensor that is blind before its first frame.


class Encoder:
    """Call `advance` when time passes, `observe` with each processed frame, and then `encode`.

    `encode` is `plan`, the policy, and `commit`. A policy's training calls those two itself.
    """

    def __init__(self, config: EncoderConfig, rng: random.Random) -> None:
        self._config = config
        self.rate_limiter = RateLimiter(config.link)
        self._scheduler = TransmitScheduler(config.link.batch, config.scheduler)
        self._snr = SnrEstimator(config.snr)
        self._headers = HeaderBuilder(
            config.header,
            config.refresh,
            rng,
            uses_learned_predictor=config.engines.predictor is not None,
        )
        self._objects = ObjectEncoder(config)
        self._background: BackgroundEncoder | None = None
        self._photos = PhotoSender(self.rate_limiter, config.photo)
        self._blind_notice = BlindNotice()
        self._sleep_notice = SleepNotice()
        self._omitted_notice = OmittedCountNotice(config.batch)
        self._packetizer: Packetizer | None = None
        self._packet_history = PacketHistory()
        self._view_bursts = TokenBucket(
            1 / config.background.view_burst_interval_s, config.background.view_burst_count
        )
        self._observation: Observation[TrackSnapshot] | None = None
        self._observed_view = 0

    @property
    def time_since_frame_s(self) -> float:
        """The time since the last `observe`."""
        return self._scheduler.time_since_frame_s

    @property
    def is_photo_requested(self) -> bool:
        return self._photos.is_requested

    def advance(self, elapsed_s: float) -> None:
        """Advance the timers and refill the token buckets."""
        scheduler = self._scheduler
        self.rate_limiter.refill(elapsed_s)
        self._view_bursts.refill(elapsed_s)
        for timer in (self._headers, self._snr, self._photos, self._blind_notice):
            timer.advance(elapsed_s)
        was_active = scheduler.is_scene_active
        awake_s = scheduler.advance(elapsed_s)
        if self._background:
            self._background.advance(elapsed_s, awake_s=awake_s, is_scene_active=was_active)
        if packetizer := self._packetizer:
            if elapsed_s > packetizer.time_to_flush_s + self._config.link.batch + SLOT_S:
                self._discard_buffered_packets()  # Their records are obsolete.
            packetizer.advance(elapsed_s)
        self._sleep_notice.advance(elapsed_s)
        # An observation holds a frame. Only a sleep after a short wake period uses an old one.
        if scheduler.time_since_frame_s > SLOT_S or not scheduler.has_just_woken:
            self._observation = None

    def observe(self, observation: Observation[TrackSnapshot]) -> None:
        """Take the tracks and the background of a new frame."""
        background = self._background
        if background is None or background.is_outdated or observation.view != self._observed_view:
            background = self._start_view(observation.frame_size)
            self._observed_view = observation.view
        if not observation.is_warming_up:
            background.update(observation.background)
        self._scheduler.record_frame()
        self._sleep_notice.cancel()
        self._observation = observation

    def encode(self, timestamp_s: float) -> list[bytes]:
        """Return the packets that are due at `timestamp_s`."""
        photo_parts = self._photos.encode_parts()
        plan = self.plan(timestamp_s)
        actions = self._config.policy.decide(plan.observations) if plan.observations else []
        return [*photo_parts, *self.commit(plan, actions).packets]

    def plan(self, timestamp_s: float) -> TransmitPlan:
        """Consume a transmit slot and the latest observation, if a slot is due.

        Pass the plan to `commit` before any other call.
        """
        overdue_packets: tuple[bytes, ...] = ()
        is_sleep_pending = self._sleep_notice.is_pending
        if self._packetizer and not self._packetizer.time_to_flush_s and not is_sleep_pending:
            overdue_packets = self._flush_packets()
        if not (self._background and self._is_slot_open()):
            return TransmitPlan(overdue_packets)
        self._scheduler.consume_slot()
        requires_packet = (
            is_sleep_pending
            or self._blind_notice.is_pending
            or self._headers.is_heartbeat_due
            or self._background_triggers_packet()
        )
        observation = self._observation if is_sleep_pending else self._get_current_observation()
        self._observation = None
        objects = self._objects.plan(
            observation, self._get_link_state(timestamp_s, requires_packet)
        )
        return TransmitPlan(overdue_packets, objects, requires_packet)

    def commit(self, plan: TransmitPlan, actions: Sequence[Action]) -> EncodeResult:
        """Write the slot's records, given one action for each of `plan.object_ids`, and flush."""
        is_sleep_pending = self._sleep_notice.is_pending
        actions_by_id = dict(zip(plan.object_ids, actions, strict=True))
        if objects := plan.objects:
            self._objects.record_actions(objects, actions_by_id)
            if self._objects.has_activity(objects) or self._blind_notice.is_pending:
                self._scheduler.record_activity()
            if plan.requires_packet or self._objects.triggers_packet(objects, actions_by_id):
                self._write_slot(objects, actions_by_id)
        if is_sleep_pending or self._packetizer is None:
            is_flush_due = objects is not None
        else:
            is_flush_due = self._packetizer.is_flush_due(self._scheduler.call_interval_s)
        packets = plan.overdue_packets + (self._flush_packets() if is_flush_due else ())
        if is_sleep_pending:
            self._scheduler.record_sleep(self._sleep_notice.remaining_s)
        return EncodeResult(packets, objects.find_triggering_ids(actions_by_id) if objects else ())

    def start_epoch(self) -> None:
        """Start a new timeline, in which the receiver has no objects."""
        self._discard_buffered_packets()
        self._headers.start_epoch()
        self._scheduler.force_slot()
        self._objects = ObjectEncoder(self._config)

    def schedule_sleep(self, duration_s: float) -> None:
        """Announce a sleep, and flush, in the next `encode` that the rate limits allow."""
        self._sleep_notice.schedule(duration_s)

    def set_blind_reason(self, reason: BlindReason | None) -> None:
        """Set why the sensor is blind, or None if it is not. The next packets report it."""
        self._blind_notice.set_reason(reason)
        if reason is not None and self._background is None:
            self._create_background(_PLACEHOLDER_FRAME_SIZE, is_burst_allowed=False)

    def report_snr(self, snr_db: float) -> None:
        self._snr.report_snr(snr_db)

    def request_photo(self, request: Request) -> None:
        self._photos.handle_request(request)

    def submit_photo(self, image: Array) -> None:
        """Queue the image that `is_photo_requested` is waiting for."""
        self._photos.submit_image(image)

    def request_background(self, request: Request) -> None:
        """Retransmit the background blocks that the receiver reports missing."""
        if self._background and request.target_id == self._headers.view:
            for start, stop in request.ranges:
                self._background.mark_unsent(start, stop)

    def roll_back_packet(self, packet: bytes) -> None:
        """Undo a recent packet that was never transmitted. Any other packet is ignored."""
        if encoded := self._packet_history.pop_packet(packet):
            self._roll_back_records(encoded)
            if self._packet_history.is_in_latest_flush(packet):
                self.rate_limiter.refund_tokens([len(packet)])

    def charge_delayed_packets(self, packets: Sequence[bytes]) -> None:
        """Correct the tokens for packets that were encoded before `advance` but leave now."""
        for limit in self.rate_limiter.limits.values():
            cost = sum(limit.cost(len(packet)) for packet in packets)
            limit.set_tokens(min(limit.tokens, limit.capacity - cost))

    def save_state(self) -> SavedEncoder:
        background = self._background
        limits = self.rate_limiter.limits
        return SavedEncoder(
            epoch=self._headers.epoch,
            view=self._headers.view,
            rate_limit_tokens={name: float(limit.tokens) for name, limit in limits.items()},
            view_burst_tokens=self._view_bursts.tokens,
            background=background.save_state(self._packetizer) if background else None,
        )

    def restore_state(self, saved: SavedEncoder, view: int | None) -> None:
        """Continue from `saved`. `view` is perception's ID for its background, if it kept that."""
        self._headers.restore_state(epoch=saved.epoch, view=saved.view)
        for name, limit in self.rate_limiter.limits.items():
            limit.set_tokens(saved.rate_limit_tokens.get(name, math.inf))
        self._view_bursts.set_tokens(saved.view_burst_tokens)
        self._scheduler.record_sleep(math.inf)
        if saved.background and view is not None:
            self._background = BackgroundEncoder.from_state(
                saved.background, self._config.background, heartbeat_s=self.rate_limiter.heartbeat_s
            )
            self._observed_view = view

    def _start_view(self, frame_size: Size) -> BackgroundEncoder:
        self.start_epoch()
        self._headers.start_view()
        self._packet_history.clear()
        is_burst_allowed = self._view_bursts.tokens >= 1
        if is_burst_allowed:
            self._view_bursts.consume(1)
        return self._create_background(frame_size, is_burst_allowed=is_burst_allowed)

    def _create_background(self, frame_size: Size, *, is_burst_allowed: bool) -> BackgroundEncoder:
        config = self._config.background
        heartbeat_s = self.rate_limiter.heartbeat_s
        self._background = BackgroundEncoder(
            frame_size, config, is_burst_allowed=is_burst_allowed, heartbeat_s=heartbeat_s
        )
        return self._background

    def _get_current_observation(self) -> Observation[TrackSnapshot] | None:
        return None if self._scheduler.time_since_frame_s else self._observation

    def _get_link_state(self, timestamp_s: float, requires_packet: bool) -> LinkState:
        limiter = self.rate_limiter
        scheduler = self._scheduler
        packetizer = self._packetizer
        return LinkState(
            exact_tick=to_ticks(timestamp_s),
            min_interval_s=max(
                scheduler.frame_interval_s, limiter.packet_interval_s, scheduler.batch_s
            ),
            fill_ratio=packetizer.fill_ratio if packetizer else limiter.get_fill_ratio(),
            sustainable_bytes_per_s=limiter.sustainable_bytes_per_s,
            gain_db=self._snr.gain_db,
            is_fading=self._snr.is_fading,
            is_packet_scheduled=requires_packet or packetizer is not None,
        )

    def _is_slot_open(self) -> bool:
        """Return whether a slot is due, and the rate limits allow records in it."""
        limiter = self.rate_limiter
        packetizer = self._packetizer
        if self._sleep_notice.is_pending:
            if packetizer:
                return packetizer.is_affordable()
            return limiter.get_available_bytes() >= MIN_MTU
        observation = self._get_current_observation()
        tracks = observation.tracks if observation and not self._scheduler.batch_s else ()
        if not self._scheduler.is_slot_due(
            has_content=observation is not None or self._blind_notice.is_pending,
            has_arrival=self._objects.has_arrival(tracks),
            packet_interval_s=0 if packetizer else limiter.packet_interval_s,
        ):
            return False
        if packetizer:
            return packetizer.time_to_flush_s > 0
        return limiter.get_available_bytes((), self._get_batch_s()) >= limiter.min_efficient_bytes

    def _get_batch_s(self) -> float:
        """Return the duration of a new batch. A view's first packet and a sleep do not wait."""
        assert self._background is not None
        if self._sleep_notice.is_pending or self._background.is_new:
            return 0
        return self._scheduler.batch_s

    def _background_triggers_packet(self) -> bool:
        assert self._background is not None
        limiter = self.rate_limiter
        is_link_idle = limiter.get_fill_ratio() >= self._config.background.own_packet_fill_ratio
        is_allowed = is_link_idle or limiter.background_reserve.is_full
        return is_allowed and not self._is_background_deferred and self._background.triggers_packet

    @property
    def _is_background_deferred(self) -> bool:
        """Whether to wait out a fade. A rate-limited link has too few packets for that."""
        return self._snr.is_fading and not self.rate_limiter.limits

    def _write_slot(self, plan: ObjectPlan, actions: Mapping[int, Action]) -> None:
        """Pack the records by priority: notices, events, the background's reserve, updates."""
        assert self._background is not None
        is_rate_limited = bool(self.rate_limiter.limits)
        is_sleep_pending = self._sleep_notice.is_pending
        is_first_slot = self._packetizer is None
        packetizer = self._packetizer or self._create_packetizer(plan.link.tick)
        self._packetizer = packetizer
        packetizer.start_slot(plan.link.tick)

        packetizer.reserve(SLEEP_RECORD_BYTES if is_sleep_pending else 0)
        self._blind_notice.write(packetizer, must_repeat=is_first_slot or is_sleep_pending)
        self._sleep_notice.write(packetizer)

        # An open batch must still be able to announce a sleep.
        sleep_bytes = SLEEP_RECORD_BYTES if packetizer.time_to_flush_s else 0
        reserved_bytes = sleep_bytes + packetizer.later_slot_bytes
        if is_rate_limited and self._objects.count_omitted_objects(plan.link.now_s):
            reserved_bytes += OmittedCountNotice.RECORD_BYTES
        packetizer.reserve(reserved_bytes)
        arrivals = self._objects.write_events(plan, packetizer)
        if is_rate_limited and is_first_slot:
            reserve = self.rate_limiter.background_reserve
            size = self._background.write(
                packetizer, reserve.tokens, degrade_to_fit=reserve.is_full
            )
            reserve.consume(size)
        self._objects.write_updates(plan, actions, arrivals, packetizer)

        packetizer.reserve(sleep_bytes)
        if is_rate_limited:
            is_stalled = self._scheduler.have_frames_stopped
            count = 0 if is_stalled else self._objects.count_omitted_objects(plan.link.now_s)
            self._omitted_notice.write(packetizer, count, is_first_slot=is_first_slot)

    def _create_packetizer(self, tick: int) -> Packetizer:
        assert self._background is not None
        limiter = self.rate_limiter
        scheduler = self._scheduler
        heartbeat_s = self._headers.schedule_heartbeat(
            scheduler.idle_s,
            min_s=max(scheduler.call_interval_s, limiter.packet_interval_s, scheduler.batch_s),
            max_s=limiter.heartbeat_s - SLOT_S - scheduler.call_interval_s - scheduler.batch_s,
        )
        batch_s = self._get_batch_s()
        first_packet_bytes = limiter.get_available_bytes((), batch_s)
        second_packet_bytes = limiter.get_available_bytes([first_packet_bytes], batch_s)
        if self._blind_notice.is_overdue:
            # A skipped sequence number marks the time since the last packet as unobserved.
            self._headers.advance_sequence(1)
        header = self._headers.build_header(
            tick,
            self._background.frame_size,
            heartbeat_s=heartbeat_s + scheduler.batch_s,
            available_bytes=first_packet_bytes + second_packet_bytes,
        )
        return Packetizer(header, tick, limiter, batch_s, self._config.batch)

    def _flush_packets(self) -> tuple[bytes, ...]:
        """Fill the buffered packets with background and return them, if the rate limits allow."""
        limiter = self.rate_limiter
        packetizer = self._packetizer
        if packetizer is None or self._background is None:
            return ()
        min_bytes = limiter.min_efficient_bytes if packetizer.time_to_flush_s else 0
        if not packetizer.is_affordable(min_bytes):
            return ()
        packetizer.end_batch()
        if not self._is_background_deferred:
            self._background.write(packetizer, limiter.surplus_bytes - packetizer.size)
        packets = packetizer.finish()
        self._packetizer = None
        limiter.consume_tokens(packetizer.packet_sizes)
        self._headers.advance_sequence(len(packets))
        self._scheduler.record_packets(len(packets))
        self._packet_history.record_flush(packets)
        return tuple(encoded.packet for encoded in packets)

    def _discard_buffered_packets(self) -> None:
        if self._packetizer:
            for encoded in self._packetizer.finish():
                self._roll_back_records(encoded)
        self._packetizer = None

    def _roll_back_records(self, encoded: EncodedPacket) -> None:
        self._headers.roll_back()
        for tick, record in encoded.records:
            if isinstance(record, ObjectRecord):
                self._objects.roll_back(tick, record)
            elif isinstance(record, Block) and self._background:
                self._background.mark_unsent(record.index, record.index + 1)
            elif isinstance(record, OmittedCount):
                self._omitted_notice.roll_back()
            elif isinstance(record, Blind):
                self._blind_notice.roll_back(record)
            elif isinstance(record, Sleep):
                self._sleep_notice.roll_back()
