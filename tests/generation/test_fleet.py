"""Where requests go: among datasets, among servers, and through a router."""

from collections import Counter, defaultdict

import pytest

from draftset.servers import info
from draftset.servers.connection import Connection
from draftset.servers.info import Load, ServerInfo

pytestmark = pytest.mark.slow


def sampled(rows):
    return sorted(row["input_ids"] for row in rows)


def served(*servers):
    replies = (each for server in servers for each in server.requests(probes=False))
    return sorted(r["prompt_ids"] + r["output_ids"] for r in replies if r["outcome"] == "stop")


@pytest.mark.parametrize(("slots", "scale"), [(8, 1), (256, 5)])
async def test_datasets_advance_in_proportion(project, scripted, slots, scale):
    server = scripted(slots=slots, ms_per_token=slots // 16)
    sizes = {"large": 300 * scale, "medium": 100 * scale, "small": 20 * scale}
    project.set(server={"urls": [server.url]})
    for name, size in sizes.items():
        project.prompts(name, size)
    assert await project.generate() == {}
    order = [each["user"].split()[0] for each in server.requests(probes=False)]
    order = [name for name in order if name in sizes]
    # The first wave of a wide server goes to whichever dataset has its prompts read first.
    for share in (0.25, 0.5, 0.75)[slots > 8 :]:
        sent = Counter(order[: int(share * len(order))])
        assert all(abs(sent[n] - share * size) <= 12 * scale for n, size in sizes.items()), sent
        assert sent["small"] > 0


async def test_a_conversation_stays_on_its_server(project, scripted):
    servers = [scripted(slots=4, ms_per_token=1, sigma=0.5) for _ in range(2)]
    turns = [("user", "{} first"), ("assistant", "a"), ("user", "{} next")] * 2
    rows = [
        {"messages": [{"role": role, "content": text.format(f"chat{n}")} for role, text in turns]}
        for n in range(40)
    ]
    project.set(server={"urls": [each.url for each in servers]}).prompts("chat", rows)
    assert await project.generate() == {}
    places = defaultdict(list)
    for server in servers:
        for each in server.requests(probes=False):
            if each["user"].startswith("chat"):
                places[each["user"].split()[0]].append(server.url)
    assert len(places) == 40
    assert all(len(urls) > 1 and len(set(urls)) == 1 for urls in places.values())
    assert {urls[0] for urls in places.values()} == {each.url for each in servers}


async def test_a_faster_server_takes_more_whatever_its_dialect(project, scripted):
    fast = scripted(dialect="0.5.9", slots=8, ms_per_token=2)
    slow = scripted(dialect="1.0.1", slots=8, ms_per_token=40)
    project.set(server={"urls": [slow.url, fast.url]}).prompts("chat", 150)
    assert await project.generate() == {}
    assert len(served(fast)) > 2 * len(served(slow)) > 0
    project.publish()
    assert sampled(project.rows()) == served(fast, slow)


async def test_vllm_gives_exact_rows(project, scripted):
    server = scripted(dialect="vllm")
    project.set(server={"urls": [server.url]}).prompts("chat", 30)
    assert await project.generate() == {}
    project.publish()
    assert len(project.rows()) == 30
    assert sampled(project.rows()) == served(server)


async def test_the_recipe_can_give_more_slots_than_a_server_reports(project, scripted):
    server = scripted(slots=32, reported_slots=4, ms_per_token=10)
    project.set(server={"urls": [server.url], "engine": "chat", "slots": 32}).prompts("chat", 64)
    assert await project.generate() == {}
    assert 32 <= server.stats()["peak_in_flight"] <= 34


async def test_a_router_has_room_while_any_of_its_workers_has(monkeypatch):
    loads = {"http://a.example": Load(64, 50, 0.99), "http://b.example": Load(10, 0, 0.2)}

    async def own_load(connection, timeout):
        return loads[connection.url]

    monkeypatch.setattr(info, "_own_load", own_load)
    async with Connection("http://router.example") as router:
        assert await info.read_load(router, ServerInfo(workers=list(loads)), 5) == Load(
            74, 0, 0.2, 2
        )


async def test_the_real_router_gives_the_rows_that_its_worker_gives(project, sglang):
    worker = sglang("1.0.1")
    project.set(sampling={"temperature": 0}).prompts("chat", 12)
    rows = {}
    for name, server in {"worker": worker, "router": sglang.router(worker.url)}.items():
        project.set(server={"urls": [server.url]}, output={"path": str(project.folder / name)})
        project.set(server={"engine": "chat" if server is worker else "auto"})
        assert await project.generate() == {}
        (facts,) = project.publish().manifest.provenance.servers
        assert facts["slots"] > 0
        rows[facts["engine"]] = project.rows()
    assert len(rows["native"]) == 12
    assert rows["native"] == rows["chat"]
