import shlex
import subprocess
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from draftset.errors import DraftsetError, InputError
from draftset.exports.rows import Tally
from draftset.exports.speculators import exact_ratio
from tests.exports.reading import TRAINERS, rows, run, visible
from tests.exports.releases import release_of, row

each_trainer = pytest.mark.parametrize("format", TRAINERS)


def tokens(rows):
    return [(row["id"], row["input_ids"], row["loss_mask"]) for row in rows]


@each_trainer
def test_rows_arrive_whole_and_in_order_with_validation_last(tmp_path, format):
    train = [row([1, 2], [n + 3] * (n + 1)) for n in range(7)] + [row([1] * 9000, [2] * 3000)]
    validation = [row([9], [8, 7]), row([6], [5])]
    exported = run(release_of(tmp_path / "r", train, validation), tmp_path / "to", format)
    assert tokens(rows(tmp_path / "to")) == tokens(train + validation)
    assert exported.rows == 10
    assert "8 training rows and 2 validation rows, the longest of 12,000 tokens" in exported.summary


@pytest.mark.parametrize(
    ("format", "words"),
    [
        ("speculators", "--total-seq-len 12032"),
        ("specforge", "data.max_length=12000"),
        ("torchspec", "training.max_seq_length=12000"),
    ],
)
def test_the_command_sets_a_length_that_cuts_no_row(tmp_path, format, words):
    release = release_of(tmp_path / "r", [row([1], [2])], [row([1] * 9000, [2] * 3000)])
    exported = run(release, tmp_path / "to", format)
    assert words in exported.command
    assert exported.summary.endswith(exported.command)


def test_the_summary_gives_late_tokens_and_the_size_of_hidden_states(tmp_path):
    release = release_of(tmp_path / "r", [row([1] * 192, [2] * 10_000)] * 2)
    summary = run(release, tmp_path / "to").summary
    assert "81.4% past 2K, 20.0% past 8K" in summary
    assert "would take 1.2 GB" in summary  # 20,384 tokens of 57,344 bytes


@each_trainer
def test_a_maximum_length_cuts_rows_and_says_what_was_lost(tmp_path, format):
    fits, long, late = row([1], [2, 3, 4]), row([1], [2, 3, 4, 5, 6]), row([1] * 4, [2], "agent")
    release = release_of(tmp_path / "r", [late, long, fits])
    summary = run(release, tmp_path / "to", format, max_length=4).summary
    assert tokens(rows(tmp_path / "to")) == [
        (long["id"], [1, 2, 3, 4], [0, 1, 1, 1]),
        (fits["id"], [1, 2, 3, 4], [0, 1, 1, 1]),
    ]
    assert "cut 1 row, and dropped 1 whose reply begins past it" in summary
    assert "lost 3 supervised tokens (33.3%):\n    1  agent\n    2  chat" in summary


def test_one_of_a_thing_is_singular_in_the_summary(tmp_path):
    summary = run(release_of(tmp_path / "r", [row([1], [2])]), tmp_path / "to").summary
    assert "1 training row and 0 validation rows" in summary
    assert "1 supervised token of 2: " in summary


def test_a_cut_row_has_its_new_length_and_no_longer_claims_to_have_stopped(tmp_path):
    release = release_of(tmp_path / "r", [row([1], [2, 3, 4]), row([1], [2])])
    run(release, tmp_path / "to", "torchspec", max_length=3)
    described = [(row["seq_len"], row["finish_reason"]) for row in rows(tmp_path / "to")]
    assert described == [(3, "length"), (2, "stop")]


@each_trainer
def test_long_rows_are_dropped_whole_when_asked(tmp_path, format):
    fits = row([1], [2, 3, 4])
    release = release_of(tmp_path / "r", [row([1], [2] * 9), fits])
    exported = run(release, tmp_path / "to", format, max_length=4, too_long="drop")
    assert tokens(rows(tmp_path / "to")) == tokens([fits])
    assert "dropped 1 row.\n  That lost 9 supervised tokens (75.0%)" in exported.summary


def test_a_length_that_leaves_no_row_is_refused(tmp_path):
    with pytest.raises(InputError, match="No training row is left at 2 tokens"):
        run(release_of(tmp_path / "r", [row([1, 1], [2])]), tmp_path / "to", max_length=2)


@each_trainer
def test_a_row_with_no_supervised_token_fails_the_export(tmp_path, format):
    bad = row([1, 2], [])
    with pytest.raises(DraftsetError, match=f"row {bad['id']} of chat has no supervised token"):
        run(release_of(tmp_path / "r", [row([1], [2])] * 4, [bad]), tmp_path / "to", format)
    assert visible(tmp_path / "to") == []


def test_a_dataset_can_be_left_out_of_the_rows_and_the_card(tmp_path):
    kept = row([1], [2], "a|b<i>")
    release = release_of(tmp_path / "r", [row([1], [3], "private"), kept])
    run(release, tmp_path / "to", exclude="private")
    assert tokens(rows(tmp_path / "to")) == tokens([kept])
    card = (tmp_path / "to/README.md").read_text()
    assert r"| a\|b\<i\> | 1 | acme/prompts | 0123456789abcdef | mit |" in card
    assert "private" not in card


@pytest.mark.parametrize(
    ("exclude", "message"), [("Chat", "this release's datasets are chat"), ("chat", "Nothing is")]
)
def test_leaving_out_an_unknown_dataset_or_every_one_is_refused(tmp_path, exclude, message):
    with pytest.raises(InputError, match=message):
        run(release_of(tmp_path / "r", [row([1], [2])]), tmp_path / "to", exclude=exclude)


@pytest.mark.parametrize(
    ("validation", "note"),
    [(1, "1 training row "), (2, "no row crosses"), (5, "3 validation rows "), (0, "the last 2.")],
)
def test_rows_across_speculators_cut_are_counted(tmp_path, validation, note):
    made = [row([1], [2]) for _ in range(20)]
    release = release_of(tmp_path / "r", made[validation:], made[:validation])
    assert note in run(release, tmp_path / "to").summary


@settings(derandomize=True, max_examples=200, database=None)
@given(st.integers(1, 10**8), st.integers(1, 10**7))
def test_the_printed_ratio_puts_speculators_cut_on_our_split(train, validation):
    ratio = float(exact_ratio(Tally(rows=Counter(train=train, validation=validation))))
    assert 0 < ratio < 1
    assert int((train + validation) * ratio) == train


@each_trainer
def test_shell_characters_in_the_command_stay_text(tmp_path, format):
    to = tmp_path / "it's $(touch x); a *"
    release = release_of(tmp_path / "r", [row([1], [2])], id="/models/`touch x` v2")
    command = run(release, to, format).command
    shell = subprocess.run(
        ["sh", "-c", f"printf '%s\\n' {command}"], cwd=tmp_path, capture_output=True, text=True
    )
    words = shell.stdout.splitlines()
    assert words == shlex.split(command.replace("\\\n", ""))
    assert any(str(to) in word for word in words)
    assert not (tmp_path / "x").exists()
