"""Energy meters and board detection, on sysfs trees that imitate each board."""

import itertools
from types import SimpleNamespace

import pytest

from semcam.system import board, power

INA3221 = "sys/bus/i2c/drivers/ina3221"


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


def create_rail_files(chip, **milliamps):
    files = {}
    for channel, (name, current) in enumerate(milliamps.items(), 1):
        values = {"in{}_label": name, "in{}_input": 5000, "curr{}_input": current}
        files |= {
            f"{INA3221}/{chip}/hwmon/hwmon1/{pattern.format(channel)}": value
            for pattern, value in values.items()
        }
    return files | {f"{INA3221}/{chip}/hwmon/hwmon1/in7_label": "sum of shunt voltages"}


THOR_FILES = {
    f"sys/bus/i2c/drivers/ina238/2-0044/hwmon/hwmon5/{name}": value
    for name, value in {
        "name": "ina238",
        "in0_input": 2,
        "in1_input": 20000,
        "curr1_input": 800,
    }.items()
}


@pytest.mark.parametrize(
    ("files", "watts"),
    [
        (create_rail_files("1-0040", VDD_IN=1000, VDD_CPU_GPU_CV=100, VDD_SOC=300), 5),
        (
            create_rail_files("1-0040", VDD_GPU_SOC=400, VDD_CPU_CV=-80, VIN_SYS_5V0=600)
            | create_rail_files("1-0041", NC=0, VDDQ_VDD2_1V8AO=80),
            5,
        ),
        (
            create_rail_files("2-0040", VDD_GPU=400, VDD_CPU_SOC_MSS=900, VIN_SYS_5V0=1000)
            | THOR_FILES,
            16,
        ),
    ],
    ids=["Orin Nano", "AGX Orin", "Thor"],
)
def test_board_meter_nested_rails_are_counted_once(tmp_path, monkeypatch, files, watts):
    monkeypatch.setattr(power, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    (meter,) = power.find_meters(write_files(tmp_path, files))
    read_joules = meter.start()
    assert meter.scope == "board"
    assert read_joules() == pytest.approx(watts)  # The clock advances by 1 s at each reading.


def test_rapl_meter_skips_subzones_and_handles_wraparound(tmp_path):
    zone = "sys/class/powercap/intel-rapl:0"
    subzone = "sys/class/powercap/intel-rapl:0:0"
    files = {
        f"{zone}/name": "package-0",
        f"{zone}/energy_uj": 9_000_000,
        f"{zone}/max_energy_range_uj": 10_000_000,
    }
    (meter,) = power.find_meters(
        write_files(tmp_path, files | {f"{subzone}/name": "core", f"{subzone}/energy_uj": 1})
    )
    read_joules = meter.start()
    write_files(tmp_path, {f"{zone}/energy_uj": 2_000_000})
    assert read_joules() == pytest.approx(3)


def test_board_jetson_without_meters_reports_name_and_conditions(tmp_path):
    files = {
        "proc/device-tree/model": "NVIDIA Jetson Orin Nano\0",
        "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic",
        "sys/class/thermal/thermal_zone0/temp": -256000,
        "sys/class/thermal/thermal_zone1/temp": 45500,
        "sys/class/devfreq/17000000.gpu/cur_freq": 306_000_000,
        "var/lib/nvpmodel/status": "pmode:0002",
    }
    root = write_files(tmp_path, files)
    assert board.get_board_name(root) == "NVIDIA Jetson Orin Nano"
    assert board.get_jetpack_version(root) == "JetPack 6 (L4T 36.4.3)"
    assert board.read_operating_conditions(root) == {
        "power_mode": 2,
        "cpu_mhz": None,
        "gpu_mhz": 306,
        "celsius": 45.5,
    }
    assert power.find_meters(root) == []
