"""What every test suite shares."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")
settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def upstream():
    """A folder with NVIDIA's CRDs and default values, as gpu-operator/VERSION/{crds/,values.yaml}."""
    folder = os.environ.get("UPSTREAM_DIR")
    if not folder:
        pytest.skip("UPSTREAM_DIR doesn't name a folder with NVIDIA's CRDs and values")
    return Path(folder)
