"""Whatever interrupts a reply, it goes on from its last token."""

import asyncio
import signal
from dataclasses import replace

import pytest

import draftset.flows.regenerate  # noqa: F401  imported in a test, Prefect would drop caplog
from draftset.clock import Clock
from draftset.errors import StopCause, Stopped
from draftset.generation.ceiling import set_throttle
from tests.generation.waiting import until
from tests.ledger.talking import supervised
from tests.reliability import doomed
from tests.rig.project import wait_for
from tests.rig.scripted import Scripted

pytestmark = pytest.mark.slow

TOKENS = 600
USUAL = {"dialect": "1.0.1", "reply_tokens": TOKENS, "ms_per_token": 2, "context": 32768}
USUAL |= {"ids_ahead": 0}
USUAL |= {"streams": True, "incremental": False, "own_limit": None, "proxy_timeout": None}
WIRES = {"sglang": {}, "incremental": {"incremental": True}, "vllm": {"dialect": "vllm"}}


@pytest.fixture(scope="module")
def one_server():
    with Scripted() as server:
        yield server


@pytest.fixture
def server(one_server, project):
    one_server.restore(**USUAL, weights="first")
    one_server.clear_rules()
    one_server.forget()
    project.set(server={"urls": [one_server.url]}, sampling={"max_tokens": 4000}).prompts("a", 4)
    project.clock = Clock(tick=0.05, chunk=0.05, token=0.002, longest_retry_pause=0.05)
    return one_server


def asked(*servers):
    return [r for server in servers for r in server.requests() if " question " in r["user"]]


def has_streamed(server, tokens=100):
    return sum(each["streamed_tokens"] > tokens for each in asked(server)) >= 4


async def stopped_midway(project, server):
    run = asyncio.create_task(project.generate())
    await until(lambda: has_streamed(server))
    project.live_run.brake.pull(stop := Stopped(StopCause.REQUEST))
    assert await asyncio.gather(run, return_exceptions=True) in ([stop], [{"a": stop}])


def assert_paid_for_once(project, *servers, but=0):
    """The rows are the uncut replies. `but` tokens of each were on their way at an interruption."""
    project.publish()
    replies, requests = [ids for row in project.rows() for ids in supervised(row)], asked(*servers)
    assert [len(ids) for ids in replies] == [TOKENS] * 4
    assert any(each["begun_tokens"] for each in requests)
    assert 0 <= sum(each["output_tokens"] for each in requests) - 4 * TOKENS <= 4 * but


@pytest.mark.parametrize("wire", WIRES)
async def test_a_stopped_run_keeps_what_has_come(project, server, wire, caplog):
    server.set(**WIRES[wire])
    await stopped_midway(project, server)
    assert "of 4 unfinished replies" in project.live_run.state.message
    assert project.accounts()["a"].pending == 4
    await project.generate()
    assert "Going on from the last token: 4 replies" in caplog.text
    assert_paid_for_once(project, server, but=90)
    assert not project.store.beginnings.by_key


async def test_a_chunk_whose_ids_run_ahead_of_its_count_is_no_fault(project, server):
    server.set(ids_ahead=3)
    await project.generate()
    assert project.accounts()["a"].replies.failed_tries == {}
    assert has_streamed(server) and len(asked(server)) == 4
    project.publish()
    assert [len(ids) for row in project.rows() for ids in supervised(row)] == [TOKENS] * 4


@pytest.mark.parametrize("wire", [{"streams": False}, {"dialect": "router"}], ids=str)
async def test_with_no_usable_stream_a_reply_is_asked_for_in_parts(project, server, wire):
    server.set(**wire)
    project.clock = replace(project.clock, unstreamed_part=0.3)
    run = asyncio.create_task(project.generate())
    await until(lambda: sum(each["begun_tokens"] > 0 for each in asked(server)) >= 4)
    server.outage(0.1)
    assert await run == {}
    assert not any(each["streamed_tokens"] for each in asked(server))
    assert_paid_for_once(project, server, but=150)


async def test_a_pause_frees_the_gpu_at_once(project, server):
    run = asyncio.create_task(project.generate())
    await until(lambda: has_streamed(server, 0))
    set_throttle(project.store, 0)
    await until(lambda: not server.stats()["in_flight"])
    assert "stop" not in {each["outcome"] for each in asked(server)}
    set_throttle(project.store, None)
    assert await run == {}
    assert_paid_for_once(project, server, but=90)


async def test_a_lost_servers_replies_go_on_at_another(project, server, scripted):
    other = scripted(**USUAL)
    run = asyncio.create_task(project.set(server={"urls": [server.url, other.url]}).generate())
    await until(lambda: any(each["streamed_tokens"] > 100 for each in asked(server)))
    server.outage()
    assert await run == {}
    assert_paid_for_once(project, server, other, but=90)
    assert any(each["begun_tokens"] for each in asked(other))


async def test_a_proxy_that_cuts_every_request_loses_no_reply(project, server):
    server.set(proxy_timeout=0.4)
    assert await project.generate() == {}
    assert_paid_for_once(project, server, but=200)
    assert "long replies" not in project.summary


@pytest.mark.parametrize("streams", [True, False])
async def test_a_raised_limit_pays_only_for_the_rest(project, server, streams):
    server.set(ms_per_token=0, streams=streams)
    await project.set(sampling={"max_tokens": 250}).generate()
    await project.set(sampling={"max_tokens": 4000}).generate()
    assert {each["params"]["max_new_tokens"] for each in asked(server)} == {250, 3750}
    assert_paid_for_once(project, server)


async def test_a_raised_limit_finishes_refreshes_that_failed_the_truncated_gate(project, server):
    server.set(ms_per_token=0, reply_tokens=100)
    await project.set(sampling={"max_tokens": 250}, gates={"truncated": "1%"}).generate()
    server.set(reply_tokens=TOKENS)
    server.forget()
    await project.generate(refresh=1)
    assert "Raise `sampling.max_tokens`" in project.accounts()["a"].failure
    await project.set(sampling={"max_tokens": 4000}).generate()
    assert_paid_for_once(project, server)


@pytest.mark.parametrize("status", [400, 500])
async def test_a_beginning_outlasts_a_call_that_ends_in_an_error(project, server, status):
    await stopped_midway(project, server)
    server.rule("question", status=status)
    await project.generate()
    assert project.accounts()["a"].rejected == {"error": 4}
    server.clear_rules()
    await project.generate()
    assert_paid_for_once(project, server, but=90)


async def test_a_cut_reply_that_a_gate_rejects_outlasts_an_error(project, server):
    server.set(ms_per_token=0)
    await project.set(sampling={"max_tokens": 250}, gates={"truncated": "1%"}).generate()
    server.rule("question", status=400, times=4)
    await project.set(sampling={"max_tokens": 4000}).generate()
    await project.generate()
    assert_paid_for_once(project, server)


async def test_a_beginning_that_fails_in_two_runs_is_started_again(project, server):
    await stopped_midway(project, server)
    server.rule("question 0", status=400, times=2)
    await project.generate()
    await project.generate()
    assert project.publish().manifest.datasets["a"].replies.failed_tries == {"started_again": 1}
    assert len(project.rows()) == 4


async def test_a_rerun_gives_up_on_a_begun_call_that_always_fails(project, server):
    await stopped_midway(project, server)
    server.rule("question 0", status=500)
    await asyncio.wait_for(project.generate(only=["a"]), 20)
    assert project.accounts()["a"].rejected == {"error": 1}
    assert project.plans()["a"].begun == 1


async def test_a_beginning_beyond_a_lowered_limit_is_announced(project, server, caplog):
    await stopped_midway(project, server)
    await project.set(sampling={"max_tokens": 50}).generate()
    assert "Kept although longer than `max_tokens` (50): 4 conversations" in caplog.text


async def test_a_servers_own_limit_cuts_no_reply(project, server):
    server.set(dialect="vllm", own_limit=256, ms_per_token=0)
    await project.generate()
    assert_paid_for_once(project, server)


async def test_replies_that_a_small_context_cut_are_finished_on_a_larger_one(project, server):
    server.set(context=300, ms_per_token=0)
    await project.generate()
    assert project.plans()["a"].cut_by_servers == 4
    await project.generate(only=["a"])
    assert len(asked(server)) == 4
    server.set(context=32768)
    await project.generate(only=["a"])
    assert_paid_for_once(project, server)


async def test_a_silent_stream_is_taken_for_a_hang(project, server):
    project.clock = replace(project.clock, stall=0.5)
    server.rule("question", fault="stall", times=4)
    assert await project.generate() == {}
    assert_paid_for_once(project, server, but=30)
    assert project.accounts()["a"].replies.failed_tries == {"stalled": 4}


@pytest.mark.parametrize("wire", WIRES)
async def test_a_loop_is_stopped_on_the_server_and_rejected(project, server, wire):
    server.set(ms_per_token=0.5, **WIRES[wire])
    server.rule("question 0", loops=True)
    await project.set(sampling={"max_tokens": 30_000}).generate()
    (looping,) = (each for each in asked(server) if each["user"].endswith("0"))
    assert looping["outcome"] in ("disconnect", "abort") and looping["output_tokens"] < 3000
    assert project.accounts()["a"].rejected == {"repetition": 1}
    assert project.plans()["a"].to_generate == 0


async def test_the_last_replies_leave_a_slow_server(project, server, scripted):
    slow = scripted(**USUAL | {"ms_per_token": 100})
    server.set(ms_per_token=1)
    project.clock = replace(project.clock, token=0.1)
    assert await project.set(server={"urls": [server.url, slow.url]}).generate() == {}
    assert {each["outcome"] for each in asked(slow)} <= {"disconnect", "abort"}
    assert_paid_for_once(project, server, slow, but=10)


async def test_a_penalty_starts_a_cut_reply_again_and_says_so(project, server, caplog):
    server.set(ms_per_token=0)
    await project.set(sampling={"max_tokens": 250, "presence_penalty": 1.5}).generate()
    await project.set(sampling={"max_tokens": 4000}).generate()
    assert [each["begun_tokens"] for each in asked(server)] == [0] * 8
    assert "Started again, because a presence or repetition penalty" in caplog.text
    assert project.publish().manifest.datasets["a"].replies.failed_tries == {"started_again": 4}
    assert "leans towards short replies" in project.summary


async def test_the_chat_engine_starts_begun_replies_again_and_says_so(project, server, caplog):
    await stopped_midway(project, server)
    server.set(ms_per_token=0)
    await project.set(server={"engine": "chat"}).generate()
    assert "Started again, because `server.engine` is chat" in caplog.text
    assert project.publish().manifest.datasets["a"].replies.failed_tries == {"started_again": 4}


async def test_other_weights_never_finish_a_reply(project, server):
    await stopped_midway(project, server)
    server.set(ms_per_token=0, weights="second")
    server.forget()
    await project.set(model={"version": "second"}).generate()
    assert [each["begun_tokens"] for each in asked(server)] == [0] * 4


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_a_signal_costs_only_the_newest_tokens(project, server, prefect_server, how):
    server.set(ms_per_token=10)
    process = doomed.start(project.recipe, prefect_server.api_url)
    wait_for(lambda: has_streamed(server, 300))
    process.terminate() if how == signal.SIGTERM else process.kill()
    process.join(60)
    server.set(ms_per_token=0)
    asyncio.run(project.generate())
    assert_paid_for_once(project, server, but=200)
