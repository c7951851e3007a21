"""HTTP: counts, events and traffic. Each request reads through a connection of its own."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Depends, Query
from fastapi.responses import StreamingResponse

from semcam.counting.rules import Event
from semcam.errors import InputError
from semcam_runtime.counting.csv_export import generate_csv
from semcam_runtime.counting.repository import Count, EventRepository
from semcam_runtime.server.api.dependencies import CameraDependency, IngestDependency, parse_time
from semcam_runtime.server.ingest.client import IngestClient
from semcam_runtime.server.ingest.snapshot import CameraHandle
from semcam_runtime.server.ingest.traffic_stats import get_local_midnight

router = APIRouter(prefix="/api/cameras/{camera}", tags=["counts"])

MAX_JSON_ROWS = 100_000


class Period(NamedTuple):
    start: float
    stop: float


async def _parse_period(
    start: Annotated[str | None, Query(description="Unix or ISO 8601. Default: midnight.")] = None,
    stop: Annotated[str | None, Query(description="Default: now.")] = None,
) -> Period:
    stop_s = time.time() if stop is None else parse_time(stop)
    start_s = get_local_midnight(max(stop_s - 0.001, 86400)) if start is None else parse_time(start)
    if start_s >= stop_s:
        raise InputError(f"start must be before stop, got {start_s} and {stop_s}")
    return Period(start_s, stop_s)


PeriodDependency = Annotated[Period, Depends(_parse_period)]
IntervalQuery = Annotated[
    float | None, Query(ge=1, le=1e9, description="Seconds per row. Default: the whole period.")
]


@contextlib.contextmanager
def _open_repository(ingest: IngestClient, camera: CameraHandle) -> Iterator[EventRepository]:
    with ingest.open_reader() as reader:
        yield EventRepository(reader.connection, camera.config.id)


@router.get("/counts")
def get_counts(
    ingest: IngestDependency,
    handle: CameraDependency,
    period: PeriodDependency,
    every: IntervalQuery = None,
) -> list[Count]:
    """List counts with their observed fraction of the time. An unobserved count is null."""
    with _open_repository(ingest, handle) as repository:
        rows = list(
            islice(repository.query_counts(*period, every, local_days=True), MAX_JSON_ROWS + 1)
        )
    if len(rows) > MAX_JSON_ROWS:
        raise InputError(f"the result has over {MAX_JSON_ROWS:,} rows: request counts.csv")
    return rows


@router.get("/events")
def list_events(
    ingest: IngestDependency,
    handle: CameraDependency,
    period: PeriodDependency,
    limit: Annotated[int, Query(ge=1, le=MAX_JSON_ROWS)] = 100,
) -> list[Event]:
    """List events, the newest first."""
    with _open_repository(ingest, handle) as repository:
        return list(repository.query_events(*period, limit))


@router.get("/counts.csv", response_class=StreamingResponse)
def export_counts(
    ingest: IngestDependency,
    handle: CameraDependency,
    period: PeriodDependency,
    every: IntervalQuery = 900,
) -> StreamingResponse:
    return _stream_csv(
        ingest,
        handle,
        Count,
        lambda repository: repository.query_counts(*period, every, local_days=True),
    )


@router.get("/events.csv", response_class=StreamingResponse)
def export_events(
    ingest: IngestDependency, handle: CameraDependency, period: PeriodDependency
) -> StreamingResponse:
    return _stream_csv(ingest, handle, Event, lambda repository: repository.query_events(*period))


@router.get("/traffic")
def get_traffic(
    ingest: IngestDependency, handle: CameraDependency, period: PeriodDependency
) -> dict[int, int]:
    """Return the bytes received in each five-minute bucket, by its start time."""
    with ingest.open_reader() as reader:
        buckets = reader.get_traffic(handle.config.id, period.start)
    return {start: size for start, size in buckets.items() if start < period.stop}


def _stream_csv(
    ingest: IngestClient,
    camera: CameraHandle,
    row_type: type[Count | Event],
    query_rows: Callable[[EventRepository], Iterable[Count | Event]],
) -> StreamingResponse:
    def generate_chunks() -> Iterator[str]:
        with _open_repository(ingest, camera) as repository:
            yield from generate_csv(camera.config.name, row_type, query_rows(repository))

    chunks = generate_chunks()
    name = f"{camera.config.id}-{row_type.__name__.lower()}s.csv"
    # An invalid query raises here, before the response has started.
    first_chunk = "\ufeff" + next(chunks)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(chain([first_chunk], chunks), headers=headers, media_type="text/csv")
