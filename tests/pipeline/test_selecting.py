"""What a run makes of a dataset's selection, and of one source that is listed twice."""

import pytest

from draftset.errors import DraftsetError
from tests.pipeline.test_shrink import night, quick_releases  # noqa: F401
from tests.prompts.test_criteria import mixed
from tests.rig.releases import fill_store, some_reply

pytestmark = pytest.mark.slow


def twice(project, **second):
    source = project.prompts("a", 40)
    return project.set(datasets={"b": {"source": str(source), **second}})


def test_a_source_under_several_samplings_is_published_for_each_on_one_side(project):
    twice(project, sampling={"thinking": False}).set(output={"validation": "30%"})
    project.set(
        datasets={"c": project.settings["datasets"]["a"] | {"sampling": {"temperature": 0.2}}}
    )
    fill_store(project, lambda each, turn: "Yes." if each.copy == 1 else some_reply(each, turn))
    release = project.publish()
    ids = [row["id"] for row in project.rows()]
    assert len(set(ids)) == len(ids) == 120
    held_out = [row for batch in release.batches("validation") for row in batch.to_pylist()]
    a, b, c = ({row["sample_id"] for row in held_out if row["dataset"] == n} for n in "abc")
    assert a and a == b == c


@pytest.mark.parametrize(
    ("second", "recipe"),
    [
        ({"sampling": {"max_tokens": 999}}, {}),
        ({"sampling": {"thinking": True, "min_p": 0}}, {}),
        ({"samples": 2}, {}),
        ({"sampling": {"temperature": 0.2}}, {"use_imported": True}),  # one import answers both
    ],
)
def test_copies_that_could_get_the_same_reply_are_duplicates(project, second, recipe):
    twice(project, **second).set(**recipe)
    assert project.ledgers()["b"].selection.skipped == {"duplicate": 40}


def test_a_changed_sampling_is_noticed_although_the_source_is_not_read_again(project):
    assert twice(project, sampling={"temperature": 0.2}).ledgers()["b"].selection.selected == 40
    project.set(datasets={"b": {"sampling": None}})
    assert project.ledgers()["b"].selection.selected == 0


def test_a_selection_that_leaves_nothing_stops_the_run_and_says_what_is_there(project):
    project.prompts("a", mixed(), languages="ja")
    with pytest.raises(DraftsetError, match=r"(?s)no conversations left.*en 30, de 10.*Widen"):
        project.plans()


def test_a_selection_that_an_earlier_dataset_has_emptied_is_told_to_go_first(project):
    source = project.prompts("a", mixed())
    project.set(datasets={"b": {"source": str(source), "languages": "de"}})
    with pytest.raises(DraftsetError, match=r"(?s)b has no conversations left.*List it before"):
        project.plans()


def test_the_shrink_gate_lets_a_narrowed_selection_through_and_still_guards_it(project):
    project.set(gates={"shrink": "20%"}).prompts("a", mixed())
    fill_store(project)
    project.publish()
    project.set(datasets={"a": {"languages": "de"}})
    outcome = night(project)
    assert outcome.failure is None and len(project.rows()) == 10
    assert "The recipe narrowed `languages`" in "\n".join(outcome.details)
    project.prompts("a", mixed()[:-5], languages=["de", "fr"])
    assert "shrank from 10 to 5" in str(night(project).failure)
