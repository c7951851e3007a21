"""The daemon's loop: frames to the sensor, packets to the transport, and requests back."""

import math
import threading

from semcam.counting.totals_sensor import TotalsSensor
from semcam.daemon.capture import Capture
from semcam.daemon.state_files import RateLimitStore, StateFile
from semcam.errors import InputError, PacketError
from semcam.sensor import Sensor
from semcam.sources import Frame
from semcam.sources.live.camera import STALL_TIMEOUT_S, get_boot_time_s
from semcam.system.health import LOG, Health
from semcam.transports import Transport
from semcam.wire.records import BLIND_DESCRIPTIONS

_POLL_INTERVAL_S = 0.1
_TICK_AFTER_S = 1.0
_FIRST_SAVE_AFTER_S = 60
_SAVE_INTERVAL_S = 600
_MAX_QUOTA_POLL_INTERVAL_S = 60  # Each poll saves the tokens earned, in case of a power cut.


def wait_for_connection_quota(
    rate_limit_store: RateLimitStore, connection_bytes: int, stop: threading.Event
) -> bool:
    """Block until `connection_bytes` are charged to the daily limit. Return False if stopped."""
    wait_s = rate_limit_store.charge_connection(get_boot_time_s(), connection_bytes)
    if wait_s:
        LOG.warning("daily_bytes allows the next connection in %d s", math.ceil(wait_s))
    while wait_s:
        if stop.wait(min(wait_s, _MAX_QUOTA_POLL_INTERVAL_S)):
            rate_limit_store.restore_tokens(get_boot_time_s())  # This saves the tokens earned.
            return False
        wait_s = rate_limit_store.charge_connection(get_boot_time_s(), connection_bytes)
    return True


def run_daemon(
    capture: Capture,
    sensor: Sensor | TotalsSensor,
    transport: Transport,
    stop: threading.Event,
    state_file: StateFile | None = None,
    rate_limit_store: RateLimitStore | None = None,
) -> None:
    """Run until `stop` is set or a file has ended.

    Args:
        state_file: Where the result of `Sensor.state` is saved.
        rate_limit_store: Where the token buckets of the sensor's rate limiter are saved.
    """
    daemon = _Daemon(capture, sensor, transport, state_file, rate_limit_store)
    while not (stop.is_set() or capture.has_ended()):
        daemon.run_iteration()
    daemon.shut_down()


class _Daemon:
    def __init__(
        self,
        capture: Capture,
        sensor: Sensor | TotalsSensor,
        transport: Transport,
        state_file: StateFile | None,
        rate_limit_store: RateLimitStore | None,
    ) -> None:
        self._capture = capture
        self._sensor = sensor
        self._transport = transport
        self._state_file = state_file
        self._rate_limit_store = rate_limit_store
        self._frame_health = Health("frames")
        self._video_health = Health("video")
        self._request_health = Health("requests")
        self._timestamp_s: float | None = None
        self._last_frame_s: float | None = None
        self._start_s = get_boot_time_s()
        self._next_save_s = self._start_s + _FIRST_SAVE_AFTER_S

    def run_iteration(self) -> None:
        frame = self._capture.read_frame(_POLL_INTERVAL_S)
        if isinstance(frame, Frame):
            self._push_frame(frame)
        elif frame is not None:
            timestamp_s = self._advance_time(frame.timestamp_s)
            self._send_packets(self._sensor.tick(timestamp_s, corrupt=True))
        elif self._is_tick_due():
            self._send_packets(self._sensor.tick(self._advance_time(get_boot_time_s())))
        self._receive_requests()
        if get_boot_time_s() > self._next_save_s:
            self._next_save_s = get_boot_time_s() + _SAVE_INTERVAL_S
            self._save_state()

    def shut_down(self) -> None:
        if self._timestamp_s is None:
            return
        if isinstance(self._sensor, Sensor):
            self._send_packets(self._sensor.sleep(1))
        else:
            self._send_packets(self._sensor.flush())
        if self._rate_limit_store is not None:
            self._rate_limit_store.save_tokens(self._timestamp_s)
        self._save_state()

    def _push_frame(self, frame: Frame) -> None:
        self._last_frame_s = get_boot_time_s()
        try:
            packets = self._sensor.push(frame.image, self._advance_time(frame.timestamp_s))
        except InputError as error:
            self._frame_health.record_failure(error)
            return
        self._frame_health.record_success()
        self._report_video_health()
        self._send_packets(packets)

    def _report_video_health(self) -> None:
        reason = self._sensor.blind_reason
        if reason is None:
            self._video_health.record_success()
        elif reason not in ("no_frames", "corrupt"):  # The capture logs these with their cause.
            self._video_health.record_failure(BLIND_DESCRIPTIONS[reason])

    def _is_tick_due(self) -> bool:
        # A tick would move the sensor's time past the frames that are still in transit.
        if self._capture.follows_source:
            return False
        gap_s = get_boot_time_s() - (self._last_frame_s or self._start_s)
        if isinstance(self._sensor, TotalsSensor):
            return gap_s > _TICK_AFTER_S
        # A camera that is down must show as lost, so the heartbeats stop with its frames.
        return self._last_frame_s is not None and _TICK_AFTER_S < gap_s < STALL_TIMEOUT_S

    def _advance_time(self, timestamp_s: float) -> float:
        if self._timestamp_s is None:
            self._timestamp_s = timestamp_s
            self._restore_rate_limits(timestamp_s)
        self._timestamp_s = max(self._timestamp_s, timestamp_s)
        return self._timestamp_s

    def _restore_rate_limits(self, timestamp_s: float) -> None:
        if self._rate_limit_store is None:
            return
        # A restored sensor refills its buckets at its first timestamp, so that has to come first.
        for packet in self._sensor.tick(timestamp_s):
            self._sensor.unsent(packet)
        self._rate_limit_store.restore_tokens(timestamp_s)

    def _send_packets(self, packets: list[bytes]) -> None:
        if packets and self._rate_limit_store is not None:
            assert self._timestamp_s is not None
            self._rate_limit_store.record_spending(self._timestamp_s)
        for packet in packets:
            if not self._transport.send(packet):
                self._sensor.unsent(packet)

    def _receive_requests(self) -> None:
        for request, _ in self._transport.receive():
            if isinstance(self._sensor, Sensor):
                try:
                    self._sensor.feed(request)
                except PacketError as error:
                    self._request_health.record_failure(error)

    def _save_state(self) -> None:
        has_frames = self._last_frame_s is not None
        if has_frames and self._state_file is not None and isinstance(self._sensor, Sensor):
            self._state_file.write(self._sensor.state())
