"""Telling a prompt's language, and naming one in a recipe."""

import pytest
import yaml
from pydantic import ValidationError

from draftset.prompts.language import language_of
from draftset.recipe.dataset import DatasetSettings

CODE = "def total(values):\n    # add up all of the values in the list\n    return sum(values)\n"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("What is 7 times 8?", "en"),
        ("Tell me a joke", "en"),
        ("Schreibe ein Gedicht über Regen.", "de"),
        ("雨の詩を書いて", "ja"),
        ("你好", "zh"),
        ("請寫一首關於雨的詩", "zh"),
        (f"Warum ist das so langsam?\n```python\n{CODE * 500}```", "de"),
        (f"```python\n{CODE * 5}```\nPourquoi est-ce que c'est si lent ?", "fr"),
        ("Was steht auf https://example.com/this/is/the/page/about/the/weather genau?", "de"),
        *(
            (text, "unknown")
            for text in ("", "ok", "12 * (3 + 4)", "😀", f"```\n{CODE}```", "\ud800")
        ),
    ],
    ids=range(15),
)
def test_the_language_is_that_of_the_words_and_not_of_code_or_addresses(text, code):
    assert language_of(text) == code


def languages(written):
    return DatasetSettings(source="a", languages=yaml.safe_load(written)).languages


@pytest.mark.parametrize("written", ["de", "[DE]", "de-DE", "de_AT", "German", "[deu, german]"])
def test_a_language_may_be_a_code_a_tag_or_a_name(written):
    assert languages(written) == ["de"]


def test_a_bare_no_is_norwegian_and_the_order_does_not_count():
    assert languages("no") == languages("nb") == ["no"]
    assert languages("[unknown, no, ja]") == languages("ja, no, unknown") == ["ja", "no", "unknown"]


@pytest.mark.parametrize(
    ("written", "fix"),
    [("jp", "Japanese write `ja`"), ("Germn", "German write `de`"), ("Deutsch", "ISO 639-1")],
)
def test_what_is_no_language_is_refused_with_the_fix(written, fix):
    with pytest.raises(ValidationError, match=f"'{written}' is not a language.*{fix}"):
        languages(written)
