"""Replicas that come and go. A simulated token stands for 64, so a reply of 4,000 takes 100 s."""

from dataclasses import replace

from tests.simulation.cluster import Cluster
from tests.simulation.model import Model
from tests.simulation.rules import abandoned
from tests.simulation.scenarios.common import scenario

OF_4000_TOKENS = Model(median=38)  # a mean of 62.5
_PROMPTS_A_SLOT = 500_000 / (25 * 256)


@scenario
def cluster(world, slots=None):
    """500,000 prompts on 25 replicas of 256 slots, with one-hour limits and 10% pre-empted each
    hour. With fewer slots there are fewer prompts, so that it lasts as long."""
    slots = slots or 25 * 256
    replicas = min(25, slots // 8)
    site = Cluster(world, replicas, slots // replicas, OF_4000_TOKENS)
    site.limit, site.preempted_an_hour = 3600, 0.1
    world.use_engine("auto")
    world.project.clock = replace(world.project.clock, tick=1)
    world.prompts("d", prompts := round(_PROMPTS_A_SLOT * slots))
    night = world.run()
    assert night.status == 0 and not site.live and not abandoned(world), night.summary.text
    assert len(night.delivered) == prompts
    busy = sum(job.busy_seconds for job in site.jobs)
    lost = 1 - sum(each.told for each in night.delivered) / world.made_tokens
    assert busy / site.loaded_seconds >= (0.95 if replicas == 25 else 0.85) and lost < 0.01
    return {
        "share of loaded slots in use": round(busy / site.loaded_seconds, 3),
        "the same, loading included": round(busy / site.held_seconds, 3),
        "share of tokens lost": round(lost, 5),
        "jobs": len(site.jobs),
        "pre-empted": sum(job.replica.detail == "pre-empted" for job in site.jobs),
        "minutes": round((max(job.ended for job in site.jobs) - site.jobs[0].began) / 60),
    }
