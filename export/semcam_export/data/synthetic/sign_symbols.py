"""Rasterizes the vector symbols of `sign_catalog.toml`."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import resources

import cv2
import msgspec
import numpy as np

from semcam.types import Array

Color = tuple[float, ...]

_SUBPIXEL_BITS = 4
_POINT_JITTER = 0.22  # standard deviation, in symbol units
_GLYPH_SIZE = 64
_FONT_WEIGHTS = 4


class Catalog(msgspec.Struct, frozen=True):
    """The contents of `sign_catalog.toml`, which documents each field."""

    known: list[list[str]]
    pictograms: list[str]
    held_out: list[str]
    unknown: dict[str, int]
    symbols: dict[str, str]


@functools.cache
def load_catalog() -> Catalog:
    content = resources.files(__package__).joinpath("sign_catalog.toml").read_bytes()
    return msgspec.toml.decode(content, type=Catalog)


@dataclass(frozen=True)
class SymbolRenderer:
    """Draws symbols on `canvas`, with random jitter so that no two drawings are equal."""

    canvas: Array
    origin: Array
    """The position of the symbol's center, in pixels."""
    scale: Array
    """Pixels per symbol unit along x and y. A negative x mirrors the symbol."""
    palette: Mapping[str, Color]
    rng: np.random.Generator
    stroke_scale: float = 1

    def draw(self, commands: str, color_name: str = "ink") -> None:
        """Execute `commands`, starting in the color `color_name`."""
        for command in commands.split(";"):
            operation, *arguments = command.split()
            if operation == "color":
                color_name = arguments[0]
            elif operation == "symbol":
                x, y, scale = map(float, arguments[1:])
                origin = self.origin + self.scale * (x, y)
                nested = replace(self, origin=origin, scale=self.scale * scale)
                nested.draw(load_catalog().symbols[arguments[0]], color_name)
            elif operation == "text":
                corners = self._to_pixels(np.array(arguments[1:], float))
                self._draw_text(arguments[0], corners, self.palette[color_name])
            else:
                self._draw_shape(operation, np.array(arguments, float), self.palette[color_name])

    def _draw_shape(self, operation: str, values: Array, color: Color) -> None:
        if operation == "polygon":
            fill_polygon(self.canvas, self._to_pixels(values), color)
        elif operation == "box":
            corners = self._to_pixels(values).ravel()
            fill_polygon(self.canvas, corners[[[0, 1], [2, 1], [2, 3], [0, 3]]], color)
        elif operation == "disc":
            fill_polygon(self.canvas, self._get_circle(values), color)
        elif operation == "ring":
            self._stroke(self._get_circle(values[1:]), values[0], color)
        elif operation == "line":
            self._stroke(self._to_pixels(values[1:]), values[0], color)
        elif operation == "curve":
            self._stroke(_round_corners(self._to_pixels(values[1:])), values[0], color)
        elif operation == "arrow":
            self._draw_arrow(self._to_pixels(values[1:]), values[0], color)
        else:
            raise ValueError(f"unknown drawing command {operation!r}")

    def _draw_arrow(self, points: Array, width: float, color: Color) -> None:
        """Draw a shaft along `points` with a solid or an open head: countries differ."""
        tip = points[-1]
        direction = (tip - points[-2]) / np.linalg.norm(tip - points[-2])
        width_px = width * np.abs(self.scale).mean()
        base = tip - direction * width_px * self.rng.uniform(1.7, 2.4)
        wing = direction[::-1] * (1, -1) * width_px * self.rng.uniform(1.2, 1.7)
        if self.rng.random() < 0.6:
            fill_polygon(self.canvas, np.array([base + wing, tip, base - wing]), color)
        else:
            apex = tip - direction * width_px / 2
            self._stroke(np.array([base + wing, apex, base - wing]), 0.65 * width, color)
        shaft = np.vstack([points[:-1], tip - direction * width_px * 1.3])
        self._stroke(_round_corners(shaft), width * 0.9, color)

    def _draw_text(self, text: str, corners: Array, color: Color) -> None:
        """Stretch `text` to fill the rectangle between two `corners`."""
        left, top = corners.min(0).round().astype(int).clip(0)
        right, bottom = corners.max(0).round().astype(int)
        region = self.canvas[top : bottom + 1, left : right + 1]
        stroke_digits = bool(self.rng.random() < 0.6)
        weight = int(self.rng.integers(_FONT_WEIGHTS))
        glyphs = [_render_glyph(character, stroke_digits, weight) for character in text]
        mask = cv2.resize(np.hstack(glyphs), region.shape[1::-1], interpolation=cv2.INTER_AREA)
        region[:] = region + mask[..., None] / 255 * (np.array(color) - region)

    def _stroke(self, points: Array, width: float, color: Color) -> None:
        width_px = width * self.stroke_scale * np.abs(self.scale).mean()
        thickness = max(round(width_px - 0.7), 1)  # antialiasing widens a line
        vertices = [_to_fixed_point(points)]
        cv2.polylines(self.canvas, vertices, False, color, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)

    def _get_circle(self, values: Array) -> Array:
        center = self._to_pixels(values[:2])
        return np.asarray(center + get_regular_polygon(16) * values[2] * self.scale)

    def _to_pixels(self, values: Array) -> Array:
        points = values.reshape(-1, 2)
        jitter = self.rng.normal(0, _POINT_JITTER, points.shape)
        return np.asarray(self.origin + (points + jitter) * self.scale)


@functools.cache
def get_regular_polygon(side_count: int) -> Array:
    """Return the closed outline of a polygon on the unit circle, with a horizontal top side."""
    angles = (np.arange(side_count + 1) + 0.5) * 2 * np.pi / side_count
    return np.column_stack([np.sin(angles), -np.cos(angles)])


def fill_polygon(canvas: Array, points: Array, color: Color) -> None:
    cv2.fillPoly(canvas, [_to_fixed_point(points)], color, cv2.LINE_AA, _SUBPIXEL_BITS)


def _to_fixed_point(points: Array) -> Array:
    return np.asarray(points * (1 << _SUBPIXEL_BITS), np.int32)


def _round_corners(points: Array) -> Array:
    """Smooth a polyline by two rounds of Chaikin's corner cutting, keeping its end points."""
    for _ in range(2):
        steps = np.diff(points, axis=0)
        cuts = np.stack([points[:-1] + steps / 4, points[1:] - steps / 4], axis=1)
        points = np.vstack([points[:1], cuts.reshape(-1, 2), points[-1:]])
    return points


@functools.cache
def _render_glyph(character: str, stroke_digits: bool, weight: int) -> Array:
    """Return the mask of one character, as high as a digit and with a margin at each side.

    Args:
        character: The character to render.
        stroke_digits: Whether digits use the catalog's road-sign typeface instead of OpenCV's.
        weight: The boldness, from 0 to `_FONT_WEIGHTS - 1`.
    """
    mask = np.zeros((2 * _GLYPH_SIZE, 2 * _GLYPH_SIZE), np.uint8)
    if character.isdigit():
        reference = mask
    else:
        reference = _render_on(mask.copy(), "0", stroke_digits=False, weight=weight)
    _render_on(mask, character, stroke_digits, weight)
    _, top, _, height = cv2.boundingRect(reference)
    left, _, width, _ = cv2.boundingRect(mask)
    glyph = mask[top : top + height, max(left - 3, 0) : left + width + 3]
    return cv2.resize(glyph, (round(glyph.shape[1] * _GLYPH_SIZE / height), _GLYPH_SIZE))


def _render_on(mask: Array, character: str, stroke_digits: bool, weight: int) -> Array:
    if stroke_digits and character.isdigit():
        renderer = SymbolRenderer(
            canvas=mask,
            origin=np.full(2, _GLYPH_SIZE),
            scale=np.array([1.7, 3.0]),
            palette={"ink": (255,)},
            rng=np.random.default_rng(weight),
            stroke_scale=0.95 + 0.17 * weight,
        )
        renderer.draw(load_catalog().symbols[f"digit_{character}"])
    else:
        cv2.putText(mask, character, (20, 95), cv2.FONT_HERSHEY_SIMPLEX, 2.5, (255,), 1)
        stroke_px = 2 * cv2.distanceTransform(mask, cv2.DIST_L2, 3).max()
        growth_px = max(round(8 + 1.5 * weight - stroke_px), 0)  # fonts differ between versions
        mask[:] = cv2.dilate(mask, np.ones((growth_px + 1, growth_px + 1), np.uint8))
    return mask
