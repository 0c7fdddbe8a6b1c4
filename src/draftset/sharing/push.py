"""A release as a dataset on the Hub.

Shards go up one by one, and the Hub keeps each by its hash, so a second try sends only the rest.
Then one commit swaps the whole release.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import disable_progress_bars, validate_repo_id  # type: ignore[attr-defined]

from draftset.errors import DraftsetError, InputError, TransientError
from draftset.release.card import card
from draftset.release.manifest import Manifest
from draftset.release.reader import Release
from draftset.release.shareable import shareable
from draftset.wording import counted

_SHARD = re.compile(r"data/(train|validation)-\d+\.parquet")
_IN_A_SPLIT = ("data/train-", "data/validation-")  # as the card's patterns match
_UPLOADED_BY_HAND = ("report.html", "calls.parquet", "token_counts.parquet")
_HAS_LOGS = "(with rows from request logs)"  # in a commit's title: the history goes public too


def push(
    release: Release, name: str, *, public: bool, allow_logs: bool, say: Callable[[str], None]
) -> None:
    _check_name(name)
    manifest = shareable(release.manifest)
    logs = [dataset for dataset, each in manifest.datasets.items() if "log" in each.source]
    if logs and public and not allow_logs:
        raise InputError(
            f"Release {manifest.release} has rows from request logs, in {', '.join(logs)}, and "
            f"anyone could read their prompts in a public dataset.\n"
            "  Leave out --public or, if those who wrote them have agreed, add --allow-logs."
        )
    if not (token := get_token()):
        raise InputError("There is no Hub token. Run `hf auth login`, or set HF_TOKEN.")
    shards = sorted(filter(_SHARD.fullmatch, manifest.checksums))
    api = HfApi(token=token)
    disable_progress_bars()  # it would draw one for each shard
    with _explaining(name, token):
        api.create_repo(name, repo_type="dataset", private=not public, exist_ok=True)
        info = api.dataset_info(name)
        if not (public or info.private):
            raise InputError(
                f"{name} exists and is public, so nothing was sent.\n"
                "  Add --public, or make it private in its settings, or choose another name."
            )
        if public and info.private and not allow_logs:
            _check_history(api, name)
        stale = _stale(name, api.list_repo_files(name, repo_type="dataset", revision=info.sha))

        added = []
        for number, shard in enumerate(shards, 1):
            say(f"Sending shard {number:,} of {len(shards):,}, unless the Hub has it.")
            added.append(CommitOperationAdd(shard, release.read(shard)))
            api.preupload_lfs_files(name, added[-1:], repo_type="dataset")  # it frees the bytes
        added += [CommitOperationAdd(*each) for each in _texts(manifest, shards, name).items()]
        api.create_commit(
            name,
            [*added, *map(CommitOperationDelete, sorted(stale.difference(shards)))],
            commit_message=f"Release {manifest.release} {_HAS_LOGS * bool(logs)}".strip(),
            repo_type="dataset",
            parent_commit=info.sha,
        )
        _check_arrival(api, name, [each.path_in_repo for each in added])
        if public and info.private:
            api.update_repo_settings(name, repo_type="dataset", private=False)
    rows = " and ".join(counted(n, f"{split} row") for split, n in manifest.rows.items())
    say(
        f"Release {manifest.release} is {'public' if public else 'private'} at "
        f"{api.endpoint}/datasets/{name}\n  {rows}{', partial' * manifest.partial}.\n"
        f'  Open it with:  datasets.load_dataset("{name}")'
    )


def _texts(manifest: Manifest, shards: list[str], name: str) -> dict[str, bytes]:
    """Made anew, since the files of an older release hold paths and rejected replies."""
    readme = card(manifest, name).encode()
    checksums = {shard: manifest.checksums[shard] for shard in shards}
    checksums["README.md"] = hashlib.sha256(readme).hexdigest()
    listing = manifest.model_copy(update={"checksums": checksums}).model_dump_json(indent=1)
    return {"README.md": readme, "manifest.json": listing.encode()}


def _check_name(name: str) -> None:
    try:
        validate_repo_id(name)
        is_valid = "/" in name
    except HFValidationError:
        is_valid = False
    if not is_valid:
        raise InputError(f"{name!r} is no dataset's name. Give OWNER/NAME, such as acme/replies.")


def _check_history(api: HfApi, name: str) -> None:
    for commit in api.list_repo_commits(name, repo_type="dataset"):
        if _HAS_LOGS in commit.title:
            raise InputError(
                f"The history of {name} has rows from request logs, in commit "
                f"{commit.commit_id[:7]}, and would become public with it.\n"
                "  Choose another name or, if those who wrote them have agreed, add --allow-logs."
            )


def _check_arrival(api: HfApi, name: str, sent: list[str]) -> None:
    """The client leaves out, without a word, what a repository's .gitignore names."""
    if missing := set(sent).difference(api.list_repo_files(name, repo_type="dataset")):
        raise DraftsetError(
            f"{name} is incomplete: the Hub left out {min(missing)}.\n"
            "  Remove the repository's .gitignore, and push again."
        )


def _stale(name: str, files: list[str]) -> set[str]:
    """What an earlier release left. Any other file stays."""
    in_splits = [file for file in files if file.startswith(_IN_A_SPLIT)]
    if foreign := [file for file in in_splits if not _SHARD.fullmatch(file)]:
        raise InputError(
            f"{name} holds {foreign[0]}, which draftset did not make, so nothing was sent.\n"
            "  Choose another name, or remove that data."
        )
    return {*in_splits, *(file for file in files if file in _UPLOADED_BY_HAND)}


@contextmanager
def _explaining(name: str, token: str) -> Iterator[None]:
    try:
        yield
    except DraftsetError:
        raise
    except Exception as error:  # their HTTP library, and so its errors, varies by version
        fault = error if hasattr(error, "response") else error.__cause__ or error
        status = getattr(getattr(fault, "response", None), "status_code", None)
        said = getattr(fault, "server_message", "") or str(fault) or type(fault).__name__
        said = said.strip().partition("\n")[0].replace(token, "(the token)")
        if status in (401, 403, 404):
            raise InputError(
                f"The Hub refused the push to {name} ({status}): {said}\n"
                f"  Check the name, and that your token may write to {name.partition('/')[0]}."
            ) from None
        raise TransientError(
            f"The push to {name} broke off: {said}\n"
            "  Push again. Shards that have arrived are not sent twice."
        ) from None
