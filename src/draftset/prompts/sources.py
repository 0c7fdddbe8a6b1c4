"""Where a source's files are: on this machine, on S3 or on the Hub."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import fsspec

from draftset.errors import InputError
from draftset.prompts import hub, saved
from draftset.prompts.archives import is_archive
from draftset.prompts.files import (
    DOCUMENTS,
    FORMATS,
    SHEETS,
    IsKnown,
    SourceFile,
    format_of,
    nothing_known,
    without_stray_logs,
)
from draftset.prompts.skips import printable
from draftset.prompts.survey import describe_unlisted
from draftset.recipe.dataset import SourceSettings
from draftset.recipe.paths import is_hub_id, looks_like_hub_id
from draftset.storage import storage_errors

_HIDDEN = (".", "__MACOSX", "~$")  # the last is the lock of an open workbook
_ABOUT = re.compile(r"(?i)(readme|licen[cs]e|notice|requirements)\.txt")
_METADATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")


class NothingThere(InputError):
    """The place can be looked into, and has no file to read."""


class Source(Protocol):
    def stamp(self) -> object:
        """Changes when the content may have. Reads no row."""

    def files(self, is_known: IsKnown = nothing_known) -> Iterator[SourceFile]:
        """Each is on this machine until the next is asked for. Known ones are not fetched."""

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
        return _S3Files(settings, s3_options or {})
    if "://" in source:
        raise InputError(
            f"Cannot read prompts from a {source.partition('://')[0]}:// address.\n"
            "  Give a file, a folder, a glob, an s3:// URL or a Hub id such as openai/gsm8k."
        )
    return _LocalFiles(settings)


def files_left_out(source: Source) -> list[str]:
    """Text files and workbooks that lie beside its data files."""
    return source.left_out if isinstance(source, (_LocalFiles, _S3Files)) else []


def _refuse_repository_keys(settings: SourceSettings, has_splits: bool) -> None:
    if settings.config or (settings.split and not has_splits):
        raise InputError(
            f"`config` and `split` are for Hub datasets and local copies of them, and "
            f"{settings.source} is neither. Remove them, and name the files in `source`."
        )


def _is_data(relative: PurePath, pattern: str = "") -> bool:
    """An archive counts only where the pattern asks for one: in a folder it is mostly a backup."""
    hidden = any(part.startswith(_HIDDEN) for part in relative.parts)
    is_metadata = relative.name in _METADATA or _ABOUT.fullmatch(relative.name)
    return (
        not hidden
        and (format_of(relative.name) in FORMATS or is_archive(pattern))
        and not is_metadata
    )


def _data_and_documents(names: list[str]) -> tuple[list[str], list[str]]:
    """Text files and workbooks are the data only where there is no other."""
    names = without_stray_logs(names)
    data = [name for name in names if format_of(name) not in DOCUMENTS]
    return (data, [name for name in names if format_of(name) in DOCUMENTS]) if data else (names, [])


def _are_sheets(names: list[str]) -> bool:
    return all(format_of(name) in SHEETS for name in names)


def _nothing_at(source: str) -> InputError:
    advice = f"Check the path. Prompts are read from {', '.join(FORMATS)} files."
    if looks_like_hub_id(source):
        advice += f"\n  It is not taken for a Hub id, as {source.partition('/')[0]} exists here."
    return NothingThere(f"Found no prompt file at {source}\n  {advice}")


def _read_local(name: str) -> bytes | None:
    return Path(name).read_bytes() if Path(name).is_file() else None


def _stamp_of(path: Path) -> str:
    try:
        stat = path.stat()
    except OSError:  # reading it says why
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns}"


class _LocalFiles:
    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings
        self._provenance: dict[str, str] = {}
        self._unlisted: dict[str, str] = {}
        self._path = Path(os.path.expanduser(settings.source))  # noqa: PTH111 (never raises)
        with self._errors():
            names, self.left_out = _data_and_documents(list(map(str, sorted(self._find()))))
            in_saved = saved.data_files(str(self._path), names, _read_local, settings)
        self._is_saved = in_saved is not None
        self._found = list(map(Path, in_saved or names))
        if not self._found and self._unlisted:
            found = f"Found no prompt file at {settings.source}"
            fix = "Check the permissions, and that the disk is mounted."
            raise InputError("\n  ".join([found, *describe_unlisted(self.unlisted())[:3], fix]))
        if not self._found:
            raise _nothing_at(settings.source)
        has_splits = self._is_saved or _are_sheets(names)
        self._may_be_repository = self._path.is_dir() and not has_splits
        if not self._may_be_repository:
            _refuse_repository_keys(settings, has_splits)

    def stamp(self) -> object:
        with self._errors():
            card = [self._path / hub.CARD] if hub.has_card(self._path) else []
            stats = {ascii(path.absolute()): path.stat() for path in [*self._found, *card]}
        return {name: [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()}

    def files(self, is_known: IsKnown = nothing_known) -> Iterator[SourceFile]:
        paths = self._found
        is_named = self._settings.config or self._settings.split
        if self._may_be_repository and (is_named or hub.has_card(self._path)):
            names, self._provenance = hub.split_files(self._path, self._settings)
            paths = [self._path / name for name in names]
        return (SourceFile(str(p), p) for p in paths if not is_known(str(p), _stamp_of(p)))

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
            pattern = str(self._path)
            matches = glob.glob(pattern, recursive=True)  # noqa: PTH207
            paths = [path for path in map(Path, matches) if _is_data(PurePath(path.name), pattern)]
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
    def __init__(self, settings: SourceSettings, options: Mapping[str, Any]) -> None:
        url = settings.source
        if "@" in url.split("/")[2]:
            raise InputError("An s3:// source may hold no keys: set AWS_ACCESS_KEY_ID and so on.")
        self._url = url.rstrip("/")
        self._fs = fsspec.filesystem("s3", use_listings_cache=False, **options)
        with self._errors():
            found, root = self._find(), self._url.removeprefix("s3://")
            names, self.left_out = _data_and_documents(sorted(found))
            in_saved = saved.data_files(root, names, self._read, settings)
        self._found = {key: found[key] for key in in_saved or names}
        if not self._found:
            raise _nothing_at(url)
        _refuse_repository_keys(settings, in_saved is not None or _are_sheets(names))

    def stamp(self) -> object:
        return {key: [info["size"], info.get("ETag")] for key, info in self._found.items()}

    def files(self, is_known: IsKnown = nothing_known) -> Iterator[SourceFile]:
        # A copy keeps a broken connection apart from a broken file.
        for key, info in self._found.items():
            if is_known(f"s3://{key}", f"{info['size']} {info.get('ETag')}"):
                continue
            with TemporaryDirectory(prefix="draftset-") as scratch:
                with self._errors():
                    self._fs.get_file(key, f"{scratch}/source")
                yield SourceFile(f"s3://{key}", Path(scratch, "source"))

    def unlisted(self) -> dict[str, str]:
        return {}

    def provenance(self) -> dict[str, str]:
        return {}

    def _read(self, key: str) -> bytes | None:
        return bytes(self._fs.cat_file(key)) if self._fs.isfile(key) else None

    def _find(self) -> dict[str, dict[str, Any]]:
        if glob.has_magic(self._url):
            found = self._fs.glob(self._url, detail=True)
            return {key: info for key, info in found.items() if _is_data(PurePath(key), self._url)}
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
