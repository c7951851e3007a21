"""The shapes and colors of the plates that sign symbols are drawn on."""

from dataclasses import dataclass

import numpy as np

from semcam.types import Array
from semcam_export.data.synthetic.sign_symbols import Color, get_regular_polygon

PALETTE: dict[str, Color] = {
    "white": (235, 235, 235),
    "black": (30, 28, 28),
    "gray": (75, 72, 72),
    "red": (45, 40, 195),
    "blue": (185, 85, 25),
    "yellow": (40, 185, 235),
    "green": (90, 135, 25),
    "brown": (45, 70, 115),
}
"""Nominal colors, in BGR."""


@dataclass(frozen=True, eq=False)
class Plate:
    """A sign without its symbol. Lengths are fractions of half of the image's side."""

    outline: Array
    """The vertices, relative to the plate's center."""
    border_color: str
    color_schemes: tuple[tuple[str, str], ...]
    """Pairs of face and ink color. The first is the usual one."""
    face_scale: float
    """The size of the face relative to the outline."""
    symbol_scale: float
    """The length of ten symbol units."""
    center_y: float = 0
    symbol_y: float = 0


_CIRCLE = 0.77 * get_regular_polygon(32)
_SQUARE = 1.1 * get_regular_polygon(4)
_DIAMOND = 0.86 * np.array([[0, -1], [1, 0], [0, 1], [-1, 0]])
_TRIANGLE = np.array(
    [[-0.06, -0.94], [0.06, -0.94], [0.84, 0.4], [0.78, 0.5], [-0.78, 0.5], [-0.84, 0.4]]
)
_DARK_ON_LIGHT = (("white", "black"), ("yellow", "black"))
_WHITE_ON_BLUE = (("blue", "white"),)
_WHITE_ON_RED = (("red", "white"),)
_PANEL_COLORS = (*_DARK_ON_LIGHT, ("green", "white"), ("brown", "white"), ("white", "red"))

PLATES = {
    "prohibitory": Plate(_CIRCLE, "red", _DARK_ON_LIGHT, face_scale=0.74, symbol_scale=0.46),
    "no_parking": Plate(_CIRCLE, "red", _WHITE_ON_BLUE, face_scale=0.74, symbol_scale=0.46),
    "mandatory": Plate(_CIRCLE, "white", _WHITE_ON_BLUE, face_scale=0.97, symbol_scale=0.55),
    "end": Plate(_CIRCLE, "gray", _DARK_ON_LIGHT, face_scale=0.95, symbol_scale=0.5),
    "red_disc": Plate(_CIRCLE, "white", _WHITE_ON_RED, face_scale=0.97, symbol_scale=0.58),
    "stop": Plate(
        0.85 * get_regular_polygon(8), "white", _WHITE_ON_RED, face_scale=0.94, symbol_scale=0.58
    ),
    "warning": Plate(
        _TRIANGLE,
        "red",
        _DARK_ON_LIGHT,
        face_scale=0.7,
        symbol_scale=0.34,
        center_y=0.22,
        symbol_y=0.17,
    ),
    "yield": Plate(
        -_TRIANGLE, "red", _DARK_ON_LIGHT, face_scale=0.68, symbol_scale=0.3, center_y=-0.22
    ),
    "priority": Plate(_DIAMOND, "white", (("yellow", "black"),), face_scale=0.6, symbol_scale=0.45),
    "diamond": Plate(_DIAMOND, "black", (("yellow", "black"),), face_scale=0.94, symbol_scale=0.42),
    "blue_panel": Plate(_SQUARE, "white", _WHITE_ON_BLUE, face_scale=0.96, symbol_scale=0.6),
    "panel": Plate(_SQUARE, "gray", _PANEL_COLORS, face_scale=0.95, symbol_scale=0.58),
}
