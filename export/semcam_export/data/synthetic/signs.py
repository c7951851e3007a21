"""Draws road signs from `sign_catalog.toml`: the GTSRB classes, and signs outside them."""

import string

import cv2
import numpy as np

from semcam.signs.code import IMAGE_SIZE
from semcam.types import Array
from semcam_export.data.synthetic.sign_plates import PALETTE, PLATES, Plate
from semcam_export.data.synthetic.sign_symbols import (
    Color,
    SymbolRenderer,
    fill_polygon,
    load_catalog,
)

CANVAS_SIZE = 3 * IMAGE_SIZE
"""Signs are drawn at this size and then downscaled."""

_UNKNOWN_SPEEDS = (5, 6, 7, 8, 10, 10, 15, 25, 40, 45, 55, 65, 75, 90, 110, 130, 150)
_WEIGHTS = ("2", "3", "5", "6", "7", "8", "10", "12", "16", "20", "30", "2.5", "5.5", "7.5")
_UNUSUAL_COLORS_PROBABILITY = 0.1


def sample_known_design(label: int, rng: np.random.Generator) -> str:
    """Return a design of the GTSRB class `label`."""
    return str(rng.choice(load_catalog().known[label]))


def sample_unknown_design(rng: np.random.Generator, plate_name: str = "") -> str:
    """Return a design with no GTSRB class, on the plate `plate_name` if one is given."""
    weights = load_catalog().unknown
    designs = [design for design in weights if design.startswith(plate_name)]
    cumulative = np.cumsum([weights[design] for design in designs])
    return designs[int(cumulative.searchsorted(rng.random() * cumulative[-1]))]


def get_plate_name(design: str) -> str:
    return design.split()[0]


def get_known_labels(plate_name: str) -> list[int]:
    """Return the labels of the GTSRB classes that are on the plate `plate_name`."""
    known = load_catalog().known
    return [label for label, designs in enumerate(known) if designs[0].startswith(plate_name)]


def render_photo(design: str, background: Array, rng: np.random.Generator) -> Array:
    """Return a 34x34 BGR image of `design` in front of `background`, as a camera might see it."""
    exposure = rng.uniform(0.25, 1.15)
    palette = _sample_palette(exposure, rng)
    plate = PLATES[get_plate_name(design)]
    canvas = cv2.resize(background, (CANVAS_SIZE, CANVAS_SIZE))
    canvas = cv2.convertScaleAbs(canvas, alpha=rng.uniform(0.4, 1.3))
    if rng.random() < 0.6:
        pole_color = (rng.uniform(30, 200) * exposure,) * 3
        center = CANVAS_SIZE // 2
        cv2.line(canvas, (center, center), (center, CANVAS_SIZE), pole_color, 7)
    if rng.random() < 0.4:  # the light rim that many countries give their signs
        fill_polygon(canvas, get_plate_outline(plate, rng.uniform(1.03, 1.08)), palette["white"])
    draw_design(canvas, design, palette, rng, vary_style=True)
    image = downscale_canvas(canvas, blur_sigma=rng.uniform(0.2, 0.8))
    if rng.random() < 0.4:  # cameras sharpen
        amount = rng.uniform(0.3, 1.5)
        image = cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (5, 5), 1), -amount, 0)
    return add_sensor_noise(image, rng.uniform(0, 4), rng)


def draw_design(
    canvas: Array,
    design: str,
    palette: dict[str, Color],
    rng: np.random.Generator,
    *,
    vary_style: bool,
) -> None:
    """Draw the plate and the symbols of `design` on `canvas`, whose side is `CANVAS_SIZE`.

    Args:
        canvas: The BGR image to draw on.
        design: A design in the format of `sign_catalog.toml`.
        palette: The color of each name in `PALETTE`.
        rng: The source of the placeholders' values and of the variation.
        vary_style: Whether the border's width and the face's color vary as between countries.
    """
    plate_name, *symbols = design.split()
    plate = PLATES[plate_name]
    face_color, ink_color = plate.color_schemes[0]
    face_scale = plate.face_scale
    if vary_style:
        face_scale = 1 - (1 - face_scale) * rng.uniform(0.7, 1.25)
        if plate_name == "panel" or rng.random() < _UNUSUAL_COLORS_PROBABILITY:
            face_color, ink_color = plate.color_schemes[rng.integers(len(plate.color_schemes))]
    fill_polygon(canvas, get_plate_outline(plate), palette[plate.border_color])
    fill_polygon(canvas, get_plate_outline(plate, face_scale), palette[face_color])

    unit_px = CANVAS_SIZE / 20 * plate.symbol_scale * face_scale / plate.face_scale
    renderer_origin = _to_canvas(np.array([0, plate.symbol_y])) + rng.normal(0, 0.7, 2)
    scale = unit_px * rng.uniform(0.88, 1.06) * rng.uniform(0.94, 1.06, 2)
    symbol_palette = palette | {"ink": palette[ink_color], "face": palette[face_color]}
    for symbol in symbols:
        mirrored = symbol.startswith("~") or (symbol == "PICTOGRAM" and rng.random() < 0.5)
        renderer = SymbolRenderer(
            canvas=canvas,
            origin=renderer_origin,
            scale=scale * (-1, 1) if mirrored else scale,
            palette=symbol_palette,
            rng=rng,
            stroke_scale=rng.uniform(0.8, 1.3),
        )
        renderer.draw(_get_commands(symbol.removeprefix("~"), rng))


def get_plate_outline(plate: Plate, scale: float = 1) -> Array:
    """Return the vertices of `plate`, scaled about its center, in canvas pixels."""
    return _to_canvas(plate.outline * scale + (0, plate.center_y))


def downscale_canvas(canvas: Array, blur_sigma: float) -> Array:
    image = cv2.resize(canvas, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(image, (5, 5), blur_sigma)


def add_sensor_noise(image: Array, sigma: float, rng: np.random.Generator) -> Array:
    noise = rng.standard_normal(image.shape, np.float32) * np.float32(sigma)
    return cv2.add(image, cv2.GaussianBlur(noise, (3, 3), 0.6), dtype=cv2.CV_8U)


def _to_canvas(points: Array) -> Array:
    return np.asarray((points + 1) * CANVAS_SIZE / 2 - 0.5)


def _sample_palette(exposure: float, rng: np.random.Generator) -> dict[str, Color]:
    """Return `PALETTE` with faded paint, a color cast and the brightness `exposure`."""
    colors = np.array(list(PALETTE.values()), float)
    colors *= rng.lognormal(0, 0.13, (len(colors), 1)) * rng.lognormal(0, 0.05, colors.shape)
    gray = colors.mean(1, keepdims=True)
    colors = gray + (colors - gray) * rng.uniform(0.5, 1.15)
    colors += (235 - colors) * rng.uniform(0, 0.55) ** 2
    colors = (colors * exposure * rng.lognormal(0, 0.04, 3)).clip(0, 255)
    return dict(zip(PALETTE, map(tuple, colors.tolist()), strict=True))


def _get_commands(symbol: str, rng: np.random.Generator) -> str:
    """Return the drawing commands of a symbol's name, a placeholder or literal text."""
    catalog = load_catalog()
    if symbol.startswith("="):
        return _layout_text(symbol[1:], rng)
    if symbol == "SPEED":
        return _layout_text(str(rng.choice(_UNKNOWN_SPEEDS)), rng)
    if symbol == "WORD":
        return _layout_text(
            "".join(rng.choice(list(string.ascii_uppercase), rng.integers(1, 5))), rng
        )
    if symbol == "WEIGHT":
        weight = "3.5" if rng.random() < 0.3 else str(rng.choice(_WEIGHTS))
        return _layout_quantity(weight, str(rng.choice(["t", "t", "T"])), 9.5, rng)
    if symbol == "LENGTH":
        length = f"{rng.uniform(1.8, 5):.{rng.integers(3)}f}"
        return _layout_quantity(length, "m", 7.8, rng)
    if symbol == "PICTOGRAM":
        return catalog.symbols[str(rng.choice(catalog.pictograms))]
    if symbol == "RANDOM":
        return _generate_random_symbol(rng)
    return catalog.symbols[symbol]


def _layout_text(text: str, rng: np.random.Generator) -> str:
    half_width = min(4.4 * len(text), 9.8) * rng.uniform(0.9, 1.05)
    half_height = (7, 6.2, 5.4, 4)[len(text) - 1] * rng.uniform(0.92, 1.15)
    return f"text {text} {-half_width} {-half_height} {half_width} {half_height}"


def _layout_quantity(
    number: str, unit: str, max_half_width: float, rng: np.random.Generator
) -> str:
    """Lay out `number` followed by `unit`, which is in a smaller size or in the same."""
    half_width = min(3.2 * len(number) + 3, max_half_width)
    half_height = half_width * rng.uniform(0.42, 0.7)
    if rng.random() < 0.3:
        return f"text {number}{unit} {-half_width} {-half_height} {half_width} {half_height}"
    split_x = half_width * rng.uniform(0.4, 0.6)
    return (
        f"text {number} {-half_width} {-half_height} {split_x} {half_height};"
        f"text {unit} {split_x} {-half_height * rng.uniform(0, 0.7)} {half_width} {half_height}"
    )


def _generate_random_symbol(rng: np.random.Generator) -> str:
    """Return the commands of a symbol that no sign has: random shapes and small pictograms."""
    commands = []
    for _ in range(rng.integers(2, 6)):
        points = " ".join(map(str, rng.uniform(-7.5, 8.5, 2 * rng.integers(3, 5))))
        position = " ".join(map(str, rng.uniform(-5, 6, 2)))
        width = rng.uniform(0.8, 2.6)
        choices = (
            f"line {width} {points}",
            f"curve {width} {points}",
            f"polygon {points}",
            f"disc {position} {rng.uniform(1, 3)}",
            f"ring {width / 2} {position} {rng.uniform(2, 4)}",
            f"symbol {rng.choice(load_catalog().pictograms)} {position} {rng.uniform(0.35, 0.6)}",
        )
        commands.append(choices[rng.integers(len(choices))])
    return ";".join(commands)
