"""Counting rules and events. Coordinates are normalized to the frame's width and height."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from semcam.errors import InputError
from semcam.perception.zone_mask import parse_polygon
from semcam.wire.records import KINDS

DIRECTIONS = ("forward", "backward")
MAX_RULES = 256
MAX_CORNERS = 64
MAX_NAME_BYTES = 127
Points = tuple[tuple[float, float], ...]


def validate_name(name: object, owner: str) -> str:
    """Return `name` without surrounding whitespace. `owner` says what it names, for errors."""
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise InputError(f"the name of {owner} must be one line of text, got {name!r}")
    byte_count = len(name.encode())
    if byte_count > MAX_NAME_BYTES:
        raise InputError(
            f"the name of {owner} has at most {MAX_NAME_BYTES} bytes, got {byte_count}"
        )
    return name.strip()


@dataclass(frozen=True)
class Line:
    """A counting line between two points. If it points down, `forward` is to the right."""

    name: str
    points: Points

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", validate_name(self.name, "a line"))
        try:
            endpoints = np.array(self.points, float).reshape(2, 2)
        except (TypeError, ValueError):
            raise InputError(
                f"line {self.name!r}: points must be x0, y0, x1, y1, got {self.points!r}"
            ) from None
        if not ((endpoints >= 0) & (endpoints <= 1)).all():
            raise InputError(
                f"line {self.name!r}: points must be normalized to [0, 1], not pixels, "
                f"got {endpoints.tolist()}"
            )
        if (endpoints[0] == endpoints[1]).all():
            raise InputError(
                f"line {self.name!r} has no length: both points are {endpoints[0].tolist()}"
            )
        object.__setattr__(self, "points", tuple(map(tuple, endpoints.tolist())))


@dataclass(frozen=True)
class Zone:
    """A polygon or a box that counts people if `people` is set, and otherwise all other kinds."""

    name: str
    points: Points
    people: bool = False
    empty: bool = field(default=False, compare=False)
    """The zone is known to be empty at the start, so it needs no evidence."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", validate_name(self.name, "a zone"))
        if np.size(np.array(self.points, object)) > 2 * MAX_CORNERS:
            raise InputError(f"zone {self.name!r} has over {MAX_CORNERS} corners")
        corners = parse_polygon(self.points, f"zone {self.name}")
        object.__setattr__(self, "points", tuple(map(tuple, corners.tolist())))


@dataclass(frozen=True)
class Rules:
    """The lines and zones of one camera, with unique names."""

    lines: tuple[Line, ...] = ()
    zones: tuple[Zone, ...] = ()

    def __post_init__(self) -> None:
        names = self.names
        if len(names) > MAX_RULES:
            raise InputError(f"a camera has at most {MAX_RULES} lines and zones, got {len(names)}")
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two lines or zones are both named {duplicates[0]!r}")

    @classmethod
    def from_iterables(cls, lines: Iterable[Line], zones: Iterable[Zone]) -> "Rules":
        lines = tuple(lines)
        zones = tuple(zones)
        for line in lines:
            if not isinstance(line, Line):
                raise InputError(f"lines must contain only Line objects, got {line!r}")
        for zone in zones:
            if not isinstance(zone, Zone):
                raise InputError(f"zones must contain only Zone objects, got {zone!r}")
        return cls(lines, zones)

    @property
    def names(self) -> list[str]:
        return [line.name for line in self.lines] + [zone.name for zone in self.zones]


@dataclass(frozen=True)
class Event:
    """A counting or status event. Its field names are CSV columns and JSON keys."""

    time: float
    type: Literal["crossing", "zone", "scene", "status"]
    name: str = ""
    """The name of the line or zone."""
    kind: str | None = None
    direction: str | None = None
    state: str | None = None
    count: int | None = None
    since: float | None = None
    """Crossings that were received as totals happened between this time and `time`."""
    box: tuple[float, ...] | None = None
    """The bounding box of a scene change."""


COUNT_KEYS = tuple((kind, direction) for kind in KINDS for direction in DIRECTIONS)
"""The (kind, direction) pairs that a line counts separately."""
