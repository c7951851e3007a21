"""The prerequisites on a board, the service's directories and its systemd unit."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from semcam import InputError
from semcam.system.filesystem import get_app_directory
from semcam.system.prerequisites import check_gpu_devices, check_native_imports

UNIT = (Path(__file__).parents[2] / "firmware/semcam-sensor.service.in").read_text()


def write_file(path, content, mode=0o755):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    path.chmod(mode)


def test_doctor_without_opencv_prints_remedy(tmp_path):
    write_file(tmp_path / "cv2.py", "raise ModuleNotFoundError(\"No module named 'cv2'\")")
    write_file(tmp_path / "onnxruntime.py", "")
    command = [sys.executable, "-m", "semcam", "doctor"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stderr == "semcam: found 1 problem\n"
    assert "nvidia-opencv" in result.stdout


def test_check_native_imports_killed_process_reports_offline_cores(tmp_path, monkeypatch):
    write_file(tmp_path / "cv2.py", "")
    write_file(tmp_path / "onnxruntime.py", "import signal; signal.raise_signal(signal.SIGKILL)")
    write_file(tmp_path / "sys/devices/system/cpu/offline", "4-7\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (finding,) = check_native_imports(tmp_path)
    assert finding.message.endswith("signal 9, and cores 4-7 are offline")
    assert "nvpmodel" in finding.remedy


def test_check_gpu_devices_owner_only_node_is_reported(tmp_path):
    write_file(tmp_path / "dev/nvmap", "", mode=0o666)
    write_file(tmp_path / "dev/dri/renderD128", "", mode=0o600)
    problems = [finding.message for finding in check_gpu_devices(tmp_path) if finding.remedy]
    assert problems == [f"the service cannot open {tmp_path}/dev/dri/renderD128"]


def test_state_directory_without_home_comes_from_systemd(monkeypatch):
    monkeypatch.setattr(Path, "home", Mock(side_effect=RuntimeError))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/semcam:/var/lib/other")
    assert get_app_directory("STATE") == Path("/var/lib/semcam")
    monkeypatch.delenv("STATE_DIRECTORY")
    with pytest.raises(InputError, match="set STATE_DIRECTORY"):
        get_app_directory("STATE")


def test_unit_grants_gpu_groups_and_writable_cache():
    assert {"video", "render"} <= set(re.search("\nSupplementaryGroups=(.*)", UNIT)[1].split())
    assert "\nEnvironment=XDG_CACHE_HOME=%C/semcam\n" in UNIT


@pytest.mark.parametrize(("daemon_status", "expected_sleeps"), [(0, 1), (3, 0)])
def test_unit_waits_for_socket_only_if_argus_is_active(
    tmp_path, monkeypatch, daemon_status, expected_sleeps
):
    monkeypatch.chdir(tmp_path)
    script = re.search("ExecStartPre=.*?'(.*?)'", UNIT, re.DOTALL)[1]
    script = script.replace("$$", "$").replace("/tmp/argus_socket", "ready")
    stubs = f"systemctl() {{ return {daemon_status}; }}; sleep() {{ echo slept; mv late ready; }}; "
    with socket.socket(socket.AF_UNIX) as argus:
        argus.bind("late")
        output = subprocess.check_output(["sh", "-c", stubs + script], text=True)
    assert output.count("slept") == expected_sleeps
