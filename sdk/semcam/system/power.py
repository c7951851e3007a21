"""Measures the host's energy use, through a Jetson's power rails, NVML and RAPL."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from semcam.system.board import ROOT, read_system_file

# Rails are nested, so a board's total is the sum of only these.
_TOTAL_RAIL_NAMES = (
    ("VIN",),  # Thor.
    ("VDD_IN",),  # Orin Nano and Orin NX.
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin.
)
_SAMPLE_INTERVAL_S = 0.02

DeltaReader = Callable[[], float]
"""Returns the increase of a quantity since the previous call."""


class EnergyMeter(NamedTuple):
    scope: str
    """One of "board", "gpu" and "cpu"."""
    source: str
    start: Callable[[], DeltaReader]
    """Returns a reader of joules. Call that often, as a rail is sampled only at each call."""


class _Rail(NamedTuple):
    millivolts_path: Path
    milliamps_path: Path

    def read_power_w(self) -> float:
        millivolts = int(read_system_file(self.millivolts_path) or 0)
        milliamps = int(read_system_file(self.milliamps_path) or 0)
        return max(millivolts * milliamps, 0) / 1e6  # An idle rail may read slightly below 0.


def find_meters(root: Path = ROOT) -> list[EnergyMeter]:
    """Return the meters that this user can read."""
    meters = [*_find_board_meters(root), *_find_rapl_meters(root)]
    if root == ROOT:
        meters.extend(_find_nvml_meters())
    return meters


@contextlib.contextmanager
def measure_energy(meters: list[EnergyMeter]) -> Iterator[dict[str, float]]:
    """Yield the joules by scope. The totals are complete once the block has exited."""
    joules = {meter.scope: 0.0 for meter in meters}
    readers = [(meter.scope, meter.start()) for meter in meters]
    stop_event = threading.Event()

    def sample_meters() -> None:
        is_stopped = False
        while not is_stopped:
            is_stopped = stop_event.wait(_SAMPLE_INTERVAL_S)
            for scope, read_joules in readers:
                joules[scope] += read_joules()

    thread = threading.Thread(target=sample_meters)
    thread.start()
    try:
        yield joules
    finally:
        stop_event.set()
        thread.join()


def _create_delta_reader(
    read_counter: Callable[[], float], modulus: float | None = None
) -> DeltaReader:
    """Return a reader of the increments of a counter, which wraps around at `modulus`."""
    previous = read_counter()

    def read_delta() -> float:
        nonlocal previous
        current = read_counter()
        delta = current - previous
        previous = current
        return delta % modulus if modulus else delta

    return read_delta


def _find_rails(root: Path) -> dict[str, _Rail]:
    """Return the readable rails by name."""
    rails = {}
    for directory in sorted(root.glob("sys/bus/i2c/drivers/ina*/*/hwmon/hwmon*")):
        for label_path in directory.glob("in*_label"):
            channel = label_path.name.removeprefix("in").removesuffix("_label")
            rails[read_system_file(label_path)] = _Rail(
                directory / f"in{channel}_input", directory / f"curr{channel}_input"
            )
        if read_system_file(directory / "name") == "ina238":
            # This chip has one unlabeled channel, and its in0 is the shunt voltage.
            rails["VIN"] = _Rail(directory / "in1_input", directory / "curr1_input")
    return {name: rail for name, rail in rails.items() if all(map(read_system_file, rail))}


def _find_board_meters(root: Path) -> Iterator[EnergyMeter]:
    rails = _find_rails(root)
    for names in _TOTAL_RAIL_NAMES:
        if all(name in rails for name in names):
            start = partial(_start_rail_reader, [rails[name] for name in names])
            yield EnergyMeter(scope="board", source=" + ".join(names), start=start)
            return


def _start_rail_reader(rails: list[_Rail]) -> DeltaReader:
    read_elapsed_s = _create_delta_reader(time.monotonic)
    return lambda: read_elapsed_s() * sum(rail.read_power_w() for rail in rails)


def _find_rapl_meters(root: Path) -> Iterator[EnergyMeter]:
    for directory in sorted(root.glob("sys/class/powercap/intel-rapl:*")):
        name = read_system_file(directory / "name")
        if name.startswith("package") and read_system_file(directory / "energy_uj"):
            start = partial(_start_rapl_reader, directory)
            yield EnergyMeter(scope="cpu", source=f"RAPL {name}", start=start)


def _start_rapl_reader(directory: Path) -> DeltaReader:
    def read_joules(file_name: str) -> float:
        return int(read_system_file(directory / file_name)) / 1e6

    return _create_delta_reader(
        partial(read_joules, "energy_uj"), modulus=read_joules("max_energy_range_uj")
    )


def _find_nvml_meters() -> Iterator[EnergyMeter]:
    try:
        import pynvml
    except ImportError:
        return

    def read_joules() -> float:
        return float(pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu)) / 1e3

    try:
        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
        read_joules()  # An older GPU has no energy counter.
    except pynvml.NVMLError:
        return
    yield EnergyMeter(scope="gpu", source="NVML", start=partial(_create_delta_reader, read_joules))
