import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import tinygrad_edu as tg

os.environ.setdefault("MPLBACKEND", "Agg")
# The test processes, which start after this line, already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# HYPOTHESIS_PROFILE=thorough searches further, and with new examples at each run.
_always = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_always)
settings.register_profile("thorough", max_examples=300, derandomize=False, **_always)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def seeded():
    tg.manual_seed(0)


@pytest.fixture
def shared_data():
    """The folder of real data sets, which are not the project's to distribute."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the data sets in ../shared/data")
    return folder
