"""A reply is paid for once."""

import pytest

from draftset.errors import DraftsetError
from draftset.pipeline.plan_text import remember_settings
from tests.rig.releases import fill_store, some_reply

PROMPTS = [f"question {n}" for n in range(10)]


@pytest.fixture
def filled(project):
    project.prompts("a", PROMPTS)
    fill_store(project)
    return project


def remember(project, model):
    remember_settings(project.store, [*project.ledgers().values()], project.open().recipe, model)


def to_generate(project, **options):
    return sum(plan.to_generate for plan in project.plans(**options).values())


def question(conversation):
    return conversation.messages[0]["content"]


@pytest.mark.parametrize(
    "change",
    [
        {"server": {"urls": ["http://gpu-box.example:1"], "engine": "native"}},
        {"gates": {"repetition": 0}},
        {"sampling": {"max_tokens": 999}},
        {"sampling": {"thinking": True, "temperature": 1, "top_p": 0.95, "min_p": 0}},
        {"seed": 7},
        {"output": {"validation": 0.5}},
    ],
    ids=str,
)
def test_what_does_not_shape_a_reply_regenerates_nothing(filled, change):
    assert to_generate(filled.set(**change)) == 0


def test_renaming_a_dataset_and_reordering_its_file_regenerate_nothing(filled):
    filled.set(datasets={"a": None}).prompts("b", PROMPTS[::-1])
    assert to_generate(filled) == 0
    assert {row["dataset"] for row in filled.publish() and filled.rows()} == {"b"}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"model": {"version": "2"}}, "model.version changed from '' to '2'"),
        ({"sampling": {"temperature": 0.5}}, "temperature changed from 1.0 to 0.5"),
        ({"sampling": {"thinking": False}}, "{'thinking': True} to {'thinking': False}"),
        ({"datasets": {"a": {"samples": 2}}}, "samples changed from 1 to 2"),
    ],
)
def test_a_run_says_which_setting_makes_it_generate(filled, change, said):
    remember(filled, filled.model)
    text = filled.set(**change).run("--dry-run").out
    assert "generate 10" in text
    assert said in text


def test_a_changed_template_is_reported_and_regenerates_nothing(filled):
    model = filled.model
    model.tokenizer.template_digest = "another"
    remember(filled, model)
    text = filled.run("--dry-run").out
    assert "generate 0" in text
    assert "chat template has changed" in text


def test_stopping_half_way_and_reordering_leaves_just_the_other_half(project):
    project.prompts("a", PROMPTS)
    fill_store(project, lambda c, turn: some_reply(c, turn) if question(c) < "question 5" else None)
    project.prompts("a", PROMPTS[::-1])
    account = project.accounts()["a"]
    assert (to_generate(project), account.kept, account.pending) == (5, 5, 5)


def test_raising_a_limit_keeps_what_was_taken(project):
    project.prompts("a", 30, limit=10)
    fill_store(project)
    assert to_generate(project.set(datasets={"a": {"limit": 25}})) == 15


def test_only_a_cut_reply_is_missing_again_when_max_tokens_rises(project):
    project.prompts("a", PROMPTS)
    cut = "Let me think step", "length"
    limit = len(project.model.tokenizer.encode(cut[0]))
    project.set(sampling={"max_tokens": limit})
    fill_store(project, lambda c, turn: cut if question(c) < "question 3" else some_reply(c, turn))
    assert to_generate(project) == 0
    assert to_generate(project.set(sampling={"max_tokens": limit + 1})) == 3


def test_a_reply_that_the_context_cut_is_not_missing_when_max_tokens_rises(project):
    project.prompts("a", PROMPTS)
    fill_store(project, lambda *_: ("Let me think step", "length"))
    assert to_generate(project.set(sampling={"max_tokens": 9999})) == 0


def test_rejects_stay_rejected_until_their_dataset_is_rerun(project):
    project.prompts("a", PROMPTS)
    fill_store(
        project, lambda c, turn: "</think>hi" if question(c) < "question 6" else some_reply(c, turn)
    )
    assert to_generate(project) == 0
    assert to_generate(project, only=["a"]) == 6


@pytest.mark.parametrize(("share", "count"), [(0.3, 3), (0.01, 1), (1, 10)])
def test_a_refresh_takes_that_share(filled, share, count):
    assert to_generate(filled, refresh=share) == count


def test_a_dataset_with_nothing_left_fails_before_the_others_are_paid_for(project):
    project.prompts("a", PROMPTS)
    project.prompts("b", PROMPTS)
    with pytest.raises(DraftsetError, match=r"(?s)b has no conversations left.*duplicate 10"):
        project.plans()
