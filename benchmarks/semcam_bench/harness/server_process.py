"""Runs `semcam serve` in a child process on the loopback interface."""

import contextlib
import socket
import subprocess
import sys
import threading
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path

from semcam.errors import SemcamError

HOST = "127.0.0.1"
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # Bypass any HTTP proxy.


@dataclass(frozen=True)
class ServerClient:
    """An authenticated HTTP client of a running server."""

    port: int
    token: str

    def open_route(self, route: str) -> HTTPResponse:
        """Send a GET request for `route`, which may include a query string."""
        request = urllib.request.Request(
            f"http://{HOST}:{self.port}{route}", headers={"Authorization": f"Bearer {self.token}"}
        )
        response: HTTPResponse = _OPENER.open(request)
        return response

    def fetch_route(self, route: str) -> bytes:
        """Return the response body of `route`."""
        with self.open_route(route) as response:
            return response.read()

    def sum_metrics(self, prefix: str) -> float:
        """Return the sum of the Prometheus samples whose names start with `prefix`."""
        lines = self.fetch_route("/metrics").decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))


@contextlib.contextmanager
def run_server(data_directory: Path, token: str) -> Iterator[ServerClient]:
    """Start a server on a free port, and stop it on exit from the block."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--data={data_directory}", f"--port={port}"]
    command = [sys.executable, "-m", "semcam", "serve", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        try:
            last_line = ""
            for last_line in server.stderr:
                if "viewer" in last_line:
                    break
            else:
                raise SemcamError(f"the server exited during start-up: {last_line.strip()}")
            # Drain the log, so that the server never blocks on a full pipe.
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield ServerClient(port, token)
        finally:
            server.terminate()
