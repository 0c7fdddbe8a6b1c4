import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pydantic import ValidationError

from draftset.errors import InputError
from draftset.prompts import prepare as preparing
from draftset.prompts.prepare import fingerprint, prepare, stored
from draftset.prompts.selection import Selection, conversations, prune, select
from tests.prompts.rows import TOOLS, call, ids, numbered, recipe_of, say, selections, write

SHELF = Path("out/store/prompts")


def one(output, rows, tokens=(), recipe=None, **settings):
    dataset = {"source": write("a.jsonl", rows), **settings}
    return selections(output, {"a": dataset}, tokens, **(recipe or {}))["a"]


def test_every_row_is_accounted_for(output):
    rows = [*numbered(0, 1001), *numbered(0, 3), {"prompt": ""}, {"prompt": "<|im_end|>"}]
    selection = one(output, rows, ["<|im_end|>"], limit=10)
    assert (selection.read, selection.selected, len(ids(selection, output))) == (1006, 10, 10)
    expected = {"control_tokens": 1, "duplicate": 3, "no_prompt": 1, "over_limit": 991}
    assert selection.skipped == expected
    assert selection.skip_examples[0] == "a.jsonl:1005: no_prompt: the prompt is empty"
    assert output.read(selection.skip_file).decode().splitlines() == selection.skip_examples
    with pytest.raises(ValidationError, match="read 1006"):
        Selection.model_validate(selection.model_dump() | {"selected": 9})


def test_a_limit_takes_a_prefix_of_one_seeded_order(output):
    rows = numbered(0, 6000)  # enough that most are never stored
    everything = ids(one(output, rows), output)
    assert sorted(everything, key=int) == [str(n) for n in range(6000)] != everything
    for limit in 5, 1500:
        assert ids(one(output, rows, limit=limit), output) == everything[:limit]


def test_the_order_never_changes_but_follows_the_seed(output):
    assert ids(one(output, numbered(0, 8)), output) == list("12536470")
    assert ids(one(output, numbered(0, 8), recipe={"seed": 1}), output) != list("12536470")


def test_a_source_that_grows_keeps_the_order_of_its_old_rows(output):
    before = ids(one(output, numbered(0, 100), limit=20), output)
    after = [n for n in ids(one(output, numbered(0, 120), limit=20), output) if int(n) < 100]
    assert after and after == before[: len(after)]


def test_the_digest_follows_the_rows_and_ids_and_not_their_order(output):
    rows = [*numbered(0, 50), {"id": 100, "prompt": "Question 7?"}]
    first = one(output, rows)
    assert "7" in ids(first, output) and "100" not in ids(first, output)
    assert one(output, rows[::-1]).digest == first.digest
    assert one(output, [{"id": "x", "prompt": "Question 0?"}, *rows[1:]]).digest != first.digest
    assert one(output, rows[1:]).digest != first.digest


def test_the_earlier_dataset_keeps_a_duplicate_and_the_later_limit_is_still_filled(output):
    first, second = write("a.jsonl", numbered(0, 30)), write("b.jsonl", numbered(0, 60))
    found = selections(output, {"z": first, "a": {"source": second, "limit": 25}})
    assert found["z"].skipped == {} and found["a"].skipped["duplicate"] > 0
    assert len(later := ids(found["a"], output)) == 25 and min(map(int, later)) >= 30


def test_a_limit_is_filled_even_when_all_the_stored_rows_are_duplicates(output):
    source = write("a.jsonl", numbered(0, 2000))
    datasets = {"a": {"source": source, "limit": 1500}, "b": {"source": source, "limit": 10}}
    found = selections(output, datasets | {"rest": source})
    whole = ids(selections(output, {"all": source})["all"], output)
    assert [ids(s, output) for s in found.values()] == [
        whole[:1500],
        whole[1500:1510],
        whole[1510:],
    ]
    assert found["b"].skipped == {"duplicate": 1500, "over_limit": 490}


def test_a_dataset_of_nothing_but_duplicates_selects_nothing(output):
    source = write("a.jsonl", numbered(0, 3))
    second = selections(output, {"a": source, "b": source})["b"]
    assert (second.skipped, ids(second, output)) == ({"duplicate": 3}, [])


def test_has_tools_speaks_of_the_selected_rows(output):
    with_tools = write("a.jsonl", [{"prompt": "Hi", "tools": TOOLS}])
    both = write("b.jsonl", [{"prompt": "Hi", "tools": TOOLS}, {"prompt": "Ho"}])
    found = selections(output, {"a": with_tools, "b": both})
    assert (found["a"].has_tools, found["b"].has_tools) == (True, False)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "no rows"),
        ("[]", "no rows"),
        ('{"prompt": "a"}\noops\noops\n', r"(?s)2 of 3 rows.*a\.json:2: malformed"),
        ([{"src": "a"}], r"(?s)'src'.*columns: \{prompt: NAME\}"),
        ([{"src": "a"}] * 5000, "1,000 of 1,000"),
    ],
    ids=["empty", "empty-array", "mostly-bad", "unknown", "given-up-early"],
)
def test_an_empty_or_mostly_unreadable_dataset_fails_by_name(output, content, says):
    with pytest.raises(InputError, match=says) as raised:
        selections(output, {"chat": write("a.json", content)})
    assert str(raised.value).startswith("Dataset chat: ")


TOKEN = '<|"end"｜>'
HI = say("user", "Hi")


def asking(**arguments):
    return say("assistant", "", tool_calls=[call("a", **arguments)])


@pytest.mark.parametrize(
    ("row", "regenerated", "recorded"),
    [
        ({"prompt": f"a{TOKEN}b"}, 1, 1),
        ({"prompt": "Hi", "system": TOKEN}, 1, 1),
        ({"prompt": "Hi", "tools": [{"name": "f", "parameters": {TOKEN: {}}}]}, 1, 1),
        ({"messages": [HI, asking(), say("tool", TOKEN)]}, 1, 1),
        ({"messages": [HI, say("assistant", TOKEN), HI]}, 0, 1),
        ({"messages": [HI, say("assistant", "a", reasoning=TOKEN), HI]}, 0, 1),
        ({"messages": [HI, asking(city=TOKEN), say("tool", "wet")]}, 0, 1),
        ({"prompt": "Hi <|end|> <b>", "answer": TOKEN}, 0, 0),
    ],
)
def test_a_control_token_skips_a_row_only_where_the_model_would_see_it(
    output, row, regenerated, recorded
):
    for history, count in ("regenerated", regenerated), ("recorded", recorded):
        selection = one(output, [row, *numbered(0, 1)], ["", TOKEN], history=history)
        assert selection.skipped == ({"control_tokens": 1} if count else {})


SUM = (
    "A baker packs 48 rolls into boxes of six and sells each box for four coins. What does he earn?"
)
SUFFIX = " Think step by step and put the final answer on a line of its own at the very end."


@pytest.mark.parametrize(
    ("evaluation", "prompt", "is_copy"),
    [
        (SUM, SUM.upper().replace(" ", "\n"), True),
        (SUM, f"Café maths: {SUM}{SUFFIX}", True),
        (SUM, SUM.replace("48", "54"), True),
        (SUM, "A baker packs 48 rolls into a van. How far is the next town?", False),
        ("Why?", "why", True),
        ("What is the time now?", "What is the time now in Oslo, given these flights?", False),
        (
            "東京から大阪までの行き方を教えてください",
            "質問:東京から大阪までの行き方を教えてください。",
            True,
        ),
    ],
)
def test_near_copies_of_an_evaluation_prompt_are_skipped(output, evaluation, prompt, is_copy):
    recipe = {"decontaminate": write("eval.jsonl", [{"question": evaluation}])}
    selection = one(output, [{"turns": ["Hello", prompt]}], recipe=recipe)
    assert selection.skipped == ({"contaminated": 1} if is_copy else {})
    assert not is_copy or b"eval.jsonl:1" in output.read(selection.skip_file)


def test_a_copy_is_found_anywhere_in_a_long_message(output):
    recipe = {"decontaminate": write("eval.jsonl", [SUM])}
    selection = one(output, ["filler " * 28_565 + SUM + " filler" * 1000], recipe=recipe)
    assert selection.skipped == {"contaminated": 1}


def test_copies_keep_their_places_among_many_other_rows(output):
    rows = [{"id": n, "prompt": f"“{SUM}”" if n % 7 == 0 else f"Row {n} " * n} for n in range(300)]
    rows[1] = {}
    selection = one(output, rows, recipe={"decontaminate": write("eval.jsonl", [SUM])})
    assert set(map(int, ids(selection, output))) == {n for n in range(2, 300) if n % 7}


def test_an_evaluations_boilerplate_is_not_contamination(output):
    rows = [{"prompt": f"Add {n} and {n}.{SUFFIX}"} for n in range(20)]
    recipe = {"decontaminate": write("eval.jsonl", rows)}
    selection = one(output, [{"prompt": f"Name a bird.{SUFFIX}"}, rows[3]], recipe=recipe)
    assert (selection.selected, selection.skipped) == (1, {"contaminated": 1})


def test_the_fingerprint_follows_everything_that_could_change_the_rows(output, monkeypatch):
    source, evaluation = write("a.csv", "never read"), write("eval.csv", "never read")

    def of(tokens=(), recipe=None, **settings):
        datasets = {"a": {"source": source, **settings}}
        return fingerprint(recipe_of(datasets, **(recipe or {})), "a", list(tokens), output)

    assert of() == of(samples=3, sampling={"temperature": 0.1}, gates={"error": "5%"})
    seen = [of(), of(limit=5), of(limit=6), of(history="recorded"), of(template="{a}"), of(["<s>"])]
    seen += [of(recipe={"seed": 1}), of(recipe={"decontaminate": evaluation})]
    write(evaluation, "changed")
    seen.append(of(recipe={"decontaminate": evaluation}))
    os.utime(source, ns=(1, 1))
    seen.append(of())
    monkeypatch.setattr(preparing, "RULES_VERSION", 0)
    seen.append(of())
    assert len(set(seen)) == len(seen)


def test_an_unchanged_source_is_not_read_or_written_again(output):
    source = Path(write("a.jsonl", numbered(0, 5)))
    recipe = recipe_of({"a": "a.jsonl"})
    assert stored(recipe, "a", [], output) is None
    first = selections(output, {"a": "a.jsonl"})
    written, stat = {path: path.stat().st_ino for path in SHELF.iterdir()}, source.stat()
    source.write_bytes(b"x" * stat.st_size)
    os.utime(source, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert selections(output, {"a": "a.jsonl"}) == first
    assert stored(recipe, "a", [], output).read == 5
    assert written == {path: path.stat().st_ino for path in SHELF.iterdir()}


@pytest.mark.parametrize("kind", ["rows", "index", "taken", "prepared", "selected"])
def test_a_missing_file_is_made_again_even_behind_a_cached_reference(output, kind):
    recipe = recipe_of({"a": write("a.jsonl", numbered(0, 5))})
    prepared = {"a": prepare(recipe, "a", [], output)}
    before = ids(select(recipe, prepared, [], output)["a"], output)
    next(SHELF.glob(f"*.{kind}")).unlink()
    assert ids(select(recipe, prepared, [], output)["a"], output) == before


def test_a_damaged_file_is_never_taken_for_a_shorter_dataset(output):
    selection = one(output, numbered(0, 50))
    path = SHELF / selection.rows
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="damaged"):
        list(conversations(selection, output))


def test_pruning_leaves_exactly_what_is_in_use(output):
    one(output, numbered(0, 5))
    current = one(output, [*numbered(0, 6), {}])
    prune([current], output)
    assert {path.name for path in SHELF.iterdir()} == set(current.files)
    assert len(ids(current, output)) == 6 and output.exists(current.skip_file)


def test_several_may_prepare_at_once_and_no_name_reaches_a_path(output):
    name = "../a b; $(x)"
    rows = numbered(0, 500)
    random.Random(0).shuffle(rows)
    recipe = recipe_of({name: write("a.jsonl", rows)})
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: prepare(recipe, name, [], output), range(4)))
    assert all(result == results[0] for result in results) and len(pickle.dumps(results[0])) < 1000
    assert {p.name for p in Path("out").rglob("*") if p.is_file()} == set(results[0].files)
