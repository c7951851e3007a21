"""Pins the exact packets of a seeded sensor and the exact frames that a receiver renders from them.

A refactoring must leave these hashes unchanged. After a deliberate change of behaviour, run this
file as a script to rewrite them.
"""

import functools
import hashlib
import json
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest

from semcam import Sensor
from semcam.sources.synthetic import Street
from semcam_runtime import Receiver

HASHES_PATH = Path(__file__).parents[1] / "golden/output_hashes.json"
PRESETS = ("meshtastic", "lorawan", "lorawan-sf9", "lorawan-sf7", "nb-iot", "iridium")
CASES = {
    "default": (False, {}),
    "zones": (False, {"privacy": [(0.8, 0, 1, 0.4)], "ignore": [(0, 0.8, 0.3, 1)]}),
    "outline": (False, {"detail": "outline"}),
    "masks": (True, {}),
    "masks-rich": (True, {"detail": "rich", "fidelity": 2}),
    "masks-capped": (True, {"bitrate": 500, "mtu": 51}),
    "masks-threshold": (True, {"policy": "threshold", "predictor": "constant-velocity"}),
    "masks-periodic": (True, {"policy": "periodic"}),
} | {f"masks-{preset}": (True, {"link": preset}) for preset in PRESETS}


@functools.cache
def create_frames():
    return list(Street(seconds=10, fps=15))


def get_numeric_platform():
    """Identify what decides the last bits of floating-point results."""
    cpu_features = cv2.getCPUFeaturesLine().replace("?", "(absent)")
    versions = [f"{module.__name__} {module.__version__}" for module in (np, cv2, onnxruntime)]
    return ", ".join([*versions, cpu_features])


def compute_hashes(use_masks, options):
    """Stream the street, sleep, restore the saved state, and stream it again."""
    packet_hash = hashlib.sha256()
    image_hash = hashlib.sha256()
    receiver = Receiver(engine="cpu")
    state = None
    for start_s, frames in (0, create_frames()), (600, create_frames()[100:130]):
        sensor = Sensor(seed=start_s, engine="cpu", state=state, **options)
        packets = []
        for frame in frames:
            timestamp_s = start_s + frame.timestamp_s
            packets += sensor.push(frame.image, timestamp_s, frame.mask if use_masks else None)
        packets += sensor.sleep(590)
        for delay_s in range(1, 100, 5):
            packets += sensor.tick(timestamp_s + delay_s)
        state = sensor.state()
        for packet in packets:
            packet_hash.update(packet)
            receiver.feed(packet)
        if scene := receiver.render(timestamp_s - 0.5):
            image_hash.update(scene.image.tobytes())
    return {"packets": packet_hash.hexdigest()[:16], "images": image_hash.hexdigest()[:16]}


@pytest.mark.parametrize("name", CASES)
def test_sensor_and_receiver_seeded_match_pinned_hashes(name):
    pinned = json.loads(HASHES_PATH.read_bytes())
    if pinned["platform"] != get_numeric_platform():
        pytest.skip(f"the hashes hold for {pinned['platform']}")
    assert compute_hashes(*CASES[name]) == pinned["cases"][name]


if __name__ == "__main__":
    hashes = {name: compute_hashes(*case) for name, case in CASES.items()}
    document = {"platform": get_numeric_platform(), "cases": hashes}
    HASHES_PATH.write_text(json.dumps(document, indent=1) + "\n")
