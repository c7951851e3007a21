"""The options that define counting lines and zones."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from semcam.cli.sensor_options import parse_zones

if TYPE_CHECKING:
    from semcam.counting.rules import Rules

Lines = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=X0,Y0,X1,Y1", help="Count across this line, in fractions of the frame."
    ),
]
Zones = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=ZONE", help="Count the vehicles in this box or polygon."),
]
PeopleZones = Annotated[
    list[str] | None, typer.Option(metavar="NAME=ZONE", help="Count the people in this zone.")
]
StartsEmpty = Annotated[
    bool, typer.Option("--starts-empty", help="Every zone is empty at the start.")
]


def parse_rules(
    lines: list[str] | None,
    zones: list[str] | None,
    people_zones: list[str] | None,
    starts_empty: bool,
) -> "Rules":
    """Return the rules for the values of --line, --zone, --people-zone and --starts-empty."""
    from semcam.counting.rules import Line, Rules, Zone

    line_rules = [Line(name, points) for name, points in _parse_named_points(lines, "line")]
    vehicle_rules = [
        Zone(name, points, empty=starts_empty)
        for name, points in _parse_named_points(zones, "zone")
    ]
    people_rules = [
        Zone(name, points, people=True, empty=starts_empty)
        for name, points in _parse_named_points(people_zones, "people-zone")
    ]
    return Rules.from_iterables(line_rules, vehicle_rules + people_rules)


def _parse_named_points(texts: list[str] | None, option: str) -> list[tuple[str, Any]]:
    """Parse each NAME=POINTS. Without a name, the option's name and a number are used."""
    named_points = []
    for number, text in enumerate(texts or [], start=1):
        name, _, coordinates = text.rpartition("=")
        (points,) = parse_zones([coordinates], f"--{option}")
        named_points.append((name or f"{option} {number}", points))
    return named_points
