import pytest

from tests.chaos import sandbox


@pytest.fixture(scope="session")
def in_sandbox():
    """Calls a function of this package in a sandbox."""
    if obstacle := sandbox.obstacle():
        pytest.skip(obstacle)
    return sandbox.call
