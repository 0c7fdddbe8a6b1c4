"""A folder on a disk or on S3, with the few guarantees that the store and releases need.

Writes are atomic, and a failure is never mistaken for a missing file.
"""

import errno
import os
import shutil
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, TypeVar

import aiohttp
import fsspec
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from draftset.errors import InputError, TransientError

T = TypeVar("T")
R = TypeVar("R")

_READS_AHEAD = 8
_UPLOAD_SECONDS = 60
_SLOWEST_BYTES_PER_SECOND = 100_000
_ABANDONED_SECONDS = 3600
_TRIAL = ".trial"
# Some S3 stores refuse the checksum headers that botocore adds unasked.
_ONLY_REQUIRED_CHECKSUMS = dict.fromkeys(
    ("request_checksum_calculation", "response_checksum_validation"), "when_required"
)


class Folder:
    def __init__(self, url: str | Path, options: Mapping[str, Any] | None = None) -> None:
        """`options` are s3fs's, such as `endpoint_url`, `key` and `secret`."""
        url = str(url)
        self.is_local = "://" not in url
        if not self.is_local and not url.startswith("s3://"):
            raise InputError(f"Cannot store anything at {url}: give a folder or an s3:// URL.")
        self.url = str(Path(url).expanduser().absolute()) if self.is_local else url.rstrip("/")
        self.options = dict(options or {})

    def __repr__(self) -> str:
        return self.url

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.url, self.options)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.path(name), self.options)

    def path(self, name: str) -> str:
        return f"{self.url}/{name}"

    def read(self, name: str) -> bytes | None:
        """The file's bytes, or None when it is certainly not there."""
        with self._errors("read", name), suppress(FileNotFoundError):
            return bytes(self._fs.cat_file(self.path(name)))
        return None

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """For readers that seek, such as Parquet's: S3 fetches only the ranges asked for."""
        with self._errors("read", name):
            if self.is_local:
                file = Path(self.path(name)).open("rb")  # noqa: SIM115
            else:
                file = self._fs.open(self.path(name), "rb", cache_type="none")
            with file:
                yield file

    def exists(self, name: str) -> bool:
        with self._errors("look for", name), suppress(FileNotFoundError):
            self._fs.info(self.path(name))
            return True
        return False

    def sizes(self) -> dict[str, int]:
        """Bytes by name, in order, of what is directly inside. Unfinished writes are left out."""
        entries = []
        with self._errors("list", ""), suppress(FileNotFoundError):
            entries = self._fs.ls(self.url, detail=True)
        found = {entry["name"].rstrip("/").rpartition("/")[2]: entry["size"] for entry in entries}
        return {name: found[name] for name in sorted(found) if not name.startswith(".")}

    def names(self) -> list[str]:
        return list(self.sizes())

    def write(self, name: str, data: bytes) -> None:
        if self.is_local:
            with self.writing(name) as draft:
                draft.write_bytes(data)
        else:
            with self._errors("write", name):
                self._fs.pipe_file(self.path(name), data, timeout=_patience(len(data)))

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A local path to fill, which becomes `name` only if the block ends well."""
        with self._errors("write", name):
            if self.is_local:
                with self._draft_beside(name) as draft:
                    yield draft
                    _flush_to_disk(draft)
                    draft.replace(self.path(name))
            else:
                with TemporaryDirectory(prefix="draftset-") as scratch:
                    yield (draft := Path(scratch, "draft"))
                    seconds = _patience(draft.stat().st_size)
                    self._fs.put_file(str(draft), self.path(name), timeout=seconds)

    @contextmanager
    def filling(self, name: str, scratch: "Folder") -> Iterator["Folder"]:
        """A new folder to fill. On a disk it appears whole; S3 cannot rename, so there the caller
        writes last the file that readers look for."""
        if not self.is_local:
            yield self / name
            return
        yield scratch / name
        with self._errors("write", name):
            Path(self.url).mkdir(parents=True, exist_ok=True)
            shutil.move(scratch.path(name), self.path(name))

    def create(self, name: str, data: bytes) -> bool:
        """Write a file only if there is none. Of several callers at once, exactly one wins."""
        with self._errors("write", name):
            try:
                if self.is_local:
                    with self._draft_beside(name) as draft:
                        draft.write_bytes(data)
                        _flush_to_disk(draft)
                        _link(draft, Path(self.path(name)))
                else:
                    seconds = _patience(len(data))
                    self._fs.pipe_file(self.path(name), data, mode="create", timeout=seconds)
            except OSError as error:
                if isinstance(error, FileExistsError) or _lost_a_race(error):
                    return False
                if error.errno == errno.ENOSYS and not self.is_local:
                    raise InputError(
                        f"Cannot take a lease at {self}: this S3 store has no conditional writes "
                        "(If-None-Match), which keep two runs apart.\n"
                        "  Upgrade the store, or put the output in a folder."
                    ) from error
                raise
        return True

    def remove(self, name: str) -> None:
        """Remove a file or a whole folder, if it is there."""
        with self._errors("remove", name), suppress(FileNotFoundError):
            if not self.is_local:
                list(read_ahead(self, self._fs.rm_file, self._fs.find(self.path(name))))
            elif Path(self.path(name)).is_dir():
                shutil.rmtree(self.path(name))
            else:
                Path(self.path(name)).unlink()

    def remove_files(self, names: Iterable[str]) -> None:
        """One request each: S3 answers a batch with success even if it refuses every file."""

        def remove(name: str) -> None:
            with self._errors("remove", name), suppress(FileNotFoundError):
                self._fs.rm_file(self.path(name))

        list(read_ahead(self, remove, names))

    def check_removing(self) -> None:
        """Before files are replaced by a copy, which would else stay beside them."""
        self.write(_TRIAL, b"")
        self.remove_files([_TRIAL])

    def clear_drafts(self, *, at_once: bool = False) -> None:
        """Remove the files that killed writes left here. A recent one may still be in use."""
        for draft in Path(self.url).glob(".*.draft") if self.is_local else ():
            with suppress(OSError):
                if at_once or time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                    draft.unlink()

    @property
    def _fs(self) -> Any:
        if self.is_local:
            return fsspec.filesystem("file")
        config = _ONLY_REQUIRED_CHECKSUMS | self.options.get("config_kwargs", {})
        # A cached listing would hide another machine's lease and segments. fsspec keeps a client
        # for each set of arguments, and a client reads the keys only once.
        ours = {"use_listings_cache": False, "listings_expiry_time": _keys_renewed()}
        return fsspec.filesystem("s3", **self.options | ours | {"config_kwargs": config})

    @contextmanager
    def _draft_beside(self, name: str) -> Iterator[Path]:
        folder = Path(self.path(name)).parent
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{uuid.uuid4().hex}.draft"
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def _errors(self, action: str, name: str) -> AbstractContextManager[None]:
        return storage_errors(f"Cannot {action} {self.path(name)}", is_local=self.is_local)


@contextmanager
def storage_errors(failed: str, *, is_local: bool) -> Iterator[None]:
    """Tells a user's mistake from a fault that may pass. `failed` begins the message."""
    try:
        yield
    except (PermissionError, NoCredentialsError) as error:
        fix = "its permissions" if is_local else "the S3 keys (AWS_ACCESS_KEY_ID and so on)"
        raise InputError(f"{failed}: {error}\n  Check {fix}.") from error
    except (FileNotFoundError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{failed}: {error}\n  Check the path or the bucket.") from error
    except (OSError, BotoCoreError, ClientError, aiohttp.ClientError) as error:
        cause = str(error) or "no answer"
        raise TransientError(
            f"{failed}: {cause}\n  Stored replies are safe. Run again once storage is back."
        ) from error


def read_ahead(folder: Folder, read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, with enough reads from the folder under way to hide S3's latency, and no more."""
    if folder.is_local:
        yield from map(read, items)
        return
    with ThreadPoolExecutor(_READS_AHEAD) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) == _READS_AHEAD:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _link(draft: Path, path: Path) -> None:
    """SMB and many FUSE mounts have no hard links."""
    try:
        os.link(draft, path)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        with path.open("xb") as file:
            file.write(draft.read_bytes())


def _keys_renewed() -> float:
    with suppress(OSError):
        path = Path(os.environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials")
        return path.expanduser().stat().st_mtime
    return 0


def _patience(size: int) -> float:
    """The client's own timeout starts only once a body is sent, which a frozen store prevents."""
    return _UPLOAD_SECONDS + size / _SLOWEST_BYTES_PER_SECOND


def _flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _lost_a_race(error: OSError) -> bool:
    """s3fs gives FileExistsError only for AWS's own wording; other stores come as EINVAL."""
    cause = error.__cause__
    codes = ("PreconditionFailed", "ConditionalRequestConflict")
    return isinstance(cause, ClientError) and cause.response["Error"]["Code"] in codes
