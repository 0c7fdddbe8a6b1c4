"""What `draftset status` prints."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from rich.console import Console, Group

from draftset.cli.tables import ServersTable, accounts_table, progress_table
from draftset.cli.terminal import safe
from draftset.errors import InputError
from draftset.gates.account import Account
from draftset.gates.remarks import doubts, remarks
from draftset.pipeline.state import Ending, RunState, read_state
from draftset.release.reader import Release
from draftset.storage import Folder
from draftset.store.lease import Holder
from draftset.store.store import Store
from draftset.wording import counted

_EXAMPLE_CHARS = 100
_MOST_SERVERS = 32


def print_status(output: Folder, as_json: bool) -> None:
    store = Store(output)
    store.require()
    holder, state = store.lease().holder(), read_state(store)
    manifest = None
    with suppress(InputError):
        manifest = Release.open(output).manifest
    outcome = "running" if holder else state.ending if state else "none"
    accounts = state.accounts if state else {}
    for progress in state.progress.values() if state and not holder else ():
        progress.halt()  # a run that was killed could not
    if as_json:
        facts = {
            "state": outcome,
            "holder": holder and str(holder),
            "run": state
            and state.model_dump(exclude={"token", "accounts", "refresh_until", "open_rounds"}),
            "datasets": {name: account.model_dump() for name, account in accounts.items()},
            "release": manifest and manifest.release,
            "partial": manifest and manifest.partial,
        }
        print(json.dumps(facts, indent=1))
        return
    console = Console(highlight=False)
    if state:
        _print_run(console, state, holder, outcome)
    if manifest:
        rows = counted(sum(manifest.rows.values()), "row") + (
            ", partial" if manifest.partial else ""
        )
        console.print(f"Latest release: {manifest.release} ({rows})")
    else:
        console.print("There is no release.")


def _print_run(console: Console, state: RunState, holder: Holder | None, outcome: str) -> None:
    if holder:
        age = time.time() - state.updated
        console.print(safe(f"Running ({state.phase}, as of {age:.0f} s ago): {holder}"))
        if state.servers:
            console.print(Group("", ServersTable(state.servers, _MOST_SERVERS, whole_notes=True)))
    else:
        when = f"{datetime.fromtimestamp(state.updated).astimezone():%Y-%m-%d %H:%M %Z}"
        console.print(f"Last run: {outcome}, {when}")
    if state.accounts:
        console.print(Group("", accounts_table(state.accounts), ""))
        for line in _about_rejects(state.accounts):
            console.print(safe(line), soft_wrap=True)
    elif state.progress:
        console.print(Group("", progress_table(state.progress), ""))
    if not holder and state.ending is Ending.DIED:
        console.print("Its replies are stored. Start it again to go on.")
    elif state.exit_status:
        console.print(safe(state.message), soft_wrap=True)
    else:
        for doubt in doubts(state.accounts):
            console.print(safe(doubt), soft_wrap=True)


def _about_rejects(accounts: dict[str, Account]) -> Iterator[str]:
    for name, account in accounts.items():
        yield from remarks(name, account)
        for each in account.examples if account.failure else ():
            said = " ".join((each.error or each.content or each.reasoning).split())[:_EXAMPLE_CHARS]
            yield f"  {name} {each.sample_id} was rejected for {each.reason}: {said or '(empty)'}"
