import contextlib

import pytest

from tests.routing.rig import Rig


@pytest.fixture
def make_rig():
    with contextlib.ExitStack() as stack:
        yield lambda *classes, **settings: stack.enter_context(Rig(*classes, **settings))


@pytest.fixture
def rig(make_rig):
    return make_rig()
