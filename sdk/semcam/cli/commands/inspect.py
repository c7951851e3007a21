"""`semcam inspect`."""

import json
from typing import Annotated

import typer

from semcam.cli.options import RecordingPath

app = typer.Typer()


@app.command()
def inspect(
    path: RecordingPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show a recording's size, bit rate and bits per category."""
    from semcam.cli import console
    from semcam.recording import Recording
    from semcam.stream.statistics import compute_statistics

    recording = Recording(path)
    statistics = compute_statistics(
        console.track_progress(recording.read_entries(), "Reading", None)
    )
    totals = statistics.totals
    console.print_damage_warnings(recording, statistics.unreadable_packets)
    if as_json:
        fields = {
            "bytes": totals.byte_count,
            "packets": totals.packets,
            "frames": totals.frames,
            "duration_s": totals.duration_s,
            "bitrate": totals.compute_rate(8 * totals.byte_count),
            "packets_per_s": totals.compute_rate(totals.packets),
            "largest_packet": statistics.largest_packet,
            "sizes": statistics.sizes,
            "bits": statistics.bits,
            "damaged_bytes": recording.damaged_bytes,
            "unreadable_packets": statistics.unreadable_packets,
        }
        print(json.dumps(fields, indent=2))
        return
    frame_sizes = ", ".join(f"{width}x{height}" for width, height in statistics.sizes)
    rows = {"camera": frame_sizes or "unknown"} | console.format_summary(totals)
    for category, bits in statistics.bits.most_common():
        rows[category] = f"{bits / max(8 * totals.byte_count, 1):6.1%}  {bits / 8:,.0f} bytes"
    console.print_rows(rows)
