"""What the probes expect of a server, and what they found."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from draftset.families.family import Family
from draftset.families.tokenizer import ChatTokenizer
from draftset.model import Model
from draftset.recipe.recipe import Recipe
from draftset.recipe.sampling import Sampling
from draftset.recipe.server import ServerSettings
from draftset.servers.id_routes import IdRoute
from draftset.servers.identity import Identity
from draftset.servers.info import ServerInfo
from draftset.servers.rendering import Rendering

_TITLES = {
    "health": "Health",
    "model": "Model",
    "reasoning": "Reasoning",
    "tools": "Tool-call",
    "token_ids": "Token id",
    "prompt": "Prompt",
    "sampling": "Sampling",
    "weights": "Weights",
}


@dataclass(frozen=True)
class Expected:
    family: Family
    sampling: Sampling  # with thinking on if anything will be generated that way
    needs_tools: bool
    model_names: list[str] = field(default_factory=list)  # any of these will do; none means any
    tokenizer: ChatTokenizer | None = None
    settings: ServerSettings = field(default_factory=ServerSettings)
    block: str = ""  # the server block that gives the key, or would
    samples: bool = True  # whether any dataset is at a temperature above 0
    identities: list[Identity] = field(default_factory=list)  # it grows as servers pass
    other_samplings: list[Sampling] = field(default_factory=list)  # of any dataset

    def knows(self, identity: Identity) -> bool:
        """The first server to pass sets what the others, and later runs, are held to."""
        return not self.identities or not all(map(identity.difference, self.identities))

    def accepts(self, identity: Identity) -> bool:
        return self.knows(identity) or "weights" in self.settings.ignore_probes

    @classmethod
    def of(cls, recipe: Recipe, model: Model, datasets: list[str], needs_tools: bool) -> "Expected":
        samplings = [each for name in datasets for each in model.samplings_of(name)]
        samplings = samplings or [model.sampling(recipe.sampling)]
        return cls(
            family=model.family,
            sampling=max(samplings, key=lambda each: each.thinking),
            other_samplings=samplings,
            needs_tools=needs_tools,
            model_names=list(filter(None, [recipe.model.id, recipe.server.model_path])),
            tokenizer=model.tokenizer,
            settings=recipe.server,
            block=recipe.server.block,
            samples=any(
                each.values.get("temperature") != 0 and each.values.get("top_k") != 1
                for each in samplings
            ),
        )


class Probe(BaseModel, frozen=True):
    name: str
    outcome: Literal["passed", "failed", "ignored", "inconclusive", "skipped"]
    detail: str
    fix: str = ""
    curl: str = ""

    def explain(self, url: str) -> str:
        lines = [self.detail, self.fix, self.curl and f"See for yourself: {self.curl}"]
        return "\n  ".join([f"{_TITLES[self.name]} probe failed on {url}", *filter(None, lines)])


class Checkup(BaseModel, frozen=True):
    url: str
    probes: list[Probe]
    info: ServerInfo = ServerInfo()
    model: str = ""  # the name to ask for
    engine: Literal["chat", "native"] | None = None
    route: IdRoute | None = None  # of the native engine
    rendering: Rendering | None = None  # None where only the chat endpoint makes its prompts
    identity: Identity = Identity()

    @property
    def has_own_template(self) -> bool:
        return self.rendering is None or bool(self.rendering.urls)

    @property
    def facts(self) -> dict[str, Any]:
        """For the manifest."""
        probes = {probe.name: probe.outcome for probe in self.probes}
        ours = {"engine": self.engine, "probes": probes, "own_template": self.has_own_template}
        return ours | self.info.model_dump(exclude={"workers"})

    @property
    def is_healthy(self) -> bool:
        return self.probes[0].outcome == "passed"

    @property
    def failure(self) -> str:
        return "\n".join(p.explain(self.url) for p in self.probes if p.outcome == "failed")
