"""A box's servers as process groups of our own, here or over ssh."""

import secrets
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import PurePosixPath

from draftset.errors import DraftsetError, InputError
from draftset.families.family import Family
from draftset.families.table import PLAIN
from draftset.launch.background import in_background
from draftset.launch.box import Box
from draftset.launch.cause import SEARCHED_LINES, cause_of_death
from draftset.launch.command import Command
from draftset.launch.gpus import shares_gpus
from draftset.launch.ownership import is_another_live_run, may_clean_up_after, this_run
from draftset.launch.places import Place, Places
from draftset.launch.ports import replica_ports
from draftset.launch.preflight import preflight
from draftset.launch.process_groups import ProcessGroups, Record
from draftset.launch.route import Route
from draftset.launch.site import End, Replica
from draftset.launch.tail import readable
from draftset.launch.teardown import Teardown
from draftset.recipe.recipe import Recipe
from draftset.wording import counted

GRACE = 8
PATIENCE = 120  # for a killed server to let go of its GPU memory


class ProcessLauncher:
    def __init__(self, recipe: Recipe, family: Family, api_key: str, host: str) -> None:
        self._recipe, self._server = recipe, recipe.server
        self._given_key = api_key
        needs_a_key = not (api_key or Command(recipe, family, "").is_on_loopback)
        self._made_key = secrets.token_hex(24) if needs_a_key else ""
        self._command = Command(recipe, family, api_key or self._made_key)
        self._box = Box(host, self._command.api_key, self._command.backend.name)
        self._groups = ProcessGroups(self._box, self._command)
        self._places = Places(self._command, self._box, api_key)
        self.places = self._places.names
        self._pids: dict[str, int] = {}  # by a replica's id
        self._restarted: set[str] = set()  # ids whose end is our own doing
        self._teardown = Teardown()
        self._prepared: Future[None] | None = None
        self._preparing = threading.Lock()

    def describe(self, where: str) -> str:
        server, command = self._server, self._command
        command.require_sound()
        ports, facts = replica_ports(command), []
        if server.replicas > 1:
            each_host = " on each host" if len(server.hosts) > 1 else ""
            numbers = f", on ports {ports[0]} to {ports[-1]}" if server.port else ""
            facts.append(f"{server.replicas} replicas{each_host}{numbers}")
        if shares_gpus(command):
            gpus = counted(command.gpus, "GPU")
            facts = [f"{facts[0]}, with {gpus} each" if facts else f"on {gpus}"]
        if self._made_key:
            facts.append("The API key is made for the run.")
        return "\n  ".join([f"On {where}: {command.shown(server.port)}", *facts])

    def up(self, place: str, keep: bool) -> Replica:
        return self._bring_up(place, keep, is_hung=False)

    def restart(self, replica: Replica) -> None:
        self._restarted.add(replica.id)
        try:
            self._bring_up(replica.place, keep=False, is_hung=True)
        except DraftsetError:
            self._restarted.discard(replica.id)
            raise

    def look(self, replicas: Sequence[Replica]) -> list[Replica]:
        records, seen, dead = self._groups.find(), [], []
        for each in replicas:
            here = self._places[each.place]
            record = records.get(here.record_name, {})
            if each.id in self._restarted:
                seen.append(each)
            elif record.get("pid") != self._pids[each.id]:
                seen.append(replace(each, end=End.TAKEN, detail="it was stopped from outside"))
            elif record["alive"]:
                here.route.mend()
                seen.append(replace(each, detail=_gpus_of(record)))
            else:
                dead.append(each)
        logs = self._groups.read(
            [self._places[each.place].record_name for each in dead], SEARCHED_LINES
        )
        for each, log in zip(dead, logs, strict=True):
            cause = cause_of_death(log, each.api_key, self._command.backend)
            seen.append(replace(each, end=End.DIED, detail="it died", cause=cause))
        return seen

    def stop(self, replicas: Sequence[Replica]) -> None:
        pids = {self._places[each.place].record_name: self._pids[each.id] for each in replicas}
        for each in replicas:
            if (here := self._places[each.place]).using.get("pid") == self._pids[each.id]:
                here.route.close()
        self._groups.stop(pids, GRACE, PATIENCE)

    def down(self, asked: bool) -> bool:
        try:
            return self._teardown.run(lambda left: self._stop_what_is_ours(asked, left), asked)
        finally:
            self._prepared = None
            for here in self._places:
                here.using = {}
            self.close()

    def standing(self) -> list[Replica]:
        records, replicas = self._groups.find(), []
        for here in self._places:
            if record := records.get(here.record_name):
                replicas.append(self._standing(here, record))
        for record in self._places.strays(records).values():
            if record["alive"]:
                name = f"an earlier recipe's server on {self._box}"
                stray = Place(name, "", Route(self._box, self._server))
                detail = f"running on port {record['port']}; `draftset server down` stops it"
                replicas.append(replace(self._replica(stray, record, ""), detail=detail))
        return replicas

    def logs(self, lines: int) -> dict[str, str]:
        logs = self._groups.read([here.record_name for here in self._places], lines)
        return {
            place: readable(log, lines, self._command.api_key)
            or f"The server has logged nothing on {self._box}."
            for place, log in zip(self.places, logs, strict=True)
        }

    def close(self) -> None:
        for here in self._places:
            here.route.close()

    def _replica(self, here: Place, record: Record, url: str) -> Replica:
        life = uuid.uuid4().hex
        self._pids[life] = record["pid"]
        return Replica(
            id=life,
            name=here.name,
            gpus=self._command.gpus,
            place=here.name,
            since=time.time() - record["age"],
            url=url,
            api_key=record["key"] or self._given_key,
            is_kept=record["kept"],
            detail=_gpus_of(record),
        )

    def _standing(self, here: Place, record: Record) -> Replica:
        if not record["alive"]:
            detail = "it has died; `draftset server logs` shows why"
            return replace(self._replica(here, record, ""), end=End.DIED, detail=detail)
        # A look from outside a run does not load the tokenizer to find the family's flags.
        knows_flags = self._recipe.model.family or self._command.family is not PLAIN
        differs = knows_flags and record["settings"] != self._places.settings
        facts = [
            f"running on port {record['port']}",
            _gpus_of(record),
            f"process group {record['pid']}",
            "kept until `draftset server down`" if record["kept"] else "started by a run",
            "with other settings" if differs else "",
            f"its log is {record['log']}" if len(self.places) == 1 else "",
            record["key"] and f"its key is in {PurePosixPath(record['log']).with_suffix('.key')}",
        ]
        replica = self._replica(here, record, here.route.open(record["port"]))
        return replace(replica, detail=", ".join(filter(None, facts)))

    def _bring_up(self, place: str, keep: bool, is_hung: bool) -> Replica:
        self._command.require_sound()
        here = self._places[place]
        with self._teardown.launch(place) as cancelled:
            self._prepare_once(keep, cancelled)
            found = self._groups.find().get(here.record_name, {})
            alive = found.get("alive", False)
            kept = keep or (found if alive else here.using).get("kept", False)
            notes = self._places.launched_with(here) | {"kept": kept, "owner": this_run()}
            if alive and self._places.fits(found, here) and not is_hung:
                with self._teardown.unless(cancelled):
                    self._groups.adopt(here.record_name, notes)
                    here.using = found | notes
            else:
                if alive:
                    self._require_replaceable(found, keep or self._places.fits(found, here))
                self._replace(here, found, notes, cancelled)
            record = here.using
            with self._teardown.unless(cancelled):
                return self._replica(here, record, here.route.open(record["port"]))

    def _prepare_once(self, keep: bool, cancelled: threading.Event) -> None:
        """Replicas that start together share one try, and its failure."""
        with self._preparing:
            prepared = self._prepared
            if prepared is None or (prepared.done() and prepared.exception()):
                self._prepared = prepared = in_background(self._prepare, keep, cancelled)
        prepared.result()

    def _prepare(self, keep: bool, cancelled: threading.Event) -> None:
        """Refuse what cannot work, and stop the recipe's earlier servers that do not fit it now:
        any of them may hold the GPUs of any replica."""
        places = self._places
        places.share_out_ports_and_gpus(self._groups)
        records = self._groups.find()
        found = [
            (here, records[here.record_name]) for here in places if here.record_name in records
        ]
        unfit = {here.record_name: each for here, each in found if not places.fits(each, here)}
        unfit |= places.strays(records)
        for record in unfit.values():
            if record["alive"]:
                self._require_replaceable(record, keep)
        # Before any is stopped, so that a typo never costs the servers that are running.
        if not any(each["alive"] and places.fits(each, here) for here, each in found):
            preflight(self._box, self._command)
        if not cancelled.is_set():
            self._groups.stop(
                {name: record["pid"] for name, record in unfit.items()}, GRACE, PATIENCE
            )

    def _require_replaceable(self, found: Record, even_if_kept: bool) -> None:
        if is_another_live_run(found["owner"]) and not found["kept"]:
            raise DraftsetError(
                f"Another run (pid {found['owner'].split()[0]}) is using this recipe's server on "
                f"{self._box}.\n  Wait for it, or give this recipe its own output or server.port."
            )
        if found["kept"] and not even_if_kept:
            raise InputError(
                f"The server that is kept on {self._box} has other settings than the recipe.\n"
                "  Replace it with `draftset server up`, or stop it with `draftset server down`."
            )

    def _replace(
        self, here: Place, found: Record, notes: Record, cancelled: threading.Event
    ) -> None:
        if found:
            self._groups.stop({here.record_name: found["pid"]}, GRACE, PATIENCE)
        with self._teardown.unless(cancelled):
            env, last_port = self._server.env | here.gpus, here.using.get("port", 0)
            here.using = started = self._groups.start(
                here.record_name, notes, env, here.port, last_port, self._made_key
            )
        if cancelled.is_set() and not started["kept"]:  # the teardown may have tired of waiting
            self._groups.stop({here.record_name: started["pid"]}, GRACE, PATIENCE)

    def _stop_what_is_ours(self, asked: bool, left: Callable[[], float]) -> bool:
        try:
            records = self._groups.find(left())
        except InputError:
            if asked or any(here.using for here in self._places):
                raise
            return False  # with no interpreter or no ssh, nothing can have been started
        pids = {
            name: record["pid"]
            for name, record in records.items()
            if asked or (not record["kept"] and may_clean_up_after(record["owner"]))
        }
        self._groups.stop(pids, grace=min(GRACE, left() / 2), patience=left() / 4, timeout=left())
        return any(records[name]["alive"] for name in pids)


def _gpus_of(record: Record) -> str:
    gpus = record.get("gpus", "")
    return f"GPU{'s' if ',' in gpus else ''} {gpus}" if gpus else ""
