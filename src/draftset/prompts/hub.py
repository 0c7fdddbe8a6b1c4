"""Dataset repositories, on the Hub or copied to a folder.

`datasets` says which files make up a split. The rows are read as from any other file, so that one
bad row costs only itself. Both libraries are slow to import, and most runs need neither.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from draftset.errors import DraftsetError, InputError, TransientError
from draftset.prompts.files import SourceFile
from draftset.prompts.shapes import listed
from draftset.recipe.dataset import SourceSettings

CARD = "README.md"


class HubDataset:
    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings
        self._provenance: dict[str, str] = {}

    def stamp(self) -> object:
        return self._commit

    def files(self) -> Iterator[SourceFile]:
        from huggingface_hub.errors import EntryNotFoundError

        with self._errors():
            urls, chosen = _split(self._settings.source, self._settings, self._commit)
            self._provenance = {**chosen, "revision": self._commit}
            with suppress(EntryNotFoundError):
                self._provenance |= _license(self._download(CARD))
        for url in urls:
            name = url.partition(f"@{self._commit}/")[2]
            with self._errors():
                path = self._download(name)
            yield SourceFile(f"{self._settings.source}/{name}", path)

    def provenance(self) -> dict[str, str]:
        return self._provenance

    @cached_property
    def _commit(self) -> str:
        if re.fullmatch(r"[0-9a-f]{40}", self._settings.revision):
            return self._settings.revision
        from huggingface_hub import HfApi

        with self._errors():
            revision = self._settings.revision or None
            return str(
                HfApi().dataset_info(self._settings.source, revision=revision, timeout=30).sha
            )

    def _download(self, name: str) -> Path:
        """Into the Hub's cache, which resumes a download and serves the next run."""
        from huggingface_hub import hf_hub_download

        source = self._settings.source
        return Path(hf_hub_download(source, name, repo_type="dataset", revision=self._commit))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except DraftsetError:
            raise
        except Exception as error:  # their HTTP library, and so its errors, varies by version
            raise _explained(self._settings, error) from error


def _explained(settings: SourceSettings, error: Exception) -> DraftsetError:
    from huggingface_hub.errors import LocalEntryNotFoundError

    status = getattr(getattr(error, "response", None), "status_code", None)
    name = f"{settings.source} at {settings.revision}" if settings.revision else settings.source
    missing = isinstance(error, FileNotFoundError) and not isinstance(
        error, LocalEntryNotFoundError
    )
    if status in (401, 403, 404) or missing:
        return InputError(
            f"{name} is neither a path here nor a dataset that the Hub lets you read.\n"
            "  Check the name. For a gated or private one, get access on its page and set HF_TOKEN."
        )
    if isinstance(error, (ValueError, RuntimeError)) and not isinstance(error, OSError):
        return InputError(f"Cannot read the Hub dataset {name}: {_first_line(error)}")
    return TransientError(
        f"Cannot reach the Hub for {name}: {_first_line(error)}\n"
        "  Run again once it is back, or give a local copy as the source."
    )


def has_card(folder: Path) -> bool:
    """Whether a folder is a dataset repository: its README starts with YAML."""
    with suppress(OSError), (folder / CARD).open(encoding="utf-8-sig", errors="replace") as card:
        return card.read(4) == "---\n"
    return False


def local_split(folder: Path, settings: SourceSettings) -> tuple[list[str], dict[str, str]]:
    try:
        paths, chosen = _split(str(folder.absolute()), settings, None)
        return paths, chosen | (_license(folder / CARD) if has_card(folder) else {})
    except (OSError, ValueError, TypeError, RuntimeError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the dataset at {folder}: {_first_line(error)}") from error


def _split(
    repository: str, settings: SourceSettings, commit: str | None
) -> tuple[list[str], dict[str, str]]:
    """The files of the chosen split, and the names of that split and its configuration."""
    import datasets

    with TemporaryDirectory(prefix="draftset-") as scratch:
        try:
            config = datasets.load_dataset_builder(
                repository, settings.config or None, revision=commit, cache_dir=scratch
            ).config
        except ValueError:
            configs = datasets.get_dataset_config_names(repository, revision=commit)
            if settings.config in configs:
                raise
            raise _choose("config", settings.config, configs, settings) from None
    splits: dict[str, Any] = {str(name): files for name, files in config.data_files.items()}
    split = settings.split or (next(iter(splits)) if len(splits) == 1 else "train")
    if split not in splits:
        raise _choose("split", split, list(splits), settings)
    return list(splits[split]), {"config": config.name, "split": split}


def _choose(key: str, asked: str, offered: list[str], settings: SourceSettings) -> InputError:
    problem = f"has no {key} {asked!r}" if asked else f"has no default {key}"
    return InputError(f"{settings.source} {problem}.\n  Set `{key}` to one of {listed(offered)}.")


def _license(card: Path) -> dict[str, str]:
    from huggingface_hub.repocard import metadata_load

    named = (metadata_load(card) or {}).get("license")
    names = named if isinstance(named, list) else [named]
    return {"license": ", ".join(map(str, names))} if named else {}


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
