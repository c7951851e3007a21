"""A packet's header and records as quantized values. No record depends on another packet."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Literal

from semcam.types import Size
from semcam.wire.dct_patch import Patch
from semcam.wire.shape import Shape

TICKS_PER_S = 100
ID_BITS = 16
SPEED_STEP = 2
"""The quantization step of a span's speed and growth, in cells per second."""
MAX_LEVEL = 11
MAX_LENGTH = 63
MAX_SPEED = 1023
MAX_OMITTED_COUNT = 255
KINDS = ("other", "person", "vehicle")
"""The object classes. A class's index is its code on the wire."""
INTERVALS_S = (1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60, 120, 300, 900, 3600, 21600, 86400)
"""The heartbeat and refresh intervals that a packet can declare."""
TIMEOUT_MULTIPLIER = 2.5
"""A receiver's timeout is this multiple of the declared interval, to tolerate one lost packet."""

BlindReason = Literal[
    "no_frames", "low_frame_rate", "blank", "covered", "frozen", "corrupt", "moved"
]
BLIND_DESCRIPTIONS: dict[BlindReason, str] = {
    "no_frames": "The sensor receives no frames from its camera.",
    "low_frame_rate": "The camera's frames are too far apart to track objects.",
    "blank": "The camera's video is blank.",
    "covered": "The camera's view is covered.",
    "frozen": "The camera's video is frozen.",
    "corrupt": "The camera's video is corrupt.",
    "moved": "The camera's view has changed so much that its privacy zones cannot be located.",
}
BLIND_CODES: tuple[BlindReason | None, ...] = (None, *BLIND_DESCRIPTIONS)
"""A reason's index is its code on the wire, so the order is fixed."""


def round_up_interval(wait_s: float) -> int:
    """Return the shortest of `INTERVALS_S` that is at least `wait_s`, or else the longest.

    >>> round_up_interval(8.5)
    10
    """
    return INTERVALS_S[min(bisect_left(INTERVALS_S, wait_s), len(INTERVALS_S) - 1)]


@dataclass(frozen=True, slots=True)
class StreamParameters:
    """The values that a receiver needs to join a stream."""

    epoch: int
    """The ID of a continuous timeline. A reboot, a backward clock step or a new view changes it."""
    view: int
    """The ID of the background, which may persist across epochs."""
    size: Size
    timestamp_high: int
    """The bits of the packet's timestamp, in ticks, above `Header.timestamp_low`."""
    uses_learned_predictor: bool = True
    """If False, the sensor assumes that the receiver extrapolates at constant velocity."""


@dataclass(frozen=True, slots=True)
class Header:
    """The fields that precede a packet's records."""

    epoch_low: int
    """The low bits of `StreamParameters.epoch`."""
    sequence: int
    timestamp_low: int
    """The low bits of the packet's timestamp, in ticks."""
    heartbeat_s: int
    """The maximum interval until the next packet."""
    parameters: StreamParameters | None = None


@dataclass(frozen=True, slots=True)
class Span:
    """A box along one axis, on a grid that divides the frame into 2**level cells.

    It may extend past one border of the frame, for an object that is leaving.
    """

    level: int
    start: int
    length: int
    speed: int
    """The velocity of the center, in units of `SPEED_STEP`."""
    growth: int
    """The rate of change of `length`, in units of `SPEED_STEP`."""


@dataclass(frozen=True, slots=True)
class Motion:
    """An object's box and its rate of change."""

    id: int
    x: Span
    y: Span
    refresh_s: int
    """The maximum interval until the object's next motion record."""


@dataclass(frozen=True, slots=True)
class ShapeUpdate:
    """An object's class and shape mask."""

    id: int
    kind: str
    shape: Shape
    widening: bool = False
    """Whether a person's feet are moving apart. Other classes do not carry it."""


@dataclass(frozen=True, slots=True)
class Appearance:
    """A DCT thumbnail of an object's box."""

    id: int
    patch: Patch


@dataclass(frozen=True, slots=True)
class Departure:
    """The end of an object's track."""

    id: int


@dataclass(frozen=True, slots=True)
class Block:
    """One block of the background. `semcam.wire.background_layers` maps `index` to a position."""

    index: int
    patch: Patch


@dataclass(frozen=True, slots=True)
class Sleep:
    """An announcement that the sensor sends nothing for `seconds`."""

    seconds: int


@dataclass(frozen=True, slots=True)
class Blind:
    """A report that the sensor cannot see from this time on, or can again if `reason` is None."""

    reason: BlindReason | None


@dataclass(frozen=True, slots=True)
class OmittedCount:
    """The number of visible objects that the sensor omits because of its rate limits."""

    count: int


@dataclass(frozen=True, slots=True)
class TimeDelta:
    """An increment of the timestamp for the packet's remaining records."""

    ticks: int


ObjectRecord = Motion | ShapeUpdate | Appearance | Departure
Record = ObjectRecord | Block | Sleep | Blind | OmittedCount | TimeDelta
