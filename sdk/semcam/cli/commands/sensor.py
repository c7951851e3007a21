"""`semcam sensor`."""

import contextlib
import hashlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from semcam.cli.config_file import Config
from semcam.cli.counting_options import Lines, PeopleZones, StartsEmpty, Zones, parse_rules
from semcam.cli.options import Fps, handle_stop_signals
from semcam.cli.sensor_options import add_sensor_options
from semcam.errors import InputError
from semcam.sensor_config import SensorConfig

if TYPE_CHECKING:
    from semcam import TotalsSensor
    from semcam.counting.rules import Rules
    from semcam.transports.address import Address
    from semcam.transports.overhead import TransportPlan

app = typer.Typer()

_SERIAL_PAYLOAD_FRACTION = 0.7  # Each byte takes ten bits, and each packet is framed.


@app.command()
@add_sensor_options
def sensor(
    sensor_config: SensorConfig,
    source: Annotated[
        str, typer.Argument(help="A device, a URL, a GStreamer pipeline, a file or a directory.")
    ],
    to: Annotated[str, typer.Option(metavar="URL", help="udp://, mqtt://, mqtts:// or serial://")],
    key: Annotated[
        Path | None, typer.Option(help="The file from `semcam camera add`. Or set SEMCAM_KEY.")
    ] = None,
    config: Config = None,
    photos: Annotated[
        bool, typer.Option("--photos", help="Let the server request a real photo.")
    ] = False,
    line: Lines = None,
    zone: Zones = None,
    people_zone: PeopleZones = None,
    starts_empty: StartsEmpty = False,
    totals: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Send only the counts, at this interval."),
    ] = None,
    state: Annotated[
        Path | None, typer.Option(help="The directory for the state that survives a restart.")
    ] = None,
    fps: Fps = None,
    loop: Annotated[bool, typer.Option("--loop", help="Play a file in a loop.")] = False,
    camera_size: Annotated[
        str | None, typer.Option(metavar="WxH", help="A USB camera's mode. Default: 640x480.")
    ] = None,
    camera_ca: Annotated[
        Path | None, typer.Option(help="A PEM file with the camera's TLS certificate or its CA.")
    ] = None,
    camera_hostname: Annotated[
        str | None, typer.Option(help="The name in that certificate. Default: the URL's host.")
    ] = None,
    camera_no_verify: Annotated[
        bool, typer.Option("--camera-no-verify", help="Accept any TLS certificate from the camera.")
    ] = False,
) -> None:
    """Run a camera: read a live source, and send its packets to a server."""
    from semcam import Sensor
    from semcam.daemon.capture import Capture
    from semcam.daemon.runner import run_daemon, wait_for_connection_quota
    from semcam.daemon.state_files import RateLimitStore, StateFile
    from semcam.link.encryption import compute_fingerprint
    from semcam.sources.live import CameraConfig, TlsConfig, describe_source, open_camera
    from semcam.system.filesystem import get_app_directory
    from semcam.system.health import LOG, Health, start_logging
    from semcam.transports import open_transport
    from semcam.transports.address import Address

    address = Address.parse(to)
    rules = parse_rules(line, zone, people_zone, starts_empty)
    camera_key = _load_key(key)
    if bool(rules.names) != (totals is not None):
        raise InputError(
            "--totals goes with --line or --zone; to count in video, draw those in the viewer"
        )
    if totals is not None:
        _check_totals_options(sensor_config, photos)
    plan = _plan_transport(sensor_config, address)
    sensor_config = sensor_config.replace_link(plan.link)
    tls = TlsConfig(ca_file=camera_ca, hostname=camera_hostname, verify=not camera_no_verify)
    camera = open_camera(
        source, CameraConfig(fps=fps, loop=loop, size=_parse_size(camera_size), tls=tls)
    )
    start_logging()
    state_directory = state or get_app_directory("STATE")
    state_file = None
    active_sensor: Sensor | TotalsSensor
    if totals is not None:
        active_sensor = _create_totals_sensor(sensor_config, rules, totals, camera_key)
    else:
        # A file starts from its first frame each time, so it is resumed only on request.
        if state or (camera.reconnects and not loop):
            state_file = StateFile(state_directory / _get_state_name(camera_key, source))
        saved_state = state_file.read() if state_file else None
        active_sensor = Sensor.from_config(
            sensor_config, key=camera_key, photos=photos, state=saved_state
        )
    # The rate limits belong to the link, so they carry over to another source.
    fingerprint = compute_fingerprint(camera_key)
    rate_limit_file = StateFile(state_directory / f"{fingerprint}-rate-limits.json")
    rate_limit_store = RateLimitStore(rate_limit_file, active_sensor.rate_limiter)
    camera_health = Health(f"camera {describe_source(source)}")
    with handle_stop_signals() as stop:
        if not wait_for_connection_quota(rate_limit_store, plan.connection_bytes, stop):
            return
        LOG.info("sending to %s", address)
        transport = open_transport(address, fingerprint, plan.refresh_interval_s)
        with (
            contextlib.closing(transport),
            contextlib.closing(Capture(camera, camera_health)) as capture,
        ):
            run_daemon(capture, active_sensor, transport, stop, state_file, rate_limit_store)


def _load_key(path: Path | None) -> bytes:
    from semcam.link.encryption import parse_key, read_key

    if path is not None:
        return read_key(path)
    if "SEMCAM_KEY" in os.environ:
        return parse_key(os.environ["SEMCAM_KEY"], "SEMCAM_KEY")
    raise InputError("this needs --key: create one on the server with `semcam camera add NAME`")


def _plan_transport(config: SensorConfig, address: "Address") -> "TransportPlan":
    from semcam.transports.overhead import plan_transport
    from semcam.transports.serial_port import parse_baud_rate

    if address.scheme == "serial" and config.link is None and config.bitrate is None:
        bitrate = parse_baud_rate(address) * _SERIAL_PAYLOAD_FRACTION
        config = msgspec.structs.replace(config, bitrate=bitrate)
    return plan_transport(config.resolve_link(), address)


def _parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([1-9]\d{0,3})[xX]([1-9]\d{0,3})", text)
    if match is None:
        raise InputError(f"--camera-size takes WIDTHxHEIGHT, such as 1280x720, not {text!r}")
    return int(match[1]), int(match[2])


def _check_totals_options(config: SensorConfig, photos: bool) -> None:
    from semcam.counting.totals_sensor import CONFIG_FIELDS

    unsupported = [name for name in config.list_changed_fields() if name not in CONFIG_FIELDS]
    if photos:
        unsupported.append("photos")
    if unsupported:
        option = "--" + unsupported[0].replace("_", "-")
        raise InputError(f"{option} applies to video, and --totals sends none")


def _create_totals_sensor(
    config: SensorConfig, rules: "Rules", interval_s: float, key: bytes
) -> "TotalsSensor":
    from semcam import TotalsSensor

    return TotalsSensor(
        rules.lines,
        rules.zones,
        every=interval_s,
        key=key,
        link=config.resolve_link(),
        models=config.models,
        engine=config.engine,
        ignore=config.ignore,
        privacy=config.privacy,
        sensing_rate=config.sensing_rate,
    )


def _get_state_name(key: bytes, source: str) -> str:
    return hashlib.blake2b(source.encode(errors="replace"), key=key, digest_size=8).hexdigest()
