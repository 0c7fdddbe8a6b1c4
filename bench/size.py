"""`draftset run` on a store that already holds every reply: gates and the release, at size."""

import asyncio
import multiprocessing
import shutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from bench.clients import Running, write_prompts, write_recipe

DATASETS = [f"dataset{n}" for n in range(10)]
VOCABULARY = 160_000
PROMPT_TOKENS = 100
SEGMENT_TOKENS = 1_200_000  # what a server makes between two seals, at 4,000 tokens a second


def long_replies(bench):
    """88,000 stored replies of 4,000 tokens."""
    folder = _stored(bench, 88_000, 4000)
    first, again = _run(folder), _run(folder)
    command = [sys.executable, "-m", "bench.size", folder / "out"]
    baseline = Running(command, folder / "log").finish()
    shutil.rmtree(folder)
    yield "read, shuffle and rewrite its Parquet", str(baseline), "", True
    yield "gate and publish", str(first), "< 2 GB", first.peak_gb < 2
    ratios = first.wall / baseline.wall, first.cpu / baseline.cpu
    yield "  over the former", "{:.2f} wall, {:.2f} CPU".format(*ratios), "<= 3", max(ratios) <= 3
    yield "a night with nothing new", str(again), "< 60 s", again.wall < 60


def many_replies(bench):
    """88,000 and 880,000 stored replies of 300 tokens."""
    small = _run(_stored(bench, 88_000, 300))
    yield "gate and publish 88,000", str(small), "", True
    folder = _stored(bench, 880_000, 300)
    large = _run(folder)
    shutil.rmtree(folder)
    yield "gate and publish 880,000", str(large), "< 3 GB", large.peak_gb < 3
    ratios = large.wall / small.wall, large.cpu / small.cpu
    yield "  over the former", "{:.1f} wall, {:.1f} CPU".format(*ratios), "<= 12", max(ratios) <= 12


def _run(folder):
    command = [sys.executable, "-m", "draftset", "run", folder / "recipe.yaml"]
    return Running(command, folder / "log").finish()


def _stored(bench, replies, tokens):
    folder, each = bench.folder(), bench.scaled(replies) // len(DATASETS)
    folder.mkdir()
    for number, name in enumerate(DATASETS):
        write_prompts(folder / f"{name}.jsonl", range(number * each, (number + 1) * each))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(fill_store, write_recipe(folder, DATASETS), tokens).result()
    return folder


def fill_store(recipe, tokens):
    """As a run would: through the journal, the datasets mixed in each segment. The ids follow
    Zipf's law over a large vocabulary, so they compress no better than real ones."""
    import numpy as np

    from draftset.access import Secrets
    from draftset.pipeline.conductor import Conductor
    from draftset.pipeline.dry_run import dry_run
    from draftset.pipeline.order import Order
    from draftset.pipeline.run import Run
    from draftset.records import Attempt, Reply, View
    from draftset.store.attempts import pack

    order = Order(recipe=str(recipe))
    run = Run(order, order.load(), Secrets())
    run.store.create()
    asyncio.run(dry_run(run, Conductor(run.brake)))
    ledgers = list(run.results.ledgers.values())
    chance = np.random.default_rng(0)
    pool = (VOCABULARY ** chance.random(20_000_000)).astype(np.int32)
    pool[np.isin(pool, run.model.tokenizer.encode("".join(run.model.control_tokens)))] = 1
    view = View("some thought " * (tokens // 5), "an answer " * (tokens // 8))
    rounds = zip(*(ledger.walks() for ledger in ledgers), strict=True)
    for number, walks in enumerate(rounds, 1):
        for ledger, (walk,) in zip(ledgers, walks, strict=True):
            start = chance.integers(len(pool) - PROMPT_TOKENS - tokens)
            ids = pool[start : start + PROMPT_TOKENS + tokens]
            reply = Reply("stop", ids[:PROMPT_TOKENS], ids[PROMPT_TOKENS:], view)
            call = ledger.sampling.call(walk.conversation.messages, [])
            names = ledger.name, walk.conversation.sample_id, 0, 0
            attempt = Attempt(walk.missing_key, *names, call, reply, time.time())
            run.store.journal.append(pack(attempt, ledger.rules))
        if number % (SEGMENT_TOKENS // (tokens * len(DATASETS))) == 0:
            run.store.journal.seal()
    run.store.journal.seal()


def rewrite(output):
    """The baseline: all in memory, with pyarrow's defaults and the release's compression."""
    import numpy as np
    import pyarrow.parquet as pq

    (data,) = output.glob("releases/*/data")
    table = pq.read_table(data)
    table = table.take(np.random.default_rng(0).permutation(len(table)))
    pq.write_table(table, output / "rewritten.parquet", compression="zstd", row_group_size=1000)


if __name__ == "__main__":
    from pathlib import Path

    rewrite(Path(sys.argv[1]))
