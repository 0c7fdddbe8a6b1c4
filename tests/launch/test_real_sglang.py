import json
import shlex
import shutil
import time
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest

from draftset.errors import InputError
from draftset.launch.unit_file import unit_file
from tests.launch.conftest import KIMI, command_lines, eventually, lives
from tests.launch.units import command_and_environment
from tests.rig import TINY_KIMI, needs
from tests.rig.processes import LOOPBACK, Process, answers, free_port
from tests.rig.sglang import CPU_ARGS, START_TIMEOUT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(START_TIMEOUT + 300)]
KEY = "-s3cret$%"
SPAWNING = {"RIG_SPAWN": "1"}  # a forked child would inherit what hides the key from the log


def tiny_model_on(version):
    python = str(needs.environment(f"sglang-{version}"))
    args = shlex.join([*CPU_ARGS, "--nccl-port", str(free_port())])
    return {"python": python, "model_path": str(TINY_KIMI), "args": args}


@pytest.fixture
def _no_preflight(monkeypatch):
    """It imports SGLang once more, and other tests here try it."""
    monkeypatch.setattr("draftset.launch.process.preflight", lambda box, command: None)


def chat(url, key):
    body = {"model": "acme/tiny", "messages": [{"role": "user", "content": "What is 2+2?"}]}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions",
        json.dumps(body | {"temperature": 0, "max_tokens": 100}).encode(),
        {"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
    )
    with LOOPBACK.open(request, timeout=120) as reply:
        return json.load(reply)["choices"][0]["message"]


def death_of(launcher):
    while not (told := launcher.death()):
        time.sleep(1)
    return told


def assert_reasons_only_for_the_key(url):
    assert chat(url, KEY)["reasoning_content"]
    with pytest.raises(urllib.error.HTTPError, match="401"):
        chat(url, "wrong")
    assert not [line for line in command_lines() if KEY in line]


def test_sglang_launched_over_ssh_keeps_its_key_secret_and_outlasts_the_link(gpu_box, launcher):
    remote = launcher(ssh=gpu_box.host, api_key=KEY, env=SPAWNING, **tiny_model_on("0.5.9"))
    url = remote.up()
    gpu_box.link.cut()  # while it loads
    assert remote.death() is None
    gpu_box.link.restore()
    while not answers(f"{url}/health"):
        assert remote.death() is None
        time.sleep(1)
    assert_reasons_only_for_the_key(url)

    (record,) = [json.loads(path.read_text()) for path in gpu_box.home.glob("**/servers/*/*.json")]
    log = Path(record["log"]).read_text()
    assert "api_key=<key>" in log and KEY not in log

    gpu_box.link.cut()
    eventually(lambda: not answers(f"{url}/health"))
    gpu_box.link.restore()
    assert remote.up() == url and chat(url, KEY)["content"]

    family = psutil.Process(record["pid"]).children(recursive=True)
    assert len(family) >= 3 and remote.down()
    assert not [process for process in family if lives(process.pid)]


@pytest.mark.usefixtures("_no_preflight")
def test_a_schedulers_error_is_shown_and_not_the_traceback_of_its_parent(launcher):
    settings = tiny_model_on("0.5.9")
    settings["args"] += " --numa-node 0 --base-gpu-id 1"  # GPU 1 has no node in the list
    local = launcher(**settings, env={"SGLANG_NUMA_BIND_V2": "0"})
    local.up()
    told = death_of(local)
    assert told.startswith("Its log gives this cause:\n  IndexError: ")
    assert "numa_node[gpu_id]" in told
    assert "EOFError" in local.logs(5) and "EOFError" not in told


@pytest.mark.usefixtures("_no_preflight")
def test_broken_weights_are_named_as_the_cause(launcher, tmp_path):
    weights = shutil.copytree(TINY_KIMI, tmp_path / "weights")
    (weights / "model.safetensors").write_bytes(b"cut")
    local = launcher(**tiny_model_on("1.0.1") | {"model_path": str(weights)})
    local.up()
    heading, error, *rest = death_of(local).split("\n")
    assert heading == "Its log gives this cause:" and "SafetensorError" in error
    assert len(rest) < 10


def test_a_units_command_line_serves_with_its_parsers_and_its_key(recipe, tmp_path):
    port, path = free_port(), tmp_path / "sglang.service"
    path.write_text(unit_file(recipe(port=port, **tiny_model_on("1.0.1")), KIMI, KEY, "sglang"))
    words, variables = command_and_environment(path)
    server = Process(words, env=variables | SPAWNING | {"SGLANG_API_KEY": KEY})
    try:
        url = f"http://127.0.0.1:{port}"
        server.wait_until(lambda: answers(f"{url}/health"), START_TIMEOUT, every=0.5)
        assert_reasons_only_for_the_key(url)
        assert KEY not in server.log()
    finally:
        server.kill()


@pytest.mark.parametrize(
    ("version", "args", "fix"),
    [
        ("1.0.1", "--enable-flashinfer-allreduce-fusion", "use --flashinfer-allreduce-fusion-back"),
        ("0.5.9", "--reasoning-parser kimi_k3", "(?s)kimi_k3.*choose from.*kimi_k2.*Upgrade"),
        ("0.5.9", "--tokenizer-worker-num 2", "must be 1 with an API key"),
    ],
)
def test_a_flag_that_this_version_lacks_is_refused_before_any_load(launcher, version, args, fix):
    local = launcher(KEY, **tiny_model_on(version) | {"args": args})
    with pytest.raises(InputError, match=fix):
        local.up()
    assert "logged nothing" in local.logs(5)
