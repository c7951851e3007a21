"""`semcam camera`. A running server applies each change within a second."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from semcam.cli.options import Models, choose_output, require_extra
from semcam.cli.output_paths import check_output
from semcam.errors import InputError
from semcam_runtime.cli.serve import DEFAULT_DATA_DIRECTORY, DataDirectoryOption

if TYPE_CHECKING:
    from semcam_runtime.server.storage.database import CameraConfig, ServerDatabase

app = typer.Typer(name="camera", help="Set up the server's cameras and keys.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help="The camera's name.")]
KeyFileOption = Annotated[
    Path | None, typer.Option("--output", "-o", help="The key file to write. Default: ID.key.")
]


@app.command("add")
def add_camera(
    context: typer.Context,
    name: NameArgument,
    output: KeyFileOption = None,
    data: DataDirectoryOption = DEFAULT_DATA_DIRECTORY,
    models: Models = None,
    unsealed: Annotated[
        bool, typer.Option("--unsealed", help="No encryption key: LoRaWAN encrypts its packets.")
    ] = False,
) -> None:
    """Add a camera, and write the key for its sensor."""
    if _is_default_value(context, "data") and not (data / "semcam.db").exists():
        _check_no_server_running(data)
    database = _open_database(data)
    if output is not None:
        check_output(output)
    config = replace(
        database.create_camera_config(name, not unsealed), models=_validate_models(models)
    )
    key_path = None if config.key is None else _choose_key_path(output, config)
    _save_camera(config, database.add_camera, key_path)
    print(f"data  {data.resolve()}")
    if unsealed:
        print(f"gateway token  {database.get_gateway_token()}")


@app.command("set")
def update_camera(
    name: NameArgument,
    data: DataDirectoryOption = DEFAULT_DATA_DIRECTORY,
    models: Models = None,
    built_in: Annotated[bool, typer.Option("--built-in", help="Use the server's models.")] = False,
    new_key: Annotated[bool, typer.Option("--new-key", help="Replace its key.")] = False,
    new_token: Annotated[
        bool, typer.Option("--new-token", help="Replace its stream token.")
    ] = False,
    output: KeyFileOption = None,
) -> None:
    """Give a camera other models, a new key or a new stream token."""
    from semcam.link import encryption
    from semcam_runtime.server.storage.database import generate_token

    database = _open_existing_database(data)
    config = database.find_camera(name)
    if output is not None and new_key:
        check_output(output, replaceable_key=config.key)
    config = replace(
        config,
        models=None if built_in else _validate_models(models) or config.models,
        key=encryption.generate_key() if new_key else config.key,
        token=generate_token() if new_token else config.token,
    )
    _save_camera(
        config, database.update_camera, _choose_key_path(output, config) if new_key else None
    )


@app.command("remove")
def remove_camera(name: NameArgument, data: DataDirectoryOption = DEFAULT_DATA_DIRECTORY) -> None:
    """Delete a camera's key and events. Its recordings stay until retention deletes them."""
    database = _open_existing_database(data)
    database.remove_camera(database.find_camera(name).id)


@app.command("list")
def list_cameras(data: DataDirectoryOption = DEFAULT_DATA_DIRECTORY) -> None:
    """Show the cameras, with the tokens for their streams and for gateways."""
    from semcam.link.encryption import compute_fingerprint

    database = _open_existing_database(data)
    for config in database.list_cameras():
        key = f"key {compute_fingerprint(config.key)}" if config.key else "unsealed"
        print(f"{config.id}  {config.name}  {key}  {_format_stream_url(config)}")
    print(f"gateway token  {database.get_gateway_token()}")


def _open_database(data: Path) -> "ServerDatabase":
    from semcam_runtime.server.storage.database import ServerDatabase

    database = ServerDatabase(data)
    database.check_integrity(cameras_only=True)
    return database


def _open_existing_database(data: Path) -> "ServerDatabase":
    if not (data / "semcam.db").exists():
        raise InputError(f"{data} holds no server's data: give the data directory with --data")
    return _open_database(data)


def _validate_models(models: Path | None) -> str | None:
    from semcam_runtime import Receiver

    if models is None:
        return None
    Receiver(models=models, engine="cpu")
    return str(models.resolve())


def _is_default_value(context: typer.Context, parameter: str) -> bool:
    source = context.get_parameter_source(parameter)
    return source is not None and source.name == "DEFAULT"


def _check_no_server_running(data: Path) -> None:
    """Refuse to create the default data directory while a server reads another one."""
    with require_extra("server"):
        from semcam_runtime.server.storage.directory_lock import list_running_servers

    if directories := list_running_servers():
        raise InputError(
            f"the running server's data is in {' and '.join(map(str, directories))}: name that "
            f"with --data, or give --data {data} to create a second data directory here"
        )


def _choose_key_path(output: Path | None, config: "CameraConfig") -> Path:
    return choose_output(None, Path(config.id), ".key") if output is None else output


def _save_camera(
    config: "CameraConfig", save: "Callable[[CameraConfig], None]", key_path: Path | None
) -> None:
    """Save a camera and print it. Its key is written to `key_path` only if saving succeeds."""
    from semcam.cli.console import print_rows
    from semcam.system.filesystem import atomic_write

    rows = {"id": config.id, "stream": _format_stream_url(config)}
    if key_path is None or config.key is None:
        save(config)
    else:
        with atomic_write(key_path, private=True) as temporary_path:
            temporary_path.write_text(config.key.hex() + "\n")
            save(config)
        rows["key"] = f"{key_path}: give it to the sensor, as --key"
    print_rows(rows)


def _format_stream_url(config: "CameraConfig") -> str:
    return f"/api/cameras/{config.id}/stream.mjpg?token={config.token}"
