"""Tests of the drawn and edited signs that teach the classifier what is unknown."""

import cv2
import numpy as np
import pytest

from semcam import SignEncoder
from semcam.inference.bundle import Bundle
from semcam_export.data.augmentation.sign_editing import align_sign, reorient_sign
from semcam_export.data.synthetic import signs
from semcam_export.data.synthetic.sign_symbols import load_catalog
from support.synthetic_signs import draw_limit

BACKGROUND = np.full((34, 34, 3), 110, np.uint8)
CATALOG = load_catalog()
CLASSES = Bundle().get_model("sign_classifier").classes
ENCODER = SignEncoder()


def test_catalog_known_designs_are_classified_as_their_labels():
    rng = np.random.default_rng(0)
    assert len(CATALOG.known) == len(CLASSES)
    expected = np.arange(len(CLASSES)).repeat(3)
    designs = [signs.sample_known_design(label, rng) for label in expected]
    actual = [ENCODER.classify(signs.render_photo(x, BACKGROUND, rng))[0] for x in designs]
    assert np.mean(actual == expected) > 0.85


def test_catalog_unknown_designs_differ_from_known_and_held_out():
    rng = np.random.default_rng(0)
    known = {design for designs in CATALOG.known for design in designs}
    trained = set(CATALOG.unknown)
    for design in CATALOG.unknown:
        trained.update(design.replace("PICTOGRAM", name) for name in CATALOG.pictograms)
    assert not trained & known
    assert not (trained | known) & set(CATALOG.held_out)
    for design in sorted(trained) + CATALOG.held_out:
        assert signs.render_photo(design, BACKGROUND, rng).shape == (34, 34, 3)


def test_replace_symbol_shifted_sign_changes_only_its_face():
    rng = np.random.default_rng(0)
    shifted = np.roll(draw_limit("30"), 5, axis=1)
    photo = cv2.resize(shifted, (34, 34), interpolation=cv2.INTER_AREA)
    aligned = align_sign(photo, CLASSES.index("Speed limit (30km/h)"), rng)
    edited = aligned.replace_symbol("prohibitory =70", rng)
    assert CLASSES[ENCODER.classify(edited)[0]] == "Speed limit (70km/h)"
    assert np.array_equal(edited[:3], photo[:3])


def test_align_sign_blank_image_returns_none():
    assert align_sign(BACKGROUND, 1, np.random.default_rng(0)) is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Keep right", "Keep left"), ("Double curve", "unknown"), ("Ahead only", "unknown")],
)
def test_reorient_sign_asymmetric_class_gets_new_label(name, expected):
    rng = np.random.default_rng(0)
    _, label = reorient_sign(BACKGROUND, CLASSES.index(name), len(CLASSES), rng)
    assert [*CLASSES, "unknown"][label] == expected
