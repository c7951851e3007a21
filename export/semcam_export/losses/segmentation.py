"""The segmenter's loss: mask, center heatmap, box regression and classification terms."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from semcam_export.models.segmenter import SegmentationPrediction

_DICE_SMOOTHING = 20


class SegmentationTarget(NamedTuple):
    """The ground truth for a `SegmentationPrediction`, with a loss weight for each position."""

    mask: Tensor
    mask_weight: Tensor
    center: Tensor
    center_weight: Tensor
    boxes: Tensor
    class_indices: Tensor
    object_weight: Tensor
    """The weight of `boxes` and `class_indices`. It sums to about 1 for each object."""


def compute_segmentation_loss(
    prediction: SegmentationPrediction, target: SegmentationTarget
) -> Tensor:
    """Return the weighted sum of all terms for a batch."""
    mask_loss = _compute_mask_loss(prediction.mask_logits[:, 0], target)
    center_loss = _compute_center_loss(prediction.center_logits[:, 0], target)
    box_error = (prediction.boxes - target.boxes).abs().sum(dim=1)
    class_error = functional.cross_entropy(
        prediction.class_logits, target.class_indices, reduction="none"
    )
    object_loss = ((box_error + 0.5 * class_error) * target.object_weight).sum()
    object_count = target.object_weight.sum()
    return mask_loss + (0.8 * center_loss + 0.35 * object_loss) / (1 + object_count)


def _compute_mask_loss(logits: Tensor, target: SegmentationTarget) -> Tensor:
    """Return Dice loss, for small objects, plus cross-entropy, for empty frames."""
    probabilities = logits.sigmoid()
    intersection = (probabilities * target.mask * target.mask_weight).sum(dim=(1, 2))
    total = ((probabilities**2 + target.mask**2) * target.mask_weight).sum(dim=(1, 2))
    dice = (2 * intersection + _DICE_SMOOTHING) / (total + _DICE_SMOOTHING)
    cross_entropy = functional.binary_cross_entropy_with_logits(
        logits, target.mask, weight=target.mask_weight
    )
    return 8 * cross_entropy + (1 - dice).mean()


def _compute_center_loss(logits: Tensor, target: SegmentationTarget) -> Tensor:
    """Return the focal loss of the center heatmap."""
    focal_weight = (logits.sigmoid() - target.center).square() * target.center_weight
    cross_entropy = functional.binary_cross_entropy_with_logits(
        logits, target.center, reduction="none"
    )
    return (cross_entropy * focal_weight).sum()
