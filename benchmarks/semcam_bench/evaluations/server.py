"""A load test of one server with many cameras and a few viewers.

Each camera sends the packets of the same looped video over UDP. This process simulates all the
cameras and viewers, and shares the machine with the server.
"""

import contextlib
import heapq
import json
import math
import socket
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from semcam import Line, Sensor
from semcam.counting.rules import Rules
from semcam.errors import InputError
from semcam.link.encryption import PacketCipher
from semcam.sources import open_source
from semcam_bench.harness.server_process import HOST, ServerClient, run_server
from semcam_runtime.server.storage.database import ServerDatabase

_COUNTING_RULES = Rules((Line("middle", ((0, 0.6), (1, 0.6))),))
_MTU = 186  # 200 bytes after encryption.
_LOOP_GAP_S = 0.04
_SEND_BATCH_S = 0.002

_TimedPackets = Sequence[tuple[float, bytes]]


@dataclass(frozen=True)
class LoadConfig:
    """The load to apply.

    Attributes:
        viewer_count: How many of the cameras have a live viewer.
        counting_camera_count: How many of the cameras have a counting line.
        duration_s: The measurement period, which follows the ramp-up and the warm-up.
        ramp_up_s: The period over which the cameras start, one after another.
    """

    camera_count: int
    viewer_count: int
    counting_camera_count: int
    duration_s: float
    ramp_up_s: float = 34
    warm_up_s: float = 6

    def __post_init__(self) -> None:
        if not 0 < self.duration_s < math.inf:
            raise InputError(f"--seconds must be positive and finite, got {self.duration_s}")


class _Viewer(threading.Thread):
    """Reads one camera's MJPEG stream, and records the latency of each frame.

    Args:
        clock_origin_s: The Unix time at which the camera's timestamp was 0.
    """

    def __init__(self, client: ServerClient, camera_id: str, clock_origin_s: float) -> None:
        super().__init__(daemon=True)
        self._client = client
        self._route = f"/api/cameras/{camera_id}/stream.mjpg?objects=true"
        self._clock_origin_s = clock_origin_s
        self._samples: list[tuple[float, float]] = []

    def run(self) -> None:
        # The stream breaks off when the server is stopped.
        with contextlib.suppress(OSError, ValueError), self._client.open_route(self._route) as body:
            while body.readline():
                header_lines = iter(lambda: body.readline().decode().strip(), "")
                headers = dict(line.split(": ", 1) for line in header_lines)
                body.read(int(headers["Content-Length"]) + len("\r\n"))
                timestamp_s = json.loads(headers["X-Scene"]).get("timestamp")
                if timestamp_s is not None:
                    arrival_s = time.time()
                    latency_s = arrival_s - self._clock_origin_s - timestamp_s
                    self._samples.append((arrival_s, latency_s))

    def get_latencies_s(self, start_s: float, stop_s: float) -> list[float]:
        """Return the latencies of the frames that arrived between two Unix times."""
        return [latency_s for time_s, latency_s in self._samples if start_s <= time_s <= stop_s]


def evaluate_server(video: Path, config: LoadConfig) -> dict[str, float]:
    """Return the server's packet counts, CPU and memory use, and the viewers' latency."""
    packets = _encode_looped_video(video, config.ramp_up_s + config.warm_up_s + config.duration_s)
    with tempfile.TemporaryDirectory() as directory:
        store = ServerDatabase(Path(directory))
        for index in range(config.camera_count):
            rules = _COUNTING_RULES if index < config.counting_camera_count else Rules()
            store.add_camera(store.create_camera_config(f"camera {index}").with_rules(rules))
        with run_server(store.directory, store.read_token()) as client:
            return _apply_load(store, client, packets, config)


def _encode_looped_video(video: Path, duration_s: float) -> _TimedPackets:
    sensor = Sensor(mtu=_MTU)
    packets = []
    loop_start_s = 0.0
    timestamp_s = 0.0
    while timestamp_s < duration_s:
        for frame in open_source(video):
            timestamp_s = loop_start_s + frame.timestamp_s
            packets += [(timestamp_s, packet) for packet in sensor.push(frame.image, timestamp_s)]
        loop_start_s = timestamp_s + _LOOP_GAP_S
    return packets


def _apply_load(
    store: ServerDatabase, client: ServerClient, packets: _TimedPackets, config: LoadConfig
) -> dict[str, float]:
    cameras = store.list_cameras()
    client.fetch_route("/metrics")  # Blocks until the server accepts requests.
    clock_origins_s = (time.time() + np.linspace(0, config.ramp_up_s, len(cameras))).tolist()
    start_s = clock_origins_s[0] + config.ramp_up_s + config.warm_up_s
    stop_s = start_s + config.duration_s
    viewers = [
        _Viewer(client, camera.id, origin_s)
        for camera, origin_s in zip(cameras[: config.viewer_count], clock_origins_s, strict=False)
    ]
    for viewer in viewers:
        viewer.start()
    # A timer reads the CPU counter, so that the request does not delay the senders.
    start_cpu_s: list[float] = []
    timer = threading.Timer(
        start_s - time.time(), lambda: start_cpu_s.append(client.sum_metrics("process_cpu"))
    )
    timer.daemon = True
    timer.start()
    ciphers = [PacketCipher(camera.key or b"") for camera in cameras]
    sent_count = _send_packets(client.port, packets, ciphers, clock_origins_s, stop_s)
    time.sleep(max(stop_s - time.time(), 0))
    timer.join()
    cpu_s = client.sum_metrics("process_cpu") - start_cpu_s[0]
    time.sleep(1)  # Let the server drain its queue.
    latencies_s = [value for viewer in viewers for value in viewer.get_latencies_s(start_s, stop_s)]
    median_ms, p95_ms, max_ms = 1000 * np.quantile(latencies_s or [math.nan], (0.5, 0.95, 1))
    return {
        "cameras": len(cameras),
        "packets_sent": sent_count,
        "packets_received": round(client.sum_metrics("semcam_packets")),
        "server_cores": cpu_s / config.duration_s,
        "server_memory_mb": client.sum_metrics("process_resident") / 1e6,
        "viewers": len(viewers),
        "viewer_fps": len(latencies_s) / config.duration_s / len(viewers),
        "latency_median_ms": median_ms,
        "latency_p95_ms": p95_ms,
        "latency_max_ms": max_ms,
    }


def _send_packets(
    port: int,
    packets: _TimedPackets,
    ciphers: Sequence[PacketCipher],
    clock_origins_s: Sequence[float],
    stop_s: float,
) -> int:
    """Send `packets` from every camera in real time until `stop_s`, and return the total sent."""

    def schedule_camera(index: int) -> Iterator[tuple[float, int, bytes]]:
        return ((clock_origins_s[index] + time_s, index, packet) for time_s, packet in packets)

    sent_count = 0
    with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
        for due_s, index, packet in heapq.merge(*map(schedule_camera, range(len(ciphers)))):
            if due_s > stop_s:
                break
            wait_s = due_s - time.time()
            if wait_s > 0:
                time.sleep(wait_s + _SEND_BATCH_S)
            udp_socket.sendto(ciphers[index].encrypt(packet), (HOST, port))
            sent_count += 1
    return sent_count
