"""The results of `semcam bench`, as terminal tables and as one HTML page."""

import html
import io
import os
import platform
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from importlib.metadata import version

import av
import cv2
import numpy as np
import rich.console
import rich.table

from semcam.inference.onnx_runtime import import_onnxruntime
from semcam.system import board
from semcam_bench.suite.energy import VIDEO_BASELINE, EnergyResults
from semcam_bench.suite.latency import Timing
from semcam_bench.suite.link_budget import LinkEstimate
from semcam_bench.suite.rate_distortion import RatePoint, find_pareto_front

_MIN_CONSOLE_WIDTH = 110
_STYLESHEET = """body { font: 14px system-ui, sans-serif; max-width: 980px; margin: 24px auto }
td, th { padding: 2px 10px; text-align: left; border-bottom: 1px solid #ddd }
table { border-collapse: collapse } svg { max-width: 100%; height: auto }"""


def describe_machine() -> dict[str, object]:
    """Return the hardware, the operating system and the library versions."""
    return {
        "board": board.get_board_name(),
        "cores": os.cpu_count(),
        "system": board.get_jetpack_version() or platform.platform(),
        "python": platform.python_version(),
        "semcam": version("semcam"),
        **{module.__name__: module.__version__ for module in (np, cv2, import_onnxruntime(), av)},
    }


@dataclass(frozen=True)
class _Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Report:
    """All results. The field names, nested ones included, are the keys of `bench --json`.

    Attributes:
        conditions: The power mode, clocks and temperature at the end of the timings.
    """

    machine: dict[str, object]
    conditions: dict[str, float | None]
    timings: list[Timing]
    cold_starts_s: dict[str, float]
    energy: EnergyResults
    link: str
    outlooks: list[LinkEstimate]
    rates: list[RatePoint]

    def print_tables(self) -> None:
        """Print the tables to standard output."""
        width = max(rich.console.Console().width, _MIN_CONSOLE_WIDTH)
        console = rich.console.Console(markup=False, emoji=False, highlight=False, width=width)
        for table in self._build_tables():
            grid = rich.table.Table(*table.header, box=None, show_header=any(table.header))
            for row in table.rows:
                grid.add_row(*map(_format_cell, row))
            console.print(table.title, grid, "", sep="\n")

    def render_html(self) -> str:
        """Return a self-contained page with the plots and the tables."""
        from semcam_bench.suite import plots  # Needs the bench extra.

        figures = [plots.plot_latencies(self.timings)]
        if self.rates:
            figures.append(plots.plot_rate_distortion(self.rates, self.link))
        lines = [
            '<!doctype html><meta charset="utf-8"><title>semcam bench</title>',
            f"<style>{_STYLESHEET}</style>",
            "<h1>semcam bench</h1>",
        ]
        for figure in figures:
            svg = io.StringIO()
            figure.savefig(svg, format="svg")
            lines.append("<svg" + svg.getvalue().partition("<svg")[2])
        for table in self._build_tables():
            lines.append(f"<h2>{html.escape(table.title)}</h2><table>")
            lines.append(_render_row("th", table.header))
            lines.extend(_render_row("td", row) for row in table.rows)
            lines.append("</table>")
        return "\n".join(lines)

    def _build_tables(self) -> list[_Table]:
        properties = self.machine | self.conditions
        tables = [
            _Table(
                title="This machine",
                header=["", ""],
                rows=[(name, value) for name, value in properties.items() if value is not None],
            ),
            self._build_latency_table(),
            _Table("Cold start, measured", ["", "seconds"], list(self.cold_starts_s.items())),
            self._build_energy_table(),
            self._build_link_table(),
        ]
        if self.rates:
            tables.append(self._build_rate_table())
        return tables

    def _build_latency_table(self) -> _Table:
        statistics = ["mean ms", "median", "p95", "p99", "per second", "peak MB"]
        return _Table(
            title="Latency on one core, measured",
            header=["stage", "scene", "engine", *statistics],
            rows=[astuple(timing) for timing in self.timings],
        )

    def _build_energy_table(self) -> _Table:
        title = "Encoding one frame or sign, measured"
        if not self.energy.meters:
            title += ": no power meter can be read here"
        header = ["", "CPU ms"]
        for meter in self.energy.meters:
            header += [f"{meter} mJ", "above idle"]
        rows = []
        for name, cost in self.energy.costs.items():
            row: list[object] = [name, cost.cpu_ms]
            for meter in self.energy.meters:
                row += [1000 * cost.joules[meter], 1000 * cost.joules_above_idle[meter]]
            rows.append(row)
        return _Table(title, header, rows)

    def _build_link_table(self) -> _Table:
        if all(estimate.carried for estimate in self.outlooks):
            best = max(self.outlooks, key=lambda estimate: estimate.battery_days or 0)
            conclusion = f"{best.sender} has the longer battery life"
        else:
            conclusion = "video exceeds the link's rate limits"
        return _Table(
            title=f"On {self.link}, against x264 at {VIDEO_BASELINE}: {conclusion}",
            header=[
                "",
                "bit/s",
                "carried",
                "MB a month",
                "computing J/h",
                "computing is",
                "radio J/h, modelled",
                "battery days, modelled",
            ],
            rows=[astuple(estimate) for estimate in self.outlooks],
        )

    def _build_rate_table(self) -> _Table:
        rows = []
        for point in find_pareto_front(self.rates):
            link_bitrate = point.get_bitrate(self.link)
            rows.append((point.sender, point.setting, point.object_ap, point.bitrate, link_bitrate))
        return _Table(
            title="Rate and quality, measured against model-labelled objects",
            header=["", "setting", "object AP", "bit/s", f"on {self.link}"],
            rows=rows,
        )


def _render_row(tag: str, cells: Iterable[object]) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(_format_cell(cell))}" for cell in cells)


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
