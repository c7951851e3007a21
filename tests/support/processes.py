"""Runs the server, the sensor and an MQTT broker as subprocesses on loopback."""

import contextlib
import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import threading
import time

import httpx
import pytest

from semcam.recording import Recording

DEFAULT_TIMEOUT_S = 60


def wait_until(predicate, description="a condition", timeout_s=DEFAULT_TIMEOUT_S):
    """Poll `predicate` and return its first true value. A connection error counts as false."""
    deadline_s = time.monotonic() + timeout_s
    while time.monotonic() < deadline_s:
        with contextlib.suppress(httpx.TransportError, ConnectionError):
            if value := predicate():
                return value
        time.sleep(0.05)
    pytest.fail(f"timed out after {timeout_s} s waiting for {description}")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    socket.create_connection(("127.0.0.1", port)).close()
    return True


def skip_missing_dependency(name):
    """Skip the test, or fail it if `SEMCAM_ALL_TESTS` is set."""
    message = f"{name} is not installed"
    if "SEMCAM_ALL_TESTS" in os.environ:
        pytest.fail(message)
    pytest.skip(message)


def require_program(name):
    path = shutil.which(name, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    if path is None:
        skip_missing_dependency(name)
    return path


def require_module(name):
    if importlib.util.find_spec(name) is None:
        skip_missing_dependency(name)
    return importlib.import_module(name)


class ManagedProcess:
    """A subprocess that can be restarted, with its output collected in `log`."""

    def __init__(self, directory, *command):
        self.directory = directory
        self.command = list(map(str, command))
        self.log_lines = []
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            self.command,
            cwd=self.directory,
            env=os.environ | {"XDG_STATE_HOME": str(self.directory), "BROWSER": "true"},
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._reader = threading.Thread(
            target=self._collect_output, args=(self.process.stdout,), daemon=True
        )
        self._reader.start()

    def _collect_output(self, output):
        with output:
            for line in output:
                self.log_lines.append(line)

    @property
    def log(self):
        return "".join(self.log_lines)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.wait()

    def wait(self):
        exit_code = self.process.wait(DEFAULT_TIMEOUT_S)
        self._reader.join(DEFAULT_TIMEOUT_S)
        return exit_code


class ProcessGroup(contextlib.ExitStack):
    """Starts processes in one directory. On exit it kills them and prints their logs."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory

    def start_process(self, *command):
        program = ManagedProcess(self.directory, *command)
        self.callback(lambda: print(*program.command, program.log, sep="\n"))
        self.callback(program.kill)
        return program

    def start_semcam(self, *arguments):
        return self.start_process(sys.executable, "-m", "semcam", *arguments)

    def start_server(self, *options, wrapper=()):
        """Start `semcam serve`. `wrapper` is a command that execs it, such as `prlimit`."""
        return ServerProcess(self, options, wrapper)

    def start_broker(self, *settings):
        port = find_free_port()
        path = self.directory / "mosquitto.conf"
        lines = [f"listener {port} 127.0.0.1", "allow_anonymous true", "user root", *settings]
        path.write_text("\n".join(lines) + "\n")
        broker = self.start_process(require_program("mosquitto"), "-c", path)
        broker.port = port
        wait_until(lambda: is_listening(port))
        return broker


class ServerProcess:
    """A running `semcam serve`, with HTTP and UDP clients."""

    def __init__(self, process_group, options, wrapper=()):
        self.port = find_free_port()
        self.data_directory = process_group.directory / "semcam-data"
        command = [*wrapper, sys.executable, "-m", "semcam", "serve", "--port", self.port]
        self.program = process_group.start_process(*command, *options)
        self.url = f"http://127.0.0.1:{self.port}"
        self.udp_url = f"udp://127.0.0.1:{self.port}"
        self.anonymous_client = process_group.enter_context(self._create_client())
        self.client = process_group.enter_context(self._create_client())
        self.udp_socket = process_group.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.wait_until_ready()
        self.token = (self.data_directory / "token").read_text().strip()
        self.client.headers["Authorization"] = f"Bearer {self.token}"

    def _create_client(self):
        return httpx.Client(base_url=self.url, trust_env=False, timeout=DEFAULT_TIMEOUT_S)

    def restart(self):
        self.program.kill()
        self.program.start()
        self.wait_until_ready()

    def wait_until_ready(self):
        def is_ready():
            assert self.program.process.poll() is None, self.program.log
            return self.anonymous_client.get("/healthz")

        wait_until(is_ready, "the server to answer")

    def add_camera(self, name, **options):
        """Return a new camera's ID and key."""
        response_body = self.client.post("/api/cameras", json={"name": name, **options}).json()
        return response_body["id"], response_body["key"] and bytes.fromhex(response_body["key"])

    def get_resource(self, camera, path="", **query):
        return self.client.get(f"/api/cameras/{camera}{path}", params=query)

    def get_state(self, camera):
        return self.get_resource(camera).json()

    def send_packets(self, packets):
        for packet in packets:
            self.udp_socket.sendto(packet, ("127.0.0.1", self.port))

    def get_metric(self, name):
        lines = self.client.get("/metrics").text.splitlines()
        return next(float(line.split()[-1]) for line in lines if line.split()[0] == name)

    def read_recorded_packets(self, camera):
        paths = sorted((self.data_directory / "recordings" / camera).glob("*.semcam"))
        return [arrival for path in paths if path.stat().st_size for arrival in Recording(path)]
