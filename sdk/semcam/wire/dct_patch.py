"""A 16x16 color image as quantized DCT coefficients.

Patches carry object appearances and background blocks. Decoding one needs no model.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semcam.types import Array

SIDE = 16
STEPS = (8, 11, 16, 22, 32, 45, 64, 80, 100, 128, 160, 200, 256, 360, 512, 4096)
"""The AC step size for each quantizer index. The last one zeroes every AC coefficient."""
MAX_DC_STEP = 45
SCAN = sorted(
    ((row, column) for row in range(SIDE) for column in range(SIDE)),
    key=lambda position: (sum(position), position[0]),
)
"""The (row, column) of each coefficient in scan order, from low frequencies to high."""


@dataclass(frozen=True)
class QuantizerConfig:
    """The encoder's rate-distortion trade-offs. A decoder does not depend on them."""

    ac_rounding_offset: float = 0.36
    """An offset below 0.5 gives a dead zone: a level that barely rounds up is not worth coding."""
    max_zero_run: int = 12
    """A final level of magnitude 1 is dropped if at least this many zeros precede it."""


_QUANTIZER = QuantizerConfig()
_AC_COUNT = SIDE * SIDE - 1
_SCAN_INDICES = np.array([row * SIDE + column for row, column in SCAN])
_DCT = np.cos(np.outer(np.arange(SIDE), np.arange(SIDE) + 0.5) * np.pi / SIDE).astype(np.float32)
_DCT /= np.linalg.norm(_DCT, axis=1, keepdims=True)
_BGR_TO_YCC = np.array(
    [[0.114, 0.587, 0.299], [0.5, -0.331264, -0.168736], [-0.081312, -0.418688, 0.5]], np.float32
)
_YCC_TO_BGR = np.linalg.inv(_BGR_TO_YCC)
_STEP_TABLE = np.array(
    [[min(step, MAX_DC_STEP)] + [step] * _AC_COUNT for step in STEPS], np.float32
)
_ROUNDING_OFFSETS = np.array([0.5] + [_QUANTIZER.ac_rounding_offset] * _AC_COUNT, np.float32)


@dataclass(frozen=True, slots=True)
class Patch:
    """The quantized coefficients of the Y, Cb and Cr planes."""

    quantizer_index: int
    dc_levels: tuple[int, ...]
    ac_levels: tuple[tuple[int, ...], ...]
    """Each plane's levels are in scan order. Levels past the end of a tuple are zero."""

    @classmethod
    def from_spectrum(cls, spectrum: Array, quantizer_index: int) -> "Patch":
        """Quantize the coefficients (3, 256) that `to_spectrum` returns."""
        levels = quantize_spectrum(spectrum, quantizer_index)
        return cls(
            quantizer_index=quantizer_index,
            dc_levels=tuple(levels[:, 0].tolist()),
            ac_levels=tuple(map(_trim_ac_levels, levels[:, 1:])),
        )


def to_spectrum(pixels: Array) -> Array:
    """Transform BGR images (..., 16, 16, 3) into coefficients (..., 3, 256) in scan order."""
    colors = pixels.reshape(*pixels.shape[:-3], -1, 3).swapaxes(-1, -2) - np.float32(128)
    planes = _BGR_TO_YCC @ colors
    spectrum = _DCT @ planes.reshape(-1, SIDE, SIDE) @ _DCT.T
    return np.asarray(spectrum.reshape(planes.shape).take(_SCAN_INDICES, -1))


def quantize_spectrum(spectrum: Array, quantizer_index: int) -> Array:
    """Return the int16 levels of coefficients (..., 256)."""
    scaled = spectrum / _STEP_TABLE[quantizer_index]
    return np.asarray((scaled + np.copysign(_ROUNDING_OFFSETS, scaled)).astype(np.int16))


def find_quantizer_index(spectrum: Array, max_levels: float, min_index: int = 0) -> int:
    """Return the lowest index from `min_index` that leaves at most `max_levels` AC levels."""
    magnitudes = np.abs(spectrum[..., 1:]).ravel()
    # The coefficient of this rank is the largest that must quantize to zero.
    rank = len(magnitudes) - 1 - int(max_levels)
    magnitudes.partition(rank)
    min_step = magnitudes[rank] / (1 - _QUANTIZER.ac_rounding_offset)
    return max(bisect_right(STEPS, min_step), min_index)


def to_pixels(patches: Sequence[Patch]) -> Array:
    """Decode `patches` into BGR images (count, 16, 16, 3)."""
    levels = np.zeros((len(patches), 3, SIDE * SIDE), np.float32)
    for planes, patch in zip(levels, patches, strict=True):
        planes[:, 0] = patch.dc_levels
        for plane, ac_levels in zip(planes, patch.ac_levels, strict=True):
            plane[1 : len(ac_levels) + 1] = ac_levels
    steps = _STEP_TABLE[[patch.quantizer_index for patch in patches], None]
    spectrum = np.empty_like(levels)
    spectrum[..., _SCAN_INDICES] = levels * steps
    ycc = np.moveaxis(_DCT.T @ spectrum.reshape(-1, 3, SIDE, SIDE) @ _DCT, 1, -1)
    return np.asarray((ycc @ _YCC_TO_BGR.T + 128.5).clip(0, 255).astype(np.uint8))


def compute_mean_colors(patches: Sequence[Patch]) -> Array:
    """Return the mean BGR color (count, 3) of each patch, from its DC levels alone."""
    levels = np.array([patch.dc_levels for patch in patches]).reshape(-1, 3)
    steps = _STEP_TABLE[[patch.quantizer_index for patch in patches], :1]
    mean_ycc = levels * steps / SIDE
    return np.asarray((mean_ycc @ _YCC_TO_BGR.T + 128).clip(0, 255))


def _trim_ac_levels(levels: Array) -> tuple[int, ...]:
    """Drop trailing zeros, and trailing levels of magnitude 1 that follow a long zero run."""
    stops = [0, *(levels.nonzero()[0] + 1).tolist()]
    while len(stops) > 1:
        zero_run = stops[-1] - stops[-2] - 1
        if zero_run < _QUANTIZER.max_zero_run or abs(levels[stops[-1] - 1]) != 1:
            break
        stops.pop()
    return tuple(levels[: stops[-1]].tolist())
