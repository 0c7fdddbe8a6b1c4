"""A recipe made ready to run: its tokenizer loaded, its family known, its secrets at hand."""

import copy
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from draftset.errors import InputError
from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.gates.verdict import Rules
from draftset.ledger.ledger import Ledger
from draftset.ledger.walk import Lookup
from draftset.prompts.selection import Selection
from draftset.recipe.model import ModelSettings, SamplingSettings
from draftset.recipe.recipe import Recipe
from draftset.recipe.sampling import Sampling
from draftset.storage import Folder
from draftset.store.keys import Keys
from draftset.store.store import Store


@dataclass(frozen=True, repr=False)
class Secrets:
    """From blocks. Without them, the environment has the keys."""

    api_key: str = ""
    storage_options: Mapping[str, Any] = field(default_factory=dict)


class Job:
    """A plain class, because Prefect would walk through a dataclass on every task call."""

    def __init__(
        self,
        recipe: Recipe,
        secrets: Secrets | None = None,
        *,
        command: str = "draftset run RECIPE",
        recipe_file: str = "",
        rerun_form: str = "",
        pilot: int = 0,
        imported: bool = False,
    ) -> None:
        """`command` runs this job again, for messages. `imported` sees only imported replies."""
        self.recipe = recipe
        self.command = command
        self._recipe_file, self._rerun_form = recipe_file, rerun_form
        self.pilot = pilot
        self.imported = imported
        self.output = output_of(recipe, secrets or Secrets())
        self._api_key = secrets.api_key if secrets else ""
        self._snapshot: dict[str, int] | None = None
        self.family = self.tokenizer.family
        self.control_tokens = self.tokenizer.control_tokens
        self.rules = Rules.of(self.tokenizer)
        self.samplings = {name: self.sampling(recipe.sampling_of(name)) for name in recipe.datasets}

    def __getstate__(self) -> dict[str, Any]:
        """What travels to a Dask worker."""
        stays = {"tokenizer", "store", "_api_key"}
        return {name: value for name, value in vars(self).items() if name not in stays}

    @cached_property
    def tokenizer(self) -> ChatTokenizer:
        return tokenizer_of(self.recipe.model)

    @cached_property
    def store(self) -> Store:
        return Store(self.output, self._snapshot)

    @property
    def api_key(self) -> str:
        return self._api_key or api_key_in(self.recipe.server.api_key_env)

    @property
    def output_argument(self) -> str:
        """For commands in messages. An S3 URL alone would lack the recipe's endpoint and keys."""
        return shlex.quote((self.output.options and self._recipe_file) or self.output.url)

    def way_to_rerun(self, dataset: str) -> str:
        command = f"{self.command} --only {shlex.quote(dataset)}"
        if not self._rerun_form:
            return command
        return f"{command}\n  Or in the Prefect UI, run {self._rerun_form} and choose {dataset}."

    def at(self, output: Folder) -> "Job":
        """The same job on another output."""
        return self._with(output=output)

    def frozen(self) -> "Job":
        """The same job on the store as it is now, so that what is gated is what is published."""
        return self._with(_snapshot=self.store.snapshot())

    def _with(self, **changes: Any) -> "Job":
        changed = copy.copy(self)
        vars(changed).update(changes, _api_key=self._api_key, tokenizer=self.tokenizer)
        return changed

    def ledger(self, selection: Selection) -> Ledger:
        name, model = selection.dataset, self.recipe.model
        sampling, gates = self.samplings[name], self.recipe.gates_of(name)
        imported = Keys.imported(model, sampling)
        lookup = Lookup(
            index=self.store.index(self.rules),
            keys=imported if self.imported else Keys.generated(model, sampling),
            stand_ins=imported if self.recipe.use_imported and not self.imported else None,
            keeps_cut=gates.truncated is None,
        )
        settings = self.recipe.datasets[name]
        return Ledger(selection, settings, sampling, gates, lookup, self.output, self.pilot)

    def sampling(self, settings: SamplingSettings) -> Sampling:
        sampling = Sampling.resolve(settings, self.family)
        question = [{"role": "user", "content": "Hello"}]
        try:
            prompt = self.tokenizer.render(sampling.call(question, []))
            if self.family.thinking_switch and not sampling.thinking:
                thinking = Sampling.resolve(
                    settings.model_copy(update={"thinking": True}), self.family
                )
                if prompt == self.tokenizer.render(thinking.call(question, [])):
                    raise InputError(
                        f"`thinking: false` would do nothing: the chat template of "
                        f"{self.tokenizer.source} ignores its family's switch. Remove it."
                    )
        except TemplateError as error:
            raise InputError(
                f"The chat template of {self.tokenizer.source} fails on a plain question: {error}\n"
                "  Check `sampling.template_options`."
            ) from error
        return sampling


def tokenizer_of(model: ModelSettings) -> ChatTokenizer:
    return ChatTokenizer(model.tokenizer or model.id, model.family, model.trust_remote_code)


def output_of(recipe: Recipe, secrets: Secrets) -> Folder:
    endpoint = {"endpoint_url": recipe.output.endpoint_url} if recipe.output.endpoint_url else {}
    return Folder(recipe.output.path, {**secrets.storage_options, **endpoint})


def api_key_in(variable: str) -> str:
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not key:
        # Not quoted unless it looks like a name: people paste the key itself here.
        shown = variable if variable.isupper() and variable.isidentifier() else "that is named"
        raise InputError(f"The environment variable {shown} for the server's API key is not set.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The API key in {variable} holds characters that HTTP cannot carry.")
    return key
