from types import SimpleNamespace

from draftset.clock import REAL_TIME
from draftset.generation.remote import RemoteServer
from draftset.servers.checkup import Checkup, Expected, Probe

URL = "http://gpu-box.example"


def failing(name, detail):
    probes = [Probe(name="health", outcome="passed", detail="")]
    return Checkup(url=URL, probes=[*probes, Probe(name=name, outcome="failed", detail=detail)])


def test_a_probe_that_keeps_failing_is_logged_once_whatever_the_model_says(caplog):
    expected = Expected(None, None, needs_tools=False)
    server = RemoteServer(SimpleNamespace(url=URL), expected, None, REAL_TIME)
    for said in ("one", "two", "three"):
        server.accept(failing("reasoning", f"the answer holds {said}"))
    assert len(caplog.records) == 1 and "three" in server.absence
    server.accept(failing("tools", "tool_calls is empty"))
    assert "tool_calls is empty" in caplog.text
