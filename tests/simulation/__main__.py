"""Runs scenarios over many seeds, and prints the range of each figure."""

import argparse
import logging
import sys
import tempfile
import traceback
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

import tests.conftest  # noqa: F401  keeps Prefect away from the user's home
from tests.simulation.scenarios import SCENARIOS
from tests.simulation.world import World

SEEDS = defaultdict(lambda: 40, healthy=1000, sixty_nights=2, mix_nights=2, cluster=1)


def play(name, slots, seed):
    """The scenario's figures, or the text of its failure."""
    with tempfile.TemporaryDirectory() as folder, closing(World(Path(folder), seed)) as world:
        try:
            figures = SCENARIOS[name](world, slots)
        except Exception:
            return traceback.format_exc(limit=-2)
    return {key: value for key, value in figures.items() if key}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"any of {', '.join(SCENARIOS)}")
    parser.add_argument("--seeds", type=int, help="how many, from 0")
    parser.add_argument("--seed", type=int, help="only this one, with the run's log")
    parser.add_argument("--slots", type=int, help="in place of a width drawn from the seed")
    parser.add_argument("--processes", type=int)
    given = parser.parse_args()
    log = logging.NullHandler() if given.seed is None else logging.StreamHandler()
    logging.getLogger("draftset").addHandler(log)
    logging.getLogger("draftset").propagate = False
    failures = 0
    for name in given.scenarios or SCENARIOS:
        seeds = range(given.seeds or SEEDS[name]) if given.seed is None else [given.seed]
        passed = []
        with ProcessPoolExecutor(given.processes) as pool:
            outcomes = pool.map(partial(play, name, given.slots), seeds)
            for seed, outcome in zip(seeds, outcomes, strict=True):
                if isinstance(outcome, str):
                    print(f"FAILED {name} --seed {seed}\n{outcome}", flush=True)
                else:
                    passed.append(outcome)
        failures += len(seeds) - len(passed)
        print(f"{name}: {len(passed):,} of {len(seeds):,} seeds hold")
        for key in dict.fromkeys(key for each in passed for key in each):
            values = [each[key] for each in passed if key in each]
            spread = f"{min(values):,} to {max(values):,}, median {median(values):,g}"
            print(f"  {key}: {spread}, sum {sum(values):,}", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
