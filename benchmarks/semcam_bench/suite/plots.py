"""The plots of the HTML report."""

import itertools
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from semcam_bench.suite.latency import Timing
from semcam_bench.suite.rate_distortion import RatePoint, find_pareto_front


def plot_latencies(timings: Sequence[Timing]) -> Figure:
    """Plot each stage's mean time a frame, with one panel for each workload."""
    scenes = list(dict.fromkeys(timing.scene for timing in timings if timing.scene))
    figure = Figure((10, 2.4), layout="constrained")
    panels = figure.subplots(1, len(scenes), sharey=True, squeeze=False)[0]
    for axes, scene in zip(panels, scenes, strict=True):
        means_ms = {item.stage: item.mean_ms for item in reversed(timings) if item.scene == scene}
        colors = ["gray" if "opencv" in stage else "C0" for stage in means_ms]
        bars = axes.barh(list(means_ms), list(means_ms.values()), color=colors)
        axes.bar_label(bars, fmt="%.3g", padding=2)
        axes.set_title(scene, parse_math=False)
        axes.set(xlabel="mean ms a frame", xmargin=0.3)
    return figure


def plot_rate_distortion(points: Sequence[RatePoint], link_name: str) -> Figure:
    """Plot object AP against the payload bit rate, and against the bit rate on the link."""
    figure = Figure((10, 4), layout="constrained")
    payload_axes, link_axes = figure.subplots(1, 2, sharey=True)
    _draw_pareto_fronts(payload_axes, points, link_name=None)
    _draw_pareto_fronts(link_axes, points, link_name)
    payload_axes.legend()
    return figure


def _draw_pareto_fronts(axes: Axes, points: Sequence[RatePoint], link_name: str | None) -> None:
    front = find_pareto_front(points, link_name)
    for sender, group in itertools.groupby(front, lambda point: point.sender):
        sender_points = list(group)
        axes.plot(
            [point.get_bitrate(link_name) for point in sender_points],
            [point.object_ap for point in sender_points],
            marker="o",
            markersize=4,
            label=sender,
            linewidth=2.5 if sender == "semcam" else 1.2,
        )
    contents = f"encrypted, with {link_name}'s headers" if link_name else "payload"
    axes.set(xscale="log", xlabel=f"bit/s, {contents}", ylabel="object AP", ylim=(0, 1))
    axes.grid(alpha=0.3)
