import numpy as np
import pytest

from semcam.perception.segmentation.external_mask import find_regions
from semcam.perception.segmentation.regions import (
    Region,
    draw_regions,
)
from semcam.perception.tracking.association import associate_regions
from semcam.perception.tracking.config import AssociationConfig, TrackConfig, TrackValidatorConfig
from semcam.perception.tracking.confirmation import TrackValidator
from semcam.perception.tracking.track import Track
from semcam.perception.tracking.tracker import Tracker
from support.streams import (
    create_box_frame,
)


def create_region(pixel_box):
    x0, y0, x1, y1 = pixel_box
    return Region.from_mask(np.full((y1 - y0, x1 - x0), 255, np.uint8), x0, y0, grid=(100, 100))


def create_track(pixel_box, track_id=1, seen_s=1.0):
    track = Track(create_region(pixel_box), TrackConfig())
    track.id = track_id
    track.seen_s = seen_s
    return track


def associate_boxes(tracks, pixel_boxes, **options):
    regions = [create_region(box) for box in pixel_boxes]
    return associate_regions(tracks, regions, 0.1, AssociationConfig(), **options)


def test_tracker_id_wraparound_skips_ids_in_use():
    tracker = Tracker(id_modulus=8)
    for step in range(60):
        passing = [(200, 150, 240, 180)] if step % 2 else []
        tracker.update(
            find_regions(create_box_frame(0, (10, 10, 80, 60), *passing).mask), 3, is_external=True
        )
        assert len({track.id % 8 for track in tracker.confirmed_tracks}) == 1 + len(passing)


def test_tracker_pedestrian_stride_keeps_box_width():
    tracker = Tracker()
    widths = []
    for step in range(40):
        half_width = 4 if step % 8 == 7 else 10
        labels = create_box_frame(
            0, (50 + 2 * step - half_width, 100, 50 + 2 * step + half_width, 150)
        ).mask
        tracker.update(find_regions(labels, {2: "person"}), 0.1, is_external=True)
        (whole,) = (track.whole for track in tracker.confirmed_tracks)
        assert np.array_equal(draw_regions([whole], whole.grid) > 0, labels > 0)
        widths.append(whole.mask.shape[1])
    assert min(widths[10:]) >= 18


def test_tracker_vehicle_briefly_split_stays_whole():
    def create_regions(*rows):
        labels = np.zeros((120, 160), np.uint8)
        for label, (top, bottom) in enumerate(rows, 2):
            labels[top:bottom, 40:90] = label
        return find_regions(labels, {2: "vehicle", 3: "vehicle"})

    tracker = Tracker()
    for _ in range(5):
        tracker.update(create_regions((30, 90)), 0.07, is_external=True)
    tracker.update(create_regions((45, 90), (30, 45)), 0.07)
    (van,) = tracker.confirmed_tracks
    assert np.allclose(van.whole.box, (0.25, 0.25, 90 / 160, 0.75), atol=0.01)


def test_track_saved_state_restores_id_class_region_and_durations():
    track = create_track((10, 20, 40, 50), track_id=7, seen_s=3.0)
    track.kind = "vehicle"
    track.stationary_s = 2.0
    restored = Track.from_state(track.save_state(), TrackConfig())
    assert (restored.id, restored.kind, restored.seen_s) == (7, "vehicle", 3.0)
    assert restored.is_stationary
    assert restored.box == (0.1, 0.2, 0.4, 0.5)


def test_associate_regions_nearby_regions_match_and_distant_region_is_new():
    left = create_track((10, 10, 30, 30))
    right = create_track((40, 10, 60, 30))
    boxes = [(42, 10, 62, 30), (85, 85, 95, 95), (12, 10, 32, 30)]
    association = associate_boxes([left, right], boxes)
    assert association.matches == {0: [right], 2: [left]}


@pytest.mark.parametrize("is_external", [False, True])
def test_associate_regions_merged_region_is_shared_unless_external(is_external):
    tracks = [create_track((10, 10, 40, 30)), create_track((40, 10, 50, 30))]
    association = associate_boxes(tracks, [(10, 10, 50, 30)], is_external=is_external)
    assert association.matches == {0: tracks[:1] if is_external else tracks}


def test_associate_regions_tentative_track_inside_another_is_duplicate_and_unmodified():
    tracks = [create_track((10, 10, 50, 30)), create_track((40, 10, 50, 30), track_id=0)]
    attributes = [dict(vars(track)) for track in tracks]
    association = associate_boxes(tracks, [(10, 10, 50, 30)])
    assert association.duplicate_tracks == tracks[1:]
    assert all(vars(track) == saved for track, saved in zip(tracks, attributes, strict=True))


def test_associate_regions_small_fragment_inside_track_is_joined():
    track = create_track((10, 10, 50, 30))
    association = associate_boxes([track], [(10, 10, 42, 30), (46, 10, 50, 30)])
    assert association.matches == {0: [track], 1: []}
    assert association.regions[0].box == (0.1, 0.1, 0.5, 0.3)
    assert association.fragmented_tracks == [track]
    assert track.fragmented_s == 0


@pytest.mark.parametrize(
    ("shift", "contrast_ratio", "has_illumination_change", "expected"),
    [(0, 2, False, True), (0, 1, False, False), (0, 2, True, False), (10, 1, True, True)],
)
def test_validator_confirms_moving_track_or_sharp_track_in_stable_light(
    shift, contrast_ratio, has_illumination_change, expected
):
    validator = TrackValidator(TrackValidatorConfig())
    if has_illumination_change:
        validator.record_illumination_change()
    track = create_track((10, 10, 40, 30), track_id=0)
    track.unseen_s = 0.1
    track.update(create_region((10 + shift, 10, 40 + shift, 30)))
    assert validator.should_confirm(track, 0.1, lambda _: contrast_ratio) == expected


@pytest.mark.parametrize(
    ("contrast_ratio", "stationary_s", "has_moved", "expected"),
    [(0.3, 5, False, True), (2, 5, False, False), (2, 121, False, True), (2, 9999, True, False)],
)
def test_validator_ghost_has_weak_edges_or_never_moved(
    contrast_ratio, stationary_s, has_moved, expected
):
    track = create_track((10, 10, 40, 30))
    track.stationary_s = stationary_s
    if has_moved:
        track.first_box = (0.6, 0.1, 0.9, 0.3)
    validator = TrackValidator(TrackValidatorConfig())
    assert validator.is_ghost(track, [], contrast_ratio, background_match_s=60) == expected
