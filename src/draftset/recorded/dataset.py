"""A recorded dataset of a recipe, and what decides how its source is read."""

from functools import cached_property
from importlib.metadata import version
from pathlib import PurePath

from draftset.digest import digest
from draftset.model import Model
from draftset.prompts.contamination import EvaluationPrompts
from draftset.prompts.criteria import Criteria
from draftset.prompts.prepare import RULES_VERSION as READING_VERSION
from draftset.prompts.sources import NothingThere, Source, locate
from draftset.recipe.dataset import SCREENING_KEYS, SourceSettings
from draftset.recipe.recipe import Recipe
from draftset.recorded.catalog import Catalog, Catalogs
from draftset.recorded.text_rows import TextRow
from draftset.storage import Folder

# Raise it when a row would get another entry: the files that are still there are then read again.
_RULES_VERSION = 3


class RecordedDataset:
    def __init__(self, name: str, recipe: Recipe, model: Model, output: Folder) -> None:
        self.name = name
        self.settings = recipe.datasets[name]
        self.decontaminate = recipe.decontaminate
        self.criteria = Criteria(self.settings, recipe.model)
        self.seed = recipe.seed
        self.tokenizer = model.tokenizer
        self.sampling = model.samplings[name]
        self.output = output
        self._names = list(recipe.datasets)

    def catalog(self) -> Catalog:
        """With other screening it is another, since a file that is gone cannot be screened anew."""
        evaluations = [(PurePath(e.source).name, e.config, e.split) for e in self.decontaminate]
        screening = self.settings.model_dump(include=SCREENING_KEYS) | self.criteria.keys
        screen = digest(screening, ascii(evaluations))
        return Catalogs(self.output).open(self.name, self.settings.source, screen, self._names)

    def source(self, catalog: Catalog) -> Source | None:
        """None if all its files have been rotated away."""
        try:
            return locate(self.settings, self.output.options)
        except NothingThere:
            if self.settings.keep_rotated and catalog.files:
                return None
            raise

    def evaluations(self) -> EvaluationPrompts:
        return EvaluationPrompts(self.decontaminate, self.output.options)

    @cached_property
    def rules(self) -> str:
        tokenizer, options = self.tokenizer, self.output.options
        reading = set(SourceSettings.model_fields) - {"source", "license", "revision"}
        return digest(
            [
                _RULES_VERSION,
                READING_VERSION,
                version("kingfisher-secret-scanner"),
                self._rendering,
            ],
            [tokenizer.size, tokenizer.control_tokens, tokenizer.family.model_dump()],
            ascii(self.settings.model_dump(include=reading)),
            [[ascii(e.model_dump()), locate(e, options).stamp()] for e in self.decontaminate],
            *self.criteria.stamp(),
        )

    def name_of(self, row: TextRow) -> str:
        """Its ids follow from its text, and from how that is rendered."""
        conversation = row.conversation
        said = [(end, *each[:4]) for end, each in row.replies]
        return digest(self._rendering, conversation.messages, conversation.tools, said)

    @cached_property
    def _rendering(self) -> str:
        sampling = self.sampling
        return digest(self.tokenizer.template_digest, sampling.thinking, sampling.template_options)


def tidy_catalogs(recipe: Recipe, model: Model, output: Folder, *, drops_unused: bool) -> None:
    """Only now are files that are gone forgotten, so that a trial run cannot lose kept rows."""
    catalogs, ours = Catalogs(output), []
    for name in recipe.recorded:
        dataset = RecordedDataset(name, recipe, model, output)
        ours.append(catalog := dataset.catalog())
        if not dataset.settings.keep_rotated:
            catalog.files = {n: each for n, each in catalog.files.items() if not each.is_gone}
        catalogs.save(catalog)
    catalogs.prune(ours, keeps_others=not drops_unused)
