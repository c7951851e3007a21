"""Counts and events as CSV that a spreadsheet opens safely."""

import csv
import dataclasses
import io
import itertools
import operator
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone

from semcam.counting.rules import Event
from semcam_runtime.counting.repository import Count

_TIME_COLUMNS = {"time", "since", "start", "stop"}
MIN_UNIX_TIME_S = 1e9
"""A smaller time is a video timestamp, and is written in seconds."""
_ROWS_PER_CHUNK = 2000


def generate_csv(
    camera: str, row_type: type[Count | Event], rows: Iterable[Count | Event]
) -> Iterator[str]:
    """Yield the table in chunks, with a header."""
    names = [field.name for field in dataclasses.fields(row_type)]
    get_values = operator.attrgetter(*names)
    camera_cell = _format_cell("camera", camera)
    lines = ([camera_cell, *map(_format_cell, names, get_values(row))] for row in rows)
    chunk: list[list[object]] = [["camera", *names]]
    while chunk:
        text = io.StringIO()
        csv.writer(text).writerows(chunk)
        yield text.getvalue()
        chunk = list(itertools.islice(lines, _ROWS_PER_CHUNK))


def _format_cell(column: str, value: object) -> object:
    if isinstance(value, str):  # a spreadsheet would run it as a formula
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    if column in _TIME_COLUMNS and isinstance(value, int | float):
        if value < MIN_UNIX_TIME_S:
            return round(value, 2)
        return datetime.fromtimestamp(value, timezone.utc).isoformat(timespec="milliseconds")
    return value
