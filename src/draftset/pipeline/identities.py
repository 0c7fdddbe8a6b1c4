"""The weights and templates that an output's replies came from, remembered from run to run."""

from pydantic import BaseModel

from draftset.recipe.model import ModelSettings
from draftset.servers.identity import Identity
from draftset.store.store import Store

_NOTE = "identities"


class _Known(BaseModel):
    by_model: dict[str, list[Identity]] = {}


def known_identities(store: Store, model: ModelSettings) -> list[Identity]:
    return _read(store).by_model.get(_key(model), [])


def other_models(store: Store, models: list[ModelSettings]) -> list[ModelSettings]:
    """That its runs have had servers for. Where an id holds a space, the rest is taken for the
    version, which matches no recipe."""
    keys = _read(store).by_model.keys() - set(map(_key, models))
    names = (key.partition(" ") for key in sorted(keys))
    return [ModelSettings(id=name, version=version) for name, _, version in names]


def remember_identities(store: Store, model: ModelSettings, identities: list[Identity]) -> None:
    known = _read(store).by_model
    if identities != known.get(_key(model), []):
        store.write_note(_NOTE, _Known(by_model=known | {_key(model): identities}))


def _read(store: Store) -> _Known:
    return (
        store.read_note(_NOTE, _Known, "the next servers to pass then set the weights") or _Known()
    )


def _key(model: ModelSettings) -> str:
    return f"{model.id} {model.version}".strip()
