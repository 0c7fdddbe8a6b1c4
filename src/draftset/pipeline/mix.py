"""The mix that the budgets ask for, beside the one that there is or will be."""

import math
from collections.abc import Collection, Mapping

from draftset.ledger.ledger import Ledger
from draftset.recorded.taking import likely_tokens
from draftset.release.manifest import Part
from draftset.wording import counted, in_short

_NOTICEABLE = 0.01  # between a wanted share and the actual one
_MOST_SAMPLES = 16  # that are worth advising: more would be the same few prompts over and over


def mix_of(
    budgets: Mapping[str, int], tokens: Mapping[str, int], exhausted: Collection[str]
) -> dict[str, Part]:
    """`exhausted` are the datasets that have nothing more to generate."""
    held = {name: tokens.get(name, 0) for name in budgets}
    return {
        name: Part(
            token_budget=budget,
            supervised_tokens=held[name],
            wanted_share=budget / sum(budgets.values()),
            actual_share=held[name] / (sum(held.values()) or 1),
            ran_out=name in exhausted and held[name] < budget,
        )
        for name, budget in budgets.items()
    }


def describe_mix(mix: Mapping[str, Part], ledgers: Mapping[str, Ledger]) -> list[str]:
    """Of a release."""
    lines = _shares("The mix", mix, ledgers) + _shortfalls(mix, ledgers, "ran out at ")
    off = max((abs(e.actual_share - e.wanted_share) for e in mix.values()), default=0)
    short = {name: each for name, each in mix.items() if each.supervised_tokens < each.token_budget}
    if unfilled := [
        f"{name} has {each.supervised_tokens:,} of {each.token_budget:,}"
        for name, each in short.items()
        if not each.ran_out
    ]:
        lines.append(f"Budgets that are not filled yet: {', '.join(unfilled)}.")
    if off > _NOTICEABLE and not short:
        lines.append(
            f"The mix is off by {off * 100:.1f} points, because conversations are taken whole. "
            "A larger budget holds it more closely."
        )
    return lines


def foresee_mix(tokens: Mapping[str, float], ledgers: Mapping[str, Ledger]) -> list[str]:
    """`tokens` are those that each source can give. One that is not named fills its budget, unless
    its recorded replies show otherwise."""
    budgets = {n: budget for n, e in ledgers.items() if (budget := e.settings.token_budget)}
    recorded = {n: likely_tokens(ledgers[n]) for n in budgets if ledgers[n].settings.is_recorded}
    tokens = {**tokens, **recorded}
    likely = {name: round(min(most, tokens.get(name, most))) for name, most in budgets.items()}
    mix = mix_of(budgets, likely, budgets)
    if shortfalls := _shortfalls(mix, ledgers, "will run out at about "):
        return _shares("The likely mix", mix, ledgers) + shortfalls
    parts = ", ".join(f"{n} {e.token_budget:,} ({e.wanted_share:.1%})" for n, e in mix.items())
    return [f"Supervised tokens to fill: {parts}."] if len(mix) > 1 else []


def _shares(title: str, mix: Mapping[str, Part], ledgers: Mapping[str, Ledger]) -> list[str]:
    if len(mix) < 2:
        return []
    whose = "" if mix.keys() == ledgers.keys() else " of the datasets with a budget"
    return [f"{title}{whose}:"] + [
        f"  {name}: {each.actual_share:.1%} (wanted {each.wanted_share:.1%}), "
        f"{counted(each.supervised_tokens, 'supervised token')}"
        for name, each in mix.items()
    ]


def _shortfalls(mix: Mapping[str, Part], ledgers: Mapping[str, Ledger], verb: str) -> list[str]:
    short = {name: each for name, each in mix.items() if each.ran_out}
    lines = [
        f"Warning: {name} {verb}{each.supervised_tokens:,} of its {each.token_budget:,} supervised "
        f"tokens. {_how_to_fill(each, ledgers[name])}"
        for name, each in short.items()
    ]
    filled = min((each.supervised_tokens / each.token_budget for each in short.values()), default=0)
    if filled and len(mix) > 1:
        if all(ledgers[name].settings.share for name in mix):
            total = filled * sum(each.token_budget for each in mix.values())
            lines.append(f"The wanted mix would hold with `token_budget: {in_short(total)}`.")
        else:
            parts = ", ".join(f"{n} {in_short(filled * e.token_budget)}" for n, e in mix.items())
            lines.append(f"The wanted mix would hold with these budgets: {parts}.")
    return lines


def _how_to_fill(part: Part, ledger: Ledger) -> str:
    settings, selection = ledger.settings, ledger.selection
    if not part.supervised_tokens:
        return "None of its conversations has a reply that is kept."
    times = part.token_budget / part.supervised_tokens
    needed = math.ceil(selection.selected * times)
    beyond_limit = selection.skipped.get("over_limit", 0)
    if selection.selected + beyond_limit >= needed:
        return f"To fill it, remove its `limit`, or raise it to about {needed:,}."
    kind = "more recorded conversation" if settings.is_recorded else "more prompt"
    ways = f"add about {counted(needed - selection.selected - beyond_limit, kind)}"
    if beyond_limit:
        ways = f"remove its `limit` and {ways}"
    samples = math.ceil(settings.samples * times)
    # At temperature 0, a second sample would be a copy of the first.
    is_greedy = any(each.sampling.values.get("temperature") == 0 for each in ledger.variants)
    if not settings.is_recorded and not is_greedy:
        ways += f", or set `samples: {samples}`" * (samples <= _MOST_SAMPLES)
    return f"To fill it, {ways}."
