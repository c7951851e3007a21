import itertools
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from semcam.sources.synthetic import Street
from support.processes import ProcessGroup
from support.streams import encode_frames

# Tests run in parallel, and torch would use every core in each worker.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def street():
    return list(Street(seconds=24))


@pytest.fixture(scope="session")
def street_stream(street):
    """Return each frame's packets, encoded with the built-in segmentation."""
    return encode_frames(frame._replace(mask=None) for frame in street)


@pytest.fixture(scope="session")
def real_scenes():
    if "SEMCAM_DATA" not in os.environ:
        pytest.skip("SEMCAM_DATA does not name a directory of footage")
    return Path(os.environ["SEMCAM_DATA"]) / "scenes"


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="training needs the train extra")


@pytest.fixture
def _fake_training_clock(torch, monkeypatch):
    """Advance the trainer's clock 1 s a reading, so that the step count is machine-independent."""
    clock = SimpleNamespace(monotonic=itertools.count().__next__)
    monkeypatch.setattr("semcam_export.training.trainer.time", clock)


@pytest.fixture
def process_group(tmp_path):
    with ProcessGroup(tmp_path) as group:
        yield group
