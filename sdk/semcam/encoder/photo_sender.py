"""Sends a requested JPEG photo in parts, beside the stream and within the link's rate limits."""

import secrets
from collections import deque
from dataclasses import dataclass

import cv2

from semcam.imaging.transforms import get_size, resize
from semcam.link.rate_limiter import RateLimiter
from semcam.link.token_bucket import TokenBucket
from semcam.types import Array
from semcam.wire.messages import MAX_PHOTO_BYTES, PART_OVERHEAD, PhotoPart, Request, write_message

_PHOTO_ID_BITS = 16


@dataclass(frozen=True)
class PhotoConfig:
    link_fraction: float = 0.5
    """The fraction of the link's sustainable rate that a photo may use."""
    max_bytes_per_s: float = 4000
    target_duration_s: float = 30
    """A photo is downscaled until the link carries it in this time, or to `min_budget_bytes`."""
    min_budget_bytes: int = 2500
    max_side_pixels: int = 960
    downscale_factor: float = 0.8
    jpeg_quality: int = 65


class PhotoSender:
    """Sends one photo at a time, and retransmits the byte ranges that the receiver requests."""

    def __init__(self, rate_limiter: RateLimiter, config: PhotoConfig) -> None:
        self._config = config
        self._rate_limiter = rate_limiter
        self._byte_bucket = TokenBucket(rate_per_s=0, capacity=2 * rate_limiter.mtu)
        self._is_requested = False
        self._photo_id = secrets.randbits(_PHOTO_ID_BITS)
        self._jpeg = b""
        self._pending_ranges: deque[tuple[int, int]] = deque()

    @property
    def is_requested(self) -> bool:
        """Whether a request is waiting for `submit_image`."""
        return self._is_requested

    def handle_request(self, request: Request) -> None:
        """Queue the requested ranges, or ask for a new image. It is ignored during a transfer."""
        if self._pending_ranges:
            return
        if not request.ranges or request.target_id != self._photo_id:
            self._is_requested = True
            return
        for start, requested_stop in request.ranges:
            stop = min(requested_stop, len(self._jpeg))
            if start < stop:
                self._pending_ranges.append((start, stop))

    def submit_image(self, image: Array) -> None:
        """Compress `image` and queue it as the next photo."""
        self._jpeg = self._encode_jpeg(image)
        self._photo_id = (self._photo_id + 1) % (1 << _PHOTO_ID_BITS)
        self._is_requested = False
        self._pending_ranges.append((0, len(self._jpeg)))

    def advance(self, elapsed_s: float) -> None:
        if self._pending_ranges:
            self._byte_bucket.rate_per_s = self._compute_bytes_per_s()
            self._byte_bucket.refill(elapsed_s)

    def encode_parts(self) -> list[bytes]:
        """Return the parts that the rate limits allow now, and consume their tokens."""
        packets = []
        while self._pending_ranges and self._byte_bucket.tokens > 0:
            available_bytes = self._rate_limiter.get_available_bytes()
            if available_bytes < self._rate_limiter.min_efficient_bytes:
                break
            start, range_stop = self._pending_ranges.popleft()
            stop = min(start + available_bytes - PART_OVERHEAD, range_stop)
            if stop < range_stop:
                self._pending_ranges.appendleft((stop, range_stop))
            part = PhotoPart(self._photo_id, len(self._jpeg), start, self._jpeg[start:stop])
            packet = write_message(part)
            self._rate_limiter.consume_tokens([len(packet)])
            self._byte_bucket.consume(len(packet))
            packets.append(packet)
        return packets

    def _encode_jpeg(self, image: Array) -> bytes:
        config = self._config
        target_bytes = self._compute_bytes_per_s() * config.target_duration_s
        max_bytes = min(max(target_bytes, config.min_budget_bytes), MAX_PHOTO_BYTES)
        options = [cv2.IMWRITE_JPEG_QUALITY, config.jpeg_quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
        width, height = get_size(image)
        scale = min(config.max_side_pixels / max(width, height), 1)
        while True:
            size = (max(round(width * scale), 1), max(round(height * scale), 1))
            jpeg = cv2.imencode(".jpg", resize(image, size), options)[1].tobytes()
            if len(jpeg) <= max_bytes:
                return jpeg
            scale *= config.downscale_factor

    def _compute_bytes_per_s(self) -> float:
        bytes_per_s = self._rate_limiter.sustainable_bytes_per_s * self._config.link_fraction
        return min(bytes_per_s, self._config.max_bytes_per_s)
