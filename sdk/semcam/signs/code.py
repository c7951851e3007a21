"""The bit layout of a sign code: class label, confidence, then image latents from coarse to fine.

The code is progressive: any prefix of at least `MIN_BYTES` is a valid code, so it can be truncated
to the space left in a packet.
"""

from dataclasses import dataclass

import numpy as np

from semcam.errors import InputError, PacketError
from semcam.types import Array
from semcam.validation import is_number

IMAGE_SIZE = 34
"""The side, in pixels, of the sign models' input and output images."""
MIN_BYTES = 8
MAX_BYTES = 128
MAX_CLASSES = 1024
LATENT_COUNT = 256
"""The number of values that describe an image. The first two are its brightness and contrast."""
CONFIDENCE_LEVELS = (0.03, 0.3, 0.62, 0.82, 0.93, 0.98, 0.996, 0.9995)
MIN_KNOWN_CONFIDENCE = 0.5
"""A sign with a lower confidence is unknown. It is a threshold between two confidence levels."""
_CONFIDENCE_THRESHOLDS = (0.12, MIN_KNOWN_CONFIDENCE, 0.73, 0.89, 0.96, 0.99, 0.999)
_CONFIDENCE_BITS = 3


def _compute_bit_order() -> Array:
    """Return the indices of the 8-bit latents' bits, in transmission order.

    This is reverse water-filling in integers, for standard deviations that fall as 1 / rank.
    """
    ranks = np.maximum(np.arange(LATENT_COUNT), 2) + 10
    ranks[:2] = 8
    return np.argsort(np.outer(ranks, 1 << np.arange(8)).ravel(), kind="stable")


_BIT_ORDER = _compute_bit_order()
_BIT_POSITIONS = np.argsort(_BIT_ORDER).reshape(LATENT_COUNT, 8)


def get_bit_depths(image_bit_count: Array | int) -> Array:
    """Return how many bits of each latent are among the first `image_bit_count` transmitted.

    >>> get_bit_depths(79)[[0, 1, 2, 20, 60]].tolist()
    [3, 3, 3, 2, 0]
    """
    return np.asarray((np.asarray(image_bit_count)[..., None, None] > _BIT_POSITIONS).sum(-1))


def check_code_size(size: int) -> int:
    """Return `size` as an int, or raise `InputError` if no code has that many bytes."""
    if not (is_number(size) and size in range(MIN_BYTES, MAX_BYTES + 1)):
        raise InputError(
            f"size must be an integer from {MIN_BYTES} to {MAX_BYTES} bytes, got {size!r}"
        )
    return int(size)


@dataclass(frozen=True, eq=False)
class SignCode:
    """The fields of a sign code."""

    label: int
    confidence: float
    latents: Array
    """`LATENT_COUNT` values in [-1, 1]."""


@dataclass(frozen=True)
class CodeLayout:
    """Packs and unpacks the codes of a model with `class_count` classes.

    >>> layout = CodeLayout(43)
    >>> code = layout.unpack(layout.pack(SignCode(14, 0.97, np.full(LATENT_COUNT, 0.6)), 11))
    >>> code.label, code.confidence, code.latents[[0, 20, 60]].tolist()
    (14, 0.98, [0.625, 0.75, 0.0])
    """

    class_count: int

    @property
    def header_bit_count(self) -> int:
        return (self.class_count - 1).bit_length() + _CONFIDENCE_BITS

    def pack(self, code: SignCode, size: int) -> bytes:
        """Return the first `size` bytes of the serialized `code`."""
        level = sum(code.confidence >= threshold for threshold in _CONFIDENCE_THRESHOLDS)
        header = (code.label << _CONFIDENCE_BITS) | level
        header_bits = (header >> np.arange(self.header_bit_count)[::-1]) & 1
        quantized = ((code.latents + 1) * 128).clip(0, 255).astype(np.uint8)
        image_bits = np.unpackbits(quantized)[_BIT_ORDER[: 8 * size - self.header_bit_count]]
        return np.packbits(np.concatenate([header_bits, image_bits])).tobytes()

    def unpack(self, content: bytes) -> SignCode:
        """Parse a code. Each latent is the midpoint of the interval that its bits specify."""
        if not MIN_BYTES <= len(content) <= MAX_BYTES:
            raise PacketError(
                f"a sign code must have {MIN_BYTES} to {MAX_BYTES} bytes, got {len(content)}"
            )
        header = int.from_bytes(content[:2], "big") >> (16 - self.header_bit_count)
        label, level = divmod(header, 1 << _CONFIDENCE_BITS)
        if label >= self.class_count:
            raise PacketError(
                f"the code has label {label}, but the model has {self.class_count} classes"
            )
        image_bits = np.unpackbits(np.frombuffer(content, np.uint8))[self.header_bit_count :]
        latent_bits = np.zeros(8 * LATENT_COUNT, np.uint8)
        latent_bits[_BIT_ORDER[: len(image_bits)]] = image_bits
        latents = np.packbits(latent_bits) / 128 - 1 + 0.5 ** get_bit_depths(len(image_bits))
        return SignCode(label, CONFIDENCE_LEVELS[level], latents.astype(np.float32))
