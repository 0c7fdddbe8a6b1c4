"""One key per model call. A key holds what decides the reply, and never where it was made."""

from typing import Any

from draftset.digest import digest
from draftset.recipe.model import ModelSettings
from draftset.recipe.sampling import Sampling


class Keys:
    def __init__(self, model: ModelSettings, sampling: dict[str, Any]) -> None:
        self.sampling = sampling
        self.settings = {"model.id": model.id, "model.version": model.version} | sampling
        self._prefix = digest(self.settings)

    @classmethod
    def generated(cls, model: ModelSettings, sampling: Sampling) -> "Keys":
        return cls(model, sampling.identity)

    @classmethod
    def imported(cls, model: ModelSettings, sampling: Sampling) -> "Keys":
        """Imported replies record no sampling, so they are kept apart from generated ones."""
        return cls(model, {"imported": True, "thinking": sampling.thinking})

    @classmethod
    def recorded(cls, model: ModelSettings) -> "Keys":
        return cls(model, {"recorded": True})

    @property
    def are_given(self) -> bool:
        """Whether their replies come from a source, which no run can sample again."""
        return "imported" in self.sampling or "recorded" in self.sampling

    def of_recorded(self, call: str) -> str:
        """Such a call is named by its reply too, and by nothing around it."""
        return self.key(call, 0, 0, "")

    def key(self, conversation: str, sample: int, turn: int, follows: str) -> str:
        """`follows` is the digest of the attempt whose reply is in this call's history."""
        return digest(self._prefix, conversation, sample, turn, follows)
