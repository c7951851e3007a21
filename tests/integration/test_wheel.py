"""The wheel's content, and an installation without torch."""

import posixpath
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from semcam.cli.main import main; main()"


def test_wheel_default_build_contains_models_and_tables(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    (wheel,) = tmp_path.iterdir()
    assert wheel.name.endswith("py3-none-any.whl")
    data_files = {
        "models/manifest.json",
        "models/generator.onnx",
        "models/segmenter.onnx",
        "wire/tables.json",
        "py.typed",
        "../semcam_runtime/server/viewer/main.js",
    }
    assert {posixpath.normpath(f"semcam/{name}") for name in data_files} <= set(
        zipfile.ZipFile(wheel).namelist()
    )


def test_command_without_torch_runs_demo_and_names_train_extra(tmp_path):
    def run_without_torch(arguments):
        command = [sys.executable, "-c", WITHOUT_TORCH, *arguments.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert run_without_torch("demo --seconds 1").returncode == 0
    assert "[train]" in run_without_torch("train generator semcam-demo.mp4 -o bundle").stderr
