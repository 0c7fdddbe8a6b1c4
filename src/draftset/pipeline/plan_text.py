"""A plan in words: what is reused and generated, at what cost, and which setting is the cause."""

import math
from typing import Any

from pydantic import BaseModel

from draftset.commands import Commands
from draftset.ledger.ledger import Ledger
from draftset.model import Model
from draftset.pipeline.mix import foresee_mix
from draftset.pipeline.plan import Plan
from draftset.pipeline.speed import measure_speed
from draftset.recipe.recipe import Recipe
from draftset.recipe.sampling import has_penalty
from draftset.store.store import Store
from draftset.wording import counted

# The filters may name customers.
_NOT_COMPARED = {"variants", "sampling", "gates", "license", "replies", "keep_rotated"}
_NOT_COMPARED |= {"skip_credentials", "keep_where", "leave_where"}
_NOT_COMPARED |= {"share"}  # it shows as a `token_budget`


class LastSettings(BaseModel):
    """What each dataset was last generated with."""

    template_digest: str = ""
    datasets: dict[str, dict[str, Any]] = {}


def describe(plans: dict[str, Plan], recipe: Recipe, model: Model, commands: Commands) -> list[str]:
    if not plans:
        return []
    store = next(iter(plans.values())).ledger.store
    last = last_settings(store)
    has_work = any(plan.to_generate for plan in plans.values())
    speed = measure_speed(store, recipe.server.concurrency) if has_work else None
    tokens = {n: plan.tokens(speed.typical_reply if speed else None) for n, plan in plans.items()}
    lines = []
    for name, plan in plans.items():
        lines += [_counts(plan, tokens[name]), *describe_skips(plan.ledger)]
        lines += [f"  {note}" for note in plan.ledger.selection.notes]
        lines += _about_begun(plan, recipe, model, commands) + _warnings(plan, model, commands)
        if plan.to_generate and (before := last.datasets.get(name)):
            now = _settings(plan.ledger, recipe)
            lines += [
                f"  {key} changed from {before.get(key, 'unset')!r} to {now.get(key, 'unset')!r}."
                for key in sorted(before | now)
                if before.get(key) != now.get(key)
            ]
    if last.template_digest not in ("", model.tokenizer.template_digest):
        lines.append(
            "The chat template has changed since the last replies were made. They are still "
            "reused: change `model.version` to generate them again."
        )
    if speed:
        lines += speed.describe(sum(filter(None, tokens.values())))
    return lines


def describe_budgets(plans: dict[str, Plan], ledgers: dict[str, Ledger]) -> list[str]:
    if any(each.pilot for each in ledgers.values()):  # its plans end early, and its summary tells
        return []
    tokens = {name: plan.likely_supervised for name, plan in plans.items() if plan.is_foreseeable}
    lines = foresee_mix(tokens, ledgers)
    for name, plan in plans.items():
        longest = max(each.sampling.max_tokens for each in plan.ledger.variants)
        most = plan.stored_tokens + plan.most_calls * longest
        if name not in tokens and most < plan.ledger.budget < math.inf:
            lines.append(
                f"Warning: {name} will run out before its {plan.ledger.budget:,} supervised "
                f"tokens: even at `max_tokens`, its replies would hold only {most:,}. "
                "A pilot tells how many prompts it needs."
            )
    return lines


def describe_skips(ledger: Ledger) -> list[str]:
    selection, store = ledger.selection, ledger.store
    if not selection.skipped:
        return []
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in selection.skipped.items())
    lines = [f"  Of {counted(selection.read, 'row')} read, skipped: {reasons}."]
    lines += [f"    {example}" for example in selection.skip_examples]
    if selection.skip_file and store.exists():
        lines.append(f"    They are listed in {store.output.path(selection.skip_file)}")
    return lines


def why_replies_start_again(ledger: Ledger, recipe: Recipe, model: Model) -> str:
    """As far as is known before the probes. Empty if they go on from their last token."""
    if all(has_penalty(each.sampling.values) for each in ledger.variants):
        return "a presence or repetition penalty would forget the earlier part"
    if model.family.chat_only:
        return f"only a server can parse the {model.family.name} family"
    is_served = recipe.server.attaches or recipe.server.launches
    return "`server.engine` is chat" if is_served and recipe.server.engine == "chat" else ""


def describe_over_limit(plan: Plan) -> str:
    limits = sorted({each.sampling.max_tokens for each in plan.ledger.variants})
    return (
        f"Kept although longer than `max_tokens` ({' or '.join(f'{n:,}' for n in limits)}): "
        f"{counted(plan.over_limit, unit_of(plan))} of {plan.ledger.name}. A lower limit holds "
        "only for new replies; an export's `max_length` cuts or drops long rows."
    )


def unit_of(plan: Plan) -> str:
    return "conversation" if plan.ledger.settings.samples == 1 else "sample"


def remember_settings(store: Store, ledgers: list[Ledger], recipe: Recipe, model: Model) -> None:
    datasets = last_settings(store).datasets | {e.name: _settings(e, recipe) for e in ledgers}
    now = LastSettings(template_digest=model.tokenizer.template_digest, datasets=datasets)
    store.write_note("settings", now)


def last_settings(store: Store) -> LastSettings:
    return store.read_note("settings", LastSettings) or LastSettings()


def _settings(ledger: Ledger, recipe: Recipe) -> dict[str, Any]:
    sampling = ledger.sampling
    shape = ledger.settings.model_dump(exclude=_NOT_COMPARED)
    shape = {key: value for key, value in shape.items() if value != []}  # as if unset
    shape |= recipe.model_dump(include={"seed", "use_imported"})
    if variants := [f"{e.share * 100:g}% {e.description}" for e in ledger.settings.variants]:
        shape["variants"] = ", ".join(sorted(variants))
    return ledger.keys.settings | sampling.values | {"max_tokens": sampling.max_tokens} | shape


def _counts(plan: Plan, tokens: float | None) -> str:
    is_open = plan.to_generate and plan.ledger.settings.token_budget
    parts = [f"reuse {plan.reused:,}", f"generate {'up to ' * bool(is_open)}{plan.to_generate:,}"]
    if plan.to_refresh:
        parts[-1] += f" ({plan.to_refresh:,} to refresh)"
    if plan.rejected:
        parts.append(f"leave {plan.rejected:,} rejected")
    if plan.unfit:
        parts.append(f"skip {plan.unfit:,} that the context or the template refused")
    cost = f" That is about {tokens:,.0f} new tokens." if tokens else ""
    whole = counted(plan.conversations, unit_of(plan))
    return f"{plan.ledger.name}: of {whole}, {', '.join(parts)}.{cost}"


def _about_begun(plan: Plan, recipe: Recipe, model: Model, commands: Commands) -> list[str]:
    lines, why = [], why_replies_start_again(plan.ledger, recipe, model)
    begun = f"{counted(plan.begun, 'reply')} with {counted(plan.begun_tokens, 'stored token')}"
    if plan.begun and why:
        lines.append(f"  Started again, because {why}: {begun}. That favours short replies.")
    elif plan.begun:
        lines.append(f"  Going on from the last token: {begun}.")
    if plan.cut_by_servers and not why:
        lines.append(
            f"  Cut by the server's context: {counted(plan.cut_by_servers, 'reply')}. To finish "
            f"them on a server with a larger one:  {commands.rerun(plan.ledger.name)}"
        )
    return lines


def _warnings(plan: Plan, model: Model, commands: Commands) -> list[str]:
    lines = []
    if gates := plan.doomed_gates:
        lines.append(
            f"  Its stored rejects will fail the {' and the '.join(gates)} gate, whatever this "
            f"run adds. To sample them again:  {commands.rerun(plan.ledger.name)}"
        )
    if plan.over_limit:
        lines.append(f"  {describe_over_limit(plan)}")
    if plan.ledger.selection.has_tools and not model.family.tool_markers:
        lines.append(
            f"  It declares tools, and the {model.family.name} family knows no tool calls: "
            "a call that the server does not parse counts as an answer."
        )
    return lines
