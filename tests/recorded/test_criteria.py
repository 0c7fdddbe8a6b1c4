"""Selecting recorded replies by their prompts' language and length."""

import pytest

from tests.prompts.rows import say
from tests.prompts.test_criteria import ENGLISH, GERMAN
from tests.recorded.conftest import account, rows, rows_of, run
from tests.recorded.traffic import chat, lines

pytestmark = pytest.mark.slow


def test_a_log_of_ids_is_selected_anew_when_the_keys_change(project, log):
    german, long = chat(GERMAN.format(1)), chat(GERMAN.format(2) * 3)
    english = [chat(ENGLISH.format(n)) for n in range(6)]
    # Most of the log is sound, although its bad lines outnumber what is selected.
    log.write_text(lines([german, long, *english]) + (german.line()[:150] + "\n") * 3)
    project.set(datasets={"traffic": {"languages": "de", "max_prompt_tokens": len(german.prompt)}})
    run(project)
    assert rows(project) == rows_of([german])
    assert account(project).skipped == {"long_prompt": 1, "malformed": 3, "other_language": 6}
    project.set(datasets={"traffic": {"max_prompt_tokens": None}})
    run(project)
    assert rows(project) == rows_of([german, long])


def test_replies_in_text_are_selected_by_their_prompts_and_not_by_themselves(project):
    pairs = {"de": (GERMAN, ENGLISH * 9), "en": (ENGLISH, GERMAN), "long": (GERMAN * 9, GERMAN)}
    source = [
        {"id": name, "messages": [say("user", asked), say("assistant", answer)]}
        for name, (asked, answer) in pairs.items()
    ]
    selects = {"languages": "de", "max_prompt_tokens": 100}
    project.prompts("a", source, replies="recorded", sampling={"thinking": False}, **selects)
    run(project)
    assert [row["sample_id"] for row in project.rows()] == ["de"]
