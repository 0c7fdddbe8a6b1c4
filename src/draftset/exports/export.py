"""A release in the form that a trainer or a person reads."""

import shlex
from collections import Counter
from textwrap import indent
from typing import NamedTuple

import draftset
from draftset.digest import digest
from draftset.errors import InputError
from draftset.exports import specforge, speculators, summary, torchspec, transcripts
from draftset.exports.card import CARD, card
from draftset.exports.checkpoint import read_vocabulary
from draftset.exports.destination import Staging, already_exported, staging
from draftset.exports.exported import Exported
from draftset.exports.rows import Rows, Tally
from draftset.exports.trainer import Training
from draftset.exports.vocabulary import TokenCounts, Vocabulary
from draftset.recipe.export import ExportSettings
from draftset.release.manifest import Manifest
from draftset.release.reader import Release
from draftset.storage import Folder

TRAINERS = {
    "speculators": speculators.TRAINER,
    "specforge": specforge.TRAINER,
    "torchspec": torchspec.TRAINER,
}
TRANSCRIPTS = {"messages": transcripts.write_messages, "raw": transcripts.write_raw}


class _Written(NamedTuple):
    rows: Counter[str]  # by dataset
    lines: list[str]
    command: str = ""
    first: str = ""


def export(release: Release, settings: ExportSettings, to: Folder) -> Exported:
    """Replace any export in `to`. On a failure the older one stays as it was."""
    manifest = release.manifest
    datasets = _chosen(manifest, settings.exclude)
    kept = None
    if settings.vocab_from:
        kept = read_vocabulary(settings.vocab_from, manifest.provenance.model.vocab_size)
    key = _key(manifest, settings, kept, to)
    if found := already_exported(to, key):
        text = f"Nothing has changed, so nothing was written.\n{found.summary}"
        return found.model_copy(update={"unchanged": True, "summary": text})

    with staging(to) as files:
        card_file = files.file(CARD)
        if settings.format in TRANSCRIPTS:
            lines = TRANSCRIPTS[settings.format](release, datasets, files)
            written = _Written(lines, ["Lines by dataset:", *summary.by_dataset(lines, ",")])
        else:
            written = _write_for_trainer(release, datasets, settings, kept, files, to)
        card_file.write_text(card(manifest, settings, written.rows), encoding="utf-8")
        exported = _outcome(manifest, settings, to, written)
        files.commit(key, exported)
    return exported


def _write_for_trainer(
    release: Release,
    datasets: list[str],
    settings: ExportSettings,
    kept: Vocabulary | None,
    files: Staging,
    to: Folder,
) -> _Written:
    trainer, model = TRAINERS[settings.format], release.manifest.provenance.model
    model_size = kept.model_size if kept else model.vocab_size
    size = len(kept) if kept else _draft_size(settings, trainer.default_vocab, model_size)
    counts = None
    if size and model_size:
        counts = TokenCounts(release.token_counts(), datasets, model_size)

    rows = Rows(release, datasets, settings, counts)
    trainer.write_rows(rows, files)
    _require_training_rows(rows.tally, settings)

    vocabulary = kept or (counts.commonest(size) if counts and size else None)
    # No trainer reads from S3, so there the command begins with a download.
    folder = to.url if to.is_local else f"{release.manifest.release}-{settings.format}"
    download = "" if to.is_local else shlex.join(["aws", "s3", "sync", to.url, folder]) + "\n"
    training = Training(model, settings, folder, rows.tally, vocabulary)
    start = trainer.finish(training, files)
    lines = summary.describe(training, counts) + start.notes
    if (to / "hidden_states").names():
        lines.append("hidden_states/ was made for earlier rows, which go by number. Remove it.")
    return _Written(rows.tally.rows_by_dataset, lines, download + start.shell, start.first)


def _chosen(manifest: Manifest, exclude: list[str]) -> list[str]:
    names = ", ".join(manifest.datasets)
    for name in exclude:
        if name not in manifest.datasets and name not in manifest.left_out:
            raise InputError(f"Cannot leave out {name!r}: this release's datasets are {names}.")
    chosen = [name for name in manifest.datasets if name not in exclude]
    if not chosen:
        raise InputError(f"Nothing is left to export. Keep at least one of {names}.")
    return chosen


def _draft_size(
    settings: ExportSettings, default: int | None, model_size: int | None
) -> int | None:
    if settings.draft_vocab is None:
        return min(default, model_size) if default and model_size else None
    if model_size is None:
        raise InputError(
            "Cannot size a draft vocabulary: the model's config.json could not be read when this "
            "release was made.\n  Keep the vocabulary of an existing draft, or export without one."
        )
    if settings.draft_vocab > model_size:
        raise InputError(
            f"A draft vocabulary of {settings.draft_vocab:,} is larger than the model's own. "
            f"Ask for {model_size:,} or fewer."
        )
    return settings.draft_vocab


def _require_training_rows(tally: Tally, settings: ExportSettings) -> None:
    if tally.rows["train"]:
        return
    if tally.dropped:
        raise InputError(
            f"No training row is left at {settings.max_length:,} tokens. Raise the maximum length."
        )
    raise InputError(
        "There is no training row to export: every row is in the validation split.\n"
        "  Add prompts, or lower `output.validation` in the recipe."
    )


def _key(manifest: Manifest, settings: ExportSettings, kept: Vocabulary | None, to: Folder) -> str:
    """Everything that the files and the summary depend on."""
    asked = settings.model_dump(exclude={"to"})
    tokens = kept.ids.tolist() if kept else None
    return digest(draftset.__version__, manifest.model_dump_json(), asked, tokens, to.url)


def _outcome(
    manifest: Manifest, settings: ExportSettings, to: Folder, written: _Written
) -> Exported:
    lines = list(written.lines)
    if settings.exclude:
        lines.append(f"Left out: {', '.join(settings.exclude)}.")
    if manifest.partial:
        lines.append("The release is partial: its run ended before every prompt had a reply.")
    text = f"Release {manifest.release} is exported as {settings.format} to {to}\n"
    text += indent("\n".join(lines), "  ")
    if written.command:
        text += f"\n\n{written.first}\n\nTrain with:\n\n{written.command}"
    return Exported(to=to.url, rows=written.rows.total(), summary=text, command=written.command)
