"""The segmenter's training batches: augmented copy-paste samples and their targets."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch
from torch.utils.data import default_collate

from semcam.imaging.cells import CELL_SIZE
from semcam.imaging.transforms import resize
from semcam.types import Array
from semcam_export.data.augmentation.copy_paste import CopyPasteSample, CopyPasteSampler
from semcam_export.data.augmentation.photometric import augment_image_pair
from semcam_export.data.instance_codes import (
    IGNORE_CODE,
    UNCLASSIFIED_CODE,
    get_kind_index,
    get_object_mask,
    select_instances,
)
from semcam_export.data.labelled_frames import LabelledScene
from semcam_export.losses.segmentation import SegmentationTarget

SegmentationBatch = tuple[torch.Tensor, torch.Tensor, SegmentationTarget]
"""Frames, backgrounds and targets."""

_IMAGE_SIZES = (96, 96, 128)
_MIN_CONTRAST = 24  # In gray levels.
_MIN_VISIBLE_FRACTION = 0.12  # Of its box. A more occluded object has no detection target.


class SegmentationDataset:
    """An endless source of batches.

    Args:
        batch_size: The number of samples at the smallest image size. Batches of larger images
            have fewer samples and about the same number of pixels.
    """

    def __init__(self, scenes: Sequence[LabelledScene], batch_size: int) -> None:
        self._sampler = CopyPasteSampler(scenes)
        self._batch_size = batch_size

    def generate_batches(self, rng: np.random.Generator) -> Iterator[SegmentationBatch]:
        """Yield one batch of each image size, then their mirror images, and repeat."""
        while True:
            batches = [self._create_batch(size, rng) for size in _IMAGE_SIZES]
            yield from batches
            # Creating a sample costs more than training on it, so each is used twice.
            yield from map(_mirror_batch, batches)

    def _create_batch(self, size: int, rng: np.random.Generator) -> SegmentationBatch:
        sample_count = max(self._batch_size * _IMAGE_SIZES[0] ** 2 // size**2, 2)
        samples = [self._create_sample(size, rng) for _ in range(sample_count)]
        frames, backgrounds, targets = default_collate(samples)
        return frames, backgrounds, targets

    def _create_sample(
        self, size: int, rng: np.random.Generator
    ) -> tuple[Array, Array, SegmentationTarget]:
        # Composing at twice the size gives the soft edges of a downscaled camera frame.
        while True:
            sample = self._sampler.create_sample(2 * size, rng)
            frame, background = augment_image_pair(sample.frame, sample.background, rng)
            # Night, dusk and fog together can leave the labelled objects invisible.
            if np.ptp(cv2.blur(frame[..., 1], (3, 3))) >= _MIN_CONTRAST:
                return frame, background, _build_target(sample, size)


def _mirror_batch(batch: SegmentationBatch) -> SegmentationBatch:
    """Flip a batch horizontally and swap its red and blue channels."""
    frames, backgrounds, targets = batch
    targets = SegmentationTarget(*(tensor.flip(-1) for tensor in targets))
    targets.boxes[:, 0] *= -1
    return frames.flip(2, 3), backgrounds.flip(2, 3), targets


def _build_target(sample: CopyPasteSample, size: int) -> SegmentationTarget:
    """Return the target at `size` pixels a side, which is half the size of `sample`."""
    codes = sample.instance_codes
    cell_count = size // CELL_SIZE
    grid_shape = (cell_count, cell_count)
    center = np.zeros(grid_shape, np.float32)
    object_weight = np.zeros(grid_shape, np.float32)
    boxes = np.zeros((4, *grid_shape), np.float32)
    class_indices = np.zeros(grid_shape, np.int64)
    has_no_box = (codes == UNCLASSIFIED_CODE) | (codes == IGNORE_CODE)
    center_weight = 1 - _downsample_mask(has_no_box, cell_count)
    cell_centers = (np.arange(cell_count, dtype=np.float32) + 0.5) * CELL_SIZE
    for code, box in sample.boxes.items():
        x0, y0, x1, y1 = box.tolist()
        width = (x1 - x0) / 2
        height = (y1 - y0) / 2
        if (
            max(width, height) < 2.5
            or min(width, height) < 1.5
            or (codes[y0:y1, x0:x1] == code).mean() < _MIN_VISIBLE_FRACTION
        ):
            continue
        x_offsets = (x0 + x1) / 4 - cell_centers
        y_offsets = (y0 + y1) / 4 - cell_centers
        heatmap = np.outer(
            _compute_gaussian(y_offsets, height), _compute_gaussian(x_offsets, width)
        )
        assigned = heatmap > np.maximum(center, 0.05)
        center = np.maximum(center, heatmap)
        object_weight[assigned] = heatmap[assigned] / heatmap.sum()
        center_weight[assigned] = min(3 / heatmap.sum(), 1) ** 0.5
        rows, columns = np.nonzero(assigned)
        boxes[0, assigned] = x_offsets[columns] / width
        boxes[1, assigned] = y_offsets[rows] / height
        boxes[2, assigned] = np.log(width)
        boxes[3, assigned] = np.log(height)
        class_indices[assigned] = get_kind_index(code) or 0
    is_foreground = get_object_mask(codes) & ~select_instances(codes, sample.stationary_codes)
    is_scored = ~select_instances(codes, sample.ambiguous_codes | {IGNORE_CODE})
    return SegmentationTarget(
        mask=torch.from_numpy(_downsample_mask(is_foreground, size)),
        mask_weight=torch.from_numpy(_downsample_mask(is_scored, size)),
        center=torch.from_numpy(center),
        center_weight=torch.from_numpy(center_weight),
        boxes=torch.from_numpy(boxes),
        class_indices=torch.from_numpy(class_indices),
        object_weight=torch.from_numpy(object_weight),
    )


def _downsample_mask(mask: Array, size: int) -> Array:
    """Return the fraction of each output pixel that `mask` covers."""
    return resize(mask * np.uint8(255), (size, size)).astype(np.float32) / 255


def _compute_gaussian(offsets: Array, box_length: float) -> Array:
    sigma = max(box_length / 6, 0.5 * CELL_SIZE)
    values = np.exp(-0.5 * np.square(offsets / sigma))
    return np.asarray(values / values.max())
