"""The pool's decisions, in the real flow, on a simulated cluster."""

import asyncio
from contextlib import closing

import pytest

from draftset.flows.pilot import pilot
from draftset.generation.ceiling import set_throttle
from draftset.generation.progress import Phase, Stage
from draftset.launch.site import End
from tests.simulation.cluster import GPUS, Cluster
from tests.simulation.model import Model
from tests.simulation.rules import abandoned
from tests.simulation.world import World

pytestmark = pytest.mark.slow
HOUR = 3600
STEADY = Model(median=150, sigma=0.1)  # four minutes a reply


@pytest.fixture
def world(tmp_path):
    with closing(World(tmp_path, 1)) as made:
        yield made


def cluster(world, replicas=2, prompts=60, model=STEADY, **options):
    world.prompts("d", prompts)
    return Cluster(world, replicas, 4, model, **options)


def publishes_all(world, site):
    night = world.run()
    assert night.status == 0 and not site.live, night.summary.text
    assert len(world.project.rows()) == len(night.delivered) == night.run.state.progress["d"].total
    assert not abandoned(world)
    return night


def tokens_lost(world):
    return round(world.made_tokens - sum(each.told for each in world.made))


def test_a_day_in_the_queue_is_no_outage_and_is_shown(world):
    site, seen = cluster(world, replicas=1, prompts=12), []
    world.project.set(server={"outage_timeout": "1m", "start_timeout": "10m"})
    site.queue_seconds = 5 * HOUR, 5 * HOUR
    world.after(4, lambda: site.end(site.jobs[0], End.TAKEN, "pre-empted"))
    for hours in 2, 8:
        world.at(hours * HOUR, lambda: seen.append(world.live.state.model_copy(deep=True)))
    assert publishes_all(world, site).alerts == []
    shown = [(e.phase, e.servers[0].stage, e.servers[0].detail) for e in seen]
    assert shown == [(Phase.QUEUED, Stage.QUEUED, "Priority")] * 2


def test_work_begins_on_the_first_and_does_not_wait_for_one_that_never_starts(world):
    site = cluster(world, nodes=1, prompts=20)
    publishes_all(world, site)
    assert [job.began is None for job in site.jobs].count(True) == 1


def test_a_successor_has_loaded_before_the_limit_and_next_to_no_token_is_lost(world):
    site = cluster(world, replicas=1, prompts=120)
    site.limit = HOUR
    publishes_all(world, site)
    assert len(site.jobs) == 3 and all(job.replica.detail == "given back" for job in site.jobs)
    assert all(new.loaded < old.ended for old, new in zip(site.jobs, site.jobs[1:], strict=False))
    assert tokens_lost(world) <= 4


def test_no_successor_is_loaded_for_work_that_ends_first(world):
    site = cluster(world, replicas=1, prompts=48)
    publishes_all(world, site)
    site.limit = site.held_seconds + 400
    site.jobs.clear()
    world.prompts("e", 48)
    assert world.run().status == 0 and len(site.jobs) == 1


def test_replies_that_cannot_move_end_before_the_limit(world):
    site = cluster(world, replicas=1, prompts=80)
    site.limit = HOUR
    world.use_engine("chat")
    assert world.run().status == 0 and len(site.jobs) > 1 and tokens_lost(world) == 0


def test_the_last_replies_are_gathered_and_the_other_replicas_go_early(world):
    site = cluster(world, replicas=6, prompts=200, model=Model(median=40))
    publishes_all(world, site)
    *_, last_but_one, last = sorted(job.ended for job in site.jobs)
    assert len(site.jobs) == 6 and last - last_but_one > 60
    assert tokens_lost(world) <= 24


def test_replicas_that_a_small_night_cannot_use_go_early_and_are_not_asked_for_again(world):
    site = cluster(world, replicas=5, prompts=4)
    site.load_seconds = 100, 3000
    publishes_all(world, site)
    first = min(job.loaded for job in site.jobs if job.loaded)
    assert sum(job.ended < first + 60 for job in site.jobs) == 4 == len(site.jobs) - 1
    world.prompts("e", 7)  # now their slots are known
    assert world.run().status == 0 and len(site.jobs) == 5 + 2


def test_a_pilot_takes_one_replica_and_projects_all(world):
    site = cluster(world, replicas=5)
    night = world.run(pilot, pilot=3)
    assert (night.status, len(site.jobs)) == (0, 1) and "on 20 slots" in night.summary.text


@pytest.mark.parametrize(("minutes", "jobs"), [(3, 2), (120, 4)])
def test_a_long_pause_gives_every_gpu_back(world, minutes, jobs):
    site, live = cluster(world), []

    def pause():
        set_throttle(world.project.store, 0)
        asyncio.get_running_loop().call_later(60 * minutes, resume)

    def resume():
        live.extend(site.live)
        set_throttle(world.project.store, None)

    world.after(10, pause)
    assert publishes_all(world, site).alerts == []
    assert (len(site.jobs), len(live)) == (jobs, 4 - jobs)


def test_a_job_that_dies_alike_each_time_stops_the_run_with_the_cause(world):
    site = cluster(world, replicas=1)
    site.cause_of_death = lambda job: f"[{world.now}] OutOfMemoryError on {job.replica.place}"
    night = world.run()
    assert (night.status, len(site.jobs), site.live) == (1, 3, [])
    assert "Job 2 died while starting" in night.summary.text
    assert "OutOfMemoryError" in night.summary.text


def test_so_does_one_that_cannot_load_within_its_limit(world):
    site = cluster(world, replicas=1)
    site.limit = 200
    night = world.run()
    assert (night.status, site.live) == (1, []) and "server.slurm.time" in night.summary.text


def test_a_failed_probe_is_not_tried_again_on_job_after_job(world):
    site = cluster(world, replicas=3)
    site.cause_of_death = lambda job: setattr(job.server, "name", "another model")
    night = world.run()
    assert (night.status, len(site.jobs), site.live, night.made) == (1, 3, [], [])
    assert "Model probe failed" in night.summary.text and night.run.results.checkups


def test_a_broken_node_is_avoided_and_does_not_stop_the_run(world):
    site = cluster(world, replicas=2, prompts=120)
    site.cause_of_death = lambda job: "Xid 79" * (job.replica.place == "node-1")
    publishes_all(world, site)
    assert sum(job.loaded is not None for job in site.jobs) == 2
    assert sum(job.replica.end is End.DIED for job in site.jobs) <= 2


def test_when_no_new_job_can_load_those_that_run_go_on_and_an_alert_is_sent(world):
    site = cluster(world, replicas=2, prompts=80, nodes=20)

    def lose_the_weights():
        site.cause_of_death = lambda job: "No such file or directory"
        site.end(site.jobs[0], End.TAKEN, "pre-empted")

    world.after(10, lose_the_weights)
    night = publishes_all(world, site)
    assert len(night.alerts) == 1 and "No such file" in night.summary.text
    assert len(site.jobs) <= 8


def test_a_hung_job_is_replaced(world):
    site = cluster(world, replicas=1, prompts=20)
    world.after(4, lambda: site.jobs[0].server.go_down())
    publishes_all(world, site)
    assert len(site.jobs) == 2


def test_work_goes_on_while_the_controller_is_down(world):
    site = cluster(world)
    world.after(4, lambda: setattr(site, "answers", False))
    world.after(30, lambda: setattr(site, "answers", True))
    publishes_all(world, site)
    assert len(site.jobs) == 2


def test_a_controller_that_stays_down_while_jobs_queue_is_an_outage(world):
    site = cluster(world)
    site.queue_seconds = 9 * HOUR, 9 * HOUR
    world.at(HOUR, lambda: setattr(site, "answers", False))
    night = world.run()
    assert night.status == 3 and "controller does not answer" in night.summary.text


def test_gpu_hours_are_what_the_cluster_counted_and_the_manifest_has_every_run(world):
    site = cluster(world)
    world.after(20, world.stop)
    first, second = world.run(), world.run()
    hours = world.project.release().manifest.provenance.gpu_hours
    assert hours.held == pytest.approx(GPUS * site.held_seconds / HOUR, rel=0.01)
    assert hours.generating == pytest.approx(GPUS * site.loaded_seconds / HOUR, rel=0.03)
    assert hours.supervised_tokens == sum(sum(row["loss_mask"]) for row in world.project.rows())
    for night in first, second:
        own = night.run.state.gpu_hours
        assert 0 < own.held < hours.held and f"Held {own.describe()}" in night.summary.text
