import os

import pytest
from hypothesis import HealthCheck, settings

import dev.programs  # noqa: F401  (It reads KUBEBUILDER_ASSETS before that is cleared.)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-fork", action="store_true", help="Start the installed script anew for each run of it.")


@pytest.fixture(autouse=True)
def no_other_cluster(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("KUBE", "CSR_APPROVER_"))]:
        monkeypatch.delenv(name)
