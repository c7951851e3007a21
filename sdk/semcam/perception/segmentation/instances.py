"""Converts the mask's blobs to object instances, using the network's detections."""

from semcam.imaging.boxes import compute_area, compute_intersections
from semcam.perception.segmentation.config import DetectionConfig
from semcam.perception.segmentation.network import Detection
from semcam.perception.segmentation.regions import (
    Region,
    merge_regions,
    select_largest_regions,
    split_region,
)


def separate_instances(
    blobs: list[Region], detections: list[Detection], min_pixels: int, config: DetectionConfig
) -> list[Region]:
    """Split the blobs of touching objects and join those of one object. Return largest first."""
    if not blobs or not detections:
        return select_largest_regions(blobs, min_pixels)
    intersections = compute_intersections(
        [detection.box for detection in detections], [blob.box for blob in blobs]
    )
    blob_indices = intersections.argmax(1).tolist()
    detections_by_blob: dict[int, list[Detection]] = {}
    for detection, blob_index, intersection in zip(
        detections, blob_indices, intersections.max(1).tolist(), strict=True
    ):
        is_on_blob = intersection > config.min_blob_overlap_fraction * compute_area(detection.box)
        is_first = blob_index not in detections_by_blob
        if is_on_blob and (is_first or detection.score > config.min_split_score):
            detections_by_blob.setdefault(blob_index, []).append(detection)

    groups = {blob_index: [blobs[blob_index]] for blob_index in detections_by_blob}
    regions: list[Region] = []
    for blob_index, blob in enumerate(blobs):
        if blob_index in groups:
            continue
        detection_index = int(intersections[:, blob_index].argmax())
        min_intersection = config.min_fragment_overlap_fraction * compute_area(blob.box)
        is_fragment = intersections[detection_index, blob_index] > min_intersection
        if is_fragment and blob_indices[detection_index] in groups:
            groups[blob_indices[detection_index]].append(blob)
        else:
            regions.append(blob)

    for blob_index, blob_detections in detections_by_blob.items():
        for region, detection in _split_blob(merge_regions(groups[blob_index]), blob_detections):
            region.kind = detection.kind
            regions.append(region)
    return select_largest_regions(regions, min_pixels)


def _split_blob(blob: Region, detections: list[Detection]) -> list[tuple[Region, Detection]]:
    instances = _assign_pixels(blob, detections)
    if len(instances) == len(detections):
        return instances
    # Repeat without the detections that got too few pixels, so that those pixels are not lost.
    return _assign_pixels(blob, [detection for _, detection in instances] or detections[:1])


def _assign_pixels(blob: Region, detections: list[Detection]) -> list[tuple[Region, Detection]]:
    if len(detections) == 1:
        return [(blob, detections[0])]
    parts = split_region(blob, [detection.box for detection in detections])
    return [(part, detection) for part, detection in zip(parts, detections, strict=True) if part]
