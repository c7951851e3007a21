"""The large models that label footage: DETR detects and classifies, and SAM 2 segments."""

from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from transformers import DetrForObjectDetection, Sam2Config, Sam2Model
from transformers.utils import logging

from semcam.imaging.boxes import compute_intersections
from semcam.imaging.transforms import get_size, resize
from semcam.types import Array, Size
from semcam.wire.records import KINDS
from semcam_export.data.instance_codes import CLASS_KINDS
from semcam_export.training.device import DEVICE, autocast_if_supported, move_to_device

DETECTOR_REPOSITORY = "facebook/detr-resnet-50"
SEGMENTER_REPOSITORY = "facebook/sam2.1-hiera-tiny"

_COCO_CATEGORY_IDS = {
    "person": [1],
    "bicycle": [2],
    "motorcycle": [4],
    "car": [3],
    "truck": [8],
    "bus": [6, 7],  # Trams are detected as trains.
    "animal": list(range(16, 26)),
    "other": [9, 27, 31, 33],  # Boats and luggage.
}
_CLASS_NAMES = list(_COCO_CATEGORY_IDS)
_CLASS_TO_KIND = np.eye(len(KINDS))[[KINDS.index(CLASS_KINDS[name]) for name in _CLASS_NAMES]]
_CLASS_GROUPS = np.eye(5)[[0, 1, 1, 2, 2, 2, 3, 4]]
"""Maps each class to a group of classes that the detector confuses, so that their scores add."""
_VIEWS = ((330_000, False), (520_000, True))
"""The pixel count of each view that the detector sees, and whether it is mirrored."""
# Half of SAM's native size: four times as fast, and still finer than the sensor's segmenter.
_SEGMENTER_SIZE = 512
_MIN_SCORE = 0.25
_NMS_IOU_THRESHOLD = 0.6
_MIN_FUSION_SCORE = 0.15
_FUSION_IOU_THRESHOLD = 0.55


class Detection(NamedTuple):
    """One detected object."""

    box: Array
    """x0, y0, x1, y1, normalized to [0, 1]."""
    kind: str
    score: float
    label: str
    """The class within `kind`, such as "bus"."""


class Teacher:
    """A detector and an instance segmenter. The first use downloads 320 MB."""

    def __init__(self) -> None:
        logging.set_verbosity_error()  # Silences warnings about unused checkpoint tensors.
        logging.disable_progress_bar()
        self._detector = DetrForObjectDetection.from_pretrained(DETECTOR_REPOSITORY)
        config: Any = Sam2Config.from_pretrained(SEGMENTER_REPOSITORY)
        config.prompt_encoder_config.image_size = _SEGMENTER_SIZE
        config.vision_config.backbone_feature_sizes = [
            [_SEGMENTER_SIZE // stride] * 2 for stride in (4, 8, 16)
        ]
        self._segmenter = Sam2Model.from_pretrained(SEGMENTER_REPOSITORY, config=config)
        torch.nn.ModuleList([self._detector, self._segmenter]).to(DEVICE)
        self._detector.to(memory_format=torch.channels_last)

    def detect(self, image: Array) -> list[Detection]:
        """Return the people, vehicles, boats, animals and luggage in `image`, by falling score."""
        boxes, class_scores = np.hsplit(self._detect_in_view(image, *_VIEWS[0]), [4])
        kind_scores = class_scores @ _CLASS_TO_KIND
        kept_indices = cv2.dnn.NMSBoxes(
            np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist(),
            kind_scores.max(axis=1).tolist(),
            score_threshold=_MIN_SCORE,
            nms_threshold=_NMS_IOU_THRESHOLD,
        )
        detections = []
        for index in kept_indices:
            kind_index = kind_scores[index].argmax()
            class_index = (class_scores[index] * _CLASS_TO_KIND[:, kind_index]).argmax()
            detection = Detection(
                box=boxes[index].clip(0, 1),
                kind=KINDS[kind_index],
                score=float(kind_scores[index, kind_index]),
                label=_CLASS_NAMES[class_index],
            )
            detections.append(detection)
        return detections

    def detect_multi_view(self, image: Array) -> list[Detection]:
        """Like `detect`, with each score averaged over views, which suppresses unstable boxes."""
        return _fuse_views([self._detect_in_view(image, *view) for view in _VIEWS])

    @torch.inference_mode()
    def outline(self, image: Array, boxes: list[Array]) -> list[Array]:
        """Return the mask logits of the object in each normalized box, at the size of `image`."""
        if not boxes:
            return []
        pixels = _preprocess_image(image, (_SEGMENTER_SIZE, _SEGMENTER_SIZE))
        prompts = torch.tensor(np.array([boxes]) * _SEGMENTER_SIZE, device=DEVICE).float()
        with autocast_if_supported():
            output = self._segmenter(pixels, input_boxes=prompts, multimask_output=False)
        mask_logits = output.pred_masks[0, :, 0].float().cpu().numpy()
        return [resize(logits, get_size(image)) for logits in mask_logits]

    @torch.inference_mode()
    def _detect_in_view(self, image: Array, pixel_count: int, is_mirrored: bool) -> Array:
        """Return rows of a normalized box and the probability of each class."""
        width, height = get_size(image)
        scale = (pixel_count / (width * height)) ** 0.5
        pixels = _preprocess_image(image, (round(width * scale), round(height * scale)))
        with autocast_if_supported():
            output = self._detector(pixels.flip(3) if is_mirrored else pixels)
        probabilities = output.logits[0].float().softmax(dim=1).cpu().numpy()
        class_scores = [probabilities[:, ids].sum(axis=1) for ids in _COCO_CATEGORY_IDS.values()]
        centers, sizes = np.hsplit(output.pred_boxes[0].float().cpu().numpy(), 2)
        if is_mirrored:
            centers[:, 0] = 1 - centers[:, 0]
        return np.column_stack([centers - sizes / 2, centers + sizes / 2, *class_scores])


def _fuse_views(views: list[Array]) -> list[Detection]:
    """Merge overlapping boxes of one class group into their weighted mean."""
    views = [view[(view[:, 4:] @ _CLASS_GROUPS).max(axis=1) > _MIN_FUSION_SCORE] for view in views]
    boxes, class_scores = np.hsplit(np.vstack(views), [4])
    boxes = boxes.clip(0, 1)
    group_scores = class_scores @ _CLASS_GROUPS
    scores = group_scores.max(axis=1)
    groups = group_scores.argmax(axis=1)
    intersections = compute_intersections(boxes.tolist(), boxes.tolist())
    areas = intersections.diagonal()
    unions = areas[:, None] + areas - intersections
    is_match = (intersections >= _FUSION_IOU_THRESHOLD * unions) & (groups[:, None] == groups)
    view_indices = np.repeat(np.arange(len(views)), [len(view) for view in views])
    view_scores = scores * (view_indices == np.arange(len(views))[:, None])
    support = (is_match[:, None] * view_scores).max(axis=2, initial=0).mean(axis=1)

    detections = []
    is_unused = np.ones(len(boxes), bool)
    for index in np.argsort(-(support + 0.05 * scores)):
        if not is_unused[index]:
            continue
        members = is_match[index] & is_unused
        is_unused &= ~members
        weights = members * scores**3
        label = _CLASS_NAMES[(weights / scores @ class_scores).argmax()]
        detection = Detection(
            box=weights @ boxes / weights.sum(),
            kind=CLASS_KINDS[label],
            score=float((members * view_scores).max(axis=1).mean()),
            label=label,
        )
        detections.append(detection)
    return sorted(detections, key=lambda detection: -detection.score)


def _preprocess_image(image: Array, size: Size) -> torch.Tensor:
    rgb = resize(image, size, cv2.INTER_CUBIC)[..., ::-1] / 255
    normalized = (rgb - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD
    return move_to_device(np.moveaxis(normalized.astype(np.float32), 2, 0)[None])
