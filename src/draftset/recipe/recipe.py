"""The whole recipe."""

from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from draftset.recipe.dataset import DatasetSettings, SourceSettings
from draftset.recipe.gates import GateSettings
from draftset.recipe.model import ModelSettings, SamplingSettings
from draftset.recipe.output import OutputSettings
from draftset.recipe.schedule import ScheduleSettings
from draftset.recipe.server import ServerSettings
from draftset.recipe.shares import budgets_of
from draftset.settings import Settings, Share, Tokens, as_list

S = TypeVar("S", bound=Settings)


def _printable(name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > 200:
        raise ValueError("a dataset's name is one line of 1 to 200 printable characters")
    return name


class RecipeServer(ServerSettings):
    """Servers to attach to, one to launch, or both. With neither, the embedded engine runs."""

    block: str = ""
    """A server block that gives these settings and the API key. Keys written here win over it."""


class Recipe(Settings):
    """Everything about a run."""

    model: ModelSettings
    """The model whose replies become the training data."""
    server: RecipeServer = RecipeServer()
    """Where the model runs."""
    sampling: SamplingSettings = SamplingSettings()
    """How replies are sampled."""
    token_budget: Tokens | None = None
    """The supervised tokens of the whole release, such as `400M`. Each dataset fills its `share`
    of them, and those without one get equal parts of the rest."""
    datasets: dict[Annotated[str, AfterValidator(_printable)], DatasetSettings] = {}
    """The prompts, by a name of your choice. Of duplicates, the earlier dataset keeps its copy."""
    seed: int = 0
    """Fixes which conversations a `limit` or a `token_budget` takes."""
    decontaminate: Annotated[
        list[SourceSettings],
        BeforeValidator(as_list, json_schema_input_type=str | list[SourceSettings]),
    ] = []
    """Evaluation sets, as sources. Conversations that nearly copy one of their prompts are
    skipped."""
    gates: GateSettings = GateSettings()
    """How many bad replies fail a dataset."""
    on_fail: Literal["publish_nothing", "publish_rest"] = "publish_nothing"
    """Whether the other datasets are published when one fails. The run fails either way."""
    refresh: Share = 0
    """The share of the oldest conversations that each run generates again."""
    use_imported: bool = False
    """Let replies from `draftset import` stand in for each prompt's first sample."""
    output: OutputSettings = OutputSettings()
    """Where the store and the releases go."""
    schedule: ScheduleSettings = ScheduleSettings()
    """When runs start and stop."""
    notify: str = Field(default="", pattern=r"^([a-z0-9-]+/[a-z0-9-]+)?$")
    """A Prefect notification block to call on a failure or a large drop, such as
    `slack-webhook/gpu-alerts`."""
    dask: str = ""
    """A Dask scheduler, such as `tcp://dask.example:8786`, to prepare, gate and tokenize on."""

    @field_validator("datasets")
    @classmethod
    def _shares_add_up(
        cls, datasets: dict[str, DatasetSettings], info: ValidationInfo
    ) -> dict[str, DatasetSettings]:
        if "token_budget" in info.data:  # or it is wrong itself
            budgets_of(info.data["token_budget"], datasets)
        return datasets

    @property
    def budgets(self) -> dict[str, int]:
        """In supervised tokens, of the datasets that have one."""
        return budgets_of(self.token_budget, self.datasets)

    def settings_of(self, dataset: str) -> DatasetSettings:
        """With its part of the recipe's budget filled in, as a `share` and as a `token_budget`."""
        settings = self.datasets[dataset]
        if settings.token_budget or not self.token_budget:
            return settings
        budget = self.budgets[dataset]
        share = settings.share or budget / self.token_budget
        return settings.model_copy(update={"token_budget": budget, "share": share})

    def sampling_of(self, dataset: str) -> SamplingSettings:
        return overlay(self.sampling, self.datasets[dataset].sampling)

    def without_server(self) -> "Recipe":
        """What is safe to keep in the output: `server.env` may hold secrets."""
        return self.model_copy(update={"server": RecipeServer()})

    @property
    def recorded(self) -> list[str]:
        """The datasets that bring their replies with them."""
        return [name for name, each in self.datasets.items() if each.is_recorded]

    def gates_of(self, dataset: str) -> GateSettings:
        return overlay(self.gates, self.datasets[dataset].gates)


def overlay(base: S, top: Settings) -> S:
    """`base` with the keys that were written in `top`."""
    return base.model_copy(update={key: getattr(top, key) for key in top.model_fields_set})
