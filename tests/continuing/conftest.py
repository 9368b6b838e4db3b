import pytest

from tests.continuing.quarters import run, stays


@pytest.fixture(scope="package")
def first(tmp_path_factory):
    """Trained on `stays(400, 0)`."""
    return run(stays(400, 0), tmp_path_factory.mktemp("quarters") / "q1", groups=["sex"])
