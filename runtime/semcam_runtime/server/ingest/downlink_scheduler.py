"""Schedules the requests to a camera that has a downlink, and their retries."""

import math
from dataclasses import dataclass
from typing import Literal

from semcam.wire.messages import Request
from semcam_runtime.stream_decoder import StreamDecoder


@dataclass(frozen=True)
class DownlinkConfig:
    """Initial retry intervals and timeouts."""

    photo_retry_s: float = 2
    photo_timeout_s: float = 600
    blocks_retry_s: float = 8.0
    max_blocks_retry_s: float = 6 * 3600
    nat_timeout_s: float = 10
    """Well under the 30 s after which some mobile networks drop a UDP mapping."""


_CONFIG = DownlinkConfig()


class DownlinkScheduler:
    """Retries back off exponentially, since downlink traffic can be expensive.

    A request sent long after the camera's last packet may have been dropped by a NAT. It is sent
    again as soon as the next packet reopens the path.
    """

    def __init__(self, decoder: StreamDecoder) -> None:
        self._decoder = decoder
        self.photo_state: Literal["none", "asked", "unanswered", "ready"] = "none"
        self._photo_progress = 0.0
        self._photo_progress_at_s = 0.0
        self._photo_due_s = 0.0
        self._photo_retry_s = 0.0
        self._blocks_due_s = math.inf
        self._blocks_retry_s = _CONFIG.blocks_retry_s
        self._background: object = None
        self._last_packet_s = -math.inf
        self._last_reading_s = -math.inf
        self._sent_while_idle: set[str] = set()

    def request_photo(self, now: float) -> None:
        self._compensate_clock_step(now)
        if self.photo_state != "asked":
            self.photo_state = "asked"
            self._decoder.discard_photo_parts()
            self._photo_due_s = now
            self._photo_retry_s = _CONFIG.photo_retry_s
            self._photo_progress_at_s = now

    def record_photo(self) -> None:
        """Record that a complete photo has arrived."""
        self.photo_state = "ready"

    def record_packet(self, now: float) -> None:
        """Record an uplink packet, which makes the requests that a NAT may have dropped due."""
        self._compensate_clock_step(now)
        self._last_packet_s = now
        if "photo" in self._sent_while_idle and self.photo_state in ("asked", "unanswered"):
            if self.photo_state == "unanswered":
                self._photo_progress_at_s = now
            self.photo_state = "asked"
            self._photo_due_s = now
        if "blocks" in self._sent_while_idle:
            self._blocks_due_s = min(self._blocks_due_s, now)
        self._sent_while_idle.clear()

    def get_due_request(self, now: float) -> Request | None:
        """Return the request to send now, if there is one."""
        self._compensate_clock_step(now)
        request = self._get_photo_request(now) or self._get_blocks_request(now)
        if request and now - self._last_packet_s > _CONFIG.nat_timeout_s:
            self._sent_while_idle.add(request.subject)
        return request

    def _compensate_clock_step(self, now: float) -> None:
        """Move the deadlines with a clock that was set back."""
        step_s = min(now - self._last_reading_s, 0)
        self._photo_due_s += step_s
        self._photo_progress_at_s += step_s
        self._blocks_due_s += step_s
        self._last_packet_s += step_s
        self._last_reading_s = now

    def _get_photo_request(self, now: float) -> Request | None:
        decoder = self._decoder
        if self.photo_state != "asked":
            return None
        if decoder.photo_parts and decoder.photo_parts.progress != self._photo_progress:
            self._photo_progress = decoder.photo_parts.progress
            self._photo_progress_at_s = now
            self._photo_due_s = now + self._photo_retry_s
        if now - self._photo_progress_at_s > _CONFIG.photo_timeout_s:
            self.photo_state = "unanswered"
            if self._last_packet_s >= self._photo_progress_at_s:  # it was asked on an open path
                self._sent_while_idle.discard("photo")
        elif now >= self._photo_due_s:
            self._photo_retry_s *= 1.5
            self._photo_due_s = now + self._photo_retry_s + decoder.clock.delay_s
            return decoder.build_photo_request()
        return None

    def _get_blocks_request(self, now: float) -> Request | None:
        timeline = self._decoder.timeline
        if timeline and timeline.background is not self._background:
            self._background = timeline.background
            self._blocks_retry_s = _CONFIG.blocks_retry_s
            self._blocks_due_s = now + _CONFIG.blocks_retry_s
        if now < self._blocks_due_s or self._decoder.get_status(now) != "live":
            return None
        request = self._decoder.build_background_request()
        self._blocks_due_s = now + self._blocks_retry_s if request else math.inf
        self._blocks_retry_s = min(2 * self._blocks_retry_s, _CONFIG.max_blocks_retry_s)
        return request
