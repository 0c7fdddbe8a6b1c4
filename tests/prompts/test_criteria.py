"""Selecting by language and by length."""

import json
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from pydantic import ValidationError

from draftset.errors import InputError
from draftset.families.tokenizer import ChatTokenizer
from draftset.prompts.prepare import fingerprint
from draftset.prompts.selection import conversations
from tests.prompts.logs import payload, session
from tests.prompts.rows import TOOLS, ids, recipe_of, say, selections, write
from tests.rig import TINY_KIMI

pytestmark = pytest.mark.slow  # they load the language model or a tokenizer

MODEL = {"id": str(TINY_KIMI)}
ENGLISH = "Please write a poem about the rain, with {} lines."
GERMAN = "Schreibe bitte ein Gedicht über den Regen, mit {} Zeilen."


@pytest.fixture(scope="module")
def tokens():
    tokenizer = ChatTokenizer(str(TINY_KIMI), "", False)
    return lambda *texts: sum(len(tokenizer.encode(text)) for text in texts)


def one(output, rows, **settings):
    dataset = {"source": write("a.jsonl", rows), **settings}
    return selections(output, {"a": dataset}, model=MODEL)["a"]


def mixed():
    texts = {f"en{n}": ENGLISH.format(n) for n in range(30)} | {"sum": "1 + 1"}
    texts |= {f"de{n}": GERMAN.format(n) for n in range(10)}
    return [{"id": name, "prompt": text} for name, text in texts.items()]


def test_languages_are_selected_before_the_limit_and_the_rest_is_counted(output):
    selection = one(output, mixed(), languages=["de"], limit=8)
    assert [name[:2] for name in ids(selection, output)] == ["de"] * 8
    assert selection.skipped == {"other_language": 31, "over_limit": 2}
    assert selection.skip_examples == ["Not in `languages`: en 30, unknown 1."]
    assert b"a.jsonl:31: other_language: unknown\n" in output.read(selection.skip_file)
    assert ids(one(output, mixed(), languages=["unknown"]), output) == ["sum"]


def test_a_conversations_language_is_that_of_the_first_question_that_tells(output):
    system, german, english = say("system", ENGLISH), GERMAN.format(1), ENGLISH.format(1)
    rows = [
        {"id": "greets", "turns": ["Hi", german]},
        {"id": "instructed", "messages": [system, say("user", german)]},
        {"id": "switches", "turns": [english, german]},
    ]
    assert sorted(ids(one(output, rows, languages=["de"]), output)) == ["greets", "instructed"]


def test_a_language_that_cannot_be_recognised_is_refused(output):
    with pytest.raises(InputError, match=r"(?s)Dataset a: .* recognised as 'kr'.* ko "):
        one(output, mixed(), languages=["kr"])


@pytest.mark.parametrize(("fewest", "most"), [(40, None), (None, 40), (30, 60)])
def test_no_shortcut_changes_which_lengths_are_taken(output, tokens, fewest, most):
    chance, words = random.Random(0), ["the", "question", "Grüße", "世界", "x=1;", " " * 9]
    sizes = chance.choices([*range(20), 600], k=1600)
    texts = [f"{n} {' '.join(chance.choices(words, k=k))}." for n, k in enumerate(sizes)]
    lengths, rows = list(map(tokens, texts)), [{"id": n, "prompt": t} for n, t in enumerate(texts)]
    selection = one(output, rows, min_prompt_tokens=fewest, max_prompt_tokens=most)
    fates = [
        "short_prompt" if n < (fewest or 0) else "long_prompt" if n > (most or n) else ""
        for n in lengths
    ]
    assert sorted(map(int, ids(selection, output))) == [n for n, f in enumerate(fates) if not f]
    assert selection.skipped == Counter(filter(None, fates))
    assert {fewest, most} - {None} <= set(lengths[1000:])  # the bounds themselves were tried


def test_a_length_is_all_that_the_source_gives_the_model(output, tokens):
    given = ["Be brief.", "Who wrote it?", "And when?"]
    system, first, second = map(say, ("system", "user", "user"), given)
    answer, last = say("assistant", "Nobody knows."), say("assistant", "Long ago. " * 50)
    rows = [{"messages": [system, first, answer, second, last], "tools": TOOLS}]
    length = tokens(*given, json.dumps(TOOLS[0]))
    for history, n in ("regenerated", length), ("recorded", length + tokens("Nobody knows.")):
        assert one(output, rows, history=history, min_prompt_tokens=n, max_prompt_tokens=n).selected


def test_each_call_of_a_logged_session_is_measured_with_its_history(output):
    rows = [payload(messages) for messages in session("Plan a trip.", 8)]
    early, late = one(output, rows, max_prompt_tokens=90), one(output, rows, min_prompt_tokens=91)
    (first,), (last,) = conversations(early, output), conversations(late, output)
    assert sorted(first.asked) + sorted(last.asked) == list(range(1, 16, 2))
    assert early.skipped["long_prompt"] == len(last.asked) > 1


def test_a_selection_that_leaves_nothing_says_which_lengths_were_there(output, tokens):
    selection = one(output, mixed(), min_prompt_tokens=5000)
    lengths = sorted(tokens(row["prompt"]) for row in mixed())
    assert not selection.selected
    assert f"have {lengths[0]} to {lengths[-1]} tokens" in selection.skip_examples[0]


def test_bounds_that_no_prompt_can_meet_are_refused():
    with pytest.raises(ValidationError, match="above `max_prompt_tokens`"):
        recipe_of({"a": {"source": "a", "min_prompt_tokens": "2k", "max_prompt_tokens": 1999}})


def test_the_cache_follows_these_keys_and_the_tokenizer_only_for_lengths(output):
    source, other = write("a.csv", "never read"), Path(shutil.copytree(TINY_KIMI, "other"))
    vocabulary = json.loads((other / "tokenizer.json").read_text())
    del vocabulary["model"]["merges"][-20:]  # only rare words change
    (other / "tokenizer.json").write_text(json.dumps(vocabulary))

    def of(model=TINY_KIMI, **settings):
        recipe = recipe_of({"a": {"source": source, **settings}}, model={"id": str(model)})
        return fingerprint(recipe, "a", [], output)

    assert of() == of("absent") and of(languages=["de"]) == of("absent", languages=["de"])
    seen = [of(), of(languages=["de"]), of(languages=["ja"]), of(min_prompt_tokens=5)]
    seen += [of(max_prompt_tokens=5), of(max_prompt_tokens=6), of(other, max_prompt_tokens=6)]
    assert len(set(seen)) == len(seen)


def test_a_dataset_that_selects_nothing_loads_no_library_for_it(tmp_path):
    script = (
        "import sys; from draftset.storage import Folder\n"
        "from tests.prompts.rows import selections\n"
        "assert selections(Folder(sys.argv[1]), {'a': sys.argv[2]})['a'].selected == 41\n"
        "print(sorted({'babel', 'py3langid', 'transformers'} & sys.modules.keys()))"
    )
    command = [sys.executable, "-c", script, tmp_path / "out", tmp_path / write("a.jsonl", mixed())]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True) == "[]\n"
