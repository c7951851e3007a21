"""Tests of the sign datasets, augmentations and training."""

import json

import cv2
import numpy as np
import pytest

from semcam import InputError, PacketError, SignEncoder
from semcam.inference.bundle import Bundle
from semcam_export.cli.train import _open_run
from semcam_export.data.augmentation.signs import augment_exposure, augment_geometry
from semcam_export.data.sign_dataset import read_other_signs, read_sign_dataset
from semcam_runtime import SignDecoder
from support.synthetic_signs import draw_disc, draw_keep_right, draw_no_entry

IMAGES = {"0": draw_no_entry(), "1": draw_keep_right(), "2": draw_disc((40, 170, 40))}


def write_signs(directory, pattern, count=10, seed=0):
    rng = np.random.default_rng(seed)
    for label, image in IMAGES.items():
        small = cv2.resize(image, (34, 34), interpolation=cv2.INTER_AREA)
        for index in range(count):
            path = directory / pattern.format(label=int(label), index=index)
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), augment_exposure(augment_geometry(small, rng), rng, 0.3))
    return directory


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/{index}.png",
        "{label}/day/{index}.png",
        "Training/{label:05}/{index}.ppm",
        "tsrd-train/{label:03}_{index:04}.png",
    ],
)
def test_read_signs_any_layout_gives_same_classes(tmp_path, pattern):
    dataset = read_sign_dataset(write_signs(tmp_path, pattern))
    assert dataset.classes == ["0", "1", "2"]
    assert (len(dataset.train.labels), dataset.val.labels.tolist()) == (27, [0, 1, 2])


def test_read_signs_test_image_also_in_train_is_dropped(tmp_path):
    write_signs(tmp_path, "train/{label}/{index}.png", 5)
    write_signs(tmp_path, "test/{label}/{index}.png", 5)
    write_signs(tmp_path, "test/{label}/new{index}.png", 2, seed=1)
    dataset = read_sign_dataset(tmp_path)
    assert (dataset.duplicate_count, len(dataset.test.labels)) == (15, 6)


def test_read_signs_spreadsheet_csv_gives_class_names(tmp_path):
    directory = write_signs(tmp_path / "set", "{label}/{index}.png", 2)
    names = tmp_path / "names.csv"
    names.write_text('class,name\r\n00, Halt\r\n1,"Rechts, bitte"\r\n2,Grün\r\n\r\n', "utf-8-sig")
    assert read_sign_dataset(directory, names).classes == ["Halt", "Rechts, bitte", "Grün"]
    names.write_text("0;3,5 m\n1;Rechts\n2;Links\n")
    assert read_sign_dataset(directory, names).classes == ["3,5 m", "Rechts", "Links"]
    for last_rows, message in ("", "no name"), ("2,", "no name"), ("2,Links\n2,Halt", "two names"):
        names.write_text(f"0,Halt\n1,Rechts\n{last_rows}")
        with pytest.raises(InputError, match=f"{message} for class 2"):
            read_sign_dataset(directory, names)


def test_compute_ssim_two_signs_matches_scikit_image(torch):
    metrics = pytest.importorskip("skimage.metrics")
    from semcam_export.models.sign_autoencoder import compute_ssim

    first, second = (
        cv2.resize(image[..., 2], (34, 34)) for image in (draw_no_entry(), draw_keep_right())
    )
    actual = compute_ssim(*(torch.tensor(x[None], dtype=torch.float32) for x in (first, second)))
    assert actual.item() == pytest.approx(metrics.structural_similarity(first, second), abs=1e-4)


@pytest.mark.usefixtures("_fake_training_clock")
def test_train_signs_new_classes_transfer_shipped_weights(tmp_path):
    from semcam_export.training.signs import train_signs
    from semcam_export.training.training_run import TrainingRun

    directory = write_signs(tmp_path / "set", "{label}/{index}.png")
    (tmp_path / "names.csv").write_text("0,No entry\n1,Keep right\n2,Green\n")
    run = TrainingRun([directory], Bundle(), tmp_path / "own", 20, lambda *_: None)
    train_signs(run, read_sign_dataset(directory, tmp_path / "names.csv"))
    encoder = SignEncoder(models=run.output_directory)
    decoder = SignDecoder(models=run.output_directory)
    assert decoder.classes == ["No entry", "Keep right", "Green"]
    assert [decoder.decode(encoder.encode(IMAGES[key])).label for key in "01"] == [0, 1]
    assert not list(run.output_directory.glob("*checkpoint*"))
    with pytest.raises(PacketError, match="sign model"):
        SignDecoder().decode(encoder.report(draw_no_entry(), 0, 0, 0))
    with _open_run([directory], run.output_directory, 1, None, False, 0) as resumed:
        assert resumed.base_bundle.directory == run.output_directory


@pytest.mark.usefixtures("_fake_training_clock")
@pytest.mark.slow
def test_run_experiments_small_dataset_writes_plots_and_results(tmp_path):
    pytest.importorskip("sklearn")
    from semcam_bench.signs import experiments

    write_signs(tmp_path / "set", "train/{label}/{index}.png")
    write_signs(tmp_path / "set", "test/{label}/{index}.png", 1, seed=1)
    config = experiments.ExperimentConfig(training_s=3, repeats=1, powers_dbm=(1, 15, 60))
    experiments.run_experiments(tmp_path / "set", tmp_path / "out", config)
    assert len(list(tmp_path.glob("out/*.png"))) == 4
    schemes = json.loads((tmp_path / "out/results.json").read_text())["schemes"]
    assert schemes["16-QAM + NN"]["ssim"][0] < 0.2 < 0.99 < schemes["16-QAM + NN"]["ssim"][-1]
    for name in "autoencoder, code 32", "WebP, ideal coding, code 32":
        assert schemes[name]["ssim"] == sorted(schemes[name]["ssim"])


def test_read_other_signs_names_select_known_unknown_and_held_out(tmp_path):
    directory = write_signs(tmp_path / "set", "{label}/{index}.png", 3)
    names = tmp_path / "names.csv"
    names.write_text("0,No entry\n1,held out: Keep right\n2,Green\n")
    assert read_other_signs(directory, names, ["Stop", "No entry"]).labels.tolist() == [1, 1, 2, 2]
    assert read_other_signs(directory, None, ["0", "1"]).labels.tolist() == [2] * 6


def test_train_signs_classifier_only_with_other_classes_raises(torch, tmp_path):
    from semcam_export.training.signs import train_signs
    from semcam_export.training.training_run import TrainingRun

    directory = write_signs(tmp_path / "set", "{label}/{index}.png", 2)
    run = TrainingRun([directory], Bundle(), tmp_path / "own", 1, lambda *_: None)
    with pytest.raises(InputError, match="class names"):
        train_signs(run, read_sign_dataset(directory), classifier_only=True)


def test_calibrate_rejection_known_images_rejects_requested_fraction(torch):
    from semcam_export.models.sign_classifier import SignClassifier

    torch.manual_seed(0)
    model = SignClassifier(2).eval()
    model.head.weight.data *= 20
    images = torch.randint(0, 256, (200, 34, 34, 3), dtype=torch.uint8)
    logits = model.compute_logits(images).detach().mean(0)
    model.head.bias.data += torch.tensor([6.0, -6.0, 0.0]) - logits
    model.calibrate_rejection(images, max_rejected_fraction=0.2)
    rejected_fraction = (model(images)[0][:, :-1].amax(1) < 0.5).float().mean().item()
    assert 0.1 < rejected_fraction <= 0.2


def test_sample_cache_high_error_samples_are_replayed_more(torch):
    from semcam_export.data.sample_cache import SampleCache

    rng = np.random.default_rng(0)
    cache = SampleCache(lambda: (np.zeros((34, 34, 3), np.uint8), rng.integers(2)), rng)
    for _ in range(40):
        _, labels = cache.sample_batch(1000)
        cache.update_priorities(labels.float())
    assert labels.float().mean() > 0.6
