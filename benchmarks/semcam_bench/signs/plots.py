"""The plots of the sign experiments."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn.metrics import ConfusionMatrixDisplay

from semcam.types import Array

Curves = Mapping[str, Mapping[str, Sequence[float]]]
"""A value for each transmit power, by scheme and metric."""

_BAR_WIDTH = 0.27


def plot_power_curves(curves: Curves, powers_dbm: Sequence[float], snr_offset_db: float) -> Figure:
    """Plot accuracy and SSIM against transmit power. Baselines are dashed."""
    figure = Figure((14, 5), layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2), ("accuracy", "ssim"), strict=True):
        for index, (name, metrics) in enumerate(curves.items()):
            if metric in metrics:
                axes.plot(
                    powers_dbm,
                    metrics[metric],
                    marker=".",
                    label=name,
                    color=colormaps["tab20"](index * 2 % 19),
                    linestyle="-" if name.startswith("autoencoder") else "--",
                )
        axes.set(xlabel="transmit power, dBm", ylabel=metric, ylim=(0, 1.02))
        conversions = (lambda dbm: dbm + snr_offset_db, lambda snr_db: snr_db - snr_offset_db)
        axes.secondary_xaxis("top", functions=conversions).set_xlabel("mean SNR, dB (modelled)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    return figure


def plot_costs(curves: Curves, power_index: int) -> Figure:
    """Plot each scheme's symbols and bytes per sign, at one transmit power."""
    figure = Figure((12, 4), layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2), ("symbols", "bytes"), strict=True):
        names = [name for name in curves if metric in curves[name]]
        values = [curves[name][metric][power_index] for name in names]
        axes.bar_label(axes.barh(names, values), fmt="%.4g")
        axes.set(xlabel=f"{metric} per sign", xmargin=0.15)
    return figure


def plot_class_scores(
    expected: Array, predicted: Array, scores: Mapping[str, Sequence[float]]
) -> Figure:
    """Plot the confusion matrix, and each class's `scores`."""
    figure = Figure((15, 6.5), layout="constrained")
    matrix_axes, bar_axes = figure.subplots(1, 2)
    ConfusionMatrixDisplay.from_predictions(
        expected, predicted, ax=matrix_axes, cmap="Blues", colorbar=False
    )
    labels = np.unique(expected)
    for index, (name, values) in enumerate(scores.items()):
        bar_axes.bar(labels + (index - 1) * _BAR_WIDTH, values, _BAR_WIDTH, label=name)
    bar_axes.set(xlabel="class", xticks=labels)
    bar_axes.legend(loc="lower right")
    return figure


def plot_samples(rows: Mapping[str, Array]) -> Figure:
    """Show a row of gray images under each title."""
    figure = Figure((12, 1.3 * len(rows)), layout="constrained")
    for axes, (title, images) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        axes.imshow(np.hstack(list(images)), cmap="gray", vmin=0, vmax=255)
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, fontsize=9)
    return figure
