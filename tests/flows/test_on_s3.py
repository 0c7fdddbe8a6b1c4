"""Runs whose storage is far away, goes away or fills up."""

import asyncio
import json
import resource
import subprocess

import pytest

from draftset.errors import TransientError
from tests.flows.watching import replies_so_far, stored_replies
from tests.rig import needs
from tests.rig.project import command, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def on_s3(project, s3, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # or each refused call takes twelve seconds
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "first machine"))
    return project.set(output={"path": f"{s3.new_bucket()}/out", "endpoint_url": s3.endpoint})


def asked(server):
    return [each["user"] for each in server.requests() if "chat question" in each["user"]]


def test_another_machine_resumes_from_s3_alone(on_s3, cli_project, scripted, monkeypatch, tmp_path):
    server = scripted(ms_per_token=20, slots=4)
    on_s3.prompts("chat", 400)
    on_s3.set(server={"urls": [server.url]})
    process = on_s3.spawn("run", on_s3.recipe, stdout=subprocess.DEVNULL)
    wait_for(lambda: replies_so_far(on_s3))
    assert on_s3.run().status == 3  # the lease
    wait_for(on_s3.store.segments.sizes)
    process.kill()
    process.wait()

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "second machine"))
    sealed = {record.key for record in on_s3.store.newest_first()}
    assert 0 < len(sealed) < 400
    server.set(ms_per_token=0)
    wait_for(lambda: not server.stats()["in_flight"])
    server.forget()
    assert on_s3.run().status == 0
    assert len(asked(server)) == 400 - len(sealed) and len(on_s3.rows()) == 400


async def test_generation_goes_on_through_an_outage_and_loses_no_reply(on_s3, s3, scripted):
    server = scripted(ms_per_token=5, slots=2)
    on_s3.prompts("chat", 20)
    on_s3.set(server={"urls": [server.url]})
    generating = asyncio.create_task(on_s3.generate())
    await asyncio.to_thread(wait_for, lambda: asked(server))
    with s3.unreachable():
        with pytest.raises(TransientError, match="Stored replies are safe"):
            await generating
        assert len(asked(server)) == 20
        for attempt in (on_s3.plans, on_s3.release):  # never "nothing stored"
            with pytest.raises(TransientError):
                attempt()
        assert command("status", on_s3.recipe).status == 1
    assert await on_s3.generate() == {}
    assert len(asked(server)) == 20 and sum(on_s3.publish().manifest.rows.values()) == 20


def test_a_killed_runs_journal_is_sent_to_s3_by_the_crash_hook(on_s3, s3, scripted, monkeypatch):
    from prefect.client.schemas import FlowRun
    from prefect.states import Cancelling

    from draftset.flows.crash_hook import tidy_up
    from draftset.store.journal import Journal

    on_s3.prompts("chat", 5)
    on_s3.set(server={"urls": [scripted().url]})
    with monkeypatch.context() as killed:
        killed.setattr(Journal, "seal", lambda journal: None)
        asyncio.run(on_s3.generate())
    assert on_s3.store.segments.sizes() == {}
    run = FlowRun.model_construct(parameters={"order": {"recipe": str(on_s3.recipe)}})
    asyncio.run(tidy_up(None, run, Cancelling()))
    monkeypatch.setenv("XDG_STATE_HOME", str(on_s3.folder / "second machine"))
    assert stored_replies(on_s3) == 5


def test_a_full_disk_stops_the_run_and_loses_no_reply(cli_project, scripted):
    needs.linux()
    server = scripted(ms_per_token=5, slots=4)
    cli_project.prompts("chat", 300)
    cli_project.set(server={"urls": [server.url]})
    process = cli_project.spawn("run", cli_project.recipe)
    wait_for(lambda: replies_so_far(cli_project))
    # From here on, the kernel refuses every byte that it writes to any file.
    room = resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    wait_for(lambda: server.stats()["aborted"] and not server.stats()["in_flight"])
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, room)
    said = process.communicate(timeout=200)[0]
    assert process.returncode == 1 and "Make room" in said and "Traceback" not in said

    last = json.loads(command("status", cli_project.recipe, "--json").out)["run"]
    stored = stored_replies(cli_project)
    assert 0 < last["progress"]["chat"]["replies"] == stored
    server.set(ms_per_token=0)
    server.forget()
    assert cli_project.run().status == 0 and len(asked(server)) == 300 - stored
