"""A recipe's process groups on one box, by the names that they are filed under there."""

from typing import Any

from draftset.errors import DraftsetError, TransientError
from draftset.launch.box import Box
from draftset.launch.command import Command
from draftset.launch.ownership import record_name

Record = dict[str, Any]
TIMEOUT = 45


class ProcessGroups:
    """Each method is one connection, and does what its namesake in on_box.py says."""

    def __init__(self, box: Box, command: Command) -> None:
        self._box = box
        self._command = command
        self._server = command.recipe.server

    def see_gpus(self) -> dict[str, Any]:
        return dict(self._ask("see_gpus"))

    def find(self, timeout: float = TIMEOUT) -> dict[str, Record]:
        return dict(self._ask("find", timeout, prefix=record_name(self._command.recipe)))

    def adopt(self, name: str, notes: Record) -> None:
        self._ask("adopt", name=name, notes=notes)

    def start(
        self,
        name: str,
        notes: Record,
        env: dict[str, str],
        port: int,
        last_port: int,
        made_key: str,
    ) -> Record:
        server, command = self._server, self._command
        record: Record = self._ask(
            "start",
            name=name,
            title=command.backend.name,
            command=[server.python, *command.entry, *command.flags],
            env=env,
            secrets={command.backend.key_variable: command.api_key} if command.api_key else {},
            made_key=made_key,
            bind=server.bind,
            port=port,
            last_port=last_port,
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

    def stop(self, pids: dict[str, int], grace: float, patience: float, timeout: float = 0) -> None:
        waits = {"grace": grace, "patience": patience}
        calls = [{"name": name, "pid": pid} | waits for name, pid in pids.items()]
        ended = self._ask_each("stop", timeout or grace + patience + TIMEOUT, calls)
        for pid, has_ended in zip(pids.values(), ended, strict=True):
            if not has_ended:
                raise TransientError(
                    f"Process group {pid} on {self._box} was killed but has not ended yet."
                )

    def read(self, names: list[str], lines: int) -> list[str]:
        return self._ask_each("read", TIMEOUT, [{"name": name, "lines": lines} for name in names])

    def _ask(self, action: str, timeout: float = TIMEOUT, **arguments: Any) -> Any:
        return self._box.ask(self._server.python, action, timeout, **arguments)

    def _ask_each(self, action: str, timeout: float, calls: list[dict[str, Any]]) -> list[Any]:
        return self._box.ask_each(self._server.python, action, timeout, calls) if calls else []
