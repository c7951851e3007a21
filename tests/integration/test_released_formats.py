"""Everything that release 0.1.0 stored must open whole.

The files in `golden/released` were written by that release from the built-in street scene, with
the values that it read back from them. Never regenerate them.
"""

import csv
import hashlib
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from semcam import PacketError, Sensor
from semcam.inference.bundle import Bundle
from semcam_runtime import Receiver, SignDecoder, SignMap
from support.streams import run_semcam

GOLDEN = Path(__file__).parents[1] / "golden"
RELEASED = GOLDEN / "released"
ENCRYPTED = json.loads((RELEASED / "encrypted.json").read_bytes())
SIGN_FEATURES = json.loads((RELEASED / "signs.geojson").read_bytes())


def create_receiver(hex_packets):
    receiver = Receiver(key=bytes.fromhex(ENCRYPTED["key"]))
    for packet in hex_packets:
        receiver.feed(bytes.fromhex(packet))
    return receiver


def count_crossings(*arguments):
    rows = csv.DictReader(run_semcam("count", *arguments).stdout.splitlines())
    return {
        (row["name"], row["kind"], row["direction"]): int(row["count"])
        for row in rows
        if row["type"] == "line" and row["count"] != "0"
    }


def test_recording_released_keeps_every_packet_and_frame():
    summary = json.loads(run_semcam("inspect", GOLDEN / "street.semcam", "--json").stdout)
    expected = {"bytes": 5471, "packets": 41, "frames": 150, "unreadable_packets": 0}
    assert {name: summary[name] for name in expected} == expected


def test_recording_released_gives_same_counts():
    assert count_crossings(GOLDEN / "street.semcam", "--line", "gate=0.5,0,0.5,1") == {
        ("gate", "vehicle", "forward"): 1,
        ("gate", "vehicle", "backward"): 1,
    }


def test_encrypted_packets_released_give_same_objects():
    objects = create_receiver(ENCRYPTED["packets"]).objects(5.9)
    actual = [[item.id, item.kind, *map(round, item.box)] for item in objects]
    assert actual == ENCRYPTED["objects"]


def test_encrypted_packet_released_is_rejected_when_replayed():
    receiver = create_receiver(ENCRYPTED["packets"])
    with pytest.raises(PacketError):
        receiver.feed(bytes.fromhex(ENCRYPTED["packets"][-1]))


def test_photo_messages_released_give_same_jpeg():
    receiver = create_receiver(ENCRYPTED["packets"] + ENCRYPTED["photo_packets"])
    assert hashlib.sha256(receiver.photo.jpeg).hexdigest() == ENCRYPTED["photo_sha256"]


def test_totals_messages_released_give_same_counts():
    assert count_crossings(RELEASED / "totals.semcam", "--every", 3600) == {
        ("gate", "other", "forward"): 5,
        ("gate", "other", "backward"): 4,
    }


def test_sensor_state_released_is_restored():
    assert Sensor(state=(RELEASED / "sensor.state").read_bytes()).restored


def test_sign_code_released_gives_same_class_and_image():
    sign = SignDecoder().decode((RELEASED / "no-entry.sign").read_bytes())
    assert (sign.label, sign.name, sign.known) == (17, "No entry", True)
    assert sign.confidence == pytest.approx(0.996)
    expected_image = cv2.imread(str(RELEASED / "no-entry.png"))
    assert np.abs(sign.image.astype(int) - expected_image).max() <= 1


def test_sign_report_released_gives_same_sign():
    with SignMap() as sign_map:
        sign_map.add((RELEASED / "keep-right.report").read_bytes())
        (feature,) = sign_map.geojson()["features"]
    expected = SIGN_FEATURES["features"][0]
    assert feature["geometry"] == expected["geometry"]
    assert feature["properties"].items() >= expected["properties"].items()


def test_sign_map_released_keeps_every_sign_and_report(tmp_path):
    with SignMap(shutil.copy(RELEASED / "signs.db", tmp_path)) as sign_map:
        sign_map.add((RELEASED / "keep-right.report").read_bytes())  # A duplicate counts once.
        features = sign_map.geojson()["features"]
        assert [sign.image.shape for sign in sign_map.signs()] == [(34, 34, 3)] * 2
    for actual, expected in zip(features, SIGN_FEATURES["features"], strict=True):
        assert actual["geometry"] == expected["geometry"]
        assert actual["properties"].items() >= expected["properties"].items()


def test_bundle_manifest_released_lists_and_verifies_its_models():
    bundle = Bundle(RELEASED / "bundle")
    models = bundle.manifest.models
    assert len(models) == 13
    assert models["sign_classifier"].classes[17] == "No entry"
    assert bundle.read_file(models["change"].onnx) == (RELEASED / "bundle/change.onnx").read_bytes()
