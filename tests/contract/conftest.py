"""Each real server beside the scripted server that claims to be like it."""

from dataclasses import dataclass

import pytest

from tests.contract.wire import Wire
from tests.rig.scripted import Scripted
from tests.rig.sglang import VERSIONS, Launch

# The flag sets that the end-to-end tests need anyway, so these tests cost no start of their own.
LAUNCHES = [Launch(version, parser, parser) for version in VERSIONS for parser in ("kimi_k2", None)]
TINY_CONTEXT = 2048


@dataclass(frozen=True)
class Twins:
    real: Wire
    scripted: Wire
    script: Scripted

    def __iter__(self):
        return iter((self.real, self.scripted))


@pytest.fixture(scope="package")
def script():
    with Scripted(context=TINY_CONTEXT) as server:
        yield server


@pytest.fixture(scope="package")
def real(sglang):
    return dict(zip(LAUNCHES, sglang.together(*LAUNCHES), strict=True))


def _twins(url, script, dialect, parser, **settings):
    script.clear_rules()
    script.set(dialect=dialect, reasoning_parser=parser, tool_call_parser=parser, **settings)
    return Twins(Wire(url), Wire(script.url), script)


@pytest.fixture(params=LAUNCHES, ids=lambda launch: f"{launch.version}-{launch.reasoning_parser}")
def twins(request, real, script):
    """Both versions, with parsers and without."""
    launch = request.param
    return _twins(real[launch].url, script, launch.version, launch.reasoning_parser)


@pytest.fixture(params=VERSIONS)
def healthy(request, real, script):
    return _twins(real[Launch(request.param)].url, script, request.param, "kimi_k2")


@pytest.fixture
def routers(sglang, real, script):
    worker = real[Launch("1.0.1")].url
    return _twins(sglang.router(worker).url, script, "router", "kimi_k2", workers=[worker])
