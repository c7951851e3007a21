"""Builds packet headers: sequence numbers, the heartbeat interval and the stream parameters."""

import math
import random
from dataclasses import dataclass

from semcam.encoder.scheduler import RefreshConfig, compute_backoff_interval_s
from semcam.types import Size
from semcam.wire.packet import (
    EPOCH_BITS,
    EPOCH_LOW_BITS,
    SEQUENCE_BITS,
    TIMESTAMP_LOW_BITS,
    VIEW_BITS,
)
from semcam.wire.records import Header, StreamParameters, round_up_interval


@dataclass(frozen=True)
class HeaderConfig:
    parameters_interval_s: float = 2.0
    """The interval between repeats of the stream parameters."""
    constrained_parameters_interval_s: float = 25
    """The same where fewer than `constrained_bytes` are available."""
    constrained_bytes: int = 32
    new_epoch_s: float = 1.5
    """For this long, every slot carries the stream parameters and heartbeats are frequent."""
    heartbeat_backoff_factor: float = 0.45
    """Each interval is under 1.5 times the last, so the receiver's timeout covers one loss."""


class HeaderBuilder:
    """Numbers the epochs, views and packets of a stream, and schedules its heartbeats."""

    def __init__(
        self,
        config: HeaderConfig,
        refresh: RefreshConfig,
        rng: random.Random,
        *,
        uses_learned_predictor: bool,
    ) -> None:
        self._config = config
        self._refresh = refresh
        self._uses_learned_predictor = uses_learned_predictor
        self._epoch = rng.getrandbits(EPOCH_BITS)
        self._view = rng.getrandbits(VIEW_BITS)
        self._sequence = 0
        self._epoch_age_s = 0.0
        self._time_since_parameters_s = math.inf
        self._time_to_heartbeat_s = 0.0
        self.start_epoch()

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def view(self) -> int:
        return self._view

    @property
    def is_heartbeat_due(self) -> bool:
        return self._time_to_heartbeat_s <= 0

    def start_epoch(self) -> None:
        self._epoch = (self._epoch + 1) % (1 << EPOCH_BITS)
        self._epoch_age_s = 0.0
        self._time_since_parameters_s = math.inf
        self._time_to_heartbeat_s = 0.0

    def start_view(self) -> None:
        self._view = (self._view + 1) % (1 << VIEW_BITS)

    def restore_state(self, *, epoch: int, view: int) -> None:
        """Continue the saved `view`, in an epoch whose low bits differ from those of `epoch`.

        The epoch stays random, because one state may be restored many times. Its low bits advance
        by 1 to 7, so they cannot wrap around when a restarted clock adds another step.
        """
        self._view = view % (1 << VIEW_BITS)
        self._epoch = (epoch + (self._epoch & ~8 | 1)) % (1 << EPOCH_BITS)

    def advance(self, elapsed_s: float) -> None:
        self._epoch_age_s += elapsed_s
        self._time_since_parameters_s += elapsed_s
        self._time_to_heartbeat_s -= elapsed_s

    def schedule_heartbeat(self, idle_s: float, *, min_s: float, max_s: float) -> float:
        """Schedule the next heartbeat and return its delay, which grows with `idle_s`."""
        refresh = self._refresh
        nominal_s = refresh.min_interval_s if self._is_new_epoch else refresh.nominal_interval_s
        self._time_to_heartbeat_s = compute_backoff_interval_s(
            min(idle_s, self._epoch_age_s),
            factor=self._config.heartbeat_backoff_factor,
            min_s=max(min(nominal_s, max_s), min_s),
            max_s=max_s,
        )
        return self._time_to_heartbeat_s

    def build_header(
        self, tick: int, frame_size: Size, *, heartbeat_s: float, available_bytes: int
    ) -> Header:
        """Return the header of a slot's first packet, with the stream parameters if they are due.

        Args:
            heartbeat_s: The maximum delay until the next packet.
            available_bytes: The bytes that the rate limits allow in this slot.
        """
        timestamp_high, timestamp_low = divmod(tick, 1 << TIMESTAMP_LOW_BITS)
        parameters = None
        if self._time_since_parameters_s >= self._get_parameters_interval_s(available_bytes):
            self._time_since_parameters_s = 0.0
            parameters = StreamParameters(
                epoch=self._epoch,
                view=self._view,
                size=frame_size,
                timestamp_high=timestamp_high,
                uses_learned_predictor=self._uses_learned_predictor,
            )
        return Header(
            epoch_low=self._epoch % (1 << EPOCH_LOW_BITS),
            sequence=self._sequence,
            timestamp_low=timestamp_low,
            heartbeat_s=round_up_interval(heartbeat_s),
            parameters=parameters,
        )

    def advance_sequence(self, packet_count: int) -> None:
        self._sequence = (self._sequence + packet_count) % (1 << SEQUENCE_BITS)

    def roll_back(self) -> None:
        """Repeat the stream parameters soon, because a packet was never transmitted."""
        self._time_since_parameters_s = math.inf
        self._time_to_heartbeat_s = min(self._time_to_heartbeat_s, self._refresh.nominal_interval_s)

    @property
    def _is_new_epoch(self) -> bool:
        return self._epoch_age_s < self._config.new_epoch_s

    def _get_parameters_interval_s(self, available_bytes: int) -> float:
        if available_bytes < self._config.constrained_bytes:
            return self._config.constrained_parameters_interval_s
        return 0 if self._is_new_epoch else self._config.parameters_interval_s
