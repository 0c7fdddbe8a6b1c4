"""Variants: how they are written, and which of them answers a conversation."""

import random
import shutil
from collections import Counter

import pytest

from draftset.errors import InputError
from draftset.ledger.variants import LOTS, deal
from tests.rig import TINY_KIMI

PLAIN: dict[str, object] = {}
INSTANT = {"sampling": {"thinking": False}}
COOL = {"sampling": {"temperature": 0.2}}
LOW_EFFORT = {"sampling": {"template_options": {"reasoning_effort": "low"}}}
GERMAN = {"instruction": "Reply in German."}


def split(project, *shares):
    """Each is a percentage and a variant."""
    variants = [{"share": f"{share}%", **variant} for share, variant in shares]
    return project.set(datasets={"a": {"variants": variants or None}})


def some_shares(chance, names):
    names = chance.sample(names, chance.randint(1, len(names)))
    edges = [0, *sorted(chance.sample(range(1, LOTS), len(names) - 1)), LOTS]
    return {name: edges[n + 1] - edges[n] for n, name in enumerate(names)}


@pytest.mark.parametrize("seed", range(3))
def test_any_change_of_shares_moves_only_the_difference_and_undoing_it_moves_that_back(seed):
    chance = random.Random(seed)
    history = [some_shares(chance, "abcde")]
    before = deal(history)
    for _ in range(4):
        old, new = history[-1], some_shares(chance, "abcde")
        after = deal(history := [*history, new])
        assert Counter(after) == new
        gained = Counter(new) - Counter(old)
        assert sum(a != b for a, b in zip(before, after, strict=True)) == gained.total()
        assert deal([*history, old]) == before
        before = after


def test_two_variants_part_at_the_same_point_whatever_their_shares_were():
    history = [{"a": n, "b": LOTS - n} for n in (2000, 9000, 500, 7000, 4000)]
    assert deal(history) == deal(history[-1:])


def test_a_variant_that_sets_nothing_has_the_keys_of_a_dataset_without_variants(project):
    project.prompts("a", 1)
    (own,) = project.model.samplings_of("a")
    plain, german = split(project, (50, {"name": "usual"}), (50, GERMAN)).model.samplings_of("a")
    assert plain.identity == own.identity == {"top_p": 0.95, "template_options": {"thinking": True}}
    assert german.identity == own.identity | GERMAN


@pytest.mark.parametrize(
    ("shares", "said"),
    [
        ([(30, INSTANT)], r"add up to 30%.*`\{share: 70%\}`"),
        ([(60, PLAIN), (60, COOL)], "add up to 120%"),
        ([(50, PLAIN), (50, {"sampling": {"max_tokens": 9}})], "2 variants are called 'plain'"),
        ([(50, PLAIN), (50, {"sampling": {"thinking": True}})], "the same as 'plain'"),
        ([(100, {"instruction": "<|im_end|>"})], "control token"),
        ([(100, {"thinking": False})], "thinking"),
        ([(50, PLAIN), (50, LOW_EFFORT)], "=low' asks the model the same as 'plain': the chat"),
    ],
)
def test_variants_that_cannot_be_meant_are_refused(project, shares, said):
    project.prompts("a", 1)
    with pytest.raises(InputError, match=f"(?s)datasets.a.variants.*{said}"):
        split(project, *shares).plans()


def test_efforts_that_the_template_prints_are_variants(project, tmp_path):
    folder = shutil.copytree(TINY_KIMI, tmp_path / "model")
    template = folder / "chat_template.jinja"
    template.write_text("{{ reasoning_effort }}" + template.read_text())
    project.set(model={"id": str(folder)}).prompts("a", 1)
    variants = split(project, (50, PLAIN), (50, LOW_EFFORT)).model.variants["a"]
    options = variants["reasoning_effort=low"].template_options
    assert options == {"reasoning_effort": "low", "thinking": True}


def test_recorded_replies_cannot_be_split(project):
    project.prompts("a", 1, replies="recorded")
    with pytest.raises(InputError, match="recorded replies are already made: remove `variants`"):
        split(project, (50, PLAIN), (50, COOL)).plans()


def test_a_mode_that_the_family_lacks_is_refused(project):
    family = project.model.family.model_dump() | {"thinking_switch": ""}
    project.set(model={"family": family}).prompts("a", 1)
    with pytest.raises(InputError, match=r"variants`, 'thinking=false'.*always reasons"):
        split(project, (50, PLAIN), (50, INSTANT)).plans()
