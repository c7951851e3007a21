"""`semcam count`."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from semcam.cli.counting_options import Lines, PeopleZones, StartsEmpty, Zones, parse_rules
from semcam.cli.options import choose_output
from semcam.errors import InputError

app = typer.Typer()


@app.command()
def count(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="RECORDING...", help="One camera's, in order, or their directory."),
    ],
    line: Lines = None,
    zone: Zones = None,
    people_zone: PeopleZones = None,
    starts_empty: StartsEmpty = False,
    every: Annotated[
        float | None, typer.Option(help="Seconds per row. Default: one for the whole time.")
    ] = None,
    events: Annotated[bool, typer.Option("--events", help="List each event instead.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The CSV file. Default: print it.")
    ] = None,
) -> None:
    """Count line crossings and zone occupancy in a recording, as CSV."""
    from semcam.counting.rules import Event
    from semcam.system.filesystem import atomic_write
    from semcam_runtime.counting.csv_export import generate_csv
    from semcam_runtime.counting.offline import count_packets
    from semcam_runtime.counting.repository import Count

    rules = parse_rules(line, zone, people_zone, starts_empty)
    name = paths[0].resolve().stem
    if every is not None and not 0 < every < math.inf:
        raise InputError(f"--every must be above 0, got {every:g}")
    files = [file for path in paths for file in _list_recordings(path)]
    if output is not None:
        for file in files:
            choose_output(output, file, "")  # refuses to overwrite an input
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
    time_range = [math.inf, -math.inf]
    repository = count_packets(_read_arrivals(files, time_range), rules)
    start, stop = repository.extend_range(*time_range)
    if not start < stop:
        raise InputError("there is no recording there, or it is too short to count in")
    if events:
        csv_chunks = generate_csv(name, Event, repository.query_events(-math.inf, math.inf))
    else:
        rows = list(
            repository.query_counts(start // every * every if every else start, stop, every)
        )
        if not rows:
            raise InputError("there is nothing to count: give a --line or a --zone")
        csv_chunks = generate_csv(name, Count, rows)
    if output is None:
        sys.stdout.writelines(chunk.replace("\r\n", "\n") for chunk in csv_chunks)
        return
    with atomic_write(output) as temporary_path:
        temporary_path.write_text("".join(csv_chunks), "utf-8-sig", newline="")


def _read_arrivals(paths: list[Path], time_range: list[float]) -> Iterator[tuple[float, bytes]]:
    """Yield the packets of all recordings, and keep their first and last times in `time_range`."""
    from semcam.cli import console
    from semcam.recording import Recording
    from semcam_runtime.counting.csv_export import MIN_UNIX_TIME_S

    for path in console.track_progress(paths, "Counting", len(paths)):
        try:
            recording = Recording(path)
        except (InputError, OSError) as error:
            if len(paths) == 1:
                raise
            print(f"warning: {error}; the other files are counted", file=sys.stderr)
            continue
        shift_s = None
        for time_s, packet in recording.read_entries():
            if shift_s is None:
                # A video's timestamps start at 0, so it is appended to the previous videos.
                shift_s = time_range[1] - time_s if time_s < time_range[1] < MIN_UNIX_TIME_S else 0
            time_range[0] = min(time_range[0], time_s + shift_s)
            time_range[1] = max(time_range[1], time_s + shift_s)
            if packet is not None:
                yield time_s + shift_s, packet
        console.print_damage_warnings(recording, 0)


def _list_recordings(path: Path) -> list[Path]:
    """Return `path`, or a directory's recordings: the server's in write order, others by name."""
    from semcam_runtime.server.storage.segment_writer import list_segments

    if not path.is_dir():
        return [path]
    segments = list_segments(path)
    return segments + sorted(set(path.glob("*.semcam")) - set(segments))
