"""One job, from what its folder and `squeue` say, and the replica that this makes it."""

import re
from dataclasses import dataclass, field, replace

from draftset.launch.site import End, Replica

_OVER = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
}
_WAITING = {"PENDING", "RESV_DEL_HOLD"}
_ENDING = {"COMPLETING", "STAGE_OUT"}  # these hide the state that it ended in
_TAKEN = {
    "BOOT_FAIL": "its node did not boot",
    "CANCELLED": "cancelled",
    "NODE_FAIL": "its node failed",
    "PREEMPTED": "pre-empted",
    "REQUEUED": "requeued",
    "REQUEUE_FED": "requeued",
    "REQUEUE_HOLD": "requeued",
    "REVOKED": "cancelled",
    "SPECIAL_EXIT": "requeued",
    "STOPPED": "stopped",
    "SUSPENDED": "suspended",
}
_ORPHANED = "it did not hear from its run for too long"
# Reasons for waiting that no other job's end will lift.
_NEVER = re.compile(
    r"Partition(Time|Node)Limit|Invalid(Account|QOS)|(Account|QOS)NotAllowed|BadConstraints"
    r"|DependencyNeverSatisfied|(Assoc|QOS)(Max\w+Per(Job|Node)|Min)\w*|launch.failed.*"
)
_JITTER_SECONDS = 5


@dataclass(frozen=True)
class Listing:
    """A line of `squeue`. Its times are lengths, which no time zone or clock can shift."""

    id: str
    state: str
    reason: str
    nodes: str
    seconds_used: float
    seconds_left: float
    partitions: str = ""


@dataclass(frozen=True)
class Job:
    token: str  # names its folder, so no other job is ever taken for it
    id: str = ""
    settings: str = ""
    owner: str = ""
    is_kept: bool = False
    key: str = field(default="", repr=False)
    address: tuple[str, int] | None = None
    ended: str = ""  # by its own account: taken, died or orphan
    listing: Listing | None = None

    @property
    def state(self) -> str:
        return self.listing.state if self.listing else ""

    @property
    def is_in_queue(self) -> bool:
        return bool(self.state) and self.state not in _OVER

    @property
    def can_be_cancelled(self) -> bool:
        return self.is_in_queue and self.state not in _ENDING

    @property
    def is_out_of_memory(self) -> bool:
        return bool(self.listing and self.listing.reason == "OutOfMemory") or (
            self.state == "OUT_OF_MEMORY"
        )

    def as_replica(self, before: Replica, now: float) -> Replica:
        """Without its URL, or a cause that only its log can give."""
        seen = replace(before, is_kept=self.is_kept, api_key=before.api_key or self.key)
        if ending := self._ending(before, now):
            place = before.place or (self.listing.nodes if self.listing else "")
            return replace(seen, place=place, end=ending[0], detail=ending[1])
        assert self.listing
        reason = self.listing.reason
        has_choice = "," in self.listing.partitions  # then the reason is that of only one
        if self.state in _WAITING and _NEVER.fullmatch(reason) and not has_choice:
            cause = f"Slurm will never start it: {reason}.\nChange server.slurm."
            return replace(seen, end=End.DIED, detail=reason, cause=cause)
        if self.state in _WAITING:
            held = f"held: see `scontrol release {self.id}`" if "JobHeld" in reason else ""
            return replace(seen, detail=held or ("" if reason == "None" else reason))
        until = now + self.listing.seconds_left
        return replace(
            seen,
            place=self.listing.nodes,
            since=before.since or now - self.listing.seconds_used,
            until=before.until if abs(until - before.until) < _JITTER_SECONDS else until,
            detail=f"on {self.listing.nodes}",
        )

    def _ending(self, before: Replica, now: float) -> tuple[End, str] | None:
        state, reason = self.state, self.listing.reason if self.listing else ""
        if state in _WAITING:
            has_run = before.since is not None or self.address or self.ended
            return (End.TAKEN, "requeued") if has_run else None
        if self.can_be_cancelled and state not in _TAKEN:
            return None
        if self.ended == "orphan":
            return End.TAKEN, _ORPHANED
        is_late = not state and self.ended != "died" and now >= before.until
        if state == "TIMEOUT" or reason == "TimeLimit" or is_late:
            return End.TIME_LIMIT, "it reached its time limit"
        if state in _TAKEN:
            return End.TAKEN, _TAKEN[state]
        if self.is_out_of_memory:
            return End.DIED, "out of memory"
        if self.ended == "taken":
            return End.TAKEN, "pre-empted or cancelled"
        if self.ended or state in _OVER or reason == "NonZeroExitCode":
            return End.DIED, "it failed"
        return End.TAKEN, "pre-empted or cancelled" if state else "Slurm no longer lists it"
