"""Extracts the user-visible interface: command options and the HTTP schema."""

from importlib.metadata import entry_points

import typer


def list_command_options():
    """Return one "COMMAND OPTION" string for each spelling of each option and each argument."""
    app = typer.Typer(add_completion=False)
    for entry_point in entry_points(group="semcam.commands"):
        app.add_typer(entry_point.load())
    return sorted(_walk_command("semcam", typer.main.get_command(app)))


def _walk_command(path, command):
    yield path
    arguments = [item for item in command.params if item.param_type_name == "argument"]
    for index in range(len(arguments)):
        yield f"{path} <argument {index + 1}>"
    for parameter in command.params:
        if parameter.param_type_name == "option":
            for spelling in parameter.opts + parameter.secondary_opts:
                yield f"{path} {spelling}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _walk_command(f"{path} {name}", subcommand)


def list_api_fields(openapi):
    """Return one string for each operation, parameter, body field and response field.

    Schema references are expanded, so the names of Python classes do not appear.
    """
    schemas = openapi["components"]["schemas"]
    fields = set()
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            prefix = f"{method.upper()} {path}"
            fields.add(prefix)
            fields.update(f"{prefix} ?{item['name']}" for item in operation.get("parameters", []))
            messages = {"request": operation.get("requestBody", {}), **operation["responses"]}
            for name, message in messages.items():
                for content in message.get("content", {}).values():
                    fields.update(_walk_schema(f"{prefix} {name} ", content["schema"], schemas))
    return sorted(fields)


def _walk_schema(path, schema, schemas):
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    for name, child in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from _walk_schema(f"{path}.{name}", child, schemas)
    for child in schema.get("anyOf", []):
        yield from _walk_schema(path, child, schemas)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield from _walk_schema(f"{path}[]", schema[key], schemas)
