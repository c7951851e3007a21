"""Reads a COCO directory, in which each image subdirectory holds stills of one fixed camera."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import cv2
import msgspec
import numpy as np

from semcam.errors import InputError
from semcam.imaging.transforms import compute_downscaled_size, get_size, resize
from semcam.types import Array
from semcam_export.data.instance_codes import (
    CLASS_KINDS,
    IGNORE_CODE,
    MAX_OBJECT_COUNT,
    create_instance_code,
)
from semcam_export.data.labelled_frames import MAX_FRAMES, MAX_STORED_PIXELS, LabelledFrame
from semcam_export.data.video import read_required_image, subsample_evenly

ANNOTATIONS_FILE_NAME = "annotations.json"
_FRACTION_BITS = 4
_MIN_FRAMES_FOR_MEDIAN = 3
_DETAIL_WINDOW = (15, 15)
_UNEXPLAINED_DETAIL = 14  # In gray levels.


class _Image(msgspec.Struct):
    id: int
    file_name: str


class _Annotation(msgspec.Struct):
    image_id: int
    category_id: int
    bbox: tuple[float, float, float, float]
    segmentation: list[list[float]] | dict[str, object] = []
    iscrowd: int = 0


class _Category(msgspec.Struct):
    id: int
    name: str


class _Dataset(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def is_coco_directory(path: Path) -> bool:
    """Return whether `path` has a COCO annotations file."""
    return (path / ANNOTATIONS_FILE_NAME).is_file()


def read_coco_cameras(directory: Path) -> Iterator[list[LabelledFrame]]:
    """Yield the frames of each camera: the images of one size in one subdirectory of `images/`."""
    path = directory / ANNOTATIONS_FILE_NAME
    try:
        dataset = msgspec.json.decode(path.read_text("utf-8-sig"), type=_Dataset)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a COCO annotations file: {error}") from None
    class_names = {item.id: item.name.strip().lower() for item in dataset.categories}
    annotations = defaultdict(list)
    for annotation in dataset.annotations:
        annotations[annotation.image_id].append(annotation)
    subdirectories = defaultdict(list)
    for entry in dataset.images:
        file_path = PurePosixPath(entry.file_name.replace("\\", "/"))
        subdirectories[file_path.parent].append((file_path, annotations[entry.id]))

    for entries in subdirectories.values():
        cameras = defaultdict(list)
        for file_path, image_annotations in subsample_evenly(entries, MAX_FRAMES):
            image = read_required_image(directory / "images" / file_path)
            frame = _draw_annotations(image, image_annotations, class_names)
            cameras[get_size(image)].append(frame)
        for frames in cameras.values():
            _ignore_unlabelled_objects(frames)
            yield frames


def _draw_annotations(
    image: Array, annotations: Sequence[_Annotation], class_names: dict[int, str]
) -> LabelledFrame:
    """Draw far objects first. A crowd, or an object with no polygon, is ignored within its box."""
    size = compute_downscaled_size(get_size(image), MAX_STORED_PIXELS)
    scale = np.divide(size, get_size(image))
    codes = np.zeros(size[::-1], np.uint16)
    ordered = sorted(annotations, key=lambda item: item.bbox[1] + item.bbox[3])
    for number, annotation in enumerate(ordered):
        polygons = []
        if isinstance(annotation.segmentation, list):
            polygons = [p for p in annotation.segmentation if len(p) >= 6 and len(p) % 2 == 0]
        class_name = class_names.get(annotation.category_id, "other")
        code = create_instance_code(class_name if class_name in CLASS_KINDS else "other", number)
        if annotation.iscrowd or not polygons or number >= MAX_OBJECT_COUNT:
            x, y, width, height = annotation.bbox
            polygons = [[x, y, x + width, y, x + width, y + height, x, y + height]]
            code = IGNORE_CODE
        for polygon in polygons:
            points = (np.reshape(polygon, (-1, 2)) * scale - 0.5) * (1 << _FRACTION_BITS)
            cv2.fillPoly(codes, [points.astype(np.int32)], (code,), shift=_FRACTION_BITS)
    return LabelledFrame(image=resize(image, size), instance_codes=codes)


def _ignore_unlabelled_objects(frames: Sequence[LabelledFrame]) -> None:
    """Mark as ignored the sharp changes outside the hull of a camera's annotations.

    Traffic data sets annotate one road, and leave the objects on other roads unlabelled.
    """
    annotated = np.any([frame.instance_codes for frame in frames], axis=0).view(np.uint8)
    if len(frames) < _MIN_FRAMES_FOR_MEDIAN or not annotated.any():
        return
    cv2.fillConvexPoly(annotated, cv2.convexHull(cv2.findNonZero(annotated)), (1,))
    details = []
    for frame in frames:
        gray = cv2.cvtColor(frame.image, cv2.COLOR_BGR2GRAY).astype(np.float32)
        details.append(gray - cv2.blur(gray, _DETAIL_WINDOW))
    median_detail = np.median(details, axis=0)
    for frame, detail in zip(frames, details, strict=True):
        unexplained = cv2.blur(np.abs(detail - median_detail), (7, 7)) > _UNEXPLAINED_DETAIL
        unexplained = cv2.dilate(unexplained.view(np.uint8), np.ones((5, 5), np.uint8))
        frame.instance_codes[(unexplained > 0) & (annotated == 0)] = IGNORE_CODE
