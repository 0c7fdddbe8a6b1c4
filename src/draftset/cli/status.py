"""What `draftset status` prints."""

import json
import time
from contextlib import suppress
from datetime import datetime

from rich.console import Console

from draftset.cli.tables import accounts_table, progress_table
from draftset.cli.terminal import safe
from draftset.errors import InputError
from draftset.pipeline.state import RunState, read_state
from draftset.release.reader import Release
from draftset.storage import Folder
from draftset.store.lease import Holder
from draftset.store.store import Store

_ENDINGS = {0: "done", 1: "failed", 2: "failed", 3: "stopped", None: "died"}


def print_status(output: Folder, as_json: bool) -> None:
    store = Store(output)
    store.require()
    holder, state = store.lease().holder(), read_state(store)
    manifest = None
    with suppress(InputError):
        manifest = Release.open(output).manifest
    outcome = "running" if holder else _ENDINGS[state.exit_status] if state else "none"
    accounts = state.accounts if state else {}
    if as_json:
        facts = {
            "state": outcome,
            "holder": holder and str(holder),
            "run": state and state.model_dump(exclude={"token", "accounts"}),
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
        rows = f"{sum(manifest.rows.values()):,} rows" + (", partial" if manifest.partial else "")
        console.print(f"Latest release: {manifest.release} ({rows})")
    else:
        console.print("There is no release.")


def _print_run(console: Console, state: RunState, holder: Holder | None, outcome: str) -> None:
    if holder:
        age = time.time() - state.updated
        console.print(safe(f"Running ({state.phase}, as of {age:.0f} s ago): {holder}"))
        for server in state.servers:
            condition = server.absence or f"{server.in_flight} of {server.limit} requests in flight"
            console.print(safe(f"  {server.name}: {condition}"), soft_wrap=True)
    else:
        when = f"{datetime.fromtimestamp(state.updated).astimezone():%Y-%m-%d %H:%M %Z}"
        console.print(f"Last run: {outcome}, {when}")
    if state.accounts:
        console.print("", accounts_table(state.accounts), "")
    elif state.progress:
        console.print("", progress_table(state.progress), "")
    if outcome == "died":
        console.print("Its replies are stored. Start it again to go on.")
    elif state.exit_status:
        console.print(safe(state.message), soft_wrap=True)
