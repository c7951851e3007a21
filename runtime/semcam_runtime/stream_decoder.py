"""Decodes one camera's packets into its live state and typed events, without rendering."""

import threading
from dataclasses import dataclass

from semcam.errors import PacketError
from semcam.stream.prediction import Predictor
from semcam.stream.reassembler import StreamReassembler
from semcam.stream.timeline import Status, Timeline, to_ticks
from semcam.wire.messages import (
    ControlMessage,
    Request,
    TotalsMessage,
    is_control_message,
    read_message,
)
from semcam.wire.packet import Packet, parse_packet
from semcam.wire.records import TICKS_PER_S
from semcam_runtime.photo_assembler import Photo, PhotoAssembler, find_missing_ranges
from semcam_runtime.playout_clock import MAX_DELAY_S, PlayoutClock

_SEND_TIME_TOLERANCE_S = 1


@dataclass(frozen=True)
class SceneReceived:
    """A packet of objects and background has arrived."""

    packet: Packet


@dataclass(frozen=True)
class TotalsReceived:
    totals: TotalsMessage


@dataclass(frozen=True)
class PhotoCompleted:
    photo: Photo


@dataclass(frozen=True)
class BackgroundUpdated:
    """The background of the followed epoch has a new or different block."""


DecoderEvent = SceneReceived | TotalsReceived | PhotoCompleted | BackgroundUpdated


class StreamDecoder:
    """The live state of one camera. Hold `lock` to read `timeline` from a second thread."""

    def __init__(self, predictor: Predictor) -> None:
        self.lock = threading.RLock()
        self.timeline: Timeline | None = None
        """The epoch that is followed."""
        self.clock = PlayoutClock()
        """The playout clock of `timeline`."""
        self.totals: TotalsMessage | None = None
        self.photo_parts: PhotoAssembler | None = None
        self._stream = StreamReassembler(predictor)
        self._background_version: object = None
        self._newest_sent_at: float | None = None

    def feed(
        self, packet: bytes, received_at: float, sent_at: float | None = None
    ) -> list[DecoderEvent]:
        """Decode an unencrypted packet and return what it caused.

        Args:
            received_at: The arrival, in Unix time.
            sent_at: A gateway's Unix time for the packet. One that was sent before an earlier
                arrival is stale: it moves neither the playout clock nor the followed epoch.

        Raises:
            PacketError: The packet cannot be decoded. The state is unchanged.
        """
        with self.lock:
            is_stale = self._is_stale(sent_at, received_at)
            if is_control_message(packet):
                events = self._add_message(read_message(packet), received_at, is_stale)
            else:
                if sent_at is not None:
                    received_at = min(received_at, sent_at + MAX_DELAY_S)
                events = self._add_scene(parse_packet(packet), received_at, is_stale)
            if sent_at is not None and not is_stale:
                self._newest_sent_at = sent_at
            return events

    def get_live_timestamp(self, now: float) -> float | None:
        """Return the sensor time to show at the Unix time `now`."""
        return None if self.timeline is None else self.clock.to_sensor_time(now)

    def find_timeline(
        self, timestamp: float | None, now: float
    ) -> tuple[float, Timeline, Status] | None:
        """Return `timestamp`, or the live one if it is None, with its timeline and status."""
        with self.lock:
            is_live = timestamp is None
            if timestamp is None:
                timestamp = self.get_live_timestamp(now)
            if timestamp is None or not (result := self._stream.find_timeline(to_ticks(timestamp))):
                return None
            timeline, status = result
            if (
                is_live
                and status == "lost"
                and self.clock.is_within_jitter(now, timeline.heartbeat_s)
            ):
                status = timeline.get_status(timeline.latest_record_tick) or status
            return timestamp, timeline, status

    def get_status(self, now: float) -> Status | None:
        result = self.find_timeline(None, now)
        return None if result is None else result[2]

    def discard_photo_parts(self) -> None:
        """Drop an incomplete photo, so that the next request asks for a new one."""
        self.photo_parts = None

    def release_background_image(self) -> None:
        """Free the decoded background. It is decoded again on demand."""
        with self.lock:
            if self.timeline:
                self.timeline.background.release_image()

    def build_photo_request(self) -> Request:
        if parts := self.photo_parts:
            return Request("photo", target_id=parts.photo_id, ranges=parts.missing_ranges)
        return Request("photo")

    def build_background_request(self) -> Request | None:
        if self.timeline and (
            missing_ranges := find_missing_ranges(self.timeline.background.received_mask)
        ):
            return Request("blocks", target_id=self.timeline.parameters.view, ranges=missing_ranges)
        return None

    def _is_stale(self, sent_at: float | None, received_at: float) -> bool:
        if sent_at is None or self._newest_sent_at is None:
            return False
        # A newest send time in the future means that the clock has been set back since.
        return sent_at + _SEND_TIME_TOLERANCE_S < self._newest_sent_at <= received_at

    def _add_scene(self, packet: Packet, received_at: float, is_stale: bool) -> list[DecoderEvent]:
        arrival = self._stream.add_packet(packet, is_stale)
        if arrival is not None and not is_stale:
            if arrival.timeline is not self.timeline:
                self.timeline = arrival.timeline
                self.clock = PlayoutClock()
            # Past the longest playout delay, a packet is no sample of the link's jitter.
            if arrival.timeline.latest_tick - arrival.tick <= MAX_DELAY_S * TICKS_PER_S:
                self.clock.observe(arrival.tick / TICKS_PER_S, received_at)
        events: list[DecoderEvent] = [SceneReceived(packet)]
        if self.timeline is not None:
            version = self.timeline.background, self.timeline.background.revision
            if version != self._background_version:
                self._background_version = version
                events.append(BackgroundUpdated())
        return events

    def _add_message(
        self, message: ControlMessage, received_at: float, is_stale: bool
    ) -> list[DecoderEvent]:
        if isinstance(message, Request):
            raise PacketError("the packet is a request, which is for a sensor")
        if isinstance(message, TotalsMessage):
            latest = self.totals
            is_older = (
                latest and latest.boot_id == message.boot_id and latest.uptime_s > message.uptime_s
            )
            if not (is_stale or is_older):
                self.totals = message
            return [TotalsReceived(message)]
        if not (self.photo_parts and self.photo_parts.matches_part(message)):
            self.photo_parts = PhotoAssembler(message, received_at)
        photo = self.photo_parts.add_part(message)
        if photo is None:
            return []
        self.photo_parts = None
        return [PhotoCompleted(photo)]
