"""The options that configure a sensor, for every subcommand that has one."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from semcam.cli.config_file import add_config_values
from semcam.cli.options import EngineName, Models, parse_numbers
from semcam.errors import InputError
from semcam.sensor_config import DEFAULT_CONFIG, DEFAULT_POLICY, SensorConfig

_ZONE_HELP = (
    "x0,y0,x1,y1 or a polygon's x,y,x,y,x,y..., in fractions of the frame. Repeat it for more."
)
_LINK_NAMES = "meshtastic, nb-iot, iridium or lorawan[-eu868|-us915|-au915|-as923][-sfN][-private]"


def _build_sensor_config(
    link: Annotated[
        str | None, Option(help=f"A link's rate limits and batching: {_LINK_NAMES}.")
    ] = None,
    mtu: Annotated[
        int | None, Option(help="The maximum packet size, in bytes. Default: 200, or the link's.")
    ] = None,
    bitrate: Annotated[
        float | None, Option("--bitrate", "--rate", help="A rate limit, in bit/s.")
    ] = None,
    packet_rate: Annotated[float | None, Option(help="A rate limit, in packets/s.")] = None,
    daily_bytes: Annotated[
        float | None, Option(help="A rate limit, in bytes per 24 hours.")
    ] = None,
    heartbeat: Annotated[
        float | None,
        Option(help="The maximum seconds between packets. Default: 10, or the link's."),
    ] = None,
    detail: Annotated[
        str, Option(help="The objects' appearance to send: outline (none), normal or rich.")
    ] = DEFAULT_CONFIG.detail,
    fidelity: Annotated[
        float, Option(help="From 0.1 to 10: a higher value spends more bits for smaller errors.")
    ] = DEFAULT_CONFIG.fidelity,
    max_error: Annotated[
        float, Option(help="From 0.1 to 1: the bound on an object's distortion.")
    ] = DEFAULT_CONFIG.max_error,
    policy: Annotated[
        str, Option(help="The transmit policy: k-sac, threshold or periodic.")
    ] = DEFAULT_POLICY,
    predictor: Annotated[
        str, Option(help="The motion predictor: learned or constant-velocity.")
    ] = DEFAULT_CONFIG.predictor,
    ignore: Annotated[
        list[str] | None,
        Option(
            metavar="ZONE", callback=add_config_values, help=f"Detect no objects here: {_ZONE_HELP}"
        ),
    ] = None,
    privacy: Annotated[
        list[str] | None,
        Option(
            metavar="ZONE", callback=add_config_values, help=f"Send no pixel of this: {_ZONE_HELP}"
        ),
    ] = None,
    sensing_rate: Annotated[
        float | None, Option(help="The maximum frames to process per second. Default: about 10.")
    ] = None,
    models: Models = None,
    engine: EngineName = None,
) -> SensorConfig:
    """Return the config for the options, which Typer has read from the command line or TOML."""
    return SensorConfig(
        link=link,
        mtu=mtu,
        bitrate=bitrate,
        packet_rate=packet_rate,
        daily_bytes=daily_bytes,
        heartbeat=heartbeat,
        detail=detail,
        fidelity=fidelity,
        max_error=max_error,
        policy=policy,
        predictor=predictor,
        ignore=tuple(parse_zones(ignore or [], "--ignore")),
        privacy=tuple(parse_zones(privacy or [], "--privacy")),
        sensing_rate=sensing_rate,
        models=models,
        engine=DEFAULT_CONFIG.engine if engine is None else engine,
    )


def add_sensor_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the sensor's options to a command, which gets their `SensorConfig` as first argument.

    Typer reads options only from a function's signature, and has no reusable option groups.
    """
    sensor_parameters = inspect.signature(_build_sensor_config).parameters
    _, *command_parameters = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        sensor_arguments = {name: arguments.pop(name) for name in sensor_parameters}
        command(_build_sensor_config(**sensor_arguments), **arguments)

    parameters = [*command_parameters, *sensor_parameters.values()]
    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def parse_zones(texts: list[str], option: str) -> list[list[float] | list[list[float]]]:
    """Return the boxes and polygons that `texts` list. The sensor checks what they describe.

    >>> parse_zones(["0, 0, .5, 1", "(0,0) (1,0) (1,1)"], "--ignore")
    [[0.0, 0.0, 0.5, 1.0], [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0]]]
    """
    zones: list[list[float] | list[list[float]]] = []
    for text in texts:
        numbers = parse_numbers(text)
        if len(numbers) < 4 or len(numbers) % 2:
            raise InputError(f"{option} takes x0,y0,x1,y1 or three or more x,y, not {text!r}")
        vertices = [numbers[index : index + 2] for index in range(0, len(numbers), 2)]
        zones.append(numbers if len(numbers) == 4 else vertices)
    return zones
