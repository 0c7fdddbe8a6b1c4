"""The part of a release that stays in its output, under `store/releases/<id>`.

manifest.json          with local paths, whole failures and examples of rejects
report.html            with those examples, if there are any
calls.parquet          which of the store's attempts it was made of
token_counts.parquet   supervised tokens of the training split: dataset, token, count

An older release has them in its own folder.
"""

from collections.abc import Container

from draftset.storage import Folder

_FOLDER = "store/releases"


def output_of(release: Folder) -> Folder:
    return Folder(release.url.rsplit("/", 2)[0], release.options)


def private_part(release: Folder) -> Folder:
    return output_of(release) / _FOLDER / release.url.rpartition("/")[2]


def holder_of(release: Folder, name: str) -> Folder:
    return release if release.exists(name) else private_part(release)


def forget_private_parts(output: Folder, kept: Container[str]) -> None:
    """Only while holding the publishing lease: a part is written before its release appears."""
    parts = output / _FOLDER
    for name in parts.names():
        if name not in kept:
            parts.remove(name)
