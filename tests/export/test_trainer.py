"""The training loop, and the choice between a new model and the previous ones."""

import pytest

pytest.importorskip("torch", reason="training needs the train extra")

import torch

from semcam.inference.bundle import Bundle
from semcam_export.deployment.bundle_writer import save_model
from semcam_export.deployment.onnx_export import ExportedModel
from semcam_export.training.model_selection import Metric, save_if_better
from semcam_export.training.trainer import Trainer
from semcam_export.training.training_run import TrainingRun


@pytest.mark.usefixtures("_fake_training_clock")
def test_trainer_resumed_run_matches_uninterrupted_run(tmp_path):
    def train(checkpoint_name, interrupt_s=None):
        torch.manual_seed(0)
        model = torch.nn.Linear(4, 4)
        inputs = torch.randn(16, 4)
        trainer = Trainer(model, tmp_path / checkpoint_name, learning_rate=0.05)
        losses = []

        def report_progress(elapsed_s, loss):
            losses.append(loss)
            if elapsed_s == interrupt_s:
                raise KeyboardInterrupt

        trainer.run(lambda: (model(inputs) - inputs).square().mean(), 150, report_progress)
        return trainer.averaged_model.weight, losses

    expected_weight, losses = train("uninterrupted")
    assert losses[-1] < losses[0] / 10
    with pytest.raises(KeyboardInterrupt):
        train("interrupted", interrupt_s=70)
    resumed_weight, resumed_losses = train("interrupted")
    assert resumed_losses == losses[60:]
    assert torch.equal(resumed_weight, expected_weight)


@pytest.mark.parametrize(
    ("errors", "scratch", "expected"),
    [
        ({"path": 1, "logits": 2, "rates": 3}, False, "predictor"),
        ({"path": 2, "logits": 1, "rates": 3}, False, "policy"),
        ({"path": 2, "logits": 3, "rates": 1}, False, "aim"),
        ({"path": 2, "logits": 3, "rates": 1}, True, "predictor"),
        ({"path": 1, "logits": 1, "rates": 1}, False, "policy"),
        ({"path": float("nan"), "logits": 1, "rates": 2}, False, "policy"),
    ],
)
def test_save_if_better_three_candidates_keeps_lowest_error(tmp_path, errors, scratch, expected):
    """Three shipped graphs, told apart by output name, are the new, existing and initial model."""
    shipped = Bundle()

    def read_model(name):
        model = shipped.get_model(name)
        return ExportedModel(
            shipped.read_file(model.onnx), shipped.read_file(model.weights), max_error=0.0
        )

    save_model(tmp_path, "aim", read_model("policy"), [], examples_seen=0, base_bundle=shipped)
    run = TrainingRun([], shipped, tmp_path, 1, lambda *_: None, from_scratch=scratch)
    metric = Metric("error", compute=lambda get_engine: errors[get_engine("aim").output_names[0]])
    result = save_if_better(run, {"aim": read_model("predictor")}, metric, 1, sources=[])
    assert Bundle(tmp_path).get_model("aim").onnx.sha256 == shipped.get_model(expected).onnx.sha256
    assert result.is_new_model_kept == (expected == "predictor")
