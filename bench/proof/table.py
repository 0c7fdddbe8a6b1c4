"""The results as Markdown. Every figure is `draftset evaluate`'s own."""

import json

from bench.proof.experiment import Experiment
from bench.proof.settings import WORKLOADS


def table(experiment: Experiment, seeds: int) -> str:
    baseline = experiment.settings.arms[0]
    lines = [
        f"| Draft | Seed | Workload | Less {baseline} | Second workload | Less {baseline} |",
        "|---|--:|---|---|---|---|",
    ]
    results = [json.loads(experiment.result_file(seed).read_text()) for seed in range(seeds)]
    for place, arm in enumerate(experiment.drafts(0)):
        for seed, result in enumerate(results):
            if arm in experiment.drafts(seed):
                cells = [cell for name in WORKLOADS for cell in _cells(result, place, name)]
                lines.append(f"| {arm} | {seed} | {' | '.join(cells)} |")
    notes = [_what_was_measured(seed, result) for seed, result in enumerate(results)]
    return "\n".join([*lines, "", "* `draftset evaluate` calls this difference real.", *notes])


def _cells(result: dict, place: int, workload: str) -> tuple[str, str]:
    own = result["servers"][place]["datasets"][workload]
    length = _figure(own["acceptance_length"], own["interval"], ".2f")
    if not place:
        return length, ""
    gain = result["comparisons"][place - 1]["datasets"][workload]
    mark = "" if gain["verdict"] == "unclear" else " *"
    return length, _figure(gain["difference"], gain["interval"], "+.2f") + mark


def _figure(value: float, interval: list[float] | None, form: str) -> str:
    return f"{value:{form}}" + (
        f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else ""
    )


def _what_was_measured(seed: int, result: dict) -> str:
    counted = result["servers"][0]["datasets"]
    parts = (
        f"{counted[name]['requests']} of {result['sources'][name]['conversations']} prompts "
        f"({counted[name]['tokens']:,} tokens) of `{name}`"
        for name in WORKLOADS
    )
    return f"Seed {seed} was measured on {' and '.join(parts)}."
