"""Synthetic pedestrians and vehicles, composited over the backgrounds of real crops."""

from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np

from semcam.imaging.transforms import get_size, resize
from semcam.types import Array
from semcam_export.data.object_crops import Crop
from semcam_export.data.synthetic.camera import RenderedFigure
from semcam_export.data.synthetic.pedestrian import render_pedestrian
from semcam_export.data.synthetic.vehicle import render_vehicle

_VIEWS_PER_OBJECT = 2
_RENDERERS: dict[str, Callable[[np.random.Generator, int], Iterator[RenderedFigure]]] = {
    "person": render_pedestrian,
    "vehicle": render_vehicle,
}


def render_synthetic_recordings(
    recordings: Sequence[list[Crop]], count: int, rng: np.random.Generator
) -> list[list[Crop]]:
    """Return `count` synthetic crops of each class, over the backgrounds of `recordings`."""
    real_crops = [crop for crops in recordings for crop in crops]
    return [render_synthetic_crops(kind, count, real_crops, rng) for kind in _RENDERERS]


def render_synthetic_crops(
    kind: str, count: int, real_crops: Sequence[Crop], rng: np.random.Generator
) -> list[Crop]:
    """Return at least `count` crops of the class `kind`, with two views of each object."""
    crops: list[Crop] = []
    while len(crops) < count:
        background = real_crops[int(rng.integers(len(real_crops)))].background
        crop = None
        for figure in _RENDERERS[kind](rng, _VIEWS_PER_OBJECT):
            crop = _composite_figure(figure, background, kind, previous=crop, rng=rng)
            crops.append(crop)
    return crops


def _composite_figure(
    figure: RenderedFigure,
    background: Array,
    kind: str,
    previous: Crop | None,
    rng: np.random.Generator,
) -> Crop:
    """Add lens blur to `figure`, and smooth its mask as the segmenter would."""
    background = resize(background, get_size(figure.alpha))
    lens_sigma = rng.uniform(0.55, 0.9)
    opacity = cv2.GaussianBlur(np.maximum(figure.alpha, figure.shadow), (0, 0), lens_sigma)
    color = cv2.GaussianBlur(255 * figure.color * figure.alpha[..., None], (0, 0), lens_sigma)
    image = (color + background * (1 - opacity[..., None])).clip(0, 255).astype(np.uint8)
    soft_mask = cv2.GaussianBlur(figure.alpha, (0, 0), rng.uniform(0.6, 2.5))
    mask = (soft_mask > rng.uniform(0.3, 0.5)) * np.uint8(255)
    _, _, width, height = cv2.boundingRect(mask)
    return Crop(
        image=np.dstack([image, mask]),
        background=background,
        box_size=(width, height),
        kind=kind,
        heading=figure.heading,
        previous=previous,
    )
