"""`draftset merge`: what comes in, what is refused, and that the next run pays for none of it."""

import asyncio
import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from draftset.errors import DraftsetError
from draftset.flows.regenerate import regenerate
from draftset.pipeline.identities import known_identities, remember_identities
from draftset.records import Origin
from draftset.servers.identity import Identity
from draftset.sharing import intake
from draftset.store.beginnings import Beginning
from draftset.store.disowned import Period
from draftset.store.segments import Segments
from tests.compatibility.conftest import old  # noqa: F401
from tests.rig import TINY_KIMI
from tests.rig.project import Project, block_on, command, perform
from tests.rig.releases import fill_store

pytestmark = pytest.mark.slow

STORED = "v1"  # for the fixture `old`

SERVER = "http://127.0.0.1:30000"


def chats(*numbers):
    return [{"turns": [f"first {n}", f"second {n}"]} for n in numbers]


def saying(word, turns=2):
    return lambda conversation, turn: f"hm</think>{word} {turn}" if turn < turns else None


@pytest.fixture
def other(tmp_path):
    return Project(tmp_path / "colleague")


@pytest.fixture
def both(project, other):
    for each in project, other:
        each.prompts("a", chats(0, 1, 2))


def merged(project, other):
    result = command("merge", project.recipe, other.output)
    assert result.status == 0, result.text
    return result.out


def refused(project, other):
    before = project.store.snapshot()
    result = command("merge", project.recipe, other.output)
    assert result.status == 2 and project.store.snapshot() == before, result.text
    return result.err


def answers(project):
    """By conversation, what a release would take, or None if a run would send a request."""
    (ledger,) = project.ledgers().values()
    return {
        walk.conversation.messages[0]["content"]: None
        if walk.missing_key
        else [ledger.store.attempt(step.attempt).reply.view.content for step in walk.steps]
        for (walk,) in ledger.walks()
    }


def rewrite(project, change, *, sealed=True):
    """Stores each reply again as `change` makes it."""
    store = project.store
    attempts = list(store.segments.all_of(list(store.snapshot())))
    shutil.rmtree(store.segments.folder.url)
    for each in attempts:
        store.journal.append(change(each))
    if sealed:
        store.journal.seal()


def files_of(project):
    files = (each for each in Path(project.output).rglob("*") if each.is_file())
    return {each: (each.read_bytes(), each.stat().st_mtime_ns) for each in files}


def own_model(project, name):
    folder = shutil.copytree(TINY_KIMI, project.folder / "models" / name)
    project.set(model={"id": str(folder)})
    return folder


def record_recipe(project):
    """As a run does when it starts."""
    block_on(perform(project.open(), regenerate, until="prepare"))


def filled(project, say):
    record_recipe(project)
    fill_store(project, say)


@pytest.mark.parametrize("folder", ["the same", "another"])
async def test_the_next_run_reuses_both_halves_and_sends_nothing(project, other, scripted, folder):
    server = scripted(vary=True)
    if folder == "another":
        own_model(other, TINY_KIMI.name)
    for each, half in (project, chats(0, 1, 2)), (other, chats(2, 3, 4)):
        each.set(server={"urls": [server.url], "ignore_probes": ["model"]}).prompts("a", half)
        await each.generate()
    expected, untouched = answers(other) | answers(project), files_of(other)
    project.prompts("a", chats(*range(5)))
    server.forget()

    said = await asyncio.to_thread(merged, project, other)
    assert "Took 4 replies" in said and "uses 4 of them" in said and "For 1 conversation" in said
    assert "reuses 5 and generates 0" in said and "not compared" not in said
    stored = project.store.snapshot()
    assert "Took nothing" in await asyncio.to_thread(merged, project, other)
    assert project.store.snapshot() == stored and files_of(other) == untouched
    assert "mixes" not in await project.run_flow()
    assert not server.requests() and answers(project) == expected


def test_a_store_of_format_1_comes_with_its_journal_into_a_new_output_on_s3(old, s3):  # noqa: F811
    untouched, rows, source = files_of(old), old.rows(), old.output
    old.set(output={"path": f"{s3.new_bucket()}/out"})
    assert (
        "late: of 2 conversations, the next run reuses 2"
        in command("merge", old.recipe, source).out
    )
    bucket = old.output
    assert files_of(old.set(output={"path": source})) == untouched
    old.set(output={"path": str(old.folder / "third")})
    assert command("merge", old.recipe, bucket).status == 0
    old.publish()
    assert [row for row in old.rows() if row["dataset"] != "late"] == rows


def test_a_conversation_is_taken_whole_and_only_if_it_got_further(project, other, both):
    def theirs(conversation, turn):
        return saying("Theirs", 1 if "2" in conversation.messages[0]["content"] else 2)(0, turn)

    def ours(conversation, turn):
        first = conversation.messages[0]["content"]
        return "</think>No thought" if first == "first 1" else saying("Ours", 1)(0, turn)

    filled(other, theirs)
    filled(project, ours)  # so ours are the newer ones
    merged(project, other)
    taken = ["Theirs 0", "Theirs 1"]
    assert answers(project) == {"first 0": taken, "first 1": taken, "first 2": None}
    assert not project.accounts()["a"].replies.newest_rejects


def test_a_newer_reject_or_half_a_conversation_displaces_nothing(project, other, both):
    filled(project, saying("Ours"))
    filled(
        other,
        lambda c, turn: None if turn else "</think>No" if "0" in str(c.messages) else "a</think>b",
    )
    assert "Took nothing" in merged(project, other)


def test_their_rejects_come_too_and_fail_our_gate(project, other, both):
    filled(other, lambda *_: "</think>No thought")
    rewrite(other, lambda each: replace(each, verdict="", rules="laxer ones"))
    assert "3 rejected" in (said := merged(project, other)) and "--only a" in said
    with pytest.raises(DraftsetError, match="empty_reasoning"):
        project.publish()


def test_a_long_reply_of_ours_gives_way_only_to_a_longer_one(project, other):
    for each in project, other:
        each.prompts("a", ["short", "long"])
    filled(project, lambda *_: ("why is the sum", "length"))
    filled(
        other,
        lambda c, _: "a</think>b" if "short" in str(c.messages) else "how do " * 9 + "</think>c",
    )
    merged(project, other)
    assert answers(project) == {"short": [""], "long": ["c"]}


@pytest.mark.parametrize("folder", ["the same", "another"])
def test_unfinished_replies_come_unless_they_are_disowned(project, other, both, folder):
    if folder == "another":
        own_model(other, "kimi")
    filled(other, saying("Theirs", 1))
    store, ids, now = other.store, np.arange(5, dtype=np.int32), time.time()
    for (walk,), server in zip(other.ledgers()["a"].walks(), ["good", "good", "bad"], strict=True):
        store.beginnings.by_key[walk.missing_key] = Beginning(ids, ids, Origin(server), now)
    store.beginnings.save()
    store.disown([Period(server="bad", since=0, until=now, rejects_only=False)])
    assert "2 unfinished replies" in merged(project, other)
    assert "Took nothing" in merged(project, other)
    assert (project.plans()["a"].begun, project.plans()["a"].begun_tokens) == (2, 10)


def test_each_output_disowns_its_own_replies_also_after_they_were_taken(project, other, both):
    filled(other, saying("Theirs"))
    moments = {"0": 10, "1": 20, "2": 30}

    def timed(each):
        number = json.loads(each.call)["messages"][0]["content"][-1]
        return replace(each, server=SERVER, created=moments[number] + each.turn)

    rewrite(other, timed, sealed=False)
    other.store.disown([Period(server=SERVER, since=10, until=19, rejects_only=False)])
    project.store.disown([Period(server=SERVER, since=30, until=39, rejects_only=False)])
    with other.store.lease():
        assert "A run is live there" in merged(project, other)
    assert [first for first, made in answers(project).items() if not made] == ["first 0"]
    assert len(list(project.store.newest_first())) == 4
    other.store.disown([Period(server=SERVER, since=20, until=29, rejects_only=False)])
    merged(project, other)
    assert [first for first, made in answers(project).items() if made] == ["first 2"]


@pytest.mark.parametrize("folder", ["the same", "another"])
def test_a_merge_that_ends_after_any_segment_is_completed_by_the_next(
    project, other, both, monkeypatch, folder
):
    if folder == "another":
        own_model(other, "kimi")
    filled(other, saying("Theirs"))
    shuffled = list(other.store.newest_first())  # later turns first
    shutil.rmtree(other.store.segments.folder.url)
    other.store.segments.write("1-a.parquet", shuffled)
    filled(project, saying("Ours", 1))
    write = Segments.write

    def write_and_die(*arguments):
        write(*arguments)
        raise DraftsetError("Killed")

    monkeypatch.setattr(intake, "_SEGMENT_TOKENS", 1)
    monkeypatch.setattr(Segments, "write", write_and_die)
    statuses = [command("merge", project.recipe, other.output).status for _ in range(7)]
    assert statuses == [1] * 6 + [0]
    assert list(answers(project).values()) == [["Theirs 0", "Theirs 1"]] * 3


def test_replies_that_the_recipe_lacks_are_kept_for_later_or_dropped(project, other, both):
    filled(other, saying("Theirs"))
    project.prompts("a", chats(0))
    assert "uses 2 of them" in (said := merged(project, other)) and "Took 6" in said
    project.prompts("a", chats(0, 1))
    assert "2 unused replies" in command("compact", project.recipe, "--drop-unused").out
    assert list(answers(project).values()) == [["Theirs 0", "Theirs 1"]] * 2


async def test_another_sampling_is_named(project, other, both, scripted):
    await other.set(server={"urls": [scripted().url]}, sampling={"temperature": 0.3}).generate()
    said = await asyncio.to_thread(merged, project, other)
    assert "uses 0 of them" in said and "temperature is 1.0 here and 0.3 there" in said


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"id": "acme/other", "tokenizer": str(TINY_KIMI)}, "`model.id`"),
        ({"version": "2"}, "`model.version`"),
    ],
)
def test_another_model_is_refused_and_leaves_no_trace(project, other, both, model, cause):
    filled(other.set(model=model), saying("Theirs"))
    assert cause in refused(project, other) and not Path(project.output).exists()


def test_of_an_output_that_went_on_to_other_weights_only_this_models_come(project, other, both):
    for version in "", "2":
        filled(other.set(model={"version": version}), saying(f"Version{version}"))
        remember_identities(other.store, other.open().stored_model, [Identity(name="model#1")])
    assert "Took 6 replies" in merged(project, other)
    assert answers(project)["first 0"] == ["Version 0", "Version 1"]


def test_recorded_replies_stay_with_their_source(project, other, both):
    talk = [("user", "Why?"), ("assistant", "<think>Hm.</think>So.")]
    row = {"messages": [{"role": role, "content": text} for role, text in talk]}
    other.prompts("a", [row], replies="recorded")
    block_on(other.run_flow())
    assert other.rows() and "Took nothing" in merged(project, other)


def test_a_folder_of_other_files_is_refused(project, other, both):
    (own_model(other, TINY_KIMI.name) / "more.safetensors").write_text("Tuned")
    filled(other, saying("Theirs"))
    assert "different files" in refused(project, other)


def test_another_tokenizers_ids_are_refused(project, other, both):
    filled(other, saying("Theirs"))
    shifted = lambda ids: (np.frombuffer(ids, "<i4") + 1).tobytes()  # noqa: E731
    rewrite(other, lambda each: replace(each, output_ids=shifted(each.output_ids)))
    assert "another tokenizer" in refused(project, other)


def test_other_weights_are_refused_or_mixed_aloud(project, other, both):
    project.prompts("a", chats(9))
    for each, token in (project, "yes"), (other, "no"):
        filled(each, saying("Some"))
        rewrite(each, lambda attempt: replace(attempt, identity="kimi#1"))
        identity = Identity(folder="kimi", odds=[{token: 0.9, "so": 0.1}], name="kimi#1")
        remember_identities(each.store, each.open().stored_model, [identity])
    project.prompts("a", chats(9, 0, 1, 2))
    assert "other weights" in refused(project, other)
    merged(project.set(server={"ignore_probes": ["weights"]}), other)
    assert project.accounts()["a"].replies.identities == {"kimi#1": 2, "kimi#2": 6}
    assert len(known_identities(project.store, project.open().stored_model)) == 2


def test_it_needs_the_lease_and_a_second_output(project, other, both):
    assert "No run has written" in refused(project, other)
    filled(other, saying("Theirs"))
    assert "into itself" in refused(other, other)
    with project.store.lease():
        result = command("merge", project.recipe, other.output)
    assert result.status == 3 and not project.store.snapshot()
