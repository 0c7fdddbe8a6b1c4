"""Where a source's files are: on this machine, on S3 or on the Hub."""

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import fsspec

from draftset.errors import InputError
from draftset.prompts import hub
from draftset.prompts.files import FORMATS, SourceFile, format_of
from draftset.prompts.skips import printable
from draftset.prompts.survey import describe_unlisted
from draftset.recipe.dataset import SourceSettings
from draftset.recipe.paths import is_hub_id, looks_like_hub_id
from draftset.storage import storage_errors

_HIDDEN = (".", "__MACOSX")
_METADATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")


class Source(Protocol):
    def stamp(self) -> object:
        """Changes when the content may have. Reads no row."""

    def files(self) -> Iterator[SourceFile]:
        """Each is on this machine until the next is asked for."""

    def unlisted(self) -> dict[str, str]:
        """Folders that may hold more of its files and cannot be looked into, and why."""

    def provenance(self) -> dict[str, str]:
        """Once the files are read: the config, split, revision and licence, where known."""


def locate(settings: SourceSettings, s3_options: Mapping[str, Any] | None = None) -> Source:
    source = settings.source
    if is_hub_id(source):
        return hub.HubDataset(settings)
    if settings.revision:
        raise InputError(f"`revision` is for Hub datasets, and {source} is not one. Remove it.")
    if source.startswith("s3://"):
        _refuse_repository_keys(settings)
        return _S3Files(source, s3_options or {})
    if "://" in source:
        raise InputError(
            f"Cannot read prompts from a {source.partition('://')[0]}:// address.\n"
            "  Give a file, a folder, a glob, an s3:// URL or a Hub id such as openai/gsm8k."
        )
    return _LocalFiles(settings)


def _refuse_repository_keys(settings: SourceSettings) -> None:
    if settings.config or settings.split:
        raise InputError(
            f"`config` and `split` are for Hub datasets and local copies of them, and "
            f"{settings.source} is neither. Remove them, and name the files in `source`."
        )


def _is_data(relative: PurePath) -> bool:
    hidden = any(part.startswith(_HIDDEN) for part in relative.parts)
    return not hidden and format_of(relative.name) in FORMATS and relative.name not in _METADATA


def _nothing_at(source: str) -> InputError:
    advice = "Check the path. Prompts are read from JSON, JSON Lines, Parquet, CSV and TSV files."
    if looks_like_hub_id(source):
        advice += f"\n  It is not taken for a Hub id, as {source.partition('/')[0]} exists here."
    return InputError(f"Found no prompt file at {source}\n  {advice}")


class _LocalFiles:
    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings
        self._provenance: dict[str, str] = {}
        self._unlisted: dict[str, str] = {}
        self._path = Path(os.path.expanduser(settings.source))  # noqa: PTH111 (never raises)
        with self._errors():
            self._found = sorted(self._find())
        if not self._found and self._unlisted:
            found = f"Found no prompt file at {settings.source}"
            fix = "Check the permissions, and that the disk is mounted."
            raise InputError("\n  ".join([found, *describe_unlisted(self.unlisted())[:3], fix]))
        if not self._found:
            raise _nothing_at(settings.source)
        if not self._path.is_dir():
            _refuse_repository_keys(settings)

    def stamp(self) -> object:
        with self._errors():
            card = [self._path / hub.CARD] if hub.has_card(self._path) else []
            stats = {ascii(path.absolute()): path.stat() for path in [*self._found, *card]}
        return {name: [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()}

    def files(self) -> Iterator[SourceFile]:
        paths = self._found
        if self._settings.config or self._settings.split or hub.has_card(self._path):
            names, self._provenance = hub.split_files(self._path, self._settings)
            paths = [self._path / name for name in names]
        return (SourceFile(str(path), path) for path in paths)

    def unlisted(self) -> dict[str, str]:
        return dict(sorted(self._unlisted.items()))

    def provenance(self) -> dict[str, str]:
        return self._provenance

    def _find(self) -> list[Path]:
        if self._path.is_file():
            return [self._path]
        if self._path.is_dir():
            inside = []
            for top, folders, names in os.walk(self._path, onerror=self._note_unlisted):
                folders[:] = [name for name in folders if not name.startswith(_HIDDEN)]
                inside += [Path(top, name) for name in names]
            paths = [path for path in inside if _is_data(path.relative_to(self._path))]
        else:
            matches = glob.glob(str(self._path), recursive=True)  # noqa: PTH207
            paths = [path for path in map(Path, matches) if _is_data(PurePath(path.name))]
            self._try_the_globs_folders()
        return [path for path in paths if not path.is_dir()]

    def _try_the_globs_folders(self) -> None:
        """`glob` passes in silence over a folder that it cannot list, and over a broken link."""
        for pattern in map(str, (self._path, *self._path.parents)):
            if pattern != str(self._path) or self._path.name == "**":
                for folder in glob.iglob(pattern, recursive=True):  # noqa: PTH207
                    try:
                        os.scandir(folder).close()
                    except OSError as error:
                        self._note_unlisted(error)
            if not glob.has_magic(pattern):
                return

    def _note_unlisted(self, error: OSError) -> None:
        folder = Path(error.filename)
        if isinstance(error, FileNotFoundError):
            if folder.is_symlink():
                self._unlisted[printable(str(folder))] = "it is a broken link"
        elif not isinstance(error, NotADirectoryError):
            self._unlisted[printable(str(folder))] = str(error.strerror).lower()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {self._settings.source}: {error}") from error


class _S3Files:
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        if "@" in url.split("/")[2]:
            raise InputError("An s3:// source may hold no keys: set AWS_ACCESS_KEY_ID and so on.")
        self._url = url.rstrip("/")
        self._fs = fsspec.filesystem("s3", use_listings_cache=False, **options)
        with self._errors():
            self._found = dict(sorted(self._find().items()))
        if not self._found:
            raise _nothing_at(url)

    def stamp(self) -> object:
        return {key: [info["size"], info.get("ETag")] for key, info in self._found.items()}

    def files(self) -> Iterator[SourceFile]:
        # A copy keeps a broken connection apart from a broken file.
        for key in self._found:
            with TemporaryDirectory(prefix="draftset-") as scratch:
                with self._errors():
                    self._fs.get_file(key, f"{scratch}/source")
                yield SourceFile(f"s3://{key}", Path(scratch, "source"))

    def unlisted(self) -> dict[str, str]:
        return {}

    def provenance(self) -> dict[str, str]:
        return {}

    def _find(self) -> dict[str, dict[str, Any]]:
        if glob.has_magic(self._url):
            found = self._fs.glob(self._url, detail=True)
            return {key: info for key, info in found.items() if _is_data(PurePath(key))}
        root = self._url.removeprefix("s3://")
        if (info := self._fs.info(root))["type"] == "file":
            return {root: info}
        found = self._fs.find(root, detail=True)
        return {k: v for k, v in found.items() if _is_data(PurePath(k).relative_to(root))}

    @contextmanager
    def _errors(self) -> Iterator[None]:
        with storage_errors(f"Cannot read {self._url}", is_local=False):
            try:
                yield
            except FileNotFoundError as error:
                raise _nothing_at(self._url) from error
