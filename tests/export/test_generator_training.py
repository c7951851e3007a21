"""Training the decoder: for any camera, and for one site."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch", reason="training needs the train extra")

import torch

from semcam import InputError
from semcam.inference.bundle import Bundle
from semcam.inference.loader import open_bundle
from semcam_export.data.augmentation.object_crops import IDENTITY_AUGMENTATION
from semcam_export.data.diffusion_dataset import DiffusionDataset
from semcam_export.data.object_crops import collect_crops
from semcam_export.data.synthetic.crops import render_synthetic_crops
from semcam_export.deployment.bundle_writer import copy_model
from semcam_export.losses.adversarial import PerceptualAdversarialLoss
from semcam_export.models.diffusion_unet import PAPER_WIDTHS, Generator
from semcam_export.models.upsampler import Upsampler
from semcam_export.training import fine_tuning
from semcam_export.training.generator import evaluate_generator, split_crops, train_generator
from semcam_export.training.muon import orthogonalize
from semcam_export.training.training_run import TrainingRun
from semcam_export.training.upsampler import train_upsampler
from semcam_runtime.rendering.conditioning import CONDITION_VECTOR_SIZE
from support.streams import save_video


@pytest.fixture(scope="module")
def clip(tmp_path_factory, street):
    return save_video(tmp_path_factory.mktemp("footage") / "clip.mp4", street[:450])


@pytest.fixture(scope="module")
def crops(clip):
    return collect_crops(clip, Bundle())


def create_run(clip, directory, duration_s):
    return TrainingRun([clip], Bundle(), directory, duration_s, lambda *_: None)


def test_collect_crops_long_footage_is_subsampled(clip, crops):
    assert len(crops) / 5 < len(collect_crops(clip, Bundle(), len(crops) - 1)) < len(crops)


@pytest.mark.parametrize(("kind", "size"), [("person", (72, 40)), ("vehicle", (48, 48))])
def test_synthetic_crops_inside_mask_differ_from_background(crops, kind, size):
    rng = np.random.default_rng(0)
    clean, condition = DiffusionDataset(
        [render_synthetic_crops(kind, 20, crops, rng)], rng
    ).sample_batch(30)
    change = abs(clean - condition.background).mean(1)
    alpha = condition.layout[:, 0]
    assert clean.shape == (30, 3, *size)
    assert change[alpha > 0.9].mean() > 4 * change[alpha < 0.1].mean()


def test_transform_crop_horizontal_flip_mirrors_box_and_mask(crops):
    crop = crops[len(crops) // 2]
    flip = replace(IDENTITY_AUGMENTATION, warp=np.diag([-1, 1]))
    original = IDENTITY_AUGMENTATION.transform_crop(crop, box_padding=np.zeros(2))
    flipped = flip.transform_crop(crop, box_padding=np.zeros(2))
    x0, y0, x1, y1 = original.box
    assert flipped.box == pytest.approx([1 - x1, y0, 1 - x0, y1])
    assert np.array_equal(original.image, crop.image[..., :3])
    assert np.array_equal(flipped.mask, original.mask[:, ::-1])


def test_orthogonalize_skewed_matrices_get_unit_singular_values():
    torch.manual_seed(0)
    matrices = torch.randn(2, 90, 20) * torch.logspace(0, 1, 20) * torch.tensor([[[1]], [[50]]])
    values = torch.linalg.svdvals(orthogonalize(matrices))
    assert 0.6 < values.min() <= values.max() < 1.25


def test_generator_paper_widths_decode_whole_frames():
    image = torch.zeros(1, 3, 96, 128)
    layout = torch.zeros(1, 4, 96, 128)
    with torch.no_grad():
        model = Generator(PAPER_WIDTHS)
        clean, _ = model(image, torch.ones(1), image, layout, torch.zeros(1, CONDITION_VECTOR_SIZE))
    assert clean.shape == image.shape
    assert sum(parameter.numel() for parameter in model.parameters()) > 15e6


def test_discriminator_after_training_scores_sharp_above_blurred(crops):
    torch.manual_seed(0)
    sharp = torch.from_numpy(DiffusionDataset([crops], np.random.default_rng(0)).sample_batch(6)[0])
    blurred = torch.nn.functional.avg_pool2d(sharp, 5, 1, 2)
    loss = PerceptualAdversarialLoss(adversarial_weight=1, warm_up_steps=1)
    for _ in range(45):
        loss(blurred, sharp)
    # The logits drift from step to step, so both are computed after the same step.
    on_sharp, on_blurred = (loss.compute_logits(loss.extractor(x)).mean() for x in (sharp, blurred))
    assert on_sharp > on_blurred + 0.5


@pytest.mark.usefixtures("_fake_training_clock")
@pytest.mark.parametrize(
    ("name", "train"), [("generator", train_generator), ("enlarger", train_upsampler)]
)
def test_train_decoder_from_scratch_keeps_better_existing_model(tmp_path, clip, name, train):
    copy_model(tmp_path, name, Bundle())
    run = replace(create_run(clip, tmp_path, 4), from_scratch=True)
    result = train(run, perceptual=False, batch_size=4)
    assert result.new_score > result.previous_score
    assert Bundle(tmp_path).manifest == Bundle().manifest
    assert not list(tmp_path.glob("*checkpoint*"))


def test_split_crops_one_recording_holds_out_last_objects(crops):
    (training,), held_out = split_crops([crops])
    assert max(item.time_s for item in training) + 1 < min(item.time_s for item in held_out)
    assert not {item.track_id for item in training} & {item.track_id for item in held_out}
    assert 0.1 < len(held_out) / len(crops) < 0.2


def test_train_site_short_footage_raises(tmp_path, street):
    clip = save_video(tmp_path / "clip.mp4", street[100:125])
    with pytest.raises(InputError, match=r"too few objects|no moving objects"):
        fine_tuning.train_site(create_run(clip, tmp_path / "out", 1), perceptual=False)


@pytest.mark.usefixtures("_fake_training_clock")
@pytest.mark.parametrize("improves", [True, False])
@pytest.mark.slow
def test_train_site_any_learning_rate_keeps_better_decoder(tmp_path, clip, crops, improves):
    report = fine_tuning.train_site(
        create_run(clip, tmp_path, 70),
        perceptual=False,
        batch_size=4,
        learning_rate=8e-4 if improves else 0.08,
    )
    assert report.improved == improves
    assert (Bundle(tmp_path).manifest == Bundle().manifest) != improves
    kept = evaluate_generator(
        open_bundle(tmp_path).load_engine("generator"), split_crops([crops])[1], None
    )
    assert kept == min(report.before, report.after)
    assert not list(tmp_path.glob("*checkpoint*"))


def test_training_run_other_footage_or_tag_ignores_checkpoint(tmp_path, clip):
    run = create_run(clip, tmp_path, 1e-3)
    trainer = run.create_trainer("enlarger", Upsampler, 0.1)
    trainer.run(lambda: trainer.model(torch.ones(1, 3, 8, 8))[0].mean(), 1e-9, run.report_progress)
    others = replace(run, footage=[clip, clip]), replace(run, checkpoint_tag="site")
    trainers = [item.create_trainer("enlarger", Upsampler, 0.1) for item in (run, *others)]
    assert [trainer.step_count for trainer in trainers] == [1, 0, 0]
