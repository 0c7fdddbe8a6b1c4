import os
import re
import signal
import socket
import sys

import pytest
import yaml

from draftset.cli.app import main
from tests.launch.conftest import eventually, free_ports, served
from tests.rig import ROOT
from tests.rig.processes import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def draftset(tmp_path, monkeypatch, capsys):
    """Runs `draftset server VERB` on a recipe with this server, for its status and its output."""

    def run(verb, *options, recipe=tmp_path / "recipe.yaml", **server):
        model = {"id": "acme/tiny", "family": "kimi_k2"}
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"model": model, "server": server}))
        monkeypatch.setattr(sys, "argv", ["draftset", "server", verb, str(recipe), *options])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("over_ssh", [False, True])
def test_a_server_is_brought_up_inspected_and_stopped(request, draftset, python, over_ssh):
    server = {"python": python, "ssh": request.getfixturevalue("gpu_box").host if over_ssh else ""}
    try:
        code, said = draftset("up", **server)
        assert code == 0 and "--reasoning-parser kimi_k2" in said and "kept until" in said
        code, said = draftset("status", **server)
        assert code == 0 and said.endswith("It is healthy.\n")
        code, said = draftset("logs", "--lines", "1", **server)
        assert code == 0 and said.count("\n") == 1 and "GET /health" in said
    finally:
        stopped = draftset("down", **server)
    assert stopped == (0, "Stopped.\n")
    assert draftset("down", **server) == (0, "It was not running.\n")
    assert draftset("status", **server)[0] == 1


def test_replicas_are_brought_up_inspected_and_stopped_together(draftset, python):
    server = {"python": python, "replicas": 3, "env": {"CUDA_VISIBLE_DEVICES": "4,5,6"}}
    try:
        code, said = draftset("up", **server)
        assert code == 0 and said.endswith("3 of 3 healthy.\n")
        code, said = draftset("logs", "--replica", "2", **server)
        assert code == 0 and re.findall("==> (.*) <==", said) == ["replica 2"]
        assert draftset("logs", **server)[1].count("==> replica") == 3
        assert draftset("logs", "--replica", "4", **server)[0] == 2
        port = re.search(
            r"Replica 2: running on port (\d+), GPU 5", draftset("status", **server)[1]
        )
        os.kill(served(f"http://127.0.0.1:{port[1]}")["pid"], signal.SIGKILL)
        eventually(lambda: "Replica 2: it has died" in draftset("status", **server)[1])
        code, said = draftset("status", **server)
        assert code == 1 and said.endswith("2 of 3 healthy.\n")
    finally:
        stopped = draftset("down", **server)
    assert stopped == (0, "Stopped.\n")
    assert draftset("status", **server)[1].count("not running") == 3


def test_up_keeps_the_other_replicas_when_one_cannot_start(draftset, python):
    port = free_ports(2)
    server = {"python": python, "replicas": 2, "port": port}
    try:
        with socket.create_server(("127.0.0.1", port + 1)):
            code, said = draftset("up", **server)
        assert code == 1 and f"port {port + 1}" in said and "1 of 2 are healthy" in said
        assert served(f"http://127.0.0.1:{port}")
    finally:
        draftset("down", **server)


def test_up_fails_with_the_log_when_the_server_dies(draftset, python):
    code, said = draftset("up", python=python, env={"STAND_IN": "crash"})
    assert code == 1 and "CUDA out of memory" in said


def test_a_unit_is_brought_up_inspected_and_stopped(unit, draftset, launcher):
    server = {"unit": "kimi", "port": served(launcher().up())["port"]}
    (unit.folder / "journal").write_text("The server is fired up\n")
    assert draftset("status", **server)[0] == 1
    assert draftset("up", **server)[0] == draftset("status", **server)[0] == 0
    assert draftset("logs", **server) == (0, "The server is fired up\n")
    assert draftset("down", **server) == (0, "Stopped.\n")
    assert unit.verbs() == ["start", "stop"]


def test_attached_servers_have_a_status_and_nothing_else(draftset, launcher):
    served(here := launcher().up())
    gone = f"http://127.0.0.1:{free_port()}"
    assert draftset("status", urls=here) == (0, f"{here} is healthy.\n")
    code, said = draftset("status", urls=[here, gone])
    assert code == 1 and f"{gone} is not healthy" in said
    for verb in ("up", "down", "logs"):
        code, said = draftset(verb, urls=here)
        assert code == 2 and f"only attaches to {here}" in said


def test_unit_prints_the_shipped_kimi_unit(draftset):
    shipped = (ROOT / "infra" / "sglang-kimi-k2.5.service").read_text()
    assert draftset("unit", recipe=ROOT / "infra" / "kimi-k2.5.yaml") == (0, shipped)
