"""Stores sign reports, merges those of the same sign, and finds the signs ahead of a vehicle."""

import math
import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, NamedTuple

import cv2
import numpy as np

from semcam.errors import InputError
from semcam.signs.report import Report, check_geolocation
from semcam.types import Array
from semcam.validation import is_number
from semcam_runtime.database import open_database
from semcam_runtime.signs.decoder import Sign, SignDecoder

_EARTH_RADIUS_M = 6_371_000
_MERGE_RADIUS_M = 30
_MAX_HEADING_DIFFERENCE_DEG = 45
_AHEAD_HALF_ANGLE_DEG = 30
_AHEAD_HALF_WIDTH_M = 15
_MAX_DISTANCE_M = 100_000
_APPLICATION_ID = 0x73636D53
# `x`, `y` and `z` sum the reports' Earth-centered positions; `east` and `north` sum their headings.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS reports (content BLOB PRIMARY KEY, sign INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS signs (
    id INTEGER PRIMARY KEY, label INTEGER, name TEXT, confidence REAL, png BLOB,
    reports INTEGER, first_seen REAL, last_seen REAL,
    x REAL, y REAL, z REAL, east REAL, north REAL
);
CREATE VIRTUAL TABLE IF NOT EXISTS places USING rtree(id, x0, x1, y0, y1, z0, z1);
"""
_UPSERT_SIGN = """
INSERT INTO signs VALUES (?, ?, ?, ?, ?, 1, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (id) DO UPDATE SET
    png = iif(excluded.confidence >= confidence, excluded.png, png),
    confidence = max(confidence, excluded.confidence), reports = reports + 1,
    first_seen = min(first_seen, excluded.first_seen),
    last_seen = max(last_seen, excluded.last_seen),
    x = x + excluded.x, y = y + excluded.y, z = z + excluded.z,
    east = east + excluded.east, north = north + excluded.north
RETURNING id, x / reports, y / reports, z / reports
"""


@dataclass(frozen=True, eq=False)
class PlacedSign:
    """A sign in the map. Its position and heading are the means over its reports."""

    id: int
    label: int
    name: str
    confidence: float
    """The highest confidence among its reports. That report also supplied the image."""
    reports: int
    """The number of its reports."""
    first_seen: float
    last_seen: float
    latitude: float
    longitude: float
    heading: float
    png: bytes = field(repr=False)

    @property
    def image(self) -> Array:
        return np.asarray(cv2.imdecode(np.frombuffer(self.png, np.uint8), cv2.IMREAD_COLOR))


class _NearbySign(NamedTuple):
    sign: PlacedSign
    offset_m: complex
    """The position relative to the query's: east is real, and north is imaginary."""


class SignMap:
    """A database of signs, built from reports. Threads and processes may share it.

    Args:
        path: The SQLite file, which is created if necessary. The default is an in-memory map.
        models: The directory of the encoder's bundle. The default is the bundle in the package.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        models: str | os.PathLike[str] | None = None,
    ) -> None:
        self._decoder = SignDecoder(models=models)
        self._database = open_database(path, "sign map", _APPLICATION_ID, _SCHEMA)
        self._lock = threading.RLock()

    def add(self, report: bytes) -> PlacedSign | None:
        """Add `report` and return its sign, or None if the sign is unknown.

        A duplicate report counts once.

        Raises:
            PacketError: If the report is damaged or from another model.
        """
        sign = self._decoder.decode_report(report)
        assert sign.report is not None
        content = bytes(report)
        with self._lock, self._database as database:
            database.execute("BEGIN IMMEDIATE")  # another process may be adding the same sign
            query = "SELECT sign FROM reports WHERE content = ?"
            duplicate = database.execute(query, [content]).fetchone()
            if duplicate is None:
                sign_id = self._merge_report(sign, sign.report) if sign.known else None
                database.execute("INSERT INTO reports VALUES (?, ?)", [content, sign_id])
            else:
                sign_id = duplicate[0]
        return next(iter(self._select_signs("WHERE id = ?", sign_id)), None)

    def ahead(
        self, latitude: float, longitude: float, heading: float, distance_m: float = 300
    ) -> list[PlacedSign]:
        """Return the signs facing a vehicle within `distance_m` ahead of it, nearest first."""
        check_geolocation(latitude, longitude, heading)
        if not (is_number(distance_m) and 0 < distance_m <= _MAX_DISTANCE_M):
            raise InputError(
                f"distance_m must be above 0 and at most {_MAX_DISTANCE_M:,}, got {distance_m!r}"
            )
        nearby_signs = self._find_nearby(latitude, longitude, heading, distance_m)
        return [nearby.sign for nearby in nearby_signs if _is_ahead(nearby.offset_m, heading)]

    def signs(self) -> list[PlacedSign]:
        """Return all signs, in the order in which they were added."""
        return self._select_signs("ORDER BY id")

    def geojson(self, signs: Iterable[PlacedSign] | None = None) -> dict[str, Any]:
        """Return `signs`, by default all, as a FeatureCollection of RFC 7946."""
        if signs is None:
            signs = self.signs()
        return {"type": "FeatureCollection", "features": [_to_feature(sign) for sign in signs]}

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> "SignMap":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _merge_report(self, sign: Sign, report: Report) -> int:
        """Update the nearest sign of the same class, or insert a new one, and return its ID."""
        nearby_signs = self._find_nearby(
            report.latitude, report.longitude, report.heading, _MERGE_RADIUS_M
        )
        matching_ids = (other.id for other, _ in nearby_signs if other.name == sign.name)
        direction = _to_direction(report.heading)
        row = [
            next(matching_ids, None),
            sign.label,
            sign.name,
            sign.confidence,
            cv2.imencode(".png", sign.image)[1].tobytes(),
            report.timestamp,
            report.timestamp,
            *_to_cartesian(report.latitude, report.longitude).tolist(),
            direction.real,
            direction.imag,
        ]
        sign_id, x, y, z = self._database.execute(_UPSERT_SIGN, row).fetchone()
        self._database.execute(
            "REPLACE INTO places VALUES (?, ?, ?, ?, ?, ?, ?)", [sign_id, x, x, y, y, z, z]
        )
        return int(sign_id)

    def _find_nearby(
        self, latitude: float, longitude: float, heading: float, radius_m: float
    ) -> list[_NearbySign]:
        """Return the signs within `radius_m` whose heading is close to `heading`, nearest first."""
        origin = _to_cartesian(latitude, longitude)
        candidates = self._select_signs(
            "WHERE id IN (SELECT id FROM places"
            " WHERE x1 >= ? AND y1 >= ? AND z1 >= ? AND x0 <= ? AND y0 <= ? AND z0 <= ?)",
            *(origin - radius_m).tolist(),
            *(origin + radius_m).tolist(),
        )
        east_axis = _to_cartesian(0, longitude + 90) / _EARTH_RADIUS_M
        north_axis = _to_cartesian(latitude + 90, longitude) / _EARTH_RADIUS_M
        nearby_signs = []
        for sign in candidates:
            displacement = _to_cartesian(sign.latitude, sign.longitude) - origin
            offset_m = complex(displacement @ east_axis, displacement @ north_axis)
            heading_difference = abs((sign.heading - heading + 180) % 360 - 180)
            if abs(offset_m) <= radius_m and heading_difference <= _MAX_HEADING_DIFFERENCE_DEG:
                nearby_signs.append(_NearbySign(sign, offset_m))
        return sorted(nearby_signs, key=lambda nearby: abs(nearby.offset_m))

    def _select_signs(self, clause: str, *parameters: Any) -> list[PlacedSign]:
        query = (
            "SELECT id, label, name, confidence, png, reports, first_seen, last_seen,"
            f" x, y, z, east, north FROM signs {clause}"
        )
        with self._lock:
            rows = self._database.execute(query, parameters).fetchall()
        return [_parse_row(row) for row in rows]


def _parse_row(row: Sequence[Any]) -> PlacedSign:
    sign_id, label, name, confidence, png, report_count, first_seen, last_seen = row[:8]
    x, y, z, east, north = row[8:]
    return PlacedSign(
        id=sign_id,
        label=label,
        name=name,
        confidence=confidence,
        reports=report_count,
        first_seen=first_seen,
        last_seen=last_seen,
        latitude=round(math.degrees(math.atan2(z, math.hypot(x, y))), 7),
        longitude=round(math.degrees(math.atan2(y, x)), 7),
        heading=round(math.degrees(math.atan2(east, north)), 1) % 360,
        png=png,
    )


def _to_cartesian(latitude: float, longitude: float) -> Array:
    """Return Earth-centered coordinates in meters, which are continuous at the date line."""
    latitude_rad = math.radians(latitude)
    longitude_rad = math.radians(longitude)
    x = math.cos(latitude_rad) * math.cos(longitude_rad)
    y = math.cos(latitude_rad) * math.sin(longitude_rad)
    z = math.sin(latitude_rad)
    return np.asarray(_EARTH_RADIUS_M * np.array([x, y, z]))


def _to_direction(heading: float) -> complex:
    """Return the unit vector of `heading`: east is real, and north is imaginary."""
    return complex(math.sin(math.radians(heading)), math.cos(math.radians(heading)))


def _is_ahead(offset_m: complex, heading: float) -> bool:
    rotated = offset_m / _to_direction(heading)
    forward_m = rotated.real
    max_lateral_m = _AHEAD_HALF_WIDTH_M + forward_m * math.tan(math.radians(_AHEAD_HALF_ANGLE_DEG))
    return forward_m > 0 and abs(rotated.imag) <= max_lateral_m


def _to_feature(sign: PlacedSign) -> dict[str, Any]:
    return {
        "type": "Feature",
        "id": sign.id,
        "geometry": {"type": "Point", "coordinates": [sign.longitude, sign.latitude]},
        "properties": {
            "label": sign.label,
            "name": sign.name,
            "confidence": sign.confidence,
            "reports": sign.reports,
            "heading": sign.heading,
            "first_seen": datetime.fromtimestamp(sign.first_seen, timezone.utc).isoformat(),
            "last_seen": datetime.fromtimestamp(sign.last_seen, timezone.utc).isoformat(),
        },
    }
