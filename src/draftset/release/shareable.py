"""A manifest that can travel: no local path, no server's address, and no rejected reply."""

import glob
from itertools import takewhile

from draftset.gates.account import Account
from draftset.recipe.paths import looks_like_hub_id
from draftset.release.manifest import Manifest

_SERVER_FACTS = {
    *("engine", "probes", "own_template", "backend", "version", "context", "slots"),
    *("reasoning_parser", "tool_call_parser", "speculative_algorithm", "lossy_flags", "draft"),
}


def shareable(manifest: Manifest) -> Manifest:
    model, servers = manifest.provenance.model, manifest.provenance.servers
    names = {"id": name_of(model.id), "tokenizer": name_of(model.tokenizer)}
    facts = {"model": model.model_copy(update=names), "servers": list(map(_server, servers))}
    return manifest.model_copy(
        update={
            "provenance": manifest.provenance.model_copy(update=facts),
            "datasets": {name: _account(each) for name, each in manifest.datasets.items()},
            "left_out": {name: _gist(why) for name, why in manifest.left_out.items()},
        }
    )


def name_of(place: str) -> str:
    """A Hub id as it is. Of a path or a URL, the last name, with any pattern that follows it."""
    if looks_like_hub_id(place) or place.startswith("hf://"):
        return place
    if "://" in place:  # its host can hold a password, and its query a signature
        scheme, _, rest = place.partition("://")
        place = rest.partition("?")[0].partition("#")[0].partition("/")[2].strip("/") or scheme
    *folders, last = place.rstrip("/").split("/")
    patterns = list(takewhile(glob.has_magic, [last, *reversed(folders)]))
    return "/".join([*folders, last][-1 - len(patterns) :])


def _account(account: Account) -> Account:
    source = {k: name_of(v) if k == "source" else v for k, v in account.source.items()}
    return account.model_copy(
        update={"source": source, "examples": [], "failure": _gist(account.failure)}
    )


def _server(facts: dict[str, object]) -> dict[str, object]:
    kept = {key: value for key, value in facts.items() if key in _SERVER_FACTS}
    if isinstance(models := facts.get("models"), list):
        kept["models"] = list(map(name_of, models))
    if isinstance(path := facts.get("model_path"), str):
        kept["model_path"] = name_of(path)
    return kept


def _gist(failure: str) -> str:
    """What follows the colon can be a server's error, which can quote a prompt."""
    head = failure.partition("\n")[0].partition(": ")[0]
    return "it failed" if "/" in head or ":" in head else head
