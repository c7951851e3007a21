"""Writes a CDnet directory from footage, with the teacher's instances and classes in `objects/`."""

from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np

from semcam.errors import InputError
from semcam.imaging.boxes import compute_area, compute_intersection, expand_box
from semcam.imaging.transforms import (
    compute_color_distance,
    compute_downscaled_size,
    get_size,
    resize,
    to_pixel_box,
)
from semcam.types import Array, Size
from semcam_export.data.instance_codes import create_instance_code
from semcam_export.data.video import (
    FOREGROUND_LABEL,
    LABELLERS_FILE_NAME,
    UNKNOWN_LABEL,
    is_labelled,
    list_labelled_paths,
    read_footage,
    read_label,
    read_required_image,
    subsample_evenly,
)
from semcam_export.teacher import DETECTOR_REPOSITORY, SEGMENTER_REPOSITORY, Detection, Teacher

_MAX_STORED_PIXELS = 600_000
_MIN_CONFIDENT_SCORE = 0.6
_MIN_UNCERTAIN_SCORE = 0.25
_MAX_HIDDEN_FRACTION = 0.6  # A mask that better detections cover more than this is a duplicate.
_MIN_RIDER_OVERLAP = 0.25  # The fraction of a person's box that is inside a two-wheeler's.
_MAX_SHADOW_DETAIL = 9  # In gray levels. Change with more new texture may be a missed object.
_CHANGE_THRESHOLD = 22  # In gray levels from the temporal median.
_MIN_CHANGED_FRACTION = 0.35  # An object with fewer changed pixels is stationary.
_MIN_LABELLED_FRACTION = 0.15  # A box with less foreground in it is not a labelled object.
_DILATION_KERNEL = np.ones((3, 3), np.uint8)


def write_pseudo_labels(
    source: Path,
    output_directory: Path,
    frame_count: int,
    track_progress: Callable[[range], Iterable[int]] = iter,
) -> int:
    """Label up to `frame_count` frames and return their number. A CDnet source keeps its masks."""
    if output_directory.exists() and (
        not output_directory.is_dir() or any(output_directory.iterdir())
    ):
        raise InputError(f"{output_directory} already exists: give a new or empty directory")
    labels: list[Array] = []
    if is_labelled(source):
        paths = subsample_evenly(list_labelled_paths(source).values(), frame_count)
        images = [read_required_image(image_path) for image_path, _ in paths]
        labels = [read_label(label_path) for _, label_path in paths]
    else:
        images = subsample_evenly(
            (_downscale_frame(frame.image) for frame in read_footage(source)), frame_count
        )
    if len({get_size(image) for image in images + labels}) > 1:
        raise InputError(f"the frames and labels of {source} differ in size")
    teacher = Teacher()
    median = np.median(images, axis=0).astype(np.uint8)
    for index in track_progress(range(len(images))):
        image = images[index]
        if labels:
            label = labels[index]
            instance_codes = _assign_instances(teacher, image, label == FOREGROUND_LABEL)
        else:
            label, instance_codes = _label_objects(teacher, image, median)
        outputs = {"input": image, "groundtruth": label, "objects": instance_codes}
        for name, content in outputs.items():
            directory = output_directory / name
            directory.mkdir(parents=True, exist_ok=True)
            cv2.imencode(".png", content)[1].tofile(directory / f"{index + 1:06}.png")
    labeller_names = f"{DETECTOR_REPOSITORY}\n{SEGMENTER_REPOSITORY}\n"
    (output_directory / LABELLERS_FILE_NAME).write_text(labeller_names, "utf-8")
    (output_directory / "temporalROI.txt").write_text(f"1 {len(images)}\n", "utf-8")
    return len(images)


def _downscale_frame(image: Array) -> Array:
    return resize(image, compute_downscaled_size(get_size(image), _MAX_STORED_PIXELS))


def _label_objects(teacher: Teacher, image: Array, median: Array) -> tuple[Array, Array]:
    """Return CDnet labels and instance codes. A stationary object has a code and no label."""
    detections = teacher.detect_multi_view(image)
    confident = [item for item in detections if item.score >= _MIN_CONFIDENT_SCORE]
    mask_logits = teacher.outline(image, [item.box for item in confident])
    codes = _build_instance_codes(confident)
    instance_codes = np.zeros(image.shape[:2], np.uint16)
    best_logits = np.zeros(image.shape[:2], np.float32)
    for detection, code, logits in zip(confident, codes, mask_logits, strict=True):
        mask = (logits > 0) & _rasterize_box(detection.box, get_size(image), margin=0.03)
        is_hidden = (instance_codes > 0) & (instance_codes != code)
        if (mask & is_hidden).sum() < _MAX_HIDDEN_FRACTION * mask.sum():
            mask &= logits > best_logits
            instance_codes[mask] = code
            best_logits[mask] = logits[mask]

    changed = compute_color_distance(image, median) > _CHANGE_THRESHOLD
    unknown = _find_unexplained_change(image, median, changed, instance_codes > 0)
    for detection in detections:
        if _MIN_UNCERTAIN_SCORE <= detection.score < _MIN_CONFIDENT_SCORE:
            unknown |= _rasterize_box(detection.box, get_size(image))
    label = unknown * np.uint8(UNKNOWN_LABEL)
    for code in np.unique(codes):
        mask = instance_codes == code
        is_moving = (changed & mask).sum() > _MIN_CHANGED_FRACTION * mask.sum()
        label[mask] = FOREGROUND_LABEL if is_moving else 0
    return label, instance_codes


def _find_unexplained_change(
    image: Array, median: Array, changed: Array, object_mask: Array
) -> Array:
    """Return the change that may be a missed object: all but smooth change next to an object."""
    _, components = cv2.connectedComponents((changed | object_mask).view(np.uint8))
    touches_object = np.isin(components, components[object_mask])
    gradients = [cv2.morphologyEx(x, cv2.MORPH_GRADIENT, _DILATION_KERNEL) for x in (image, median)]
    new_detail = cv2.subtract(gradients[0], gradients[1]).max(axis=2)
    near_object = cv2.dilate(object_mask.view(np.uint8), np.ones((7, 7), np.uint8)) > 0
    new_detail[near_object] = 0
    is_textured = (cv2.blur(new_detail, (9, 9)) > _MAX_SHADOW_DETAIL) & ~near_object
    unexplained = changed & (~touches_object | is_textured)
    closed = cv2.morphologyEx(
        unexplained.view(np.uint8), cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8)
    )
    return np.asarray(cv2.dilate(closed, _DILATION_KERNEL) > 0)


def _assign_instances(teacher: Teacher, image: Array, mask: Array) -> Array:
    """Partition a ground-truth mask among the detections. Pixels outside every box stay 0."""
    size = get_size(mask)
    detections = teacher.detect(image) if mask.any() else []
    detections = [
        item
        for item in detections
        if item.score >= _MIN_CONFIDENT_SCORE
        and mask[_rasterize_box(item.box, size)].mean() > _MIN_LABELLED_FRACTION
    ]
    if not detections:
        return np.zeros(mask.shape, np.uint16)
    box_masks = np.array([_rasterize_box(item.box, size, margin=0.1) for item in detections])
    scores: Array = box_masks.astype(np.float32)
    boxes_overlap = (box_masks & mask).sum(axis=0).max() > 1
    if boxes_overlap:
        logits = teacher.outline(image, [item.box for item in detections])
        scores = np.where(box_masks, logits, -np.inf)
    instance_codes = _build_instance_codes(detections)[scores.argmax(axis=0)]
    return np.asarray(instance_codes * (mask & box_masks.any(axis=0)))


def _build_instance_codes(detections: list[Detection]) -> Array:
    """Return each detection's code. A rider gets the code of their bicycle or motorcycle."""
    codes = [create_instance_code(item.label, number) for number, item in enumerate(detections)]
    for vehicle, vehicle_code in zip(detections, list(codes), strict=True):
        if vehicle.label in ("bicycle", "motorcycle"):
            for index, item in enumerate(detections):
                if item.label == "person" and _is_rider(item.box, vehicle.box):
                    codes[index] = vehicle_code
    return np.array(codes, np.uint16)


def _is_rider(person_box: Array, vehicle_box: Array) -> bool:
    x0, y0, x1, y1 = person_box
    is_above = vehicle_box[0] < (x0 + x1) / 2 < vehicle_box[2] and y0 < vehicle_box[1]
    overlap = compute_intersection(tuple(person_box), tuple(vehicle_box)) / compute_area(
        (x0, y0, x1, y1)
    )
    return bool(is_above and overlap > _MIN_RIDER_OVERLAP)


def _rasterize_box(box: Array, size: Size, margin: float = 0) -> Array:
    expanded = np.array(expand_box(tuple(box), margin))
    x0, y0, x1, y1 = to_pixel_box(expanded.clip(0, 0.999), size)
    mask = np.zeros(size[::-1], bool)
    mask[y0:y1, x0:x1] = True
    return mask
