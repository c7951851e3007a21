"""HTTP: health, and metrics for Prometheus."""

import asyncio
import time
from collections.abc import Iterator
from typing import get_args

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from semcam.stream.timeline import Status
from semcam_runtime.server.api.dependencies import IngestDependency
from semcam_runtime.server.api.media import ViewerManager, ViewerManagerDependency
from semcam_runtime.server.ingest.snapshot import ServerSnapshot

router = APIRouter(tags=["monitoring"])

_STATUSES = ("waiting", *get_args(Status))
_COUNTER_DESCRIPTIONS = {
    "packets": "Packets accepted.",
    "bytes": "Bytes of those packets, as received.",
    "replayed": "Packets dropped as duplicates.",
    "unreadable": "Packets of this camera that could not be decoded.",
    "unrecorded": "Packets not recorded because the disk and the memory buffer were full.",
}


@router.get("/healthz")
async def check_health(ingest: IngestDependency) -> JSONResponse:
    """Report only whether the server itself is healthy. It needs no token."""
    is_ok = ingest.is_healthy
    return JSONResponse({"ok": is_ok}, 200 if is_ok else 503)


@router.get("/api/health")
async def get_health(ingest: IngestDependency) -> dict[str, bool | dict[str, str]]:
    """List the server's `problems`, which decide `ok`, and by ID those of its `cameras`."""
    snapshot = await ingest.get_server_snapshot()
    return {
        "ok": not snapshot.problems,
        "problems": dict(snapshot.problems),
        "cameras": {camera.id: camera.problem for camera in snapshot.cameras if camera.problem},
    }


@router.get("/metrics", response_class=Response)
async def get_metrics(ingest: IngestDependency, viewers: ViewerManagerDependency) -> Response:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_SnapshotCollector(await ingest.get_server_snapshot(), viewers))
    content = await asyncio.to_thread(generate_latest, registry)
    return Response(content, media_type=CONTENT_TYPE_LATEST)


class _SnapshotCollector(Collector):
    def __init__(self, snapshot: ServerSnapshot, viewers: ViewerManager) -> None:
        self._snapshot = snapshot
        self._frame_count = viewers.renderer.frame_count
        self._stream_count = viewers.stream_count

    def collect(self) -> Iterator[Metric]:
        snapshot = self._snapshot
        yield CounterMetricFamily(
            "semcam_forged", "Packets that no key decrypts.", snapshot.forged_count
        )
        yield CounterMetricFamily("semcam_pictures", "Live frames rendered.", self._frame_count)
        yield GaugeMetricFamily("semcam_viewers", "Open streams.", self._stream_count)
        yield GaugeMetricFamily(
            "semcam_problems", "Problems of the server itself.", len(snapshot.problems)
        )
        for name, description in _COUNTER_DESCRIPTIONS.items():
            counter = CounterMetricFamily(f"semcam_{name}", description, labels=["camera"])
            for camera in snapshot.cameras:
                counter.add_metric([camera.id], camera.counters[name])
            yield counter
        yield from self._collect_camera_gauges()

    def _collect_camera_gauges(self) -> Iterator[Metric]:
        status = GaugeMetricFamily(
            "semcam_status", "1 for the current status, else 0.", labels=["camera", "status"]
        )
        problem = GaugeMetricFamily(
            "semcam_camera_problem",
            "1 if it is blind or has another problem.",
            labels=["camera"],
        )
        silence = GaugeMetricFamily(
            "semcam_silence_seconds", "Time since its last packet.", labels=["camera"]
        )
        for camera in self._snapshot.cameras:
            for name in _STATUSES:
                status.add_metric([camera.id, name], int(camera.status == name))
            problem.add_metric([camera.id], int(camera.problem is not None))
            if camera.last_packet_s is not None:
                silence.add_metric([camera.id], max(time.time() - camera.last_packet_s, 0))
        yield from (status, problem, silence)
