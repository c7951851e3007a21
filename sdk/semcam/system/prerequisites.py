"""Checks what must work before a model can be loaded. It imports no native library."""

import grp
import os
import stat
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from semcam.system import board

_IMPORT_REMEDIES = {
    "cv2": (
        "pip install opencv-python-headless; on a Jetson, apt install nvidia-opencv, "
        "or pip install 'opencv-python-headless<4.12'"
    ),
    "onnxruntime": "pip install onnxruntime",
}
_OFFLINE_CORES_REMEDY = (
    "ONNX Runtime before 1.27 can abort on ARM while cores are offline: select a power mode with "
    "all cores online (nvpmodel), or install 1.27 or later, which needs a Python newer than 3.10"
)
_GPU_DEVICE_PATTERNS = ("dev/nvmap", "dev/dri/renderD*")
_SERVICE_GROUPS = ("video", "render")  # As in the systemd unit's SupplementaryGroups.


class Finding(NamedTuple):
    """The result of one check."""

    subject: str
    message: str
    remedy: str | None = None
    """None unless the finding is a problem."""


def check_native_imports(root: Path = board.ROOT) -> Iterator[Finding]:
    """Yield a problem for each library that fails to import.

    Each is imported in a child process, because a failure can abort the interpreter.
    """
    for module, remedy in _IMPORT_REMEDIES.items():
        command = [sys.executable, "-B", "-c", f"import {module}"]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode > 0:
            yield Finding(module, result.stderr.strip().rpartition("\n")[2], remedy)
        elif result.returncode < 0:
            message = f"importing it ends the process with signal {-result.returncode}"
            offline_cores = board.read_system_file(root / "sys/devices/system/cpu/offline")
            if module == "onnxruntime" and offline_cores:
                message += f", and cores {offline_cores} are offline"
                remedy = _OFFLINE_CORES_REMEDY
            yield Finding(module, message, remedy)


def check_gpu_devices(root: Path = board.ROOT) -> Iterator[Finding]:
    """Check that both this user and the systemd service can open a Jetson's GPU devices."""
    service_group_ids = {
        group.gr_gid for group in grp.getgrall() if group.gr_name in _SERVICE_GROUPS
    }
    for pattern in _GPU_DEVICE_PATTERNS:
        for device in sorted(root.glob(pattern)):
            status = device.stat()
            group_access = status.st_gid in service_group_ids and status.st_mode & stat.S_IWGRP
            if not os.access(device, os.R_OK | os.W_OK):
                remedy = "join the groups video and render"
                yield Finding("gpu", f"this user cannot open {device}", remedy)
            elif not (group_access or status.st_mode & stat.S_IWOTH):
                remedy = "give the group video or render write access to it, with a udev rule"
                yield Finding("gpu", f"the service cannot open {device}", remedy)
            else:
                yield Finding("gpu", f"{device} is accessible")
