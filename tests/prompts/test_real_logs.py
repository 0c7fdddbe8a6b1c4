"""Logs that real LiteLLM, the real OpenTelemetry SDK and real SGLang wrote, as prompts."""

import io
import json
import subprocess
from pathlib import Path

import httpx
import pyarrow.parquet as pq
import pytest
import zstandard

from draftset.errors import InputError
from tests.prompts.logs import ADDRESS, KEY, USER, payload
from tests.prompts.rows import TOOLS, entries, outcomes, say, selections, write
from tests.rig import ROOT, needs
from tests.rig.scripted import Scripted

pytestmark = pytest.mark.slow

OSLO = "Is it warm in Oslo?"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    python, folder = needs.environment("gateway"), tmp_path_factory.mktemp("gateway")
    with Scripted() as server:
        server.rule("refused", status=400)
        command = [python, "-P", ROOT / "tests/rig/gateway.py", server.url, folder]
        subprocess.run(command, env={"HOME": str(folder)}, cwd=folder, check=True, timeout=400)
    return folder


def test_their_writers_reached_only_loopback(written):
    assert json.loads((written / "reached.json").read_text()) == ["127.0.0.1"]


@pytest.mark.parametrize("name", ["payloads.jsonl", "bucket", "litellm-spans.jsonl"])
def test_litellms_chats_are_read_and_its_other_calls_are_left_out(written, name):
    found = [each if isinstance(each, str) else each[1] for each in outcomes(written / name)]
    left = ["other_call", "failed", "own_request", "health_check", "no_content"]
    assert found == [OSLO, OSLO, OSLO, "Name a colour.", "Name a fish.", *left]
    last = entries(written / name)[2].outcome
    roles = ["system", "user", "assistant", "tool", "assistant", "user"]
    assert [message["role"] for message in last.messages] == roles
    assert last.messages[3]["content"] == "4 degrees" and last.tools == TOOLS


def test_litellms_logged_responses_are_what_its_client_got(written):
    first, second, third, streamed, responses = (
        entry.outcome.messages for entry in entries(written / "bucket", replies="recorded")[:5]
    )
    assert first[-1]["tool_calls"] and first[-1]["reasoning_content"]
    assert (first, second) == (third[:3], third[:5])
    assert [streamed[-1], responses[-1]] == [
        say("assistant", "Dark red."),
        say("assistant", "Cod."),
    ]


@pytest.mark.parametrize("name", ["spans.jsonl", "events.jsonl", "console.json"])
def test_the_sdks_records_give_one_session(written, output, name):
    selection = selections(output, {"a": str(written / name)})["a"]
    assert (selection.selected, selection.skipped["folded"], selection.skipped["failed"]) == (
        1,
        1,
        1,
    )
    whole = entries(written / name, replies="recorded")[1].outcome
    texts = [message["content"] for message in whole.messages]
    assert texts == ["Be brief.", OSLO, "", "4 degrees", "No."] and whole.tools == TOOLS
    assert whole.messages[2]["reasoning_content"] == "Look it up."
    assert whole.messages[2]["tool_calls"][0]["function"]["arguments"] == '{"city": "Oslo"}'


def unpacked(data):
    if not isinstance(data, bytes):
        return str(data)
    if data.startswith(b"PAR1"):
        rows = pq.read_table(io.BytesIO(data)).to_pylist()
        return "\n".join(unpacked(cell) for row in rows for cell in row.values())
    if data.startswith(zstandard.FRAME_HEADER):
        data = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data)).read()
    return data.decode(errors="replace")


async def test_a_release_of_traffic_pays_for_each_call_once_and_names_nobody(
    written, project, scripted, caplog
):
    caplog.set_level("INFO", "draftset")
    server, left = scripted(), "dave-9@corp.example"
    more = [payload(f"Is {KEY} valid?"), payload("Not for training.", end_user=left)]
    log = (written / "payloads.jsonl").read_text() + "".join(json.dumps(p) + "\n" for p in more)
    dataset = {"source": write(project.folder / "a.jsonl", log + json.dumps(more[1])[:50])}
    dataset["leave_where"] = {"end_user": left}
    project.set(server={"urls": [server.url]}, datasets={"traffic": dataset})
    summary = await project.run_flow()

    account = project.release().manifest.datasets["traffic"]
    counts = [account.skipped[reason] for reason in ("folded", "credentials", "filtered")]
    assert counts == [2, 1, 1] and account.source["log"] == "litellm"
    attempts = list(project.release().attempts("traffic"))
    assert sorted(len(each.call.messages) for each in attempts) == [1, 1, 2, 4, 6]
    files = {
        str(p): unpacked(p.read_bytes()) for p in Path(project.output).rglob("*") if p.is_file()
    }
    searched = {Path(name).suffix for name, text in files.items() if "4 degrees" in text}
    assert searched >= {".rows", ".parquet"}
    places = files | {"log": caplog.text, "summary": summary}
    for private in USER, ADDRESS, KEY, "Not for training":
        assert [name for name, text in places.items() if private in text] == []
    assert [Path(name).name for name, text in places.items() if left in text] == ["recipe.json"]


def test_sglang_1_logs_the_messages_and_tools_that_it_was_sent(sglang):
    messages = [say("system", "Be brief."), say("user", OSLO)]
    found = entries(logged_by(sglang("1.0.1"), messages), keep_where={"obj.user": USER})
    assert [(e.outcome.messages, e.outcome.tools) for e in found if e.row] == [(messages, TOOLS)]


def test_sglang_0_5_9_logs_no_messages_and_is_refused(sglang, output):
    with pytest.raises(InputError, match="replies: recorded"):
        selections(output, {"a": logged_by(sglang("0.5.9"), [say("user", OSLO)])})


def logged_by(server, messages):
    (log,) = server.logs.glob("*.log")
    body = {"model": "m", "messages": messages, "tools": TOOLS, "user": USER, "max_tokens": 2}
    start = log.stat().st_size
    httpx.post(f"{server.url}/v1/chat/completions", json=body, timeout=120).raise_for_status()
    return write("box_0.log", log.read_bytes()[start:])
