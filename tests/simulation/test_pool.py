"""The pool's decisions, in the real flow, on a simulated cluster."""

import asyncio
from contextlib import closing
from dataclasses import replace

import pytest

from draftset.errors import TransientError
from draftset.flows.pilot import pilot
from draftset.generation.ceiling import set_throttle
from draftset.generation.progress import Phase, Stage
from draftset.launch.site import End
from tests.simulation.cluster import GPUS, Box, Cluster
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


def cluster(world, replicas=2, prompts=60, model=STEADY, kind=Cluster, **options):
    world.prompts("d", prompts)
    return kind(world, replicas, 4, model, **options)


def pause(world, seconds):
    set_throttle(world.project.store, 0)
    asyncio.get_running_loop().call_later(seconds, set_throttle, world.project.store, None)


def publishes_all(world, site):
    night = world.run()
    assert night.status == 0 and not site.live, night.summary.text
    assert len(world.project.rows()) == len(night.delivered) == night.run.state.progress["d"].total
    assert not abandoned(world)
    return night


def tokens_lost(world):
    return round(world.made_tokens - sum(each.told for each in world.made))


def test_an_hour_in_the_queue_is_no_outage_and_is_shown(world):
    site, seen = cluster(world, replicas=1, prompts=12), []
    world.project.set(server={"outage_timeout": "1m", "start_timeout": "10m"})
    site.queue_seconds = HOUR, HOUR
    world.after(4, lambda: site.end(site.jobs[0], End.TAKEN, "pre-empted"))
    for hours in 0.8, 2:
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

    def begin():
        pause(world, 60 * minutes)
        asyncio.get_running_loop().call_later(60 * minutes, lambda: live.extend(site.live))

    world.after(10, begin)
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


def test_a_failed_probe_is_not_tried_again_on_job_after_job(world, caplog):
    caplog.set_level("INFO", "draftset")
    site = cluster(world, replicas=3)
    site.cause_of_death = lambda job: setattr(job.server, "name", "another model")
    night = world.run()
    assert (night.status, len(site.jobs), site.live, night.made) == (1, 3, [], [])
    assert "Model probe failed" in night.summary.text and night.run.results.checkups
    assert "health passed, model failed" in caplog.text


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


def test_no_job_is_submitted_that_the_deadline_would_end_as_it_loads(world):
    site = cluster(world, replicas=1)
    site.limit, site.load_seconds = 500, (200, 200)
    world.project.set(schedule={"max_duration": 650})
    assert world.run().status == 3 and len(site.jobs) == 1


def test_a_limit_that_leaves_no_time_after_the_load_stops_the_run(world):
    site = cluster(world, replicas=1)
    site.limit, site.load_seconds = 120, (100, 100)
    world.at(HOUR, world.stop)
    night = world.run()
    assert (night.status, len(site.jobs)) == (1, 3) and "server.slurm.time" in night.summary.text


def test_so_does_one_too_short_for_a_reply_that_cannot_move(world):
    site = cluster(world, replicas=1)
    site.limit, site.load_seconds = 120, (20, 20)
    world.use_engine("chat")
    world.at(HOUR, world.stop)
    night = world.run()
    assert night.status == 1 and "server.slurm.time" in night.summary.text


def test_jobs_that_are_cancelled_at_once_do_not_flood_the_scheduler(world):
    site = cluster(world, replicas=1)
    add = site.add
    site.add = lambda *_: (replica := add(), site.end(site.jobs[-1], End.TAKEN, "")) and replica
    world.at(900, world.stop)
    world.run()
    assert 5 < len(site.jobs) < 20


def test_a_node_that_hung_once_is_not_avoided_for_ever(world):
    site = cluster(world, replicas=1, prompts=12, nodes=1)
    world.after(4, lambda: site.jobs[0].server.go_down())
    world.at(2 * HOUR, world.stop)
    publishes_all(world, site)


def test_deaths_before_a_long_pause_do_not_end_the_run_after_it(world):
    site = cluster(world, prompts=30, nodes=9)
    site.load_seconds = 20, 30

    def lose_the_weights():
        site.cause_of_death = lambda job: "No such file" * (world.now < mended)
        site.end(site.jobs[0], End.TAKEN, "pre-empted")
        asyncio.get_running_loop().call_later(400, pause, world, 1200)

    mended = 86_400 + 1200
    world.after(4, lose_the_weights)
    publishes_all(world, site)


def test_replies_that_cannot_move_outlast_a_pause_that_ends_as_their_job_leaves(world):
    site = cluster(world, replicas=1, prompts=8)
    world.use_engine("chat")
    world.project.set(server={"give_back_after": 10})

    def pause_and_be_slow_to_probe():
        server, answer = site.jobs[0].server, site.jobs[0].server.answer

        async def slowly(path, body):
            await asyncio.sleep(10 * (path == "/health"))
            return await answer(path, body)

        server.answer = slowly
        pause(world, 60)

    world.after(4, lambda: asyncio.get_running_loop().call_later(20, pause_and_be_slow_to_probe))
    assert world.run().status == 0 and len(site.jobs) <= 2 and tokens_lost(world) == 0


def test_a_server_at_a_new_address_is_still_counted_and_replaced_if_it_hangs(world):
    site = cluster(world, replicas=1, prompts=12)

    def move():
        job = site.jobs[0]
        job.server.go_down()
        job.server.url += "0"
        world.connect(job.server)
        job.replica = replace(job.replica, url=job.server.url)

    world.after(4, move)
    world.at(HOUR, world.stop)
    hours = publishes_all(world, site).run.state.gpu_hours
    assert hours.supervised_tokens == sum(sum(row["loss_mask"]) for row in world.project.rows())


def test_a_replica_that_died_before_any_had_worked_is_tried_again_once_one_has(world, caplog):
    site = cluster(world, prompts=12, kind=Box)
    site.load_seconds = 60, 60
    world.at(10, lambda: site.end(site.jobs[0], End.DIED, "it died", "Address already in use"))
    caplog.set_level("INFO", "draftset")
    assert publishes_all(world, site).alerts == []
    assert site.jobs[2].began < site.jobs[1].loaded + 30
    assert "replica 2 passed the probes" in caplog.text


def test_each_host_that_cannot_be_reached_is_named_at_once_and_once(world, caplog):
    site = cluster(world, replicas=4, prompts=8, kind=Box)
    hosts, add = {"replica 1": "gpu-1", "replica 2": "gpu-2", "replica 3": "other"}, site.add

    def add_if_reachable(place, avoid):
        if place in hosts:
            raise TransientError(f"Cannot reach {hosts[place]}.")
        return add(place)

    site.add, early = add_if_reachable, []
    world.at(10, lambda: early.extend(caplog.messages))
    world.at(290, lambda: early.extend(caplog.messages) or world.stop())
    world.run()
    assert [early.count(f"Cannot reach {host}.") for host in hosts.values()] == [2, 2, 2]


@pytest.mark.parametrize(("seconds", "status"), [(400, 0), (9 * HOUR, 3)])
def test_a_boxs_server_that_cannot_be_started_again_is_an_outage(world, seconds, status):
    site = cluster(world, replicas=1, prompts=8, kind=Box)
    site.load_seconds = 20, 20
    world.project.set(server={"outage_timeout": "15m", "start_timeout": "1m"})

    def crash():
        site.cause_of_death = lambda job, until=world.now + seconds: "OOM" * (world.now < until)
        site.end(site.jobs[0], End.DIED, "it died", "Xid 79")

    world.after(4, crash)
    night = world.run()
    assert night.status == status and len(site.jobs) == 5
    assert ("OOM" in night.summary.text) == bool(status)


def test_one_that_comes_back_and_fails_its_probes_fails_the_run(world):
    site = cluster(world, replicas=1, prompts=8, kind=Box)
    site.load_seconds = 20, 20
    world.project.set(server={"outage_timeout": "1m", "start_timeout": "1m"})

    def crash():
        site.cause_of_death = lambda job: setattr(job.server, "name", "another model")
        site.end(site.jobs[0], End.DIED, "it died", "Xid 79")

    world.after(4, crash)
    night = world.run()
    assert night.status == 1 and "Model probe failed" in night.summary.text


def test_a_box_starts_another_replica_if_the_last_that_it_kept_is_swapped(world):
    site = cluster(world, prompts=10, kind=Box)

    def swap():
        (last,) = site.live
        last.server.model = replace(STEADY, weights="second")

    site.load_seconds = 20, 20
    world.after(8, lambda: asyncio.get_running_loop().call_later(90, swap))
    assert world.run().status == 0 and len(world.project.rows()) == 10
