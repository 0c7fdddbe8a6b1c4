"""A server that is a process group of our own, here or over ssh."""

import hashlib
import json
import threading
from collections.abc import Callable
from typing import Any

from draftset.errors import DraftsetError, InputError, TransientError
from draftset.families.family import Family
from draftset.launch.box import Box
from draftset.launch.cause import SEARCHED_LINES, cause_of_death
from draftset.launch.command import Command
from draftset.launch.ownership import is_another_live_run, may_clean_up_after, record_name, this_run
from draftset.launch.preflight import preflight
from draftset.launch.route import Route
from draftset.launch.tail import readable
from draftset.launch.teardown import Teardown
from draftset.recipe.recipe import Recipe

Record = dict[str, Any]
TIMEOUT = 45
GRACE = 8
PATIENCE = 120  # for a killed server to let go of its GPU memory


class ProcessLauncher:
    def __init__(self, recipe: Recipe, family: Family, api_key: str) -> None:
        self._server = recipe.server
        self._command = Command(recipe, family, api_key)
        self._box = Box(recipe.server.ssh, api_key, self._command.backend.name)
        self._route = Route(self._box, recipe.server)
        self._name = record_name(recipe)
        self._teardown = Teardown()
        self._using: Record = {}

    def describe(self) -> str:
        self._command.require_sound()
        return f"On {self._box}: {self._command.shown(self._server.port)}"

    def up(self, keep: bool = False) -> str:
        return self._bring_up(keep, replace=False)

    def restart(self) -> str:
        return self._bring_up(keep=False, replace=True)

    def death(self) -> str | None:
        try:
            if self._ask("inspect").get("alive"):
                self._route.mend()
                return None
            log = self._ask("read", lines=SEARCHED_LINES)
            return cause_of_death(log, self._command.api_key, self._command.backend)
        except DraftsetError:
            return None

    def down(self, asked: bool = False) -> bool:
        try:
            return self._teardown.run(lambda left: self._stop_if_ours(asked, left), asked)
        finally:
            self._using = {}
            self.close()

    def standing_url(self) -> str | None:
        record = self._ask("inspect")
        return self._route.open(record["port"]) if record.get("alive") else None

    def close(self) -> None:
        self._route.close()

    def status(self) -> str:
        record = self._ask("inspect")
        if not record:
            return f"No server of this recipe is running on {self._box}."
        if not record["alive"]:
            return f"The server on {self._box} has died. See why: draftset server logs"
        holder = "kept until `draftset server down`" if record["kept"] else "started by a run"
        changed = "" if record["settings"] == self._settings() else ", with other settings"
        return (
            f"Running on {self._box}, port {record['port']}, process group {record['pid']}: "
            f"{holder}{changed}. Its log is {record['log']}"
        )

    def logs(self, lines: int) -> str:
        log = readable(self._ask("read", lines=lines), lines, self._command.api_key)
        return log or f"The server has logged nothing on {self._box}."

    def _bring_up(self, keep: bool, replace: bool) -> str:
        self._command.require_sound()
        with self._teardown.launch() as cancelled:
            found = self._ask("inspect")
            alive = found.get("alive", False)
            kept = keep or (found if alive else self._using).get("kept", False)
            notes = {"settings": self._settings(), "kept": kept, "owner": this_run()}
            if alive and found["settings"] == notes["settings"] and not replace:
                with self._teardown.unless(cancelled):
                    self._ask("adopt", notes=notes)
                    self._using = found | notes
            else:
                if alive:
                    self._require_replaceable(found, keep)
                self._replace(found, notes, cancelled)
            with self._teardown.unless(cancelled):
                return self._route.open(self._using["port"])

    def _require_replaceable(self, found: Record, keep: bool) -> None:
        if is_another_live_run(found["owner"]) and not found["kept"]:
            raise DraftsetError(
                f"Another run (pid {found['owner'].split()[0]}) is using this recipe's server on "
                f"{self._box}.\n  Wait for it, or give this recipe its own output or server.port."
            )
        if found["kept"] and not keep and found["settings"] != self._settings():
            raise InputError(
                f"The server that is kept on {self._box} has other settings than the recipe.\n"
                "  Replace it with `draftset server up`, or stop it with `draftset server down`."
            )

    def _replace(self, found: Record, notes: Record, cancelled: threading.Event) -> None:
        # First, so that a typo never costs the server that is running.
        if not self._using:
            preflight(self._box, self._command)
        if found:
            self._stop(found, GRACE, PATIENCE)
        with self._teardown.unless(cancelled):
            self._using = started = self._start(notes)
        if cancelled.is_set() and not started["kept"]:  # the teardown may have tired of waiting
            self._stop(started, GRACE, PATIENCE)

    def _start(self, notes: Record) -> Record:
        server, command = self._server, self._command
        record: Record = self._ask(
            "start",
            title=command.backend.name,
            command=[server.python, *command.entry, *command.flags],
            env=server.env,
            secrets={command.backend.key_variable: command.api_key} if command.api_key else {},
            bind=server.bind,
            port=self._using.get("port", server.port),
            notes=notes,
        )
        if record.get("fault") == "running":
            raise TransientError(f"Another run has just started this server on {self._box}.")
        if record.get("fault") == "port":
            raise DraftsetError(
                f"Cannot listen on {server.bind} port {record['port']} on {self._box}: "
                f"{record['said']}.\n"
                "  Change server.port or, to use a server that is there, name it in server.urls."
            )
        return record

    def _stop_if_ours(self, asked: bool, left: Callable[[], float]) -> bool:
        try:
            found = self._ask("inspect", left())
        except InputError:
            if asked or self._using:
                raise
            return False  # with no interpreter or no ssh, nothing can have been started
        if not found or (not asked and (found["kept"] or not may_clean_up_after(found["owner"]))):
            return False
        self._stop(found, grace=min(GRACE, left() / 2), patience=left() / 4, timeout=left())
        return bool(found["alive"])

    def _stop(self, found: Record, grace: float, patience: float, timeout: float = 0) -> None:
        timeout = timeout or grace + patience + TIMEOUT
        if not self._ask("stop", timeout, pid=found["pid"], grace=grace, patience=patience):
            raise TransientError(
                f"Process group {found['pid']} on {self._box} was killed but has not ended yet."
            )

    def _settings(self) -> str:
        """A server is adopted only if it was started with all of these."""
        server, command = self._server, self._command
        version = command.recipe.model.version
        parts = [server.python, command.flags, server.env, version, command.api_key]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def _ask(self, action: str, timeout: float = TIMEOUT, **arguments: Any) -> Any:
        return self._box.ask(self._server.python, action, timeout, name=self._name, **arguments)
