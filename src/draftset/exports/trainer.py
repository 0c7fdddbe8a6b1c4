"""What draftset knows of a trainer: how it reads rows, and how it is started."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from draftset.exports.destination import Staging
from draftset.exports.rows import Rows, Tally
from draftset.exports.vocabulary import Vocabulary
from draftset.recipe.export import ExportSettings
from draftset.release.manifest import ModelFacts


@dataclass(frozen=True)
class Training:
    """The training that an export is for, once its rows are written."""

    model: ModelFacts
    settings: ExportSettings
    folder: str  # where the trainer will find the export
    tally: Tally
    vocabulary: Vocabulary | None


@dataclass(frozen=True)
class Start:
    command: Sequence[Sequence[str]]  # words, in the lines that they are printed on
    notes: list[str]
    first: str  # where the model's hidden states come from, and what to do for that

    @property
    def shell(self) -> str:
        return " \\\n  ".join(shlex.join(words) for words in self.command)


@dataclass(frozen=True)
class Trainer:
    write_rows: Callable[[Rows, Staging], None]
    finish: Callable[[Training, Staging], Start]  # writes what depends on all the rows
    default_vocab: int | None = None  # for a trainer that cannot start without a vocabulary
