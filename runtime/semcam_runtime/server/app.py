"""Assembles the HTTP application, and serves it until it is stopped."""

import gc
import socket
import sqlite3
import ssl
import sys
import threading
import time
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from semcam.errors import InputError, SemcamError
from semcam.transports.udp import resolve_address
from semcam_runtime.server.api import auth, cameras, counts, media, monitoring, webhooks
from semcam_runtime.server.api.sessions import SessionManager
from semcam_runtime.server.ingest.client import IngestClient, UnknownCameraError
from semcam_runtime.server.ingest.worker import IngestWorker

_VIEWER_DIRECTORY = Path(__file__).parent / "viewer"
_SEND_BUFFER_BYTES = 1 << 17  # a slow viewer gets fewer frames, and not older ones
_SWITCH_INTERVAL_S = 0.001
_WATCHDOG_INTERVAL_S = 0.5
_FULL_COLLECTION_INTERVAL_S = 86400


def make_app(worker: IngestWorker, stop: threading.Event) -> FastAPI:
    # The bearer is declared for OpenAPI, and the middleware checks it. The docs pages need a CDN.
    app = FastAPI(
        title="semcam",
        version=version("semcam"),
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(HTTPBearer(auto_error=False))],
    )
    token = worker.database.read_token()
    ingest = IngestClient(worker)
    app.state.ingest = ingest
    app.state.viewers = media.ViewerManager(ingest, stop.is_set)
    app.state.sessions = SessionManager(token, worker.database.directory / "revoked-sessions")
    for module in (cameras, media, counts, webhooks, monitoring, auth):
        app.include_router(module.router)
    app.mount("/viewer", StaticFiles(directory=_VIEWER_DIRECTORY))
    app.get("/", include_in_schema=False)(lambda: FileResponse(_VIEWER_DIRECTORY / "index.html"))
    for error_type in (
        SemcamError,
        UnknownCameraError,
        RequestValidationError,
        OSError,
        sqlite3.Error,
    ):
        app.add_exception_handler(error_type, _make_error_response)

    def get_camera_token(camera_id: str) -> str | None:
        camera = ingest.find_camera(camera_id)
        return camera.config.token if camera else None

    app.add_middleware(
        auth.AuthMiddleware,
        token=token,
        gateway_token=worker.database.get_gateway_token(),
        get_camera_token=get_camera_token,
        sessions=app.state.sessions,
    )
    return app


async def _make_error_response(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, UnknownCameraError):
        return JSONResponse({"detail": f"there is no camera with the ID {error}"}, 404)
    if isinstance(error, sqlite3.Error):
        return JSONResponse({"detail": f"the database is unavailable: {error}"}, 503)
    if isinstance(error, OSError):
        return JSONResponse({"detail": str(error)}, 507)
    detail = str(error)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        detail = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        detail = detail.partition("Value error, ")[2] or detail
    return JSONResponse({"detail": detail}, 422)


def open_listener(host: str, port: int) -> socket.socket:
    try:
        family, socket_address = resolve_address(host, port)
        listener = socket.create_server(socket_address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host}:{port}: {error}") from None
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_http(
    worker: IngestWorker,
    listener: socket.socket,
    stop: threading.Event,
    certificate: Path | None = None,
    private_key: Path | None = None,
) -> None:
    config = uvicorn.Config(
        make_app(worker, stop),
        ws="none",
        lifespan="off",
        access_log=False,  # URLs hold tokens
        log_config=None,
        timeout_graceful_shutdown=1,
        ssl_certfile=certificate,
        ssl_keyfile=private_key,
    )
    try:
        config.load()
    except ssl.SSLError as error:
        raise SemcamError(f"--tls-cert and --tls-key must be a pair in PEM: {error}") from None
    sys.setswitchinterval(_SWITCH_INTERVAL_S)  # rendering releases the GIL often
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        full_collection_at_s = time.monotonic() + _FULL_COLLECTION_INTERVAL_S
        while not stop.wait(_WATCHDOG_INTERVAL_S):
            if time.monotonic() >= full_collection_at_s:
                full_collection_at_s += _FULL_COLLECTION_INTERVAL_S
                gc.unfreeze()
            # Scanning the objects of 500 cameras takes a second, so survivors are frozen. They are
            # still freed by reference counting; only cycles wait for the full collection.
            gc.collect()
            gc.freeze()
            if not (worker.is_running and thread.is_alive()):
                raise SemcamError("the server has failed, as the log above shows")
    finally:
        stop.set()
        server.should_exit = True
        thread.join()
