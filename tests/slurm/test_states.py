"""States that the loopback cluster cannot be brought into. test_jobs.py has the others."""

import pytest

from draftset.launch.site import End, Replica
from draftset.launch.slurm.job import Job, Listing

QUEUED = Replica("a", "job 7", 1)
RUNNING = Replica("a", "job 7", 1, "n1", since=900, until=2000)


def seen(state, reason="None", ended="", before=RUNNING, now=1000, partitions="a"):
    listing = Listing("7", state, reason, "n1", 100, 1000, partitions) if state else None
    return Job("a", "7", ended=ended, listing=listing).as_replica(before, now)


@pytest.mark.parametrize(
    ("job", "end"),
    [
        ({"state": "CONFIGURING", "before": QUEUED}, None),
        ({"state": "A_LATER_VERSIONS_STATE"}, None),
        ({"state": "PENDING", "reason": "QOSMaxGRESPerUser", "before": QUEUED}, None),
        (
            {"state": "PENDING", "reason": "QOSMaxWallDurationPerJobLimit", "before": QUEUED},
            End.DIED,
        ),
        (
            {"state": "PENDING", "reason": "BadConstraints", "before": QUEUED, "partitions": "a,b"},
            None,
        ),
        ({"state": "PENDING", "reason": "BeginTime"}, End.TAKEN),  # requeued
        ({"state": "NODE_FAIL", "ended": "died"}, End.TAKEN),
        ({"state": "OUT_OF_MEMORY", "ended": "taken"}, End.DIED),
        ({"state": "FAILED", "ended": "taken"}, End.TAKEN),  # pre-empted with a GraceTime
        ({"state": "FAILED"}, End.DIED),
        ({"state": "COMPLETING", "reason": "NonZeroExitCode"}, End.DIED),
        ({"state": "COMPLETING", "reason": "TimeLimit", "ended": "taken"}, End.TIME_LIMIT),
        ({"state": ""}, End.TAKEN),
        ({"state": "", "ended": "died", "now": 3000}, End.DIED),
        ({"state": "", "ended": "taken", "now": 3000}, End.TIME_LIMIT),
    ],
)
def test_only_a_fault_of_the_job_itself_is_a_death(job, end):
    assert seen(**job).end is end


def test_times_are_by_this_machines_clock_and_move_only_when_the_limit_does():
    first = seen("RUNNING", before=QUEUED)
    assert (first.since, first.until) == (900, 2000)
    assert seen("RUNNING", before=first, now=1001) == first
    assert seen("RUNNING", before=first, now=1600).until == 2600
