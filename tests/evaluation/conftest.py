import json
from contextlib import closing

import pytest

from tests.rig.project import Project, command
from tests.rig.releases import fill_store
from tests.rig.scripted import Scripted

GERMAN = "Bitte erkläre mir, warum die Zahl {} so wichtig ist."
ENGLISH = "Please tell me a story about the number {}."


def evaluate(project, *servers, flags=(), sources=()):
    words = [word for each in servers for word in ("--url", each.url)]
    words += [word for each in sources for word in ("--dataset", each)]
    return command("evaluate", project.recipe, *words, *flags)


def figures(project, *servers, flags=(), sources=()):
    done = evaluate(project, *servers, flags=["--json", *flags], sources=sources)
    assert done.status == 0, done.text
    return json.loads(done.out)


def source(folder, rows, name="bench"):
    """`rows` are texts or dicts."""
    rows = ({"prompt": row} if isinstance(row, str) else row for row in rows)
    (path := folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in rows))
    return path


@pytest.fixture(scope="package")
def _servers():
    with Scripted(dialect="vllm") as old, Scripted() as new:
        yield old, new


@pytest.fixture
def servers(_servers):
    """vLLM at 2 tokens a step, and SGLang at 3."""
    for server, length in zip(_servers, (2, 3), strict=True):
        server.clear_rules()
        server.forget()
        server.set(speculative=length, reply_tokens=24, draft_counters=True, drafted_steps=1)
    return _servers


@pytest.fixture(scope="package")
def released(tmp_path_factory):
    """Shared, so leave its recipe alone. A quarter of `chat` has long prompts."""

    def say(conversation, turn):
        is_german = "Bitte" in conversation.messages[0]["content"]
        return f"{'' if is_german else 'Let me think.</think>'}The number is {conversation.digest}."

    with closing(Project(tmp_path_factory.mktemp("released"))) as project:
        padding = " And so on, number by number." * 150
        project.prompts("chat", [ENGLISH.format(n) + padding * (n % 4 == 0) for n in range(60)])
        project.prompts("german", list(map(GERMAN.format, range(30))), sampling={"thinking": False})
        fill_store(project.set(output={"validation": "50%"}), say)
        project.publish()
        yield project
