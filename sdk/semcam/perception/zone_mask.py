"""Ignore zones and privacy zones, in normalized coordinates."""

import hashlib
import math
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from semcam.errors import InputError
from semcam.imaging.transforms import downscale_fast, get_size, threshold_image
from semcam.perception.registration_config import RegistrationConfig
from semcam.perception.scene_registration import Keyframe, SceneRegistration, normalize_contrast
from semcam.perception.state import SavedRegistration, decode_image, encode_image
from semcam.types import Array, Size

Zone = Sequence[float] | Sequence[Sequence[float]]
"""A box, x0, y0, x1, y1; or a polygon, as three or more x, y."""

_SUBPIXEL_BITS = 4
_PRIVACY_GRAY_LEVEL = 128


class ZoneMask:
    """Excludes objects from both types of zone, and fills the privacy zones with gray.

    A privacy zone covers both its given position in the frame and the part of the scene that it
    covered in the first frame. Ignore zones stay fixed to the frame, as overlays do.
    """

    def __init__(
        self,
        ignore: Iterable[Zone],
        privacy: Iterable[Zone],
        config: RegistrationConfig | None = None,
    ) -> None:
        self._config = config or RegistrationConfig()
        self._ignore = parse_polygons(ignore, "ignore")
        self._privacy = parse_polygons(privacy, "privacy")
        self.ignore_mask: Array | None = None
        """255 where no object is to be detected."""
        self.is_aligned = True
        """False if the scene was not located in the latest frame. All of it is then private."""
        self._registration = SceneRegistration(self._config)
        self._registration_size: Size | None = None
        self._size: Size = (0, 0)

    @property
    def digest(self) -> bytes:
        zones = [[polygon.tolist() for polygon in group] for group in (self._ignore, self._privacy)]
        return hashlib.sha256(repr(zones).encode()).digest()

    def set_image_size(self, size: Size) -> None:
        """Draw the masks for images of `size`."""
        self._size = size
        if self._privacy:
            self._fill_image = np.full((size[1], size[0], 3), _PRIVACY_GRAY_LEVEL, np.uint8)
        self._draw_masks()

    def draw_fixed_mask(self, size: Size) -> Array:
        """Return 255 on the zones of both types, at their given positions in the frame."""
        return _draw_polygons(self._ignore + self._privacy, size)

    def align(self, frame: Array, elapsed_s: float) -> None:
        """Move the privacy zones to where their part of the scene is in a BGR frame."""
        if not self._privacy:
            return
        registration = self._registration
        size = self._registration_size or _compute_registration_size(get_size(frame), self._config)
        self._registration_size = size
        previous_transform = registration.transform
        downscaled = downscale_fast(frame, size)
        image = normalize_contrast(downscaled, _draw_polygons(self._privacy, size), self._config)
        self.is_aligned = registration.locate_scene(image, elapsed_s)
        if self.is_aligned and registration.needs_keyframe:
            privacy_mask = self._draw_privacy_mask(size)
            registration.add_keyframe(normalize_contrast(downscaled, privacy_mask, self._config))
        if registration.transform is not previous_transform:
            self._draw_masks()

    def apply_privacy_mask(self, image: Array) -> Array:
        """Return `image`, or a copy with the privacy zones filled."""
        if not self._privacy:
            return image
        if not self.is_aligned:
            return np.full_like(image, _PRIVACY_GRAY_LEVEL)
        if get_size(image) != self._size:
            mask = self._draw_privacy_mask(get_size(image))
            return cv2.copyTo(np.full_like(image, _PRIVACY_GRAY_LEVEL), mask, image.copy())
        return cv2.copyTo(self._fill_image, self._privacy_mask, image.copy())

    def save_registration(self) -> SavedRegistration | None:
        registration = self._registration
        if not registration.keyframes:
            return None
        return SavedRegistration(
            privacy_digest=self._compute_privacy_digest(),
            transform=registration.transform.ravel().tolist(),
            keyframes=[
                (encode_image(keyframe.image), keyframe.transform.ravel().tolist())
                for keyframe in registration.keyframes
            ],
        )

    def restore_registration(self, saved: SavedRegistration) -> None:
        """Continue from a saved state. Privacy zones that have changed refer to the next frame."""
        if saved.privacy_digest != self._compute_privacy_digest():
            return
        self._registration.transform = np.reshape(saved.transform, (3, 3))
        for content, transform in saved.keyframes:
            keyframe = Keyframe.create(
                decode_image(content), np.reshape(transform, (3, 3)), self._config
            )
            self._registration.keyframes.append(keyframe)
            self._registration_size = get_size(keyframe.image)

    def _compute_privacy_digest(self) -> bytes:
        polygons = [polygon.tolist() for polygon in self._privacy]
        return hashlib.sha256(repr(polygons).encode()).digest()

    def _draw_masks(self) -> None:
        if not (self._ignore or self._privacy) or not all(self._size):
            return
        self._privacy_mask = self._draw_privacy_mask(self._size)
        self.ignore_mask = _draw_polygons(self._ignore, self._size) | self._privacy_mask

    def _draw_privacy_mask(self, size: Size) -> Array:
        mask = _draw_polygons(self._privacy, size)
        transform = self._registration.transform
        if self._registration_size is None or np.array_equal(transform, np.eye(3)):
            return mask
        scale = np.divide(size, self._registration_size)
        offset = (scale - 1) / 2  # between the pixel centers of the two sizes
        to_mask = np.array([[scale[0], 0, offset[0]], [0, scale[1], offset[1]], [0, 0, 1]])
        matrix = (to_mask @ transform @ np.linalg.inv(to_mask))[:2]
        # A private area that reaches the border continues beyond it, where the camera may turn.
        moved_mask = cv2.warpAffine(mask, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        corners = np.concatenate(self._privacy) * size
        displacement = np.abs(corners @ matrix[:, :2].T + matrix[:, 2] - corners).max()
        margin = self._config.zone_margin_pixels * scale.max()
        margin += self._config.zone_margin_fraction * min(displacement, max(size) / 5)
        kernel = np.ones((2 * math.ceil(margin) + 1,) * 2, np.uint8)
        return mask | cv2.dilate(threshold_image(moved_mask, 0), kernel)


def _compute_registration_size(size: Size, config: RegistrationConfig) -> Size:
    factor = min(math.sqrt(config.max_image_pixels / math.prod(size)), 1)
    width, height = (max(round(side * factor), config.min_image_side_pixels) for side in size)
    return width, height


def _draw_polygons(polygons: list[Array], size: Size) -> Array:
    """Return 255 on every pixel that a polygon touches, with a margin of two pixels."""
    mask = np.zeros(size[::-1], np.uint8)
    for polygon in polygons:  # one call each, because `fillPoly` leaves overlaps unfilled
        corners = np.round((polygon * size - 0.5) * (1 << _SUBPIXEL_BITS)).astype(np.int32)
        cv2.fillPoly(mask, [corners], (255,), cv2.LINE_4, _SUBPIXEL_BITS)
        cv2.polylines(mask, [corners], True, (255,), 1, cv2.LINE_4, _SUBPIXEL_BITS)
    return cv2.dilate(mask, np.ones((5, 5), np.uint8))


def parse_polygons(zones: Iterable[Zone], name: str) -> list[Array]:
    if isinstance(zones, str) or not isinstance(zones, Iterable):
        raise InputError(f"{name} must be a list of boxes or polygons, not {zones!r}")
    return [parse_polygon(zone, name) for zone in zones]


def parse_polygon(zone: Zone, name: str) -> Array:
    """Return the corners of `zone`, or raise an `InputError` that names the option `name`."""
    shape_message = (
        f"each zone of {name} must be x0, y0, x1, y1 or three or more x, y, not {zone!r}"
    )
    try:
        points = np.array(zone, float)
    except (TypeError, ValueError):
        raise InputError(shape_message) from None
    if points.shape == (4,):
        x0, y0, x1, y1 = points
        if x0 >= x1 or y0 >= y1:
            raise InputError(
                f"a box of {name} is x0, y0, x1, y1, with x0 < x1 and y0 < y1: {zone!r}"
            )
        points = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    if points.shape[1:] != (2,) or len(points) < 3:
        raise InputError(shape_message)
    if not ((points >= 0) & (points <= 1)).all():
        raise InputError(f"{name} takes normalized coordinates from 0 to 1, not pixels: {zone!r}")
    if _is_self_intersecting(points):
        raise InputError(
            f"a polygon of {name} intersects itself; give its corners in order: {zone!r}"
        )
    if np.linalg.matrix_rank(points - points[0]) < 2:
        raise InputError(f"a polygon of {name} has no area: {zone!r}")
    return points


def _is_self_intersecting(points: Array) -> bool:
    edges = np.roll(points, -1, 0) - points
    offsets = points - points[:, None]
    cross_products = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    straddles = cross_products * np.roll(cross_products, -1, 1) < -1e-12
    return bool((straddles & straddles.T).any())
