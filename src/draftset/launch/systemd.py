"""A server that is a systemd unit, here or over ssh.

A unit is often someone else's. A run that is to stop it leaves a claim on the box, naming the
unit's invocation, so the claim lapses once anyone else has started the unit anew.
"""

import shlex
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from draftset.errors import DraftsetError, InputError
from draftset.families.family import Family
from draftset.launch.box import Box
from draftset.launch.cause import SEARCHED_LINES, cause_of_death
from draftset.launch.command import Command
from draftset.launch.ownership import may_clean_up_after, record_name, this_run
from draftset.launch.preflight import preflight
from draftset.launch.route import Route
from draftset.launch.site import End, Replica
from draftset.launch.tail import readable
from draftset.launch.teardown import Teardown
from draftset.recipe.recipe import Recipe

TIMEOUT = 45
PROPERTIES = "LoadState,ActiveState,SubState,InvocationID,NRestarts,ExecMainStartTimestampMonotonic"
# On the unit's own lines, and on what the system's or the user's systemd says about it.
INVOCATION_FIELDS = ("_SYSTEMD_INVOCATION_ID", "INVOCATION_ID", "USER_INVOCATION_ID")


@dataclass(frozen=True)
class UnitState:
    installed: bool
    active: str
    detail: str
    invocation: str
    restarts: int
    age: float
    claimed_invocation: str
    claimant: str

    @property
    def running(self) -> bool:
        waits_to_retry = self.detail.startswith("auto-restart")
        return self.active in ("active", "activating", "reloading") and not waits_to_retry


class UnitLauncher:
    def __init__(self, recipe: Recipe, family: Family, api_key: str, host: str) -> None:
        self._server = server = recipe.server
        self._command = Command(recipe, family, api_key)
        self._box = Box(host, api_key, self._command.backend.name)
        self._route = Route(self._box, server)
        self._port = server.port or self._command.backend.default_port
        self._title = f"{server.unit} on {self._box}"
        self.places = [self._title]
        self._no_log = f"The journal shows nothing for {self._title}. May this user read it?"
        self._scope = " --user" if server.unit_scope == "user" else ""
        self._claims = '"${XDG_STATE_HOME:-$HOME/.local/state}/draftset/units/$(uname -n)"'
        self._claim = f"{self._claims}/{record_name(recipe)}"
        self._teardown = Teardown()
        self._seen: UnitState | None = None  # as the last `up` left it
        self._started = False  # by this run, or by a dead one whose claim it took over
        self._claimed = False

    def describe(self, where: str) -> str:
        server = self._server
        before = {"reuse": "must be running", "start": "started if need be", "restart": "restarted"}
        after = {"restore": "left as it was found", "keep": "left running", "stop": "stopped"}
        return (
            f"On {where}: the {server.unit_scope} unit {server.unit}, port {self._port}; "
            f"{before[server.unit_before]}, and afterwards {after[server.unit_after]}"
        )

    def up(self, place: str, keep: bool) -> Replica:
        with self._teardown.launch() as cancelled:
            state = self._installed_state()
            first = self._seen is None
            if not state.running:
                if self._server.unit_before == "reuse" and not keep:
                    raise DraftsetError(
                        f"{self._title} is {state.active}, and `unit_before: reuse` forbids "
                        "starting it.\n  Start it with: draftset server up"
                    )
                verb = "start"
            else:
                verb = "restart" if first and self._server.unit_before == "restart" else ""
            return self._bring_up(verb, state, keep, cancelled)

    def restart(self, replica: Replica) -> None:
        with self._teardown.launch() as cancelled:
            state = self._installed_state()
            if not self._started and self._server.unit_before != "restart":
                raise DraftsetError(
                    f"{self._title} seems hung, but this run did not start it.\n"
                    "  Restart it yourself, or allow that with `unit_before: restart`."
                )
            self._bring_up("restart", state, False, cancelled)

    def look(self, replicas: Sequence[Replica]) -> list[Replica]:
        state = self._state()
        # Between two looks, systemd may already have restarted a unit that crashed.
        crashed = self._seen is not None and state.restarts > self._seen.restarts
        if state.running and not crashed:
            self._route.mend()
            return [replace(each, detail="") for each in replicas]
        try:
            cause = self._cause(state)
        except DraftsetError as error:
            cause = str(error)
        return [replace(each, end=End.DIED, detail=state.active, cause=cause) for each in replicas]

    def stop(self, replicas: Sequence[Replica]) -> None:
        """A unit is kept, so only `down` stops it."""

    def down(self, asked: bool) -> bool:
        try:
            return self._teardown.run(lambda left: self._stop_if_ours(asked, left), asked)
        finally:
            self._seen, self._claimed, self._started = None, False, False
            self.close()

    def standing(self) -> list[Replica]:
        state = self._installed_state()
        detail = f"{state.active} ({state.detail}), port {self._port}"
        if not state.running:
            return [replace(self._replica(state, ""), detail=detail, end=End.DIED)]
        detail += "; a run is to stop it" if self._is_ours(state) else ""
        return [replace(self._replica(state, self._route.open(self._port)), detail=detail)]

    def logs(self, lines: int) -> dict[str, str]:
        unit = f"--{'user-' if self._scope else ''}unit={self._server.unit}"
        log = readable(self._journal(unit, lines), lines, self._command.api_key)
        return {self._title: log or self._no_log}

    def close(self) -> None:
        self._route.close()

    def _replica(self, state: UnitState, url: str) -> Replica:
        return Replica(
            id=uuid.uuid4().hex,
            name=self._title,
            gpus=self._command.gpus,
            place=self._title,
            since=time.time() - state.age,
            url=url,
            api_key=self._command.api_key,
            is_kept=True,
        )

    def _cause(self, state: UnitState) -> str:
        """From the invocation that died alone, since the journal keeps earlier starts' errors."""
        seen = self._seen.invocation if self._seen else ""
        died = seen if state.running else state.invocation or seen
        if not died:
            return f"{self._title} is {state.active}. See why: draftset server logs RECIPE"
        matches = " + ".join(f"{field}={shlex.quote(died)}" for field in INVOCATION_FIELDS)
        log = self._journal(matches, SEARCHED_LINES)
        command = self._command
        return cause_of_death(log, command.api_key, command.backend) if log else self._no_log

    def _journal(self, matches: str, lines: int) -> str:
        script = f"journalctl {matches} --lines={lines} --output=cat --no-pager --quiet"
        return self._run(script, "read the log of")

    def _bring_up(
        self, verb: str, state: UnitState, keep: bool, cancelled: threading.Event
    ) -> Replica:
        if verb and self._seen is None and self._server.python:
            self._command.require_sound()
            preflight(self._box, self._command)
        if self._seen is None:
            # One that is waiting for systemd's retry was not found stopped.
            found_stopped = verb == "start" and state.active != "activating"
            self._started = found_stopped or self._is_ours(state)
        elif not verb and self._claimed and not self._is_ours(state):
            self._started = False  # someone else has started it since
        to_stop = {"restore": self._started, "keep": False, "stop": True}
        with self._teardown.unless(cancelled):
            self._claimed = to_stop[self._server.unit_after] and not keep
            # One script, so that a dropped link cannot come between the start and its claim.
            steps = [self._control(verb)] if verb else []
            steps.append(self._stake_claim() if self._claimed else f"rm -f {self._claim}")
            self._run(" && ".join(steps), verb or "claim", self._server.start_timeout + TIMEOUT)
            self._seen = self._state()
            return self._replica(self._seen, self._route.open(self._port))

    def _stop_if_ours(self, asked: bool, left: Callable[[], float]) -> bool:
        if not asked and self._server.unit_after == "keep":
            return False
        state = self._state(left())
        if not asked and not may_clean_up_after(state.claimant):
            return False
        stops = (asked or self._is_ours(state)) and state.active not in ("inactive", "failed")
        steps = [self._control("stop --no-block")] if stops else []
        self._run(" && ".join([*steps, f"rm -f {self._claim}"]), "stop", left())
        return stops

    def _is_ours(self, state: UnitState) -> bool:
        """systemd's own restarts make new invocations too, but a person's resets their count."""
        if not state.claimant:
            return False
        retried = state.restarts > 0 or state.detail.startswith("auto-restart")
        ours_anyway = self._server.unit_after == "stop" or (self._claimed and retried)
        return state.invocation == state.claimed_invocation or ours_anyway

    def _stake_claim(self) -> str:
        invocation = f"$({self._show('InvocationID')} --value)"
        claimant = shlex.quote(this_run())
        return (
            f"mkdir -p {self._claims} && "
            f"printf 'Claimed=%s\\nClaimant=%s\\n' \"{invocation}\" {claimant} >{self._claim}"
        )

    def _installed_state(self) -> UnitState:
        state = self._state()
        if not state.installed:
            raise InputError(
                f"There is no {self._server.unit_scope} unit {self._title}.\n"
                "  Check server.unit and server.unit_scope, or write it with: draftset server unit"
            )
        return state

    def _state(self, timeout: float = TIMEOUT) -> UnitState:
        others = f"echo Uptime=$(cat /proc/uptime); cat {self._claim}"
        script = f"{self._show(PROPERTIES)} && {{ {others} || true; }} 2>/dev/null"
        lines = self._run(script, "ask systemd about", timeout).splitlines()
        shown = {name: value for name, _, value in (line.partition("=") for line in lines)}
        started = int(shown.get("ExecMainStartTimestampMonotonic") or 0) / 1e6
        uptime = float(shown.get("Uptime", "").partition(" ")[0] or 0)
        return UnitState(
            installed=shown.get("LoadState") != "not-found",
            active=shown.get("ActiveState", "unknown"),
            detail=shown.get("SubState", ""),
            invocation=shown.get("InvocationID", ""),
            restarts=int(shown.get("NRestarts") or 0),
            age=max(0, uptime - started) if started else 0,
            claimed_invocation=shown.get("Claimed", ""),
            claimant=shown.get("Claimant", ""),
        )

    # The recipe allows no character in a unit's name that a shell would read.
    def _show(self, properties: str) -> str:
        return f"systemctl{self._scope} show {self._server.unit} --property={properties}"

    def _control(self, verb: str) -> str:
        sudo = "" if self._scope else '$([ "$(id -u)" = 0 ] || echo sudo -n) '
        return f"{sudo}systemctl{self._scope} {verb} {self._server.unit}"

    def _run(self, script: str, purpose: str, timeout: float = TIMEOUT) -> str:
        done = self._box.run(script, timeout)
        if done.returncode:
            hint = "\n  Allow it in sudoers with NOPASSWD, or use `unit_scope: user`."
            raise DraftsetError(
                f"Could not {purpose} {self._title}:\n{self._box.quote(done.stderr, 5)}"
                + (hint if "sudo" in done.stderr else "")
            )
        return done.stdout
