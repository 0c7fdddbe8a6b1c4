"""The evaluation's deployment, on a real Prefect server."""

import asyncio
from pathlib import Path

import pytest

from tests.evaluation.conftest import ENGLISH, GERMAN, source
from tests.flows.test_deployments import deploy
from tests.rig.project import wait_for

pytestmark = pytest.mark.slow


def test_its_deployment_runs_from_the_form_and_shows_the_tables(cli_project, scripted, api):
    from prefect.flow_engine import run_flow
    from prefect.flows import load_flow_from_entrypoint

    project, old, new = cli_project, scripted(speculative=2), scripted(speculative=3)
    project.recipe = project.folder / "drafts.yaml"
    project.prompts("chat", 1)
    deploy(project.recipe)
    deployment = api.deployment("drafts-evaluate")
    form = deployment["parameter_openapi_schema"]
    assert list(form["properties"]) == ["recipe", "urls", "sources", "limit"]
    assert form["required"] == ["recipe"] and not deployment["schedules"]

    def run(**parameters):
        """What a runner's process does."""
        from prefect import get_client

        started = api.start("drafts-evaluate", **parameters)
        with get_client(sync_client=True) as client:
            flow_run = client.read_flow_run(started)
        flow = load_flow_from_entrypoint(deployment["entrypoint"])
        asyncio.run(run_flow(flow, flow_run, flow_run.parameters, return_type="state"))
        return started

    rows = [{"category": "a|b", "prompt": GERMAN.format(n)} for n in range(10)]
    source(project.folder, [*rows, *map(ENGLISH.format, range(10))])
    new.rule("Bitte", speculative=1.5)
    done = run(urls=[old.url, new.url], sources=["bench.jsonl"])
    assert api.ending(done)["type"] == "COMPLETED"
    cards = api.artifacts(done)
    assert cards.keys() == {"summary", "evaluation", "progress", "probes"}
    assert "worse on category" in cards["summary"]["description"]
    assert cards["evaluation"]["description"].startswith("The weakest slice of B is category")
    assert r"| category a\|b | 10 |" in cards["evaluation"]["data"]
    assert cards["progress"]["data"] == 100
    wait_for(lambda: api.tasks(done).get("report") == "Completed")
    assert api.parents(done)["measure"] == {"probes"}
    assert [each.name for each in Path(project.output).iterdir()] == ["evaluations"]

    old.set(speculative=0)
    refused = api.ending(run(urls=[old.url], sources=["bench.jsonl"]))
    assert refused["type"] == "FAILED" and "--speculative-algorithm" in refused["message"]
