"""Wall-clock timing and peak memory."""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path


def time_call(function: Callable[[], object]) -> float:
    """Return the duration of one call of `function`, in seconds."""
    start_s = time.perf_counter()
    function()
    return time.perf_counter() - start_s


def time_python_process(*arguments: str | Path) -> float:
    """Return the seconds from start to exit of a Python process with these `arguments`."""
    command = [sys.executable, *map(str, arguments)]
    return time_call(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def read_peak_memory_mb() -> float | None:
    """Return this process's peak resident memory, or None on a system other than Linux.

    `resource.getrusage` cannot replace this: in a child process it includes the parent's peak.
    """
    status_path = Path("/proc/self/status")
    match = re.search(r"VmHWM:\s*(\d+)", status_path.read_text()) if status_path.exists() else None
    return int(match[1]) * 1024 / 1e6 if match else None
