"""The firmware build, by CMake and CPack."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

from semcam.inference.bundle import Bundle
from support.processes import require_program

ROOT = Path(__file__).parents[2]
VERSION = re.search('\nversion = "(.*)"', (ROOT / "pyproject.toml").read_text())[1]


def test_cmake_install_and_cpack_contain_only_device_files(tmp_path):
    def run_program(program, *arguments, **env):
        command = [require_program(program), *map(str, arguments)]
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True, umask=0o77
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run_program("cmake", ROOT, f"-DSEMCAM_PYTHON={sys.executable}", "-DCMAKE_INSTALL_PREFIX=/usr")
    image = tmp_path / "image"
    run_program("cmake", "--install", ".", DESTDIR=str(image))
    assert {path.name for path in image.glob("usr/lib/semcam/*")} == {
        "semcam",
        f"semcam-{VERSION}.dist-info",
    }
    bundle = Bundle(image / "usr/lib/semcam/semcam/models")
    assert "generator" not in bundle.manifest.models
    assert sum(path.stat().st_size for path in bundle.directory.iterdir()) < 5e6
    unit = (image / "usr/lib/systemd/system/semcam-sensor.service").read_text()
    assert "ExecStart=/usr/bin/semcam sensor" in unit
    assert "${CREDENTIALS_DIRECTORY}" in unit
    assert "SystemCallFilter=@system-service" in unit
    assert "sensor" in run_program(str(image / "usr/bin/semcam"), "--help")
    assert "100% tests passed" in run_program("ctest", "--output-on-failure")

    run_program("cpack")
    contents = run_program("dpkg-deb", "--contents", f"semcam-{VERSION}.deb")
    assert "./usr/bin/semcam" in contents
    assert "------" not in contents
    with tarfile.open(tmp_path / f"semcam-{VERSION}.tar.gz") as archive:
        assert any(name.endswith("segmenter.onnx") for name in archive.getnames())
