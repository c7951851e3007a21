"""The plots of the surveillance paper's experiments."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from semcam.inference.base import Engine
from semcam.types import Array
from semcam_bench.paper.experiments import INTERVALS, Table
from semcam_bench.paper.frame_decoder import MappedFrames, apply_weather, build_condition, to_image
from semcam_bench.paper.map_environment import predict_maps
from semcam_export.data.augmentation.weather import WEATHER_AUGMENTATIONS
from semcam_export.models.map_predictor import PREDICTION_HORIZON
from semcam_runtime.rendering.sampler import Sampler, iterate_denoising_steps, sample_batch

_SMOOTHING_FRACTION = 0.1
_PLOTTED_STEP_COUNT = 10


def plot_prediction(maps: Array, predictor: Engine, errors: Mapping[str, list[float]]) -> Figure:
    """Plot the predictions from the busiest of `maps`, and the mean `errors` by horizon."""
    figure = Figure((13, 5), layout="constrained")
    grid = figure.add_gridspec(1, 2, width_ratios=(2.3, 1))
    map_panel = figure.add_subfigure(grid[0])
    map_panel.suptitle("White: true positive. Red: false negative. Cyan: false positive.")
    index = max(INTERVALS) + int(maps[max(INTERVALS) : -PREDICTION_HORIZON].sum((1, 2)).argmax())
    for row, interval in zip(
        map_panel.subplots(len(INTERVALS), PREDICTION_HORIZON), INTERVALS, strict=True
    ):
        row[0].set_ylabel(f"interval {interval}")
        predictions = predict_maps(predictor, maps[index - interval], maps[index], interval)
        for step, predicted in enumerate(predictions):
            row[step].imshow(np.dstack([maps[index + 1 + step], predicted, predicted]) * 1.0)
            row[step].set(xticks=[], yticks=[], title=f"+{step + 1}")
    axes = figure.add_subfigure(grid[1]).subplots()
    horizons = range(1, PREDICTION_HORIZON + 1)
    for name, change_degrees in errors.items():
        axes.plot(horizons, change_degrees, marker="o", label=name)
    axes.set(xlabel="frames ahead", ylabel="change degree", xticks=horizons, ylim=0)
    axes.legend()
    return figure


def plot_learning(curves: Mapping[str, list[float]], baselines: Mapping[str, Table]) -> Figure:
    """Plot each scenario's smoothed training reward against its periodic `baselines`."""
    figure = Figure((11, 4), layout="constrained")
    for axes, (scenario, rewards) in zip(figure.subplots(1, 2), curves.items(), strict=True):
        window = max(round(len(rewards) * _SMOOTHING_FRACTION), 1)
        smoothed = np.convolve(rewards, np.ones(window) / window, "valid")
        axes.plot(np.arange(len(smoothed)) + window, smoothed, label="K-SAC, exploring")
        for index, (name, scores) in enumerate(baselines[scenario].items(), 1):
            axes.axhline(scores["reward"], color=f"C{index}", linestyle="--", label=name)
        axes.set(title=f"{scenario} training scenes", xlabel="episode", ylabel="reward a frame")
        axes.legend()
    return figure


def plot_policy_scores(tables: Mapping[str, Table]) -> Figure:
    """Plot one row for each scenario in `tables`, and one column for each metric."""
    figure = Figure((13, 5.5), layout="constrained")
    metrics = list(next(iter(tables["steady"].values())))
    rows = figure.subplots(len(tables), len(metrics), sharex="col", sharey=True)
    for row, (scenario, table) in zip(rows, tables.items(), strict=True):
        for axes, metric in zip(row, metrics, strict=True):
            _draw_bars(axes, {policy: scores[metric] for policy, scores in table.items()})
            axes.set_title(f"{scenario} test scene: {metric}")
    return figure


def plot_energy(energies_j: Table) -> Figure:
    """Plot the radiated energy of each kind of content, with one panel for each codec."""
    figure = Figure((11, 3.5), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (codec, streams) in zip(panels, energies_j.items(), strict=True):
        _draw_bars(axes, {name: 1000 * energy_j for name, energy_j in streams.items()})
        axes.set(title=codec, xscale="log", xlabel="radiated energy, mJ (modelled)")
    return figure


def plot_denoising_steps(dataset: MappedFrames, decoder: Engine, sampler: Sampler) -> Figure:
    """Plot the noisy image and the denoised estimate at ten steps, for the first frame."""
    condition = build_condition([dataset.reference], dataset.maps[:1])
    step_count = len(sampler.levels)
    plotted_indices = np.linspace(0, step_count - 1, _PLOTTED_STEP_COUNT).round().tolist()
    inputs = {"source": dataset.frames[0], "map": dataset.maps[0], "reference": dataset.reference}
    noisy_row = {}
    estimate_row = {}
    for index, step in enumerate(
        iterate_denoising_steps(decoder, condition, sampler, np.random.default_rng(0))
    ):
        if index in plotted_indices:
            noisy_row[f"noisy, step {step_count - 1 - index}"] = to_image(step.noisy[0])
            estimate_row[f"estimate, step {step_count - 1 - index}"] = to_image(step.clean[0])
    return _plot_image_grid([inputs, noisy_row, estimate_row])


def plot_weather(dataset: MappedFrames, decoder: Engine, samplers: Mapping[str, Sampler]) -> Figure:
    """Plot the first frame as decoded from one map and a reference image in each weather."""
    weathers = ["clear", *WEATHER_AUGMENTATIONS]
    references = [apply_weather(dataset.reference, weather, seed=0) for weather in weathers]
    condition = build_condition(references, dataset.maps[[0] * len(weathers)])
    source = dataset.frames[0]
    rows = [{f"source, {weather}": apply_weather(source, weather, seed=1) for weather in weathers}]
    for name, sampler in samplers.items():
        signals = sample_batch(decoder, condition, sampler, np.random.default_rng(0)).clean
        titles = [f"{name}, {weather}" for weather in weathers]
        rows.append(dict(zip(titles, map(to_image, signals), strict=True)))
    return _plot_image_grid(rows)


def _plot_image_grid(rows: Sequence[Mapping[str, Array]]) -> Figure:
    column_count = max(map(len, rows))
    figure = Figure((2.2 * column_count, 1.9 * len(rows)), layout="constrained")
    for row, images in enumerate(rows):
        for column, (title, image) in enumerate(images.items()):
            axes = figure.add_subplot(len(rows), column_count, row * column_count + column + 1)
            axes.imshow(image[..., ::-1] if image.ndim == 3 else image, cmap="gray")
            axes.set(xticks=[], yticks=[])
            axes.set_title(title, fontsize=9)
    return figure


def _draw_bars(axes: Axes, values: Mapping[str, float]) -> None:
    bars = axes.barh(list(values)[::-1], list(values.values())[::-1])
    axes.bar_label(bars, fmt="%.3g")
    axes.margins(x=0.15)
