"""The published formats. A change that fails here needs a new format version."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

from semcam.recording import Recording
from semcam.sources.synthetic import Street
from semcam.wire import records, tables
from semcam.wire.dct_patch import Patch, to_pixels
from semcam.wire.packet import Packet, parse_packet
from semcam.wire.shape import Shape
from support.strategies import build_packet
from support.streams import compute_mean_difference, create_receiver

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden"
CASES = json.loads((GOLDEN_DIRECTORY / "packets.json").read_bytes())

# packets.json is published, so its names are fixed. These two tables map them to the code's.
RECORD_CLASSES = {
    "Motion": records.Motion,
    "Outline": records.ShapeUpdate,
    "Look": records.Appearance,
    "Departure": records.Departure,
    "Block": records.Block,
    "Sleep": records.Sleep,
    "LeftOut": records.OmittedCount,
    "Later": records.TimeDelta,
}
FIELD_NAMES = {
    "tag": "epoch_low",
    "moment": "timestamp_low",
    "description": "parameters",
    "era": "timestamp_high",
    "learned": "uses_learned_predictor",
    "coarseness": "quantizer_index",
    "means": "dc_levels",
    "details": "ac_levels",
}
NESTED_CLASSES = {
    "description": records.StreamParameters,
    "patch": Patch,
    "x": records.Span,
    "y": records.Span,
}


def parse_value(key, value):
    if key == "shape":
        return Shape(side=len(value), cells=bytes(map(int, "".join(value))))
    if isinstance(value, dict):
        return parse_object(NESTED_CLASSES[key], value)
    if isinstance(value, list):
        return tuple(parse_value(key, item) for item in value)
    return value


def parse_object(object_class, fields):
    arguments = {
        FIELD_NAMES.get(key, key): parse_value(key, value)
        for key, value in fields.items()
        if key != "type"
    }
    return object_class(**arguments)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_packet_golden_case_encodes_and_parses_exactly(case):
    expected = Packet(
        header=parse_object(records.Header, case["header"]),
        records=tuple(parse_object(RECORD_CLASSES[item["type"]], item) for item in case["records"]),
    )
    data, _ = build_packet(expected.header, expected.records)
    assert data.hex() == case["hex"]
    assert parse_packet(bytes.fromhex(case["hex"])) == expected


def test_frequency_tables_version_1_hash_is_unchanged():
    text = json.dumps(json.loads(tables.PATH.read_bytes()))
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "3524e71200741b9a"


def test_patch_known_levels_decode_as_specified():
    # Quantizer index 6 has an AC step of 64 and a DC step of 45. The patch has a DC level of 8,
    # one horizontal AC level in Y and one vertical AC level in Cr. The DCT's basis functions are
    # 1/16 for DC, and sqrt(2)/16 times a cosine for these two.
    patch = Patch(quantizer_index=6, dc_levels=(8, 0, 0), ac_levels=((1,), (), (0, 1)))
    cosine = np.cos((np.arange(16) + 0.5) * np.pi / 16) * 64 * 2**0.5 / 16
    luma = np.tile(128 + 8 * 45 / 16 + cosine, (16, 1))
    chroma_red = cosine[:, None]
    expected = np.dstack([luma, luma - 0.714136 * chroma_red, luma + 1.402 * chroma_red])
    (actual,) = to_pixels([patch])
    assert np.abs(actual - expected).max() <= 0.51


def test_recording_version_1_renders_the_recorded_scene():
    recording = Recording(GOLDEN_DIRECTORY / "street.semcam")
    entries = list(recording.read_entries())
    frame_timestamps = [timestamp_s for timestamp_s, packet in entries if packet is None]
    assert frame_timestamps == pytest.approx([index / 25 for index in range(150)])
    scene = create_receiver(packet for _, packet in entries if packet).render(5.96)
    assert [(item.id, *map(round, item.box)) for item in scene.objects] == [
        (3, 29, 84, 39, 114),
        (2, 66, 129, 119, 151),
        (5, 44, 160, 111, 189),
        (4, 279, 197, 293, 237),
    ]
    assert compute_mean_difference(scene.image, Street().render_frame(5.96).image) < 6
    assert not recording.damaged_bytes
