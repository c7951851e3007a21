"""Fine-tunes the diffusion decoder for one camera."""

import time
from dataclasses import dataclass, replace

from semcam.errors import InputError
from semcam_export.data.object_crops import collect_run_crops
from semcam_export.losses.adversarial import PerceptualAdversarialLoss
from semcam_export.models.diffusion_unet import Generator
from semcam_export.training.generator import (
    BATCH_SIZE,
    MIN_SPLIT_CROPS,
    MODEL_NAME,
    ReconstructionError,
    evaluate_generator,
    fit_generator,
    split_crops,
)
from semcam_export.training.model_selection import EngineLookup, Metric, save_if_better
from semcam_export.training.training_run import TrainingRun

_MAX_CROPS = 8000
_EXPORT_AND_SCORING_S = 35
_AUGMENTATION_PROBABILITY = 0.5


@dataclass(frozen=True)
class FineTuningReport:
    """The sizes of the split, and the held-out errors of the previous and the new decoder."""

    training_crop_count: int
    validation_crop_count: int
    before: ReconstructionError
    after: ReconstructionError
    improved: bool


def train_site(
    run: TrainingRun,
    perceptual: bool = True,
    batch_size: int = BATCH_SIZE,
    learning_rate: float = 8e-4,
) -> FineTuningReport:
    """Fine-tune the decoder, and keep it if its error on held-out objects is lower.

    Reading and scoring count towards the run's duration, up to half of it.
    """
    perceptual_loss = PerceptualAdversarialLoss() if perceptual else None
    extractor = perceptual_loss.extractor if perceptual_loss else None
    start_s = time.monotonic()
    recordings, validation_crops = split_crops(
        collect_run_crops(run, max_crops=_MAX_CROPS // len(run.footage))
    )
    training_count = sum(map(len, recordings))
    if min(training_count, len(validation_crops)) < MIN_SPLIT_CROPS:
        raise InputError(
            f"the footage has too few objects: {training_count} crops for training and "
            f"{len(validation_crops)} for validation, and each needs {MIN_SPLIT_CROPS}. "
            "It must contain several objects, one after another"
        )
    remaining_s = run.duration_s - (time.monotonic() - start_s) - _EXPORT_AND_SCORING_S
    run = replace(run, duration_s=max(remaining_s, run.duration_s / 2), checkpoint_tag="site")
    trainer = run.create_trainer(MODEL_NAME, Generator, learning_rate)
    exported = fit_generator(
        trainer, recordings, perceptual_loss, run, batch_size, _AUGMENTATION_PROBABILITY
    )
    errors_by_total = {}

    def compute_total_error(get_engine: EngineLookup) -> float:
        error = evaluate_generator(get_engine(MODEL_NAME), validation_crops, extractor)
        errors_by_total[error.total] = error
        return error.total

    result = save_if_better(
        run,
        {MODEL_NAME: exported},
        Metric(name="reconstruction error", compute=compute_total_error),
        example_count=trainer.step_count * batch_size,
        sources=extractor.sources if extractor else [],
    )
    assert result.previous_score is not None
    return FineTuningReport(
        training_crop_count=training_count,
        validation_crop_count=len(validation_crops),
        before=errors_by_total[result.previous_score],
        after=errors_by_total[result.new_score],
        improved=result.is_new_model_kept,
    )
