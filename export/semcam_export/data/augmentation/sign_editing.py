"""Edits photographs of GTSRB signs, so that only the symbol tells a known from an unknown sign."""

from dataclasses import dataclass

import cv2
import numpy as np

from semcam.signs.code import IMAGE_SIZE
from semcam.types import Array
from semcam_export.data.synthetic import signs as drawing
from semcam_export.data.synthetic.sign_plates import PALETTE, PLATES
from semcam_export.data.synthetic.sign_symbols import fill_polygon, load_catalog

_EDITABLE_PLATES = ("prohibitory", "warning", "mandatory")
_MIN_CORRELATION = 0.75
_ALIGNMENT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 0.003)
_MIRRORED_LABELS = {19: 20, 20: 19, 33: 34, 34: 33, 36: 37, 37: 36, 38: 39, 39: 38}
_UNKNOWN_WHEN_MIRRORED = (21, 24)  # a double curve first to the right, and narrowing on the left
_UNKNOWN_WHEN_ROTATED = (9, 10, 16, 17, 35)
REORIENTABLE_LABELS = (*_MIRRORED_LABELS, *_UNKNOWN_WHEN_MIRRORED, *_UNKNOWN_WHEN_ROTATED)


def reorient_sign(
    image: Array, label: int, unknown_label: int, rng: np.random.Generator
) -> tuple[Array, int]:
    """Mirror or rotate a sign whose `label` is in `REORIENTABLE_LABELS`, and relabel it."""
    if label in _UNKNOWN_WHEN_ROTATED:
        return np.ascontiguousarray(np.rot90(image, int(rng.choice([1, 3])))), unknown_label
    return cv2.flip(image, 1), _MIRRORED_LABELS.get(label, unknown_label)


@dataclass(frozen=True, eq=False)
class AlignedSign:
    """A photograph of a sign, with the transforms that make a drawing match it."""

    image: Array
    plate_name: str
    warp: Array
    """The affine map from the photograph's pixels to a drawing's."""
    gain: float
    """The photograph's contrast relative to a drawing's."""
    offset: Array
    """What to add to each channel of a drawing, after `gain`, to match the photograph's face."""

    def replace_symbol(self, design: str, rng: np.random.Generator) -> Array:
        """Return the photograph with the face of `design`, which must be on the same plate."""
        drawn = _render_template(design, rng.uniform(0.3, 0.9), rng)
        face = (_warp_to_photo(drawn, self.warp) * self.gain + self.offset).clip(0, 255)
        face = drawing.add_sensor_noise(face.astype(np.uint8), 5 * self.gain, rng)
        face_scale = min(PLATES[self.plate_name].face_scale + 0.04, 0.9)
        mask = _warp_to_photo(_render_mask(self.plate_name, face_scale), self.warp)
        alpha = mask.astype(np.float32) / 255
        return cv2.blendLinear(face, self.image, alpha, 1 - alpha)


def align_sign(image: Array, label: int, rng: np.random.Generator) -> AlignedSign | None:
    """Align a photograph of the class `label` with its drawing, by correlation maximization.

    Returns None if the class's plate has no replaceable symbol, or if the alignment is poor.
    """
    design = load_catalog().known[label][0]
    plate_name = drawing.get_plate_name(design)
    if plate_name not in _EDITABLE_PLATES:
        return None
    template = _render_template(design, 0.7, rng)
    mask = (_render_mask(plate_name, 0.97) > 127).astype(np.uint8)
    try:
        correlation, warp = cv2.findTransformECC(
            cv2.cvtColor(image, cv2.COLOR_BGR2GRAY),
            cv2.cvtColor(template, cv2.COLOR_BGR2GRAY),
            np.eye(2, 3, dtype=np.float32),
            cv2.MOTION_AFFINE,
            _ALIGNMENT_CRITERIA,
            mask,
            3,
        )
    except cv2.error:  # OpenCV raises if the iteration diverges
        return None
    plate_mask = _warp_to_photo(mask, warp)
    if correlation < _MIN_CORRELATION or not 0.6 < plate_mask.sum() / mask.sum() < 1.3:
        return None
    aligned_template = _warp_to_photo(template, warp)
    _, photo_deviation = cv2.meanStdDev(image, mask=plate_mask)
    _, drawn_deviation = cv2.meanStdDev(aligned_template, mask=plate_mask)
    gain = float(photo_deviation.sum() / drawn_deviation.sum())
    face_mask = _warp_to_photo(_render_mask(plate_name, PLATES[plate_name].face_scale), warp) > 127
    offset = image[face_mask].mean(0) - gain * aligned_template[face_mask].mean(0)
    return AlignedSign(image, plate_name, warp, gain, offset)


def _render_template(design: str, blur_sigma: float, rng: np.random.Generator) -> Array:
    canvas = np.full((drawing.CANVAS_SIZE, drawing.CANVAS_SIZE, 3), 110, np.uint8)
    drawing.draw_design(canvas, design, PALETTE, rng, vary_style=False)
    return drawing.downscale_canvas(canvas, blur_sigma)


def _render_mask(plate_name: str, scale: float) -> Array:
    canvas = np.zeros((drawing.CANVAS_SIZE, drawing.CANVAS_SIZE), np.uint8)
    fill_polygon(canvas, drawing.get_plate_outline(PLATES[plate_name], scale), (255,))
    return drawing.downscale_canvas(canvas, blur_sigma=0.4)


def _warp_to_photo(image: Array, warp: Array) -> Array:
    return cv2.warpAffine(
        image, warp, (IMAGE_SIZE, IMAGE_SIZE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
