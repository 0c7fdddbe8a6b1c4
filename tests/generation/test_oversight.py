"""Servers that spoil replies, change under their name, or cut long replies off."""

import asyncio
import shutil
import socket
from pathlib import Path

import pytest

from draftset.clock import Clock
from draftset.errors import DraftsetError
from draftset.servers.connection import Connection
from tests.contract.wire import Wire
from tests.generation.waiting import with_deadline
from tests.rig import TINY_KIMI
from tests.rig.project import wait_for

pytestmark = pytest.mark.slow
CHANGES = [
    ({"weights": "second"}, "other weights"),
    ({"weight_version": "step-2"}, "version step-2"),
    ({"preamble": "Be brief."}, "another chat template"),
]


@pytest.fixture(autouse=True)
def short_waits(project):
    project.clock = Clock(longest_retry_pause=0.05, tick=0.1, recheck=0.3)


def attach(project, *servers):
    project.set(server={"urls": [each.url for each in servers]})


async def once_replies_came(project, count):
    def replies():
        run = getattr(project, "live_run", None)
        return sum(each.replies for each in run.state.progress.values()) if run else 0

    await asyncio.to_thread(wait_for, lambda: replies() >= count, 120)


async def test_one_bad_server_of_four_is_set_aside_and_its_rejects_made_again(project, scripted):
    servers = [scripted(ms_per_token=2) for _ in range(4)]
    servers[2].rule("question", skip_reasoning=True)
    attach(project, *servers)
    project.prompts("large", 800)
    project.prompts("small", 12)
    assert f"{servers[2].url} was set aside" in await project.run_flow()
    assert project.alerts == ["a server was set aside"]
    assert len(servers[2].requests(probes=False)) <= 100
    assert len(project.rows()) == 812
    assert not any(each.rejected for each in project.accounts().values())


async def test_its_rejects_are_made_again_by_the_next_run_if_this_one_is_stopped(project, scripted):
    good, bad = scripted(ms_per_token=4), scripted(ms_per_token=4)
    bad.rule("question", skip_reasoning=True)
    attach(project, good, bad)
    project.prompts("a", 600)
    assert await with_deadline(
        project, project.generate(), lambda: good.requests() and project.live_run.results.notices
    )
    assert project.live_run.results.notices
    attach(project, good)
    good.set(ms_per_token=0)
    await project.run_flow()
    assert len(project.rows()) == 600


@pytest.mark.parametrize(("change", "words"), CHANGES)
async def test_a_change_in_mid_run_publishes_none_of_its_replies(project, scripted, change, words):
    steady, changing = scripted(ms_per_token=4), scripted(ms_per_token=4)
    attach(project, steady, changing)
    project.prompts("a", 300)
    run = asyncio.create_task(project.run_flow())
    await once_replies_came(project, 60)
    changing.set(**change)
    changing.rule("question", content="From the other one.")
    assert words in await run
    assert len(project.rows()) == 300
    decode = project.model.tokenizer.decode
    assert not [row for row in project.rows() if "the other one" in decode(row["input_ids"])]
    stored = {each.content for each in project.store.newest_first()}
    assert "From the other one." in stored or "weight_version" in change  # which is seen at once


async def test_other_weights_on_a_later_night_are_refused_or_mixed_aloud(project, scripted):
    attach(project, server := scripted())
    project.prompts("a", 5)
    assert "mixes" not in await project.run_flow()
    server.set(weights="second")
    server.forget()
    project.prompts("a", 8)
    with pytest.raises(DraftsetError, match=r"(?s)Weights probe failed.*model\.version"):
        await project.run_flow()
    assert not server.requests(probes=False)

    assert "mixes" in await project.set(server={"ignore_probes": ["weights"]}).run_flow()
    release = project.release()
    assert sorted(release.manifest.datasets["a"].replies.identities.values()) == [3, 5]
    for name in ("README.md", "report.html"):
        assert "mixes replies" in Path(release.folder.path(name)).read_text()
    project.set(server={"ignore_probes": None}).prompts("a", 9)
    assert "mixes" in await project.run_flow()

    assert "mixes" not in await project.set(model={"version": "2"}).run_flow()


async def test_with_the_probe_ignored_a_change_in_mid_run_is_mixed_aloud(project, scripted):
    attach(project, server := scripted(ms_per_token=4))
    project.set(server={"ignore_probes": ["weights"]}).prompts("a", 200)
    run = asyncio.create_task(project.run_flow())
    await once_replies_came(project, 20)
    server.set(weights="second")
    assert "mixes" in await run
    assert len(server.requests(probes=False)) == 200


async def test_two_servers_with_different_weights_are_refused(project, scripted):
    attach(project, scripted(), scripted(weights="second"))
    project.prompts("a", 5)
    with pytest.raises(DraftsetError, match="other weights"):
        await project.run_flow()


async def test_real_sglang_that_is_given_other_weights_is_noticed(project, sglang, tmp_path):
    from safetensors.numpy import load_file, save_file

    other = shutil.copytree(TINY_KIMI, tmp_path / TINY_KIMI.name)
    weights = load_file(other / "model.safetensors")
    for name in filter(lambda name: "down_proj" in name, weights):
        weights[name] = weights[name] / 2
    save_file(weights, other / "model.safetensors", {"format": "pt"})

    def load(folder):
        status, _ = Wire(server.url).send("/update_weights_from_disk", {"model_path": str(folder)})
        assert status == 200

    attach(project, server := sglang("0.5.9"))  # 1.0.1 swaps weights only for an admin key
    project.set(server={"outage_timeout": 3, "concurrency": 4}).prompts("a", 2000)
    run = asyncio.create_task(project.run_flow())
    try:
        await once_replies_came(project, 10)
        await asyncio.to_thread(load, other)
        with pytest.raises(DraftsetError, match=r"(?s)Weights probe failed.*odds differ"):
            await run
    finally:
        load(TINY_KIMI)
    assert project.store.disowned().periods and not project.releases()
    assert {p.name: p.outcome for p in project.live_run.results.checkups[0].probes}.items() >= {
        ("sampling", "passed"),
        ("weights", "passed"),
    }


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"greedy": True}, "greedy whatever the recipe says"),
        (
            {"speculative": True, "accept_threshold": 0.5},
            "--speculative-accept-threshold-single 0.5",
        ),
    ],
)
async def test_a_server_that_does_not_sample_as_asked_is_refused(
    project, scripted, settings, words
):
    attach(project, scripted(**settings))
    project.prompts("a", 3)
    with pytest.raises(DraftsetError, match=words):
        await project.run_flow()
    await project.set(sampling={"temperature": 0}).run_flow()


async def test_a_timeout_that_removes_long_replies_is_counted_and_named(project, scripted, caplog):
    attach(project, server := scripted(ms_per_token=1))
    server.rule("long", delay=30, times=8)
    project.set(server={"request_timeout": 0.6})
    project.prompts("a", [f"{'short' if n % 10 else 'long'} question {n}" for n in range(80)])
    assert "Raise `server.request_timeout`" in await project.run_flow()
    assert project.release().manifest.datasets["a"].replies.failed_tries == {"request_timeout": 8}
    assert any("too few long" in e.message and e.levelname == "WARNING" for e in caplog.records)


async def test_the_real_routers_timeout_is_counted_and_named(project, sglang, scripted):
    worker = scripted(dialect="0.5.9", ms_per_token=1)
    attach(
        project,
        sglang.router(worker.url, args=("--request-timeout-secs", "1", "--disable-retries")),
    )
    worker.rule("long", delay=30, times=6)
    project.prompts("a", [f"{'short' if n % 10 else 'long'} question {n}" for n in range(60)])
    assert "--request-timeout-secs" in await project.run_flow()
    assert sum(project.release().manifest.datasets["a"].replies.failed_tries.values()) >= 6


async def test_sockets_are_kept_alive_through_a_long_reply(scripted):
    async with (
        Connection(scripted().url) as connection,
        connection._session.get(f"{connection.url}/health") as response,
    ):
        await response.read()
        ((protocol, _),) = next(iter(connection._session.connector._conns.values()))
        used = protocol.transport.get_extra_info("socket")
        assert used.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert used.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) < 240


async def test_dropped_connections_do_not_blame_a_prompt_for_good(project, scripted):
    attach(project, server := scripted())
    project.prompts("a", 1)
    run = asyncio.create_task(project.generate())
    server.rule("question", fault="hang", times=4)

    def is_in_flight():
        return any(each["ended"] is None for each in server.requests(probes=False))

    for _ in range(4):
        await asyncio.to_thread(wait_for, is_in_flight, 60)
        server.rule("2+2", fault="reset", times=1)
        server.outage(0)
    assert await run == {}
    assert project.accounts()["a"].kept == 1
