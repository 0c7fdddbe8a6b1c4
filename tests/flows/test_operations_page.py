"""The commands of docs/operations.md, in their order."""

import asyncio
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.flows.watching import replies_so_far
from tests.rig import ROOT
from tests.rig.project import command, wait_for

pytestmark = pytest.mark.slow


def run_commands_of(*sections):
    page = (ROOT / "docs/operations.md").read_text()
    for section in sections:
        text = page.partition(f"\n## {section}\n")[2].partition("\n## ")[0]
        (block,) = re.findall(r"```sh\n(.*?)\s*```", text, re.DOTALL)
        for line in block.splitlines():
            result = command(*shlex.split(line)[1:])
            assert result.status == 0, f"{line}\n{result.text}"


def test_every_command_works_on_s3(cli_project, scripted, s3, monkeypatch):
    project, server = cli_project, scripted()
    project.recipe = project.folder / "nightly.yaml"
    monkeypatch.chdir(project.folder)
    project.prompts("tools", 10)
    output = {"path": f"{s3.new_bucket()}/out", "keep_releases": 1}
    project.set(server={"urls": [server.url]}, output=output)
    run_commands_of("First set-up", "Nightly", "A gate failed")
    assert len(project.rows()) == 10

    project.prompts("tools", 20)
    server.rule("tools question 19", fault="hang", times=1)
    with ThreadPoolExecutor() as threads:
        live = threads.submit(asyncio.run, project.generate())
        try:
            wait_for(lambda: replies_so_far(project) == 9)
            run_commands_of("Sharing the GPUs", "Partial releases")
        finally:
            server.outage(0.1)  # ends the request that hangs
        assert live.result() == {}
    assert project.release().manifest.partial and len(project.rows()) == 19
    assert len(s3.filesystem().glob(f"{project.output}/releases/*/manifest.json")) == 1
