"""`--config`: a command's options from a TOML file, which the command line overrides."""

import difflib
import inspect
import os
import re
from pathlib import Path
from typing import Annotated, Any, get_args
from urllib.parse import quote, unquote

import msgspec
import typer

from semcam.errors import InputError

_TLS_FILE_PATTERN = re.compile(r"([?&](?:ca|cert|key)=)([^&@]+)(?=[^@]*$)")


def add_config_values(
    context: typer.Context, option: typer.CallbackParam, values: list[str] | None
) -> list[str] | None:
    """Return the file's values of a repeatable option together with the command line's.

    This is the callback of the options whose values must never be overridden, such as privacy
    zones.
    """
    file_values = (context.default_map or {}).get(str(option.name), [])
    return list(dict.fromkeys([*file_values, *(values or [])])) or None


def _load_config(context: typer.Context, paths: list[Path] | None) -> None:
    if not paths:
        return
    if len(paths) > 1:
        raise InputError(f"--config takes one file, not {len(paths)}")
    path = paths[0]
    options: dict[str, Any] = {
        name.lstrip("-").lower(): option
        for option in context.command.params
        for name in option.opts
        if option.name != "config"
    }
    defaults: dict[str, Any] = {}
    for key, value in _read_toml(path).items():
        option = options.get(key.lower().replace("_", "-"))
        if option is None:
            matches = difflib.get_close_matches(key, options, n=1)
            suggestion = f"; is it {matches[0]}?" if matches else ""
            raise InputError(f"{path} has {key}, which is no option{suggestion}")
        if option.name in defaults:
            raise InputError(f"{path} sets {option.opts[0]} twice, the second time as {key}")
        texts = _format_values(value) if option.multiple else [_format_value(value)]
        resolve = _resolve_path if _is_path_option(context, option.name) else _resolve_certificates
        texts = [resolve(path.parent, text) for text in texts]
        defaults[option.name] = texts if option.multiple else texts[0]
    context.default_map = defaults


def _is_path_option(context: typer.Context, name: str) -> bool:
    assert context.command.callback is not None
    annotation = inspect.signature(context.command.callback).parameters[name].annotation
    value_type, *_ = get_args(annotation)
    return Path in (value_type, *get_args(value_type))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        table: dict[str, Any] = msgspec.toml.decode(path.read_text("utf-8-sig"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
    return table


def _resolve_path(directory: Path, name: str) -> str:
    # Unlike `Path.expanduser`, this raises nothing for an unknown user.
    return str(directory / os.path.expanduser(name))  # noqa: PTH111


def _resolve_certificates(directory: Path, text: str) -> str:
    """Resolve the files that a broker's URL names. Return any other text unchanged."""
    if not text.startswith("mqtts://"):
        return text
    return _TLS_FILE_PATTERN.sub(
        lambda match: match[1] + quote(_resolve_path(directory, unquote(match[2]))), text
    )


def _format_values(value: Any) -> list[str]:
    """Return one argument for each item of a list, or one NAME=VALUE for each entry of a table."""
    if isinstance(value, dict):
        return [f"{name}={_format_value(item)}" for name, item in value.items()]
    if isinstance(value, list) and all(isinstance(item, str | list) for item in value):
        return list(map(_format_value, value))
    return [_format_value(value)]


def _format_value(value: Any) -> str:
    return ",".join(map(_format_value, value)) if isinstance(value, list) else str(value)


# It is a list so that a repeated option can be refused: the last file would replace the others.
Config = Annotated[
    list[Path] | None,
    typer.Option(
        callback=_load_config, is_eager=True, help="A TOML file of any of the other options."
    ),
]
