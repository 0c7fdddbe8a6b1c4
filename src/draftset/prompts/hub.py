"""Dataset repositories, on the Hub or copied to a folder.

`datasets` says which files make up a split. The rows are read as from any other file, so that one
bad row costs only itself. Both libraries are slow to import, and most runs need neither.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from draftset.digest import digest
from draftset.errors import DraftsetError, InputError, TransientError
from draftset.prompts import saved
from draftset.prompts.archives import is_archive
from draftset.prompts.files import IsKnown, SourceFile, nothing_known
from draftset.prompts.skips import listed
from draftset.recipe.dataset import SourceSettings
from draftset.storage import Folder

CARD = "README.md"


class HubDataset:
    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings
        self._provenance: dict[str, str] = {}

    def stamp(self) -> object:
        return self._commit

    def files(self, is_known: IsKnown = nothing_known) -> Iterator[SourceFile]:
        with TemporaryDirectory(prefix="draftset-") as outline:
            self._outline_in(Path(outline))
            names, chosen = self._saved(Path(outline)) or split_files(Path(outline), self._settings)
        self._provenance = {**chosen, "revision": self._commit}
        for name in names:
            if not is_known(shown := f"{self._settings.source}/{name}", self._commit):
                yield SourceFile(shown, self._download(name))

    def unlisted(self) -> dict[str, str]:
        return {}

    def provenance(self) -> dict[str, str]:
        return self._provenance

    @cached_property
    def _commit(self) -> str:
        source, revision = self._settings.source, self._settings.revision
        if re.fullmatch(r"[0-9a-f]{40}", revision):
            return revision
        from huggingface_hub import HfApi

        with self._errors():
            return str(HfApi().dataset_info(source, revision=revision or None, timeout=30).sha)

    def _names(self) -> list[str]:
        """A commit's files never change, so the list is kept beside the Hub's cache. That cache
        cannot stand in for it: a download may have stopped halfway."""
        from huggingface_hub import HfApi, constants

        source, commit = self._settings.source, self._commit
        lists = Folder(constants.HF_ASSETS_CACHE) / "draftset"
        name = f"{digest(source)}-{commit}.json"
        if kept := lists.read(name):
            return list(json.loads(kept))
        with self._errors():  # page by page: a dataset's `siblings` may be cut short
            names = HfApi().list_repo_files(source, repo_type="dataset", revision=commit)
        with suppress(DraftsetError):  # a cache that others fill may be read-only
            lists.write(name, json.dumps(names).encode())
        return names

    def _saved(self, outline: Path) -> tuple[list[str], dict[str, str]] | None:
        """For a folder from `save_to_disk` that was uploaded as it is, not pushed as Parquet."""
        settings, names = self._settings, set(self._names())
        is_pushed = settings.config or any(name.endswith(".parquet") for name in names)
        if is_pushed or names.isdisjoint(("state.json", "dataset_dict.json")):
            return None
        root = f"{settings.source}/"

        def read(path: str) -> bytes | None:
            name = path.removeprefix(root)
            return self._download(name).read_bytes() if name in names else None

        arrows = sorted(root + name for name in names if name.endswith(".arrow"))
        if not (paths := saved.data_files(root, arrows, read, settings)):
            return None
        chosen = [path.removeprefix(root) for path in paths]
        split = chosen[0].rpartition("/")[0] or "train"
        with _card_errors(outline, settings):
            return chosen, {"config": "default", "split": split, **_license(outline)}

    def _outline_in(self, folder: Path) -> None:
        """The card, and a stand-in for each other file: names are all that a split depends on."""
        for name in self._names():
            path = folder / name
            if path.resolve().is_relative_to(folder.resolve()):
                path.parent.mkdir(parents=True, exist_ok=True)
                if is_archive(name):  # `datasets` looks inside for the format
                    with ZipFile(path, "w") as archive:
                        archive.writestr("data.json", "{}")
                else:
                    path.write_bytes(self._download(CARD).read_bytes() if name == CARD else b"{}")

    def _download(self, name: str) -> Path:
        """Into the Hub's cache, which resumes a download and serves the next run."""
        from huggingface_hub import hf_hub_download

        source, commit = self._settings.source, self._commit
        with self._errors():
            return Path(hf_hub_download(source, name, repo_type="dataset", revision=commit))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # their HTTP library, and so its errors, varies by version
            raise _explained(self._settings, error) from error


def _explained(settings: SourceSettings, error: Exception) -> DraftsetError:
    from huggingface_hub.errors import HFValidationError

    responses = [getattr(fault, "response", None) for fault in (error, error.__cause__)]
    statuses = {getattr(response, "status_code", None) for response in responses}
    name = f"{settings.source} at {settings.revision}" if settings.revision else settings.source
    if statuses & {401, 403, 404} or isinstance(error, HFValidationError):
        return InputError(
            f"{name} is neither a path here nor a dataset that the Hub lets you read.\n"
            "  Check the name. For a gated or private one, get access on its page and set HF_TOKEN."
        )
    return TransientError(
        f"Cannot reach the Hub for {name}: {_first_line(error)}\n"
        "  Run again once it is back, or give a local copy as the source. A dataset that was read "
        "here before needs no Hub if `revision` is its full commit id."
    )


def has_card(folder: Path) -> bool:
    """Whether a folder is a dataset repository: its README starts with YAML."""
    with suppress(OSError), (folder / CARD).open(encoding="utf-8-sig", errors="replace") as card:
        return card.read(4) == "---\n"
    return False


def split_files(folder: Path, settings: SourceSettings) -> tuple[list[str], dict[str, str]]:
    """The names of the chosen split's files; and its config, split and licence."""
    root = folder.resolve()
    with _card_errors(root, settings):
        config = _config(root, settings)
        splits = {str(name): files for name, files in config.data_files.items()}
        split = settings.split or (next(iter(splits)) if len(splits) == 1 else "train")
        if split not in splits:
            raise _choose("split", split, list(splits), settings)
        names = [Path(path).relative_to(root).as_posix() for path in splits[split]]
        return names, {"config": config.name, "split": split, **_license(root)}


@contextmanager
def _card_errors(root: Path, settings: SourceSettings) -> Iterator[None]:
    try:
        yield
    except DraftsetError:
        raise
    except Exception as error:  # a card is anyone's YAML, and `datasets` fails on it in many ways
        problem = _first_line(error).replace(str(root), settings.source)
        raise InputError(
            f"Cannot tell which files make up {settings.source}: {problem}\n"
            "  Give the data files themselves as the source."
        ) from error


def _config(root: Path, settings: SourceSettings) -> Any:
    import datasets

    offered = datasets.get_dataset_config_names(str(root))
    if settings.config and settings.config not in offered:
        raise _choose("config", settings.config, offered, settings)
    with TemporaryDirectory(prefix="draftset-") as cache:
        try:
            name = settings.config or None
            return datasets.load_dataset_builder(str(root), name, cache_dir=cache).config
        except ValueError:
            if settings.config or len(offered) == 1:
                raise
            raise _choose("config", "", offered, settings) from None


def _choose(key: str, asked: str, offered: list[str], settings: SourceSettings) -> InputError:
    problem = f"has no {key} {asked!r}" if asked else f"has no default {key}"
    return InputError(f"{settings.source} {problem}.\n  Set `{key}` to one of {listed(offered)}.")


def _license(folder: Path) -> dict[str, str]:
    from huggingface_hub.repocard import metadata_load

    named = (metadata_load(folder / CARD) or {}).get("license") if has_card(folder) else None
    names = named if isinstance(named, list) else [named]
    return {"license": ", ".join(map(str, names))} if named else {}


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
