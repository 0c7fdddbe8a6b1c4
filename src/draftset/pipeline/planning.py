"""Saying what a run will reuse, generate and launch, and which setting is the cause."""

from typing import Any

from pydantic import BaseModel

from draftset.errors import DraftsetError
from draftset.job import Job
from draftset.launch.launcher import launcher_for
from draftset.ledger.plan import Plan, plan
from draftset.prompts.selection import Selection
from draftset.store.keys import Keys


class LastSettings(BaseModel):
    """What each dataset was last generated with."""

    template_digest: str = ""
    datasets: dict[str, dict[str, Any]] = {}


def plan_dataset(job: Job, selection: Selection, *, refresh: float, is_rerun: bool) -> Plan:
    if selection.has_tools:
        name = selection.dataset
        job.tokenizer.require_tools(name, job.samplings[name].template_options)
    if not selection.selected and job.recipe.on_fail == "publish_nothing":
        # It would fail its gate anyway, after the other datasets were paid for.
        raise DraftsetError(
            f"{selection.dataset} has no conversations left.\n{describe_skips(job, selection)[0]}\n"
            "  Remove it. Of duplicates, the earlier dataset keeps its copy."
        )
    return plan(job.ledger(selection), refresh=refresh, retry_rejects=is_rerun)


def describe(job: Job, selections: dict[str, Selection], plans: dict[str, Plan]) -> list[str]:
    last = job.store.read_note("settings", LastSettings) or LastSettings()
    lines = []
    for name, each in plans.items():
        lines.append(_describe_plan(each))
        lines += describe_skips(job, selections[name])
        if selections[name].has_tools and not job.family.tool_markers:
            lines.append(
                f"  It declares tools, and the {job.family.name} family knows no tool calls: "
                "a call that the server does not parse counts as an answer."
            )
        before, now = last.datasets.get(name), _settings(job, name)
        lines += [
            f"  {key} changed from {before.get(key, 'unset')!r} to {now.get(key, 'unset')!r}."
            for key in sorted(before | now if before and each.to_generate else ())
            if before and before.get(key) != now.get(key)
        ]
    if last.template_digest not in ("", job.tokenizer.template_digest):
        lines.append(
            "The chat template has changed since the last replies were made. They are still "
            "reused: change `model.version` to generate them again."
        )
    has_work = any(each.to_generate for each in plans.values())
    return [*lines, *(_describe_servers(job) if has_work else ["No server is needed."])]


def remember_settings(job: Job, names: list[str]) -> None:
    last = job.store.read_note("settings", LastSettings) or LastSettings()
    datasets = last.datasets | {name: _settings(job, name) for name in names}
    now = LastSettings(template_digest=job.tokenizer.template_digest, datasets=datasets)
    job.store.write_note("settings", now)


def _settings(job: Job, name: str) -> dict[str, Any]:
    sampling, dataset = job.samplings[name], job.recipe.datasets[name]
    shape = dataset.model_dump(exclude={"sampling", "gates", "license"})
    shape |= job.recipe.model_dump(include={"seed", "use_imported"})
    keyed = Keys.generated(job.recipe.model, sampling).settings
    return keyed | sampling.values | {"max_tokens": sampling.max_tokens} | shape


def _describe_plan(each: Plan) -> str:
    about = "up to " if each.is_estimate else ""
    refreshed = f" ({each.refreshed:,} to refresh)" if each.refreshed else ""
    return (
        f"{each.dataset}: reuse {each.reused_replies:,} stored replies; generate for "
        f"{about}{each.to_generate:,} of {each.conversations:,} conversations{refreshed}."
    )


def describe_skips(job: Job, selection: Selection) -> list[str]:
    if not selection.skipped:
        return []
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in selection.skipped.items())
    lines = [f"  Of {selection.read:,} rows read, skipped: {reasons}."]
    lines += [f"    {example}" for example in selection.skip_examples]
    if selection.skip_file and job.store.exists():
        lines.append(f"    They are listed in {job.output.path(selection.skip_file)}")
    return lines


def _describe_servers(job: Job) -> list[str]:
    lines = [f"Attach to {url}" for url in job.recipe.server.urls]
    if launcher := launcher_for(job.recipe, job.family, job.api_key):
        lines.append(launcher.describe())
    return lines or [f"Run {job.recipe.model.id} on the embedded engine."]
