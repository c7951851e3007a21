"""The whole system in one process, on the built-in street."""

import contextlib
import functools
import itertools
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from semcam import Line, Sensor, Zone
from semcam.counting.rules import Rules
from semcam.daemon.capture import Capture
from semcam.daemon.runner import run_daemon
from semcam.inference.loader import open_bundle
from semcam.sources.live import Camera, play_frames
from semcam.sources.synthetic import Street
from semcam.system.health import Health
from semcam.transports.address import Address
from semcam.transports.udp import UdpSender
from semcam_runtime.inference.batching import BatchingLoader
from semcam_runtime.server import app as web_app
from semcam_runtime.server.ingest.worker import IngestWorker
from semcam_runtime.server.storage.database import ServerDatabase
from semcam_runtime.server.storage.retention import RetentionPolicy

_FPS = 25
_RULES = Rules(
    (Line("Road", ((0.5, 0.5), (0.5, 0.85))),),
    (Zone("Near pavement", ((0.1, 0.86), (0.6, 0.86), (0.6, 1), (0.1, 1)), people=True),),
)


def run_demo_server(
    port: int, models: Path | None, stop: threading.Event, on_ready: Callable[[str], None]
) -> None:
    """Run until `stop` is set. `on_ready` gets the viewer's URL."""
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        listener = stack.enter_context(web_app.open_listener("127.0.0.1", port))
        address = Address("udp", "127.0.0.1", listener.getsockname()[1])
        with contextlib.closing(ServerDatabase(directory)) as database:
            config = database.create_camera_config("Demo street").with_rules(_RULES)
            database.add_camera(config)
        worker = IngestWorker(
            directory, [address], RetentionPolicy(), BatchingLoader(open_bundle(models))
        )
        stack.callback(worker.close)
        worker.start()
        street = Street(fps=_FPS)
        frames = (street.render_frame(index / _FPS) for index in itertools.count())
        capture = Capture(Camera(functools.partial(play_frames, frames)), Health("the street"))
        stack.callback(capture.close)
        sensor = Sensor(key=config.key, photos=True, models=models)
        daemon = threading.Thread(
            target=run_daemon, args=(capture, sensor, UdpSender(address), stop)
        )
        daemon.start()
        stack.callback(daemon.join)
        stack.callback(stop.set)
        on_ready(f"http://127.0.0.1:{address.port}/?token={worker.database.read_token()}")
        web_app.serve_http(worker, listener, stop)
