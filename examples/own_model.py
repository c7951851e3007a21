"""Your own model instead of semcam's segmenter: python own_model.py VIDEO RECORDING

Here DETR detects people and vehicles and SAM 2 segments them, which needs the `label` extra and
downloads 320 MB. For another model, rewrite `segment_objects`. If it gives only boxes, fill them.
"""

import sys

import numpy as np

from semcam import Sensor
from semcam.recording import RecordingWriter
from semcam.sources import open_source
from semcam_export.teacher import Teacher

INFERENCE_INTERVAL_S = 0.25  # A large model need not process every frame.
MIN_SCORE = 0.7
model = Teacher()


def segment_objects(image):
    """Return a bool mask and a class ("person", "vehicle" or "other") for each object."""
    detections = [detection for detection in model.detect(image) if detection.score > MIN_SCORE]
    mask_logits = model.outline(image, [detection.box for detection in detections])
    pairs = zip(mask_logits, detections, strict=True)
    return [(logits > 0, detection.kind) for logits, detection in pairs]


video_path, output_path = sys.argv[1:]
sensor = Sensor()
next_inference_s = 0.0
with RecordingWriter(output_path) as recording:
    for image, timestamp_s, _ in open_source(video_path):
        if timestamp_s >= next_inference_s:
            next_inference_s = timestamp_s + INFERENCE_INTERVAL_S
            # The ids only distinguish the objects of one frame: the sensor does the tracking.
            instance_ids = np.zeros(image.shape[:2], np.int32)
            kinds = {}
            for instance_id, (mask, kind) in enumerate(segment_objects(image), start=1):
                instance_ids[mask] = instance_id
                kinds[instance_id] = kind
            packets = sensor.push(image, timestamp_s, mask=instance_ids, kinds=kinds)
        else:
            packets = sensor.tick(timestamp_s)
        for packet in packets:
            recording.add_packet(packet, timestamp_s)
        recording.add_frame(timestamp_s)
