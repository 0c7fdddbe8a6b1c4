"""The `scripted` fixture: a factory of scripted servers, stopped when the test ends."""

import contextlib

import pytest

from tests.rig.scripted import Scripted


@pytest.fixture
def scripted():
    with contextlib.ExitStack() as servers:
        yield lambda **settings: servers.enter_context(Scripted(**settings))
