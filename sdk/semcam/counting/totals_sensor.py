"""A sensor for links too slow for any image: it counts on the device, and sends only totals."""

import math
import secrets
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Annotated

from msgspec import Meta

from semcam.counting.counter import Counter
from semcam.counting.rules import COUNT_KEYS, Event, Line, Rules, Zone
from semcam.counting.track_linker import TrackObservation
from semcam.errors import InputError
from semcam.imaging.transforms import get_size, to_bgr
from semcam.inference.loader import Models, open_bundle
from semcam.link.profiles import LinkProfile
from semcam.link.rate_limiter import RateLimiter
from semcam.perception import zone_mask
from semcam.perception.pipeline import Perception
from semcam.perception.segmentation.external_mask import validate_mask
from semcam.sensor_channel import SensorChannel
from semcam.sensor_config import DEFAULT_CONFIG, SensorConfig
from semcam.types import Array
from semcam.validation import validate_option, validate_timestamp
from semcam.wire.messages import COUNT_MODULUS, TotalsMessage, write_message
from semcam.wire.records import BlindReason

CONFIG_FIELDS = (
    "link",
    "mtu",
    "bitrate",
    "packet_rate",
    "daily_bytes",
    "models",
    "engine",
    "ignore",
    "privacy",
    "sensing_rate",
)
"""The fields of `SensorConfig` that are also keywords of `TotalsSensor`."""

_ReportInterval = Annotated[float, Meta(ge=1, le=43200)]
_RETRY_DELAY_S = 10
_MAX_ANNOUNCED_INTERVAL_S = (1 << 16) - 1
_MAX_ZONE_COUNT = 255


class TotalsSensor:
    """Sends the totals of `lines` and the states of `zones`, and no image.

    The keywords that are not listed here are those of `Sensor`.

    Args:
        every: The interval between reports, in seconds. The rate limits may lengthen it.

    Attributes:
        link: The link profile in force.
    """

    def __init__(
        self,
        lines: Iterable[Line] = (),
        zones: Iterable[Zone] = (),
        *,
        every: float = 300,
        link: str | LinkProfile | None = None,
        mtu: int | None = None,
        bitrate: float | None = None,
        packet_rate: float | None = None,
        daily_bytes: float | None = None,
        key: bytes | None = None,
        models: Models = None,
        engine: str = DEFAULT_CONFIG.engine,
        ignore: Iterable[zone_mask.Zone] = (),
        privacy: Iterable[zone_mask.Zone] = (),
        sensing_rate: float | None = None,
    ) -> None:
        rules = _create_rules(lines, zones)
        config = SensorConfig(
            link=link,
            mtu=mtu,
            bitrate=bitrate,
            packet_rate=packet_rate,
            daily_bytes=daily_bytes,
            models=models,
            engine=engine,
            ignore=ignore,
            privacy=privacy,
            sensing_rate=sensing_rate,
        )
        self._report_interval_s: float = validate_option("every", every, _ReportInterval)
        self.link = config.resolve_link()
        self._channel = SensorChannel(self.link, key)
        self._rate_limiter = RateLimiter(self._channel.plaintext_link)
        self._perception = Perception(
            open_bundle(config.models, config.engine).load_engine("segmenter"),
            ignore=config.ignore,
            privacy=config.privacy,
            sensing_rate=config.sensing_rate,
        )
        self._counter = Counter(rules)
        self._line_counts = {line.name: dict.fromkeys(COUNT_KEYS, 0) for line in rules.lines}
        self._boot_id = secrets.randbits(32)
        self._pending_names = deque(rules.names)
        self._last_timestamp_s: float | None = None
        self._uptime_s = 0.0
        self._observed_s = 0.0
        self._last_frame_uptime_s = 0.0
        self._next_report_uptime_s = 0.0
        for name in rules.names:
            excess_bytes = len(self._build_packet([name])) - self._rate_limiter.mtu
            if excess_bytes > 0:
                raise InputError(f"the name {name} is {excess_bytes} bytes too long for this link")

    @property
    def rate_limiter(self) -> RateLimiter:
        """The token buckets that enforce the link's rate limits."""
        return self._rate_limiter

    @property
    def blind_reason(self) -> BlindReason | None:
        """Why the sensor cannot see, or None if it can."""
        return self._perception.blind_reason

    def push(
        self,
        frame: Array,
        timestamp: float,
        mask: Array | None = None,
        kinds: Mapping[int, str] | None = None,
    ) -> list[bytes]:
        """Process a frame, as `Sensor.push` does, and return the packets to send."""
        frame = to_bgr(frame)
        timestamp = validate_timestamp(timestamp)
        validate_mask(mask, kinds, get_size(frame))

        self._advance_to(timestamp)
        was_blind = self.blind_reason is not None
        observation = self._perception.process(frame, timestamp, mask, kinds)
        gap_s = self._uptime_s - self._last_frame_uptime_s
        self._last_frame_uptime_s = self._uptime_s
        if self.blind_reason is not None:
            self._count_events(self._counter.interrupt())
            return self._encode_packets()
        if not was_blind and gap_s <= self._perception.config.video_faults.max_frame_gap_s:
            self._observed_s += gap_s
        if observation is not None:
            visible_tracks = (
                TrackObservation(track.id, track.kind, track.whole.box)
                for track in observation.tracks
                if not track.unseen_s
            )
            events = self._counter.update(
                self._uptime_s, visible_tracks, observation.frame_size, observation.view
            )
            self._count_events(events)
        return self._encode_packets()

    def tick(self, timestamp: float, *, corrupt: bool = False) -> list[bytes]:
        """Return the packets that are due when there is no frame, as `Sensor.tick` does."""
        timestamp = validate_timestamp(timestamp)
        if corrupt:
            self._perception.record_corrupt_frame()
        self._advance_to(timestamp)
        return self._encode_packets()

    def flush(self) -> list[bytes]:
        """Return the totals now, as far as the rate limits allow. Call it before shutting down."""
        self._count_events(self._counter.interrupt())
        self._pending_names = deque(self._counter.rules.names)
        return self._encode_packets()

    def unsent(self, _packet: bytes, /) -> None:
        """Report that a packet was not transmitted. The totals are then sent again soon."""
        retry_uptime_s = self._uptime_s + _RETRY_DELAY_S
        self._next_report_uptime_s = min(self._next_report_uptime_s, retry_uptime_s)

    def _advance_to(self, timestamp_s: float) -> None:
        elapsed_s = 0.0
        if self._last_timestamp_s is not None:
            elapsed_s = max(timestamp_s - self._last_timestamp_s, 0.0)
        self._last_timestamp_s = timestamp_s
        self._uptime_s += elapsed_s
        self._rate_limiter.refill(elapsed_s)
        self._perception.advance_to(timestamp_s)
        if self.blind_reason is not None:
            self._count_events(self._counter.interrupt())

    def _count_events(self, events: list[Event]) -> None:
        for event in events:
            if event.kind and event.direction:
                self._line_counts[event.name][event.kind, event.direction] += 1

    def _encode_packets(self) -> list[bytes]:
        if not self._pending_names and self._uptime_s >= self._next_report_uptime_s:
            self._pending_names.extend(self._counter.rules.names)
        packets = []
        while self._pending_names and (names := self._select_names_that_fit()):
            packet = self._build_packet(names)
            self._rate_limiter.consume_tokens([len(packet)])
            self._next_report_uptime_s = self._uptime_s + self._report_interval_s
            packets.append(packet)
        return self._channel.encrypt_packets(packets)

    def _select_names_that_fit(self) -> list[str]:
        """Dequeue as many pending names as fit in the packet that the rate limits allow now."""
        available_bytes = self._rate_limiter.get_available_bytes()
        names: list[str] = []
        while self._pending_names:
            if len(self._build_packet([*names, self._pending_names[0]])) > available_bytes:
                break
            names.append(self._pending_names.popleft())
        return names

    def _build_packet(self, names: list[str]) -> bytes:
        message = TotalsMessage(
            boot_id=self._boot_id,
            uptime_s=round(self._uptime_s),
            observed_s=round(self._observed_s),
            max_interval_s=self._compute_announced_interval_s(),
            lines={},
            zones={},
            blind_reason=self.blind_reason,
        )
        for name in names:
            if zone := self._counter.zones.get(name):
                zone_state, object_count = zone.state
                message.zones[name] = (zone_state, min(object_count, _MAX_ZONE_COUNT))
            else:
                counts = self._line_counts[name].values()
                message.lines[name] = tuple(count % COUNT_MODULUS for count in counts)
        return write_message(message)

    def _compute_announced_interval_s(self) -> int:
        """Return the report interval, or the time to earn a full packet if that is longer."""
        refill_times_s = [
            limit.cost(self._rate_limiter.mtu) / limit.rate_per_s
            for limit in self._rate_limiter.limits.values()
        ]
        interval_s = max([self._report_interval_s, *refill_times_s])
        return min(math.ceil(interval_s), _MAX_ANNOUNCED_INTERVAL_S)


def _create_rules(lines: Iterable[Line], zones: Iterable[Zone]) -> Rules:
    for name, value in (("lines", lines), ("zones", zones)):
        if not isinstance(value, Iterable):
            raise InputError(f"{name} must be a list, not {value!r}")
    rules = Rules.from_iterables(lines, zones)
    if not rules.names:
        raise InputError("lines and zones are both empty, so there is nothing to count")
    return rules
