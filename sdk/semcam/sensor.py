"""The camera's end: frames in, packets out. It does no I/O and starts no threads."""

import random
from collections.abc import Iterable, Mapping

import cv2
import msgspec

from semcam.encoder.config import EncoderConfig, EncoderEngines, get_detail_config
from semcam.encoder.encoder import Encoder
from semcam.encoder.policy import Policy, create_policy
from semcam.encoder.scheduler import SLOT_S
from semcam.errors import InputError, PacketError
from semcam.imaging.transforms import get_size, to_bgr
from semcam.inference.loader import EngineLoader, Models, open_bundle
from semcam.link.profiles import LinkProfile
from semcam.link.rate_limiter import RateLimiter
from semcam.perception.pipeline import Perception
from semcam.perception.segmentation.external_mask import validate_mask
from semcam.perception.zone_mask import Zone, parse_polygons
from semcam.sensor_channel import SensorChannel
from semcam.sensor_config import DEFAULT_CONFIG, SensorConfig
from semcam.sensor_state import SensorState
from semcam.types import Array
from semcam.validation import is_number, validate_bytes, validate_option, validate_timestamp
from semcam.wire.record_syntax import SLEEP_BITS
from semcam.wire.records import ID_BITS, BlindReason

_MAX_SLEEP_S = 1 << (SLEEP_BITS - 1)
_MAX_ABS_SNR_DB = 1000
_FRAME_TIMEOUT_MARGIN_S = 0.01
_MAX_CLOCK_JITTER_S = 0.25  # A larger step back in time starts a new epoch.


class Sensor:
    """Turns the frames of one fixed camera into packets.

    Args:
        link: A preset's name or a `LinkProfile`. The next five options override its fields.
        mtu: The maximum packet size, in bytes.
        bitrate: A rate limit, in bits per second.
        packet_rate: A rate limit, in packets per second.
        daily_bytes: A rate limit, in bytes per 24 hours.
        heartbeat: The maximum interval between packets, in seconds.
        detail: How much of each object's appearance is sent: "outline" (none), "normal" or "rich".
        policy: Decides when an object is sent again: "k-sac", "threshold", "periodic" or an object.
        predictor: How an object moves between updates: "learned" or "constant-velocity".
        fidelity: From 0.1 to 10. A higher value spends more bits for smaller errors.
        max_error: From 0.1 to 1. An object is sent again when its distortion exceeds this.
        models: A model bundle's directory. The default is the built-in bundle.
        engine: The inference backend: "auto", "cpu", "cuda", "tensorrt", "torch" or "ray".
        ignore: Zones in which no object is detected.
        privacy: Zones of which no pixel is used.
        sensing_rate: The maximum number of frames to process per second.
        key: 32 bytes with which packets are encrypted and authenticated.
        photos: Whether the receiver may request a real photo.
        state: What `state()` returned before a reboot.
        seed: Fixes the epoch, for tests only: a receiver detects a restart by its new epoch.

    Attributes:
        link: The link profile in force.
        restored: Whether the sensor resumed from `state`. After an unreadable state it starts
            anew, with empty token buckets.

    >>> import numpy as np
    >>> packets = Sensor(mtu=51).push(np.zeros((240, 320, 3), np.uint8), 0.0)
    >>> max(map(len, packets)) <= 51
    True
    """

    def __init__(
        self,
        *,
        link: str | LinkProfile | None = None,
        mtu: int | None = None,
        bitrate: float | None = None,
        packet_rate: float | None = None,
        daily_bytes: float | None = None,
        heartbeat: float | None = None,
        detail: str = DEFAULT_CONFIG.detail,
        policy: str | Policy = DEFAULT_CONFIG.policy,
        predictor: str = DEFAULT_CONFIG.predictor,
        fidelity: float = DEFAULT_CONFIG.fidelity,
        max_error: float = DEFAULT_CONFIG.max_error,
        models: Models = None,
        engine: str = DEFAULT_CONFIG.engine,
        ignore: Iterable[Zone] = (),
        privacy: Iterable[Zone] = (),
        sensing_rate: float | None = None,
        key: bytes | None = None,
        photos: bool = False,
        state: bytes | None = None,
        seed: int | None = None,
    ) -> None:
        config = SensorConfig(
            link=link,
            mtu=mtu,
            bitrate=bitrate,
            packet_rate=packet_rate,
            daily_bytes=daily_bytes,
            heartbeat=heartbeat,
            detail=detail,
            policy=policy,
            predictor=predictor,
            fidelity=fidelity,
            max_error=max_error,
            models=models,
            engine=engine,
            # The zones may be iterators, and a failed restore reads them twice.
            ignore=[polygon.tolist() for polygon in parse_polygons(ignore, "ignore")],
            privacy=[polygon.tolist() for polygon in parse_polygons(privacy, "privacy")],
            sensing_rate=sensing_rate,
        )
        seed = validate_option("seed", seed, int | None)
        self._allows_photos: bool = validate_option("photos", photos, bool)
        self.link = config.resolve_link()
        self._channel = SensorChannel(self.link, key)
        self._now_s: float | None = None
        loader = open_bundle(config.models, config.engine)
        self._create_stages(config, loader, seed)
        self.restored = False
        if state is not None:
            self.restored = self._restore_state(validate_bytes(state, "state"))
            if not self.restored:
                self._create_stages(config, loader, seed)  # Discard what was partly restored.
                # The earlier usage is unknown, so full buckets could exceed the rate limits.
                self.rate_limiter.drain_tokens()

    @classmethod
    def from_config(
        cls,
        config: SensorConfig,
        *,
        key: bytes | None = None,
        photos: bool = False,
        state: bytes | None = None,
        seed: int | None = None,
    ) -> "Sensor":
        """Return a sensor whose other keywords are the fields of `config`."""
        return cls(**msgspec.structs.asdict(config), key=key, photos=photos, state=state, seed=seed)

    @property
    def blind_reason(self) -> BlindReason | None:
        """Why the sensor cannot see, or None if it can."""
        return self._perception.blind_reason

    @property
    def rate_limiter(self) -> RateLimiter:
        """The token buckets that enforce the link's rate limits."""
        return self._encoder.rate_limiter

    def push(
        self,
        frame: Array,
        timestamp: float,
        mask: Array | None = None,
        kinds: Mapping[int, str] | None = None,
    ) -> list[bytes]:
        """Process a frame, and return the packets to send.

        Args:
            frame: A uint8 image: BGR, BGRA or grayscale.
            timestamp: The capture time, in seconds.
            mask: Replaces the built-in segmentation: bool, or integer instance ids with 0 for none.
            kinds: The class of each instance id in `mask`: "person", "vehicle" or "other".
        """
        frame = to_bgr(frame)
        timestamp = validate_timestamp(timestamp)
        validate_mask(mask, kinds, get_size(frame))

        timeout_packets = self._advance_to(timestamp)
        assert self._now_s is not None
        observation = self._perception.process(frame, self._now_s, mask, kinds)
        if observation is not None:
            self._encoder.observe(observation)
        if self._encoder.is_photo_requested:
            self._encoder.submit_photo(self._perception.capture_photo(frame))
        return self._channel.encrypt_packets(timeout_packets + self._encode_packets())

    def tick(self, timestamp: float, *, corrupt: bool = False) -> list[bytes]:
        """Return the packets that are due at a time when there is no new frame.

        Args:
            corrupt: True if a frame arrived and was dropped, because its decoder reported errors.
        """
        timestamp = validate_timestamp(timestamp)
        if corrupt:
            self._perception.record_corrupt_frame()
        timeout_packets = self._advance_to(timestamp)
        return self._channel.encrypt_packets(timeout_packets + self._encode_packets())

    def sleep(self, seconds: float) -> list[bytes]:
        """Return the packets that announce a sleep of `seconds` from the last timestamp.

        If the rate limits allow no packet now, a later `tick` returns them.
        """
        if not (is_number(seconds) and 0 < seconds < _MAX_SLEEP_S):
            raise InputError(f"a sleep must be above 0 and at most a year, not {seconds!r} s")
        if self._now_s is None:
            return []
        self._encoder.schedule_sleep(float(seconds))
        self._perception.record_sleep(float(seconds))
        return self._channel.encrypt_packets(self._encode_packets())

    def state(self) -> bytes:
        """Return the background, tracks and token buckets, for `Sensor(state=)` after a reboot."""
        state = SensorState(
            timestamp_s=self._now_s,
            perception=self._perception.save_state(),
            encoder=self._encoder.save_state(),
        )
        return state.to_bytes()

    def unsent(self, packet: bytes) -> None:
        """Report that `packet` was not transmitted. Content that still holds is sent again."""
        packet = validate_bytes(packet, "a packet")
        self._encoder.roll_back_packet(self._channel.decrypt_own_packet(packet))

    def feed(self, downlink: bytes) -> None:
        """Accept a receiver's request, or raise `PacketError`. Later calls return the response."""
        request = self._channel.read_request(validate_bytes(downlink, "a request", PacketError))
        if request.subject == "blocks":
            self._encoder.request_background(request)
        elif self._allows_photos:
            self._encoder.request_photo(request)
        else:
            raise PacketError("a photo was requested, and this sensor does not allow photos")

    def report_link(self, snr_db: float) -> None:
        """Report the link's SNR or gain, so that K-SAC can defer updates during a fade."""
        if not (is_number(snr_db) and abs(snr_db) <= _MAX_ABS_SNR_DB):
            raise InputError(f"snr_db must be a number of decibels, not {snr_db!r}")
        self._encoder.report_snr(float(snr_db))

    def _create_stages(self, config: SensorConfig, loader: EngineLoader, seed: int | None) -> None:
        detail = get_detail_config(config.detail)
        encoder_config = EncoderConfig(
            link=self._channel.plaintext_link,
            policy=create_policy(config.policy, loader),
            engines=EncoderEngines.load(loader, config.predictor),
            fidelity=config.fidelity,
            max_error=config.max_error,
            detail=detail,
        )
        self._encoder = Encoder(encoder_config, random.Random(seed))
        self._perception = Perception(
            loader.load_engine("segmenter"),
            ignore=config.ignore,
            privacy=config.privacy,
            warm_up=not detail.appearance_levels,
            sensing_rate=config.sensing_rate,
            id_modulus=1 << ID_BITS,
        )

    def _restore_state(self, content: bytes) -> bool:
        """Return whether `content` was restored. After False, part of it may have been."""
        state = SensorState.from_bytes(content)
        if state is None:
            return False
        try:
            view = self._perception.restore_state(state.perception, state.timestamp_s)
            self._encoder.restore_state(state.encoder, view)
        except (ValueError, LookupError, ArithmeticError, cv2.error):
            return False  # The fields have valid types and invalid content.
        self._now_s = state.timestamp_s
        return True

    def _advance_to(self, timestamp_s: float) -> list[bytes]:
        """Advance the clock. If the frame timeout expired meanwhile, return that time's packets.

        Without them, a receiver would count a gap that is shorter than the heartbeat as observed.
        """
        packets = []
        if self._now_s is not None and self.blind_reason is None:
            remaining_s = self._perception.frame_timeout_remaining_s
            expiry_s = self._now_s + remaining_s + _FRAME_TIMEOUT_MARGIN_S
            if expiry_s < timestamp_s - SLOT_S:
                self._set_clock(expiry_s)
                packets = self._encode_packets()
        self._set_clock(timestamp_s)
        if packets:
            self._encoder.charge_delayed_packets(packets)
        return packets

    def _set_clock(self, timestamp_s: float) -> None:
        elapsed_s = 0.0 if self._now_s is None else max(timestamp_s - self._now_s, 0.0)
        self._encoder.advance(elapsed_s)
        if self._now_s is None or timestamp_s < self._now_s - _MAX_CLOCK_JITTER_S:
            self._encoder.start_epoch()
            self._now_s = timestamp_s
        self._now_s = max(self._now_s, timestamp_s)
        self._perception.advance_to(self._now_s)

    def _encode_packets(self) -> list[bytes]:
        assert self._now_s is not None
        self._encoder.set_blind_reason(self.blind_reason)
        return self._encoder.encode(self._now_s)
