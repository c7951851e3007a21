"""The perception state that survives a reboot. Color images are JPEG, and masks are PNG.

The serialized field names, and the field order of `SavedTrack`, are a released format.
"""

import cv2
import msgspec
import numpy as np

from semcam.imaging.boxes import Box
from semcam.types import Array, Size

_JPEG_PARAMETERS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 92),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


def encode_image(image: Array) -> bytes:
    if image.ndim == 2:
        return cv2.imencode(".png", image)[1].tobytes()
    return cv2.imencode(".jpg", image, _JPEG_PARAMETERS)[1].tobytes()


def decode_image(content: bytes) -> Array:
    image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise ValueError(f"content ({len(content)} bytes) is not a JPEG or PNG image")
    return image


class SavedTrack(msgspec.Struct, array_like=True):
    id: int
    kind: str
    mask: bytes
    top_left: tuple[int, int]
    grid: Size
    first_box: Box
    seen_s: float
    stationary_s: float


class SavedView(msgspec.Struct):
    frame_size: Size
    zones_digest: bytes = msgspec.field(name="zones")
    """Images that were saved under other zones may show what is now private."""
    background: bytes
    latest_sample: bytes = msgspec.field(name="latest")
    running_average: bytes | None = msgspec.field(name="reference")
    """None if the masks were external."""
    mismatch_duration_s: float = msgspec.field(name="doubt_s")
    tracks: list[SavedTrack]
    warm_up_samples: int = msgspec.field(name="wary")


class SavedRegistration(msgspec.Struct):
    """The position of the privacy zones in the scene. Transforms are 3x3, in row-major order."""

    privacy_digest: bytes
    transform: list[float]
    keyframes: list[tuple[bytes, list[float]]]


class SavedPerception(msgspec.Struct):
    last_id: int
    view: SavedView | None
    registration: SavedRegistration | None = None
