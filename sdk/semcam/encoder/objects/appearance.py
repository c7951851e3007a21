"""An object's appearance: a thumbnail of its box, coded with a few DCT coefficients."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from semcam.encoder.config import EncoderConfig
from semcam.encoder.objects import guards
from semcam.encoder.objects.measurement import ObjectMeasurement
from semcam.encoder.objects.state import TransmitState
from semcam.imaging.transforms import crop_and_resize, inpaint_image, resize
from semcam.types import Array
from semcam.wire.dct_patch import SIDE, Patch, find_quantizer_index, to_pixels, to_spectrum

_MIN_QUANTIZER_INDEX = 4  # A finer quantizer would spend bits on noise.
_THUMBNAIL_SIZE = (SIDE, SIDE)
_OVERSAMPLED_SIZE = (2 * SIDE, 2 * SIDE)


def extract_thumbnail(image: Array, box: Array, mask: Array) -> Array:
    """Return the object at 16x16, inpainted outside its mask so that the edge costs no bits.

    Pixels near the mask's edge have a low weight, because they are partly background.
    """
    weights = (cv2.blur(resize(mask, _OVERSAMPLED_SIZE), (3, 3)) / np.float32(255)) ** 4
    crop = crop_and_resize(image, box, _OVERSAMPLED_SIZE)
    premultiplied = resize(np.dstack([crop * weights[..., None], weights]), _THUMBNAIL_SIZE)
    alpha = premultiplied[..., 3]
    colors = premultiplied[..., :3] / (alpha[..., None] + 1e-6)
    return inpaint_image(colors, np.minimum(2 * alpha, 1))


def encode_appearance(thumbnail: Array, max_levels: float) -> Patch:
    """Encode a thumbnail with the finest quantizer that leaves `max_levels` coefficients."""
    spectrum = to_spectrum(thumbnail)
    quantizer_index = find_quantizer_index(spectrum, max_levels, _MIN_QUANTIZER_INDEX)
    return Patch.from_spectrum(spectrum, quantizer_index)


def compute_appearance_errors(patches: Sequence[Patch], thumbnail: Array, mask: Array) -> Array:
    """Return each patch's RMS error against `thumbnail` within `mask`, in gray levels."""
    squared_errors = np.square(to_pixels(patches) - thumbnail).mean(axis=-1)
    weights = resize(mask, _THUMBNAIL_SIZE) + 1e-3
    return np.asarray(np.sqrt((squared_errors * weights).sum(axis=(1, 2)) / weights.sum()))


def compute_max_levels(measurement: ObjectMeasurement, config: EncoderConfig) -> float:
    """Return the number of coefficients in the object's appearance at full quality."""
    appearance = config.objects.appearance
    minimum, maximum = appearance.level_range
    nominal = min(max(measurement.apparent_size * appearance.levels_per_size, minimum), maximum)
    levels = config.detail.appearance_levels * nominal
    return levels * appearance.entering_level_fraction if measurement.is_entering else levels


def select_thumbnail(
    measurement: ObjectMeasurement,
    state: TransmitState,
    get_image: Callable[[], Array],
    now_s: float,
    config: EncoderConfig,
) -> Array | None:
    """Return a thumbnail if the sent appearance is missing, stale or inaccurate, or else None."""
    if not guards.is_appearance_allowed(measurement, state, now_s, config):
        return None
    thumbnail = extract_thumbnail(get_image(), np.array(measurement.box), measurement.mask)
    if (
        state.sent_patch is None
        or state.is_appearance_stale(now_s)
        or guards.has_outgrown_appearance(measurement, state, config.objects.guards)
    ):
        return thumbnail
    new_patch = encode_appearance(thumbnail, compute_max_levels(measurement, config))
    old_error, new_error = compute_appearance_errors(
        [state.sent_patch, new_patch], thumbnail, measurement.mask
    )
    appearance = config.objects.appearance
    size_factor = 1 + (appearance.small_object_size / measurement.apparent_size) ** 2
    min_reduction = config.detail.min_error_reduction * size_factor / measurement.resolution_scale
    return thumbnail if old_error > appearance.min_error_ratio * new_error + min_reduction else None
