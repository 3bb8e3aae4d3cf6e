import json
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def two_side_fits(request, monkeypatch):
    """Where a diagnosis is only one step of an analysis, it refits two families and not eight."""
    if request.path.parent.name in ("analysis", "cli", "competing", "data", "latency", "report"):
        monkeypatch.setattr("curemix.validation.sensitivity.FAMILIES", ("weibull", "lognormal"))


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets, which is kept outside the project."""
    if not SHARED.is_dir():
        pytest.skip("no folder of public data beside the project")
    return SHARED


@pytest.fixture(scope="session")
def reference(shared):
    """Fits made in R, by name."""
    return {case["id"]: case for case in json.loads((shared / "reference.json").read_text())}
