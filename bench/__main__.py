"""Measure draftset against its speed and memory targets. docs/performance.md has the method."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import tests.conftest  # noqa: F401  (turns telemetry off, and keeps runs out of the user's home)
from bench import fleet, nights, size, traffic, trials, waiting
from tests.rig.scripted.settings import DIALECTS


def prepare(bench):
    """Preparing 88,000 and 880,000 prompts."""
    sizes = (str(bench.scaled(prompts)) for prompts in (88_000, 880_000))
    subprocess.run([sys.executable, Path(__file__).with_name("prepare.py"), *sizes], check=True)
    return []


TRIALS = {
    trial.__name__.replace("_", "-"): trial
    for trial in (
        trials.one_server,
        trials.two_servers,
        trials.cpu,
        trials.outage,
        trials.kills,
        trials.tokens,
        trials.no_reasoning,
        waiting.start_up,
        waiting.pilot,
        fleet.fleet,
        size.long_replies,
        size.many_replies,
        nights.nights,
        traffic.traffic,
        prepare,
    )
}


def parse():
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("trials", nargs="*", help=f"by default all: {', '.join(TRIALS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the work")
    parser.add_argument("--dialect", choices=DIALECTS, default="vllm", help="of draftset's server")
    parser.add_argument("--alone", action="store_true", help="leave speculators out")
    options = parser.parse_args()
    if unknown := set(options.trials) - set(TRIALS):
        parser.error(f"no such trial: {', '.join(unknown)}. There are {', '.join(TRIALS)}.")
    return options


def main():
    options, missed = parse(), 0
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in options.trials or TRIALS:
        print(f"\n{name} (load {os.getloadavg()[0]:.1f}): {TRIALS[name].__doc__}", flush=True)
        with TemporaryDirectory(prefix="draftset-bench-") as scratch:
            bench = trials.Bench(Path(scratch), options.scale, options.dialect, not options.alone)
            for what, figure, target, is_met in TRIALS[name](bench):
                verdict = target and f"{'met' if is_met else 'MISSED'}: {target}"
                print(f"  {what:40}{figure:30}{verdict}".rstrip(), flush=True)
                missed += not is_met
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
