"""The manual's commands run, its recipes load, and its links lead somewhere."""

import json
import re
import shlex
from pathlib import Path

import pytest
import typer
import yaml

from draftset.cli.app import app
from draftset.recipe.recipe import Recipe
from tests.rig import ROOT, TINY_KIMI
from tests.rig.project import command
from tests.rig.releases import fill_store

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# These need a live run, a GPU box, S3, a checkpoint, a second output or the Hub. Their own tests
# run them.
ELSEWHERE = re.compile(r"^(serve|server|throttle|merge|push) |s3://|--vocab-from|--partial")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    ours = (line.removeprefix("draftset ") for line in lines if line.startswith("draftset "))
    return [shlex.split(line.partition(" > ")[0], comments=True) for line in ours]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


def has_commands_to_run(page):
    """The operations page needs a live run on S3, which tests/flows gives it."""
    runnable = (words for words in commands(page) if not ELSEWHERE.search(" ".join(words)))
    return page.name != "operations.md" and any(runnable)


def pages(having):
    return pytest.mark.parametrize("page", list(filter(having, PAGES)), ids=lambda page: page.name)


@pages(commands)
def test_every_command_parses(page):
    for words in commands(page):
        found, rest = typer.main.get_command(app), words
        while hasattr(found, "commands"):
            found, rest = found.commands[rest[0]], rest[1:]
        assert found.make_context("draftset", list(rest))


@pytest.fixture
def readers_folder(cli_project, scripted, monkeypatch):
    """What the manual takes for granted, with its model and server replaced by the tiny ones."""
    server, old_draft, new_draft = scripted(), scripted(speculative=2), scripted(speculative=3)
    monkeypatch.chdir(cli_project.folder)
    cli_project.prompts("chats", 30)
    cli_project.prompts("B1_glaive", 3)
    fill_store(cli_project.set(server={"urls": [server.url]}))
    cli_project.publish()
    Path("held-out.jsonl").write_text(json.dumps({"prompt": "Why is the sea salty?"}))
    old = {"messages": [{"role": "user", "content": "Why?"}], "content": "Hm.</think>So."}
    for folder in ("B1_glaive", "B2_code"):
        Path(folder).mkdir()
        Path(folder, "raw_responses.jsonl").write_text(json.dumps(old | {"finish_reason": "stop"}))
    return {
        "http://gpu-box.example:30000": server.url,
        "http://old-draft.example:30000": old_draft.url,
        "http://new-draft.example:30000": new_draft.url,
        "Qwen/Qwen3-8B": str(TINY_KIMI),
        "32000": "256",
    }


@pytest.mark.slow
@pages(has_commands_to_run)
def test_every_command_runs(page, readers_folder):
    for words in commands(page):
        if not ELSEWHERE.search(" ".join(words)):
            result = command(*(readers_folder.get(word, word) for word in words))
            assert result.status == 0, (words, result.text)


@pytest.mark.slow
def test_the_python_example_runs(readers_folder):
    names = {}
    exec(blocks(ROOT / "docs/releases.md", "python")[0], names)
    assert sum(map(len, names["rows"].values())) == 33


@pages(lambda page: blocks(page, "yaml"))
def test_every_recipe_fragment_is_valid(page):
    for text in blocks(page, "yaml"):
        assert Recipe.model_validate({"model": {"id": "m"}} | yaml.safe_load(text))


@pages(bool)
def test_every_link_and_source_path_leads_somewhere(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), (file, anchor)
    for path in re.findall(r"`(\w+/[\w/]+\.py)`", text):
        assert (ROOT / path).exists() or (ROOT / "src/draftset" / path).exists(), path
