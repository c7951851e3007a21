import cv2
import numpy as np
import pytest

from semcam import Segmenter, Sensor
from semcam.imaging.masks import compute_change_degree
from semcam.inference.loader import open_bundle
from semcam.inference.onnx_runtime import OnnxEngine
from semcam.perception.config import PerceptionConfig
from semcam.perception.pipeline import Perception
from semcam.sources.synthetic import Street
from support.streams import (
    EMPTY_STREET,
    collect_packets,
    compute_mean_difference,
    create_box_frame,
    create_receiver,
    create_timestamps,
)
from support.synthetic_scenes import CAR, Scenario, paste_sprites


def create_perception():
    config = PerceptionConfig(sample_frames=False, detect_video_faults=False)
    return Perception(open_bundle().load_engine("segmenter"), config=config)


def observe_frames(frames):
    perception = create_perception()
    return [perception.process(*frame) for frame in frames]


def test_segmenter_street_matches_true_masks(street):
    segmenter = Segmenter()
    masks = np.array([segmenter.apply(frame.image) for frame in street[:300]])
    assert set(np.unique(masks)) == {0, 255}
    assert (
        compute_change_degree(masks[100:] > 0, np.array([f.mask > 0 for f in street[100:300]]))
        < 0.12
    )


def test_segmenter_first_frames_or_exposure_step_returns_empty_mask():
    segmenter = Segmenter()
    frames = [EMPTY_STREET] * 20 + [EMPTY_STREET // 3] * 5 + [EMPTY_STREET[:101, :77]] * 2
    for frame in frames:
        mask = segmenter.apply(frame)
        assert mask.shape == frame.shape[:2]
        assert not mask.any()


def test_perception_missed_frame_keeps_ids_and_estimates_velocity():
    frames = [
        create_box_frame(
            t, (20 + 40 * t, 50, 60 + 40 * t, 80), (250 - 60 * t, 150, 300 - 60 * t, 190)
        )
        for t in create_timestamps(2)
    ]
    frames[10] = create_box_frame(1.0)
    tracks = observe_frames(frames)[-1].tracks
    assert {track.id: round(track.motion.center_velocity[0] * 320) for track in tracks} == {
        1: -60,
        2: 40,
    }


def test_perception_object_in_first_frame_leaves_background():
    frames = [
        create_box_frame(t, (20 + 50 * t, 130, 70 + 50 * t, 160))._replace(mask=None)
        for t in create_timestamps(4, 25)
    ]
    assert (
        compute_mean_difference(
            observe_frames(frames)[-1].background[130:160], EMPTY_STREET[130:160]
        )
        < 0.5
    )


def test_perception_masked_object_never_enters_background():
    frames = [
        create_box_frame(t, (100, 130, 150, 150), color=(255, 0, 255))
        for t in create_timestamps(20)
    ]
    for observation in observe_frames(frames)[::20]:
        assert (
            compute_mean_difference(
                observation.background[130:150, 100:150], EMPTY_STREET[130:150, 100:150]
            )
            < 30
        )


@pytest.fixture
def inference_pixel_counts(monkeypatch):
    """The pixels of each call to the segmenter's network."""
    calls = []
    run = OnnxEngine.run

    def run_and_record(engine, inputs):
        if "frame" in inputs:
            calls.append(inputs["frame"].size // 3)
        return run(engine, inputs)

    monkeypatch.setattr(OnnxEngine, "run", run_and_record)
    return calls


def test_sensor_runs_network_only_on_changed_windows(inference_pixel_counts):
    scenario = Scenario().run_frames(3, lambda _: EMPTY_STREET)
    assert not inference_pixel_counts
    scenario.run_frames(2, lambda t: paste_sprites(EMPTY_STREET, (CAR, 70 * t, 160)))
    assert 0 < max(inference_pixel_counts) < 160 * 120 / 4
    parked = paste_sprites(EMPTY_STREET, (CAR, 140, 160))
    scenario.run_frames(1, lambda _: parked)
    inference_pixel_counts.clear()
    assert scenario.run_frames(5, lambda _: parked).get_object_ids(6) == {1}
    assert not inference_pixel_counts


@pytest.mark.parametrize(("rate", "expected"), [(None, 10), (4, 4), (12, 12), (100, 30)])
def test_sensor_and_segmenter_sensing_rate_process_expected_frame_count(
    inference_pixel_counts, rate, expected
):
    def draw_frame(t):
        return paste_sprites(EMPTY_STREET, (CAR, 50 * t - 60, 160))

    scenario = Scenario(Sensor(sensing_rate=rate)).run_frames(2, draw_frame, fps=30)
    inference_pixel_counts.clear()
    assert scenario.run_frames(4, lambda t: draw_frame(2 + t), fps=30).get_object_ids() == {1}
    sensor_inference_count = len(inference_pixel_counts)
    assert sensor_inference_count == pytest.approx(4 * expected, abs=1)
    segmenter = Segmenter(fps=30, sensing_rate=rate)
    for t in create_timestamps(6, 30):
        if t == 2:
            inference_pixel_counts.clear()
        mask = segmenter.apply(draw_frame(t))
    assert len(inference_pixel_counts) == pytest.approx(sensor_inference_count, abs=1)
    assert compute_change_degree(mask > 0, (draw_frame(t) != EMPTY_STREET).any(2)) < 0.1


def test_sensor_external_kinds_reach_receiver():
    image, _, labels = create_box_frame(0, (10, 50, 60, 80), (60, 50, 80, 90), (200, 50, 240, 80))
    packets = Sensor().push(image, 0, labels, kinds={2: "vehicle", np.int64(3): "person"})
    objects = sorted(create_receiver(packets).objects(0), key=lambda item: item.box)
    assert [item.kind for item in objects] == ["vehicle", "person", "other"]


def test_sensor_alternating_external_and_built_in_masks_renders_objects(street):
    sensor = Sensor(seed=0)
    stream = [
        (t, sensor.push(image, t, mask if t // 3 % 2 else None)) for image, t, mask in street[:300]
    ]
    receiver = create_receiver(collect_packets(stream))
    for frame in street[140], street[220], street[290]:
        assert compute_change_degree(receiver.render(frame.timestamp_s).mask, frame.mask > 0) < 0.3


def test_sensor_external_mask_is_skipped_only_with_sensing_rate():
    def count_objects(sensor):
        packets = sensor.push(*create_box_frame(0)) + sensor.push(*create_box_frame(0.14))
        packets += sensor.push(*create_box_frame(0.16, (10, 50, 60, 80)))
        return len(create_receiver(packets).objects(0.16))

    assert (count_objects(Sensor()), count_objects(Sensor(sensing_rate=2))) == (1, 0)


def test_perception_large_frames_background_is_sharp_and_follows_change():
    street = Street((1280, 720))
    changed = create_box_frame(0, (100, 640, 200, 700), background=street.background).image
    perception = create_perception()
    for t in create_timestamps(8, 5):
        observation = perception.process(*street.render_frame(5 + t))
    blurred = cv2.resize(cv2.resize(street.background, (640, 360)), (1280, 720))

    def compute_error_fraction(image):
        return (cv2.absdiff(image, street.background) > 12).mean()

    assert compute_error_fraction(observation.background) < compute_error_fraction(blurred) / 10
    for t in range(14, 24):
        observation = perception.process(changed, t, np.zeros((720, 1280), bool))
    assert cv2.absdiff(observation.background, changed).max() <= 12


def test_perception_frames_between_samples_returns_none():
    perception = Perception(open_bundle().load_engine("segmenter"), sensing_rate=2)
    processed_s = [t for t in create_timestamps(2) if perception.process(EMPTY_STREET, t)]
    assert processed_s == pytest.approx([0, 0.5, 1, 1.5])
