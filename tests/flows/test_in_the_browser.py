"""From the command line of infra/draftset-serve.service to a release, by clicks alone."""

import re
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.flows.watching import Api, Webhook
from tests.launch.units import command_and_environment
from tests.rig import ROOT, needs, s3
from tests.rig.processes import Process, answers, free_port
from tests.rig.project import wait_for

pytestmark = pytest.mark.slow
MATHS = "maths/hard {x}_1"
MARKUP = "```\n<b>bold</b> ![image](/fetched.png)\n# heading"
PATIENCE = 90_000
KEY = "key-typed-into-the-form"


@pytest.fixture
def page():
    program = needs.program("chromium")
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        with closing(playwright.chromium.launch(executable_path=program, args=flags)) as browser:
            page = browser.new_page(viewport={"width": 1100, "height": 900})
            page.set_default_timeout(PATIENCE)
            yield page


@pytest.fixture
def start_the_unit(project, tmp_path):
    unit = (ROOT / "infra/draftset-serve.service").read_text()
    unit = unit.replace("/opt/draftset/bin", str(Path(sys.executable).parent))
    unit = unit.replace("/etc/draftset/recipe.yaml", str(project.recipe))
    (tmp_path / "serve.service").write_text(unit.replace("/var/lib/draftset", str(tmp_path)))
    words, variables = command_and_environment(tmp_path / "serve.service")
    port, started = free_port(), []

    def start():
        env = variables | {"PREFECT_SERVER_API_PORT": str(port)}
        started.append(process := Process(words, env=env, cwd=tmp_path))
        process.wait_until(lambda: "Serving at" in process.log(), timeout=300)
        return process, re.search(r"Serving at (\S+)", process.log())[1]

    yield start
    for process in started:
        process.kill()


def open_form(page, deployment):
    page.get_by_role("link", name="Deployments").first.click()
    page.get_by_role("link", name=deployment).first.click()
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_text("Custom run").click()


def submit_and_wait(page, api):
    page.get_by_role("button", name="Submit").click()
    # Not opened yet: with no GPU, drawing a live run's graph takes every core.
    run = page.get_by_role("link", name="View run").get_attribute("href").rpartition("/")[2]
    return run, api.ending(run)


def create_block(page, api, kind, name, fields):
    """The form is drawn again when its schema arrives, which can wipe what has been typed."""

    def exists():
        return name in {each["name"] for each in api.post("block_documents/filter")}

    for _ in range(3):
        page.goto(f"{api.url.removesuffix('/api')}/v2/blocks/catalog/{kind}/create")
        page.wait_for_load_state("networkidle")
        for label, text in fields.items():
            page.get_by_label(re.compile(f"^{label}")).last.fill(text)
        page.get_by_label("Name", exact=True).first.fill(name)
        page.get_by_role("button", name=re.compile("Save|Create")).click()
        with suppress(AssertionError):
            wait_for(exists, seconds=30)
            return
    assert exists()


def test_a_failed_gate_is_seen_and_its_dataset_rerun_to_a_release(
    project, scripted, s3_service, start_the_unit, page, request, monkeypatch
):
    server, webhook = scripted(api_key=KEY), Webhook()
    request.addfinalizer(webhook.close)
    server.rule("maths", skip_reasoning=True, content=MARKUP, times=6)
    project.prompts(MATHS, 12)
    project.prompts("chat", 10)
    project.set(server={"block": "gpu-box"}, output={"block": "bucket", "path": None})
    project.set(notify="mattermost-webhook/on-call", schedule={"check_cron": ""})
    serving, url = start_the_unit()
    api, output = Api(f"{url}/api"), f"{s3_service.new_bucket()}/out"

    page.goto(url)
    box = {"Server URLs": server.url, "API key": KEY}
    create_block(page, api, "draftset-server", "gpu-box", box)
    bucket = {"Path": output, "Endpoint Url": s3_service.endpoint}
    bucket |= {"Access Key Id": s3.KEY, "Secret Access Key": s3.SECRET}
    create_block(page, api, "draftset-storage", "bucket", bucket)
    hook = {"Hostname": "127.0.0.1", "Port": webhook.url.rpartition(":")[2], "Token": "token"}
    create_block(page, api, "mattermost-webhook", "on-call", hook)

    open_form(page, "recipe-regenerate")
    page.get_by_text("share of the oldest conversations").wait_for()
    run, failed = submit_and_wait(page, api)
    assert failed["type"] == "FAILED" and not s3_service.filesystem().exists(f"{output}/releases")
    assert f"draftset run {project.recipe} --only '{MATHS}'" in failed["message"]
    (alert,) = (each["text"] for each in webhook.heard)
    assert "draftset recipe: the run failed" in alert
    assert f"{MATHS} failed the empty_reasoning gate" in alert

    page.goto(f"{url}/v2/runs/flow-run/{run}?tab=Artifacts")
    page.get_by_text(f"Failed: {MATHS} failed the empty_reasoning gate").wait_for()
    page.get_by_text(re.compile("as of .*12 of 12 done.*chat.*10 of 10 done")).wait_for()
    page.get_by_text(f"Failed. {MATHS} failed the empty_reasoning gate").click()
    gates = page.get_by_role("tabpanel", name="Artifact")
    gates.get_by_role("row", name="empty_reasoning 6 50.0% 1% FAILED").wait_for()
    # The UI draws the page more than once, so each check waits.
    for text in ("run recipe-rerun and choose", MARKUP):
        expect(gates).to_contain_text(text, timeout=PATIENCE)
    expect(gates.locator("img")).to_have_count(1, timeout=PATIENCE)
    expect(gates.locator("img")).not_to_have_js_property("naturalWidth", 0, timeout=PATIENCE)

    server.forget()
    open_form(page, "recipe-rerun")
    page.get_by_role("button", name="Select datasets").click()
    page.get_by_role("option", name=MATHS).click()
    page.keyboard.press("Escape")
    run, ending = submit_and_wait(page, api)
    assert ending["type"] == "COMPLETED" and len(webhook.heard) == 1
    page.goto(f"{url}/v2/runs/flow-run/{run}")
    page.goto(f"{url}/v2/runs/flow-run/{run}?tab=Artifacts")
    page.get_by_text("Published a release: 22 rows").last.click()
    summary = page.get_by_role("tabpanel", name="Artifact")
    summary.get_by_role("row", name=f"{MATHS} 6 0 6 144 12 passed").wait_for()
    asked = [each["user"] for each in server.requests() if " question " in each["user"]]
    assert len(asked) == 6 and all(MATHS in question for question in asked)
    assert not [secret for secret in (KEY, s3.KEY, s3.SECRET) if secret in serving.log()]
    for name, value in s3_service.env.items():  # only now: the runs had the block's keys alone
        monkeypatch.setenv(name, value)
    assert len(project.set(output={"path": output}).rows()) == 22

    serving.kill()  # Prefect's server is in a group of its own, and must follow by itself
    wait_for(lambda: not answers(f"{url}/api/health"))
