"""`draftset serve` on a Prefect server that is already there, through a link that can be cut."""

import asyncio
import os
import signal
import time
from datetime import datetime, timedelta
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import pytest

from draftset.families.table import family_named
from draftset.launch.sites import site_for
from draftset.recipe.loading import load_recipe
from tests.flows.watching import assert_looks_like_a_clean_stop, replies_so_far, stored_replies
from tests.rig.processes import free_port
from tests.rig.project import command, wait_for
from tests.rig.relay import Relay
from tests.rig.releases import fill_store

pytestmark = pytest.mark.slow
ZONE = "Asia/Kathmandu"  # 5:45 from UTC, so a schedule in the wrong zone cannot fire by luck
# Set it to 180 for the outage that the documentation promises to outlast.
OUTAGE_SECONDS = float(os.environ.get("DRAFTSET_OUTAGE_SECONDS", "0"))


@pytest.fixture
def link(cli_project, prefect_server):
    relay = Relay(urlsplit(prefect_server.api_url).port)
    cli_project.env["PREFECT_API_URL"] = f"http://127.0.0.1:{relay.port}/api"
    yield relay
    relay.cut()


def serve(project):
    log = project.folder / "serve.log"
    with log.open("w") as file:
        process = project.spawn("serve", project.recipe, stdout=file)
    wait_for(lambda: "Serving at" in log.read_text() or process.poll() is not None, 180)
    assert process.poll() is None, log.read_text()
    return process


class Deployed(Exception):
    pass


def deploy(path):
    """All that `draftset serve` does before it starts runs."""
    from draftset.flows import deployments

    def leave(schedules):
        raise Deployed

    recipe = load_recipe(path)
    with pytest.raises(Deployed):
        asyncio.run(deployments.serve(recipe, path, deployments.schedules_of(recipe, path), leave))


def thrice_a_minute_for_now():
    now = datetime.now(ZoneInfo(ZONE))
    minutes = ",".join(str((now + timedelta(minutes=n)).minute) for n in range(6))
    return f"{minutes} * * * * */20"


def test_served_runs_fire_outlast_an_outage_and_are_tidied_up_after(
    cli_project, launched, link, api, webhook
):
    project, store = cli_project, cli_project.store
    project.prompts("chat", 5000)
    project.set(schedule={"cron": thrice_a_minute_for_now(), "timezone": ZONE, "check_cron": ""})
    serving = serve(project)

    # The schedule fires, and that run is killed.
    killed = wait_for(lambda: api.newest_run("recipe-regenerate"))
    api.post(f"deployments/{api.deployment('recipe-regenerate')['id']}/pause_deployment")
    assert api.get(f"flow_runs/{killed}")["auto_scheduled"]
    seen = wait_for(lambda: replies_so_far(project))
    os.kill(store.lease().holder().pid, signal.SIGKILL)
    wait_for(lambda: webhook.heard)
    assert webhook.subjects == ["draftset recipe: the run crashed"]
    assert not launched.is_up and stored_replies(project) >= seen

    # The next one does all its work, from generating to publishing, with no API.
    project.set(datasets={"chat": {"limit": stored_replies(project) + 60}})
    run = api.start("recipe-regenerate")
    wait_for(lambda: launched.is_up)
    link.cut()
    back_at = time.monotonic() + OUTAGE_SECONDS
    wait_for(project.releases)
    time.sleep(max(0, back_at - time.monotonic()))
    link.restore()
    assert api.ending(run)["type"] == "COMPLETED"

    # Stopping `serve` stops a live run, which saves its work.
    project.set(datasets={"chat": {"limit": 5000}})
    run = api.start("recipe-regenerate")
    wait_for(lambda: replies_so_far(project), 300)
    serving.terminate()
    assert serving.wait(90) == 0
    assert api.ending(run)["type"] == "CANCELLED"
    assert not launched.is_up and list(store.journal.unsealed()) == []
    assert len(webhook.heard) == 1


def test_suspend_frees_the_gpus_and_resume_goes_on_with_the_same_refresh(
    cli_project, launched, api, webhook
):
    project = cli_project
    project.recipe = project.folder / "resting.yaml"
    project.prompts("chat", 1000)
    fill_store(project.set(schedule={"check_cron": ""}))
    serve(project)
    run = api.start("resting-regenerate", refresh="50%")
    wait_for(lambda: replies_so_far(project))
    api.suspend(run)
    wait_for(lambda: project.store.lease().holder() is None)
    assert not launched.is_up and 1000 < stored_replies(project) < 1500
    assert_looks_like_a_clean_stop(api, run, "Suspended in Prefect.")
    assert api.get(f"flow_runs/{run}")["state_name"] == "Suspended"

    api.post(f"flow_runs/{run}/resume")
    assert api.ending(run)["type"] == "COMPLETED"
    assert (stored_replies(project), len(project.rows())) == (1500, 1000)
    assert api.artifacts(run)["summary"]["description"].startswith("Published a release")

    run = api.start("resting-regenerate", refresh="100%")
    wait_for(lambda: replies_so_far(project))
    api.cancel(run)
    assert_looks_like_a_clean_stop(api, run, "Stopped on request.")
    time.sleep(5)  # for the runner to have its say
    wait_for(lambda: api.ending(run)["message"].startswith("Stopped on request."), seconds=20)
    assert webhook.heard == []


def test_after_a_reboot_the_dead_run_is_closed_and_its_server_stopped(
    cli_project, launched, api, webhook
):
    cli_project.prompts("chat", 1)
    cli_project.set(schedule={"check_cron": ""})
    path = cli_project.recipe.rename(cli_project.folder / "re booted.yaml")
    deploy(path)
    run = api.start("re-booted-regenerate")
    api.post(f"flow_runs/{run}/set_state", {"state": {"type": "RUNNING"}, "force": True})
    site_for(load_recipe(path), family_named("kimi_k2"), "").add("the server")
    wait_for(lambda: launched.is_up)

    with cli_project.store.lease():  # it is alive after all
        deploy(path)
    assert launched.is_up and api.get(f"flow_runs/{run}")["state_type"] == "RUNNING"
    deploy(path)
    assert not launched.is_up and api.get(f"flow_runs/{run}")["state_type"] == "CRASHED"
    assert webhook.subjects == ["draftset re booted: the run crashed"]
    assert "The run crashed" in api.artifacts(run)["summary"]["description"]


def test_serving_again_follows_the_recipes_schedules_and_datasets(cli_project, api):
    def crons(kind):
        schedules = api.deployment(f"edited-{kind}")["schedules"]
        return [(each["schedule"]["cron"], each["schedule"]["timezone"]) for each in schedules]

    cli_project.recipe = cli_project.folder / "edited.yaml"
    cli_project.prompts("chat", 1)
    cli_project.set(server={"block": "yet-to-be-made"}, schedule={"cron": "0 22 * * *"})
    deploy(cli_project.recipe)
    assert (crons("regenerate"), crons("check")) == (
        [("0 22 * * *", "UTC")],
        [("0 * * * *", "UTC")],
    )

    cli_project.prompts("maths", 1)
    cli_project.set(schedule={"cron": None, "timezone": ZONE})
    deploy(cli_project.recipe)
    assert (crons("regenerate"), crons("check")) == ([], [("0 * * * *", ZONE)])
    form = api.deployment("edited-rerun")["parameter_openapi_schema"]["properties"]
    assert form["datasets"]["items"]["enum"] == ["chat", "maths"]


def test_a_bad_cron_is_named(cli_project):
    cli_project.prompts("chat", 1)
    cli_project.set(schedule={"cron": "nightly"})
    result = command("serve", cli_project.recipe)
    assert result.status == 2 and "`schedule.cron` is 'nightly'" in result.err


def test_a_port_that_is_taken_is_named_with_both_ways_out(project):
    project.prompts("chat", 1)
    taken = Relay(free_port())
    result = command("serve", project.recipe, "--port", taken.port)
    taken.cut()
    assert result.status == 1 and "--port" in result.err and "PREFECT_API_URL" in result.err
