import random

from draftset.prompts.sieve import Sieve

WORDS = [b"a", b"be", b"sea", "é".encode(), b"international", b"internationally", b"7", b"of"]


def runs(text):
    words = text.split()
    return [tuple(words[n : n + 5]) for n in range(len(words) - 4)]


def test_it_holds_back_every_text_that_shares_enough_and_clears_most_others():
    rng = random.Random(0)

    def text(most):
        words = rng.choices(WORDS, k=rng.randrange(most))
        return b" " * rng.randrange(2) + b"".join(w + b" " * rng.randint(1, 2) for w in words)

    known = [text(14) for _ in range(150)]
    texts = [text(30).rstrip() + b" " + rng.choice([b"", b"", b"", *known[:2]]) for _ in range(200)]
    texts += [b" ".join(each.split()) for each in known]
    shared = {run for each in known for run in runs(each)}
    due = {
        place
        for place, each in enumerate(texts)
        if sum(run in shared for run in runs(each)) >= min(4, len(runs(each)))
    }
    held = set(Sieve(known, 5, 4).held_back(texts))
    assert due <= held and len(held - due) < (len(texts) - len(due)) / 4


def test_it_works_with_no_text_on_either_side():
    assert Sieve([], 5, 4).held_back([]) == []
    assert Sieve([b"why"], 5, 4).held_back([b"", b"why"]) == [0, 1]
