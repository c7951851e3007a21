"""`semcam serve`."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from semcam.cli.config_file import Config
from semcam.cli.options import EngineName, Models, handle_stop_signals, require_extra
from semcam.errors import InputError
from semcam.transports.address import DEFAULT_PORT, Address

app = typer.Typer()

DEFAULT_DATA_DIRECTORY = Path("semcam-data")
DataDirectoryOption = Annotated[
    Path,
    typer.Option(envvar="SEMCAM_SERVER_DATA", help="The directory of keys, events and recordings."),
]
PortOption = Annotated[int, typer.Option(min=0, max=65535, help="The port of both HTTP and UDP.")]


@app.command()
def serve(
    data: DataDirectoryOption = DEFAULT_DATA_DIRECTORY,
    host: Annotated[
        str, typer.Option(help="The address to bind. 0.0.0.0 accepts remote clients.")
    ] = "127.0.0.1",
    port: PortOption = DEFAULT_PORT,
    listen: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL", help="A transport to receive from. Default: UDP on host and port."
        ),
    ] = None,
    config: Config = None,
    keep_days: Annotated[float, typer.Option(help="Retention of recordings, in days.")] = 30,
    keep_gb: Annotated[float, typer.Option(help="Size limit of all recordings, in GB.")] = 20,
    keep_event_days: Annotated[
        float, typer.Option(help="Retention of counts and events, in days.")
    ] = 730,
    tls_cert: Annotated[
        Path | None, typer.Option(exists=True, help="The HTTPS certificate, in PEM.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(exists=True, help="Its private key.")] = None,
    models: Models = None,
    engine: EngineName = None,
) -> None:
    """Receive many cameras, record and count them, and show them in a browser."""
    from semcam.inference.loader import open_bundle
    from semcam.system.health import LOG, start_logging

    with require_extra("server"):
        from semcam_runtime.server.app import open_listener, serve_http
    from semcam_runtime.inference.batching import BatchingLoader
    from semcam_runtime.server.ingest.worker import IngestWorker
    from semcam_runtime.server.storage.retention import RetentionPolicy

    if tls_key and not tls_cert:
        raise InputError("--tls-key needs --tls-cert")
    addresses = [Address.parse(url) for url in listen or []]
    retention = RetentionPolicy(days=keep_days, gigabytes=keep_gb, event_days=keep_event_days)
    start_logging()
    loader = BatchingLoader(open_bundle(models, engine or "auto"))
    loader.warm_up()
    with handle_stop_signals() as stop, open_listener(host, port) as listener:
        udp_address = Address("udp", host, listener.getsockname()[1])
        with contextlib.closing(
            IngestWorker(data, addresses or [udp_address], retention, loader)
        ) as worker:
            worker.start()
            viewer_address = replace(udp_address, scheme="https" if tls_cert else "http")
            LOG.info("the viewer is at %s, and its token in %s", viewer_address, data / "token")
            # Scripts wait for this line, so its wording is fixed.
            LOG.info("taking packets from %s", ", ".join(map(str, addresses or [udp_address])))
            if not worker.registry.cameras:
                LOG.info("there is no camera yet: add one with `semcam camera add NAME`")
            serve_http(worker, listener, stop, tls_cert, tls_key)
