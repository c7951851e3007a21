"""Text overlays that mark an output image as generated and show the camera's status."""

import cv2
import numpy as np

from semcam.imaging.transforms import resize
from semcam.types import Array, Size
from semcam_runtime.scene import Scene

_STATUS_LABELS = {"asleep": "CAMERA ASLEEP", "blind": "CAMERA CANNOT SEE", "lost": "SIGNAL LOST"}
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_WHITE = (255, 255, 255)


def draw_overlay(scene: Scene | None, size: Size, caption: str = "GENERATED") -> Array:
    """Return the image of `scene` at `size` with `caption`. Unless it is live, it is dimmed."""
    if scene is None:
        width, height = size
        return draw_label(np.zeros((height, width, 3), np.uint8), "NO SIGNAL YET")
    image = resize(scene.image, size)
    if scene.status != "live":
        return draw_label(image // 2, f"{caption} - {_STATUS_LABELS[scene.status]}")
    if scene.left_out:
        caption += f" - {scene.left_out} MORE NOT SHOWN"
    return draw_label(image.copy(), caption)


def draw_label(image: Array, text: str) -> Array:
    """Draw `text` in the top left corner of `image`, in place, and return `image`."""
    font_scale = max(min(image.shape[:2]) / 900, 0.3)
    thickness = max(round(font_scale * 1.5), 1)
    padding = round(font_scale * 8)
    (text_width, text_height), _ = cv2.getTextSize(text, _FONT, font_scale, thickness)
    image[: text_height + 2 * padding, : text_width + 2 * padding] //= 4
    origin = (padding, padding + text_height)
    return cv2.putText(image, text, origin, _FONT, font_scale, _WHITE, thickness, cv2.LINE_AA)
