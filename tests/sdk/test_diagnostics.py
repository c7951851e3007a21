"""The checks of `semcam doctor`."""

import json
import shutil

from semcam.diagnostics import run_diagnostics
from semcam.inference.bundle import DEFAULT_DIRECTORY, MANIFEST
from support.streams import run_semcam


def test_doctor_valid_install_reports_no_fault():
    assert "FAULT" not in run_semcam("doctor", "--engine", "cpu").stdout


def test_doctor_damaged_bundle_prints_remedy(tmp_path):
    directory = shutil.copytree(DEFAULT_DIRECTORY, tmp_path / "bundle")
    (directory / "segmenter.onnx").write_bytes(b"truncated")
    result = run_semcam("doctor", "--engine", "cpu", "--models", directory, expected_exit_code=1)
    assert "segmenter.onnx is damaged" in result.stdout
    assert "to do: copy or export" in result.stdout


def test_run_diagnostics_missing_model_is_named(tmp_path):
    manifest = json.loads((DEFAULT_DIRECTORY / MANIFEST).read_text())
    del manifest["models"]["predictor"]
    (tmp_path / MANIFEST).write_text(json.dumps(manifest))
    findings = run_diagnostics(tmp_path, "cpu")
    finding = next(finding for finding in findings if finding.subject == "bundle")
    assert finding.message.endswith("lacks predictor")
    assert finding.remedy
