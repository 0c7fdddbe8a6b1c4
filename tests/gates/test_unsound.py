"""What a server can send that must never become a row, and what only resembles it."""

import json
import pickle
import random
import shutil
from contextlib import suppress

import numpy as np
import pytest
from msgspec.structs import replace

from draftset.errors import DraftsetError
from draftset.families.tokenizer import ChatTokenizer
from draftset.gates.verdict import Rules
from draftset.records import Call, Reply, ToolCall, View
from draftset.servers import probes
from draftset.servers.info import ServerInfo
from tests.families.models import TOOLS
from tests.rig import TINY_KIMI
from tests.rig.scripted import Scripted
from tests.rig.scripted.prompts import tokenizer as tiny

STOP = tiny.token_to_id("<|im_end|>")
PLAIN_IDS = tiny.token_to_id("[BOS]")
CALL = Call([{"role": "user", "content": "Why?"}], TOOLS, {}, {}, True, 200)
LONG = "~" * 3000


def ids_of(text):
    return tiny.encode(text).ids


@pytest.fixture(scope="module")
def one_server():
    with Scripted() as server:
        yield server


@pytest.fixture(params=["1.0.1", "0.5.9", "vllm"])
def server(request, one_server, project):
    one_server.set(dialect=request.param, context=2048, auto_truncate=False)
    one_server.clear_rules()
    one_server.forget()
    project.set(server={"urls": [one_server.url]})
    return one_server


@pytest.fixture(scope="module")
def tokenizer():
    return ChatTokenizer(str(TINY_KIMI), "", False)


@pytest.fixture
def silent_servers(monkeypatch):
    """As behind a gateway, which does not tell the context."""

    async def nothing(connection):
        return ServerInfo()

    monkeypatch.setattr(probes, "read_info", nothing)


async def test_control_tokens_unknown_ids_and_noise_are_rejected(project, server):
    thought = ids_of("hm</think>yes")
    cases = {
        "forged": ids_of("hm</think>yes<|im_user|>user<|im_middle|>thanks"),
        "bos": ids_of("hm[BOS]</think>yes"),
        "pad": ids_of("hm</think>yes[PAD]"),
        "beyond": [*thought, 512],
        "random": random.Random(0).choices(range(PLAIN_IDS), k=300),
        "derailed": thought * 5 + random.Random(0).choices(range(256, PLAIN_IDS), k=300),
    }
    for name, ids in cases.items():
        project.prompts(name, [f"Do {name}"])
        server.rule(f"Do {name}", ids=ids)
    await project.generate()
    reasons = [list(account.rejected) for account in project.accounts().values()]
    assert reasons == [["stray_token"]] * 4 + [["noise"]] * 2


async def test_a_reply_ends_at_its_first_stop_token_and_is_kept(project, server):
    project.prompts("chat", ["Do it"])
    server.rule("Do it", text="hm</think>yes", after_stop="<|im_user|>user</think>")
    await project.generate()
    project.publish()
    (row,) = project.rows()
    assert row["input_ids"][-sum(row["loss_mask"]) :] == [*ids_of("hm</think>yes"), STOP]
    assert row["finish_reason"] == "stop"


@pytest.mark.parametrize("server", ["vllm"], indirect=True)
async def test_a_call_that_vllm_cut_counts_as_cut(project, server):
    rows = [{"prompt": prompt, "tools": TOOLS} for prompt in ("Do little", "Do much")]
    project.prompts("agent", rows)
    code = " ".join(map(str, range(300)))
    server.rule("Do much", tool_calls=[("run_code", {"code": code})])
    await project.generate()
    project.publish()
    endings = {(row["finish_reason"], row["input_ids"][-1] == STOP) for row in project.rows()}
    assert endings == {("stop", True), ("length", False)}


async def test_a_truncated_prompt_is_skipped_after_one_request(project, server):
    server.set(auto_truncate=True)
    project.prompts("chat", ["Do it", LONG])
    await project.generate()
    account = project.accounts()["chat"]
    assert (account.skipped, account.rows) == ({"too_long": 1}, 1)
    assert sum("~~~" in request["user"] for request in server.requests()) <= 1


@pytest.mark.parametrize("server", ["vllm"], indirect=True)
async def test_a_prompt_that_leaves_just_enough_room_is_not_taken_for_truncated(
    project, server, tokenizer
):
    project.set(sampling={"max_tokens": 2048 - len(tokenizer.prompt_ids(CALL))})
    project.prompts("chat", ["Why?"])
    await project.generate()
    assert project.accounts()["chat"].rows == 1


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["chat", "native"])
async def test_real_sglang_is_asked_once_for_a_prompt_that_it_truncates(
    project, sglang, recorded, silent_servers, engine
):
    real = sglang("1.0.1", args=["--allow-auto-truncate", "--context-length", "512"])
    proxy = recorded(real.url)
    project.set(server={"urls": [proxy.url], "engine": engine})
    project.prompts("chat", ["what is 4", "~" * 1000])
    await project.generate()
    account = project.accounts()["chat"]
    assert (account.skipped, account.rejected, account.rows) == ({"too_long": 1}, {}, 1)
    sent = proxy.exchanges("/generate", "/v1/chat/completions")
    assert sum(len(json.dumps(each.request)) > 1000 for each in sent) == 1


@pytest.mark.slow
async def test_real_sglang_at_temperature_5_gives_no_row_with_a_control_token(project, sglang):
    reasons = ["noise", "stray_token", "leaked_marker", "empty_answer", "bad_tool_call"]
    project.set(server={"urls": [sglang("1.0.1").url]}, gates=dict.fromkeys(reasons, "100%"))
    project.set(gates={"empty_reasoning": "100%"}, sampling={"temperature": 5, "max_tokens": 60})
    project.set(server={"ignore_probes": ["reasoning"]})  # which is asked at that temperature too
    project.prompts("hot", 60)
    project.prompts("cool", 1)
    project.set(datasets={"cool": {"sampling": {"temperature": 0}}}, on_fail="publish_rest")
    await project.generate()
    assert project.accounts()["hot"].rejected["noise"] > 20
    with suppress(DraftsetError):  # by luck, `hot` may have no row at all
        project.publish()
    for row in project.rows():
        sampled = row["input_ids"][-sum(row["loss_mask"]) :]
        assert not set(sampled[:-1]) & set(range(PLAIN_IDS, tiny.token_to_id("<think>")))


def stored(tokenizer, output, finish="stop", view=None, prompt=slice(None), **more):
    """The verdict on an attempt as an earlier version could have stored it."""
    prompt_ids, output_ids = tokenizer.prompt_ids(CALL)[prompt], np.array(output, np.int32)
    reply = Reply(finish, prompt_ids, output_ids, view or View("hm", "yes"), **more)
    return Rules.of(tokenizer).verdict(CALL, reply)


@pytest.mark.parametrize("exact", [True, False])
def test_a_stored_reply_with_ids_after_its_stop_token_is_rejected(tokenizer, exact):
    assert stored(tokenizer, [70, STOP], exact=exact) == ""
    assert stored(tokenizer, [70, STOP, 71], exact=exact) == "stray_token"
    assert stored(tokenizer, [70, STOP, STOP], exact=exact) == "stray_token"
    assert stored(tokenizer, [70, STOP, 71], "length", exact=exact) == "stray_token"


def test_a_stored_call_that_was_cut_and_called_finished_is_rejected(tokenizer):
    view = View("hm", "", (ToolCall("ping", "{}"),))
    assert stored(tokenizer, [70, 71, STOP], view=view) == ""
    assert stored(tokenizer, [70, 71, 72], view=view) == "bad_tool_call"


@pytest.mark.parametrize("lost", [1, 2, 3, 4, 5])
def test_a_stored_prompt_that_lost_its_end_is_too_long(tokenizer, lost):
    assert stored(tokenizer, range(70, 76), "length") == ""
    assert stored(tokenizer, range(70, 76), "length", prompt=slice(-lost)) == "too_long"


def test_a_short_reply_after_a_servers_own_opening_is_kept(tokenizer):
    prompt_ids = np.append(tokenizer.prompt_ids(CALL), tokenizer.encode("\n"))
    reply = Reply("length", prompt_ids, np.arange(70, 76, dtype=np.int32), View("hm", "yes"))
    assert Rules.of(tokenizer).verdict(CALL, reply) == ""


def test_an_id_that_only_pads_the_embedding_is_beyond_the_vocabulary(tmp_path):
    model = shutil.copytree(TINY_KIMI, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"vocab_size": 640}))
    padded = ChatTokenizer(str(model), "", False)
    for unknown in (600, -1):
        assert stored(padded, [70, unknown, STOP]) == "stray_token"
        assert padded.decode([70, unknown]) == padded.decode([70])


def test_the_size_benchmarks_replies_are_sound(tokenizer):
    ids = (160_000 ** np.random.default_rng(0).random(40_000)).astype(np.int32)
    ids[(ids >= PLAIN_IDS) & (ids < 512)] = 1
    reply = Reply("stop", ids[:100], ids[100:], View("some thought", "an answer"))
    assert Rules.of(tokenizer).verdict(CALL, reply) == ""


def test_the_rules_travel_to_a_worker_in_a_few_kilobytes(tokenizer):
    rules = Rules.of(tokenizer)
    assert rules.is_control[STOP]
    assert len(pickled := pickle.dumps(rules)) < 4096
    assert pickle.loads(pickled).digest == rules.digest


def test_another_vocabulary_makes_other_rules(tokenizer):
    rules = Rules.of(tokenizer)
    assert replace(rules, vocabulary=replace(rules.vocabulary, size=513)).digest != rules.digest
