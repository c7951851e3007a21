"""Progress bars and closing summaries. Progress and warnings go to standard error."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from semcam.recording import Recording
from semcam.stream.statistics import StreamTotals

T = TypeVar("T")


def create_progress_bar() -> Progress:
    """Return a progress bar, which is shown only on a terminal."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def track_progress(items: Iterable[T], label: str, total: int | None) -> Iterator[T]:
    """Yield `items` while a progress bar counts them."""
    with create_progress_bar() as bar:
        task = bar.add_task(label, total=total)
        for item in items:
            yield item
            bar.advance(task)


def print_warning(message: str | None) -> None:
    """Print a warning, unless `message` is None."""
    if message:
        print(f"semcam: warning: {message}", file=sys.stderr)


def print_damage_warnings(recording: Recording, unreadable_packets: int) -> None:
    """Print a warning for each kind of data that was skipped in a recording."""
    if recording.damaged_bytes:
        print_warning(
            f"{recording.path} is cut off or damaged: skipped {recording.damaged_bytes:,} bytes"
        )
    if unreadable_packets:
        print_warning(f"skipped {unreadable_packets:,} packets that cannot be read")


def format_summary(totals: StreamTotals, source_bytes: int | None = None) -> dict[str, str]:
    """Return the rows that a command prints at its end."""
    frames = f"{totals.frames:,} frames, " if totals.frames else ""
    rows = {
        "video": f"{frames}{totals.duration_s:.1f} s",
        "sent": f"{totals.byte_count:,} bytes in {totals.packets:,} packets",
    }
    if bitrate := totals.compute_rate(8 * totals.byte_count):
        packet_rate = totals.compute_rate(totals.packets)
        rates = f"{bitrate:,.0f} bit/s, {packet_rate:.1f} packets/s"
        rows["rate"] = f"{rates}, first background included"
    reference_bytes = source_bytes or totals.raw_bytes
    if reference_bytes and totals.byte_count:
        unit = "bytes" if source_bytes else "bytes uncompressed"
        ratio = reference_bytes / totals.byte_count
        rows["source"] = f"{reference_bytes:,} {unit}, {ratio:,.1f} times as many"
    return rows


def print_rows(rows: dict[str, str]) -> None:
    """Print names and values in two columns."""
    width = max(map(len, rows))
    for name, text in rows.items():
        print(f"{name:<{width}}  {text}")
