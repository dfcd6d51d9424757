"""The pytest fixtures. Installing RedMQ registers them."""

import os
from collections.abc import Iterator

import pytest

from redmq_server.testing import InMemoryBroker


@pytest.fixture
def redmq_plugins() -> list[type | str | os.PathLike[str]]:
    """The classes and paths that `redmq_broker` loads. Override or parametrize it."""
    return []


@pytest.fixture
def redmq_broker(
    redmq_plugins: list[type | str | os.PathLike[str]], monkeypatch: pytest.MonkeyPatch
) -> Iterator[InMemoryBroker]:
    """An empty broker in memory. $REDMQ_URL names it, so a plain `Client()` connects to it."""
    with InMemoryBroker(redmq_plugins) as broker:
        monkeypatch.setenv("REDMQ_URL", broker.url)
        yield broker
