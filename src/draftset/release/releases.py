"""An output's releases: finding one by its content, naming the latest, and pruning."""

import logging
import re
import time
from collections.abc import Container
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from draftset.errors import InputError
from draftset.release.private import forget_private_parts
from draftset.release.reader import Damaged, Release, latest_id
from draftset.storage import Folder

logger = logging.getLogger(__name__)

_CONTENT_DIGITS = 12
_ID = r"\d{8}-\d{6}-[0-9a-f]{12}"


class Releases:
    """Change them only while holding the publishing lease."""

    def __init__(self, output: Folder) -> None:
        self.folder = output / "releases"
        self._output = output

    def new_id(self, content: str) -> str:
        """Sorts by time, and ends in the digest of what the release holds."""
        taken = {name.rpartition("-")[0] for name in self._names()}
        while (second := f"{datetime.now(UTC):%Y%m%d-%H%M%S}") in taken:
            time.sleep(0.05)
        return f"{second}-{content[:_CONTENT_DIGITS]}"

    def find(self, content: str) -> Release | None:
        """The release with this content, if it is still whole."""
        for name in reversed(self._names()):
            if name.endswith(content[:_CONTENT_DIGITS]) and self._is_published(name):
                try:
                    (release := Release.open(self.folder / name)).verify()
                except Damaged as damage:
                    logger.warning("%s The release is made again.", str(damage).splitlines()[0])
                else:
                    return release
        return None

    def folders(self) -> dict[str, Folder]:
        """Oldest first."""
        return {name: self.folder / name for name in self._published()}

    def latest_datasets(self) -> list[str]:
        with suppress(InputError):  # there is none, or it was damaged: the next one mends that
            return list(Release.open(self._output).manifest.datasets)
        return []

    def make_latest(self, release: Release) -> None:
        pointer = msgspec.json.encode({"release": release.manifest.release}) + b"\n"
        if self._output.read("latest.json") != pointer:
            self._output.write("latest.json", pointer)

    def older(self) -> list[str]:
        """All but the latest, oldest first."""
        return self._but_the_latest(self._published())

    def prune(self, keep: int | None, spared: Container[str] = ()) -> list[str]:
        """Also clears away what a killed run left half written."""
        published = self._published()
        older = self._but_the_latest(published)
        surplus = older[: max(0, len(older) - (keep - 1))] if keep else []
        pruned = [name for name in surplus if name not in spared]
        for name in (set(self._names()) - set(published)) | set(pruned):
            (self.folder / name).remove("manifest.json")  # first, so no reader takes it for whole
            self.folder.remove(name)
            (self._output / "exports").remove(name)
        forget_private_parts(self._output, set(published) - set(pruned))
        return pruned

    def _names(self) -> list[str]:
        """Only folders named as we name them: a user's own are not ours to remove."""
        return [name for name in self.folder.names() if re.fullmatch(_ID, name)]

    def _but_the_latest(self, names: list[str]) -> list[str]:
        latest = latest_id(self._output)
        return [name for name in names if name != latest]

    def _published(self) -> list[str]:
        return [name for name in self._names() if self._is_published(name)]

    def _is_published(self, name: str) -> bool:
        return (self.folder / name).exists("manifest.json")
