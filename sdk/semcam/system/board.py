"""Identifies the host and reads its clocks. `root` is the directory with /sys, /proc and /etc."""

import contextlib
import platform
import re
from pathlib import Path

ROOT = Path("/")
_JETPACK_BY_L4T_RELEASE = {35: "5", 36: "6", 38: "7", 39: "7"}


def read_system_file(path: Path) -> str:
    """Return the stripped text of a small system file, or "" if it cannot be read."""
    with contextlib.suppress(OSError):
        return path.read_bytes().decode(errors="replace").strip("\0 \n")
    return ""


def get_board_name(root: Path = ROOT) -> str:
    """Return the device tree's model, or else the CPU's model or architecture."""
    if model := read_system_file(root / "proc/device-tree/model"):
        return model
    cpu_info = read_system_file(root / "proc/cpuinfo")
    if match := re.search(r"^model name\s*: (.*)", cpu_info, re.MULTILINE):
        return match[1]
    return platform.machine()


def get_jetpack_version(root: Path = ROOT) -> str | None:
    """Return the JetPack and L4T versions, or None if the host is not a Jetson."""
    text = read_system_file(root / "etc/nv_tegra_release")
    match = re.search(r"R(?P<release>\d+) .*?REVISION: (?P<revision>[\d.]+)", text)
    if match is None:
        return None
    jetpack = _JETPACK_BY_L4T_RELEASE.get(int(match["release"]), "?")
    return f"JetPack {jetpack} (L4T {match['release']}.{match['revision']})"


def read_operating_conditions(root: Path = ROOT) -> dict[str, float | None]:
    """Return what a timing depends on: the power mode, the clocks and the peak temperature."""
    power_mode = re.search(r"pmode:(\d+)", read_system_file(root / "var/lib/nvpmodel/status"))
    cpu_pattern = "sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_cur_freq"
    return {
        "power_mode": int(power_mode[1]) if power_mode else None,
        "cpu_mhz": _read_maximum(root, cpu_pattern, divisor=1e3),
        "gpu_mhz": _read_maximum(root, "sys/class/devfreq/*g[ap][u1]*/cur_freq", divisor=1e6),
        "celsius": _read_maximum(root, "sys/class/thermal/thermal_zone*/temp", divisor=1e3),
    }


def _read_maximum(root: Path, pattern: str, divisor: float) -> float | None:
    texts = map(read_system_file, root.glob(pattern))
    # Negative values are skipped, because a thermal zone that is powered off reads -256 C.
    return max((int(text) / divisor for text in texts if text.isdecimal()), default=None)
