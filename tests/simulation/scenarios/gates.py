"""Gates, the tripwire and bad servers."""

import math

from draftset.gates.limits import passes
from tests.simulation.model import Model
from tests.simulation.rules import abandoned, latest, published
from tests.simulation.scenarios.common import LIMITS, scenario, turned, usual_model, width
from tests.simulation.world import World


def most_in_flight(night):
    changes = [(each.sent, 1) for each in night.made]
    changes += [(each.delivered or math.inf, -1) for each in night.made]
    level = most = 0
    for _, change in sorted(changes):
        most = max(most, level := level + change)
    return most


@scenario
def healthy(world, slots=None, gates=None):
    """No dataset that passes its gates is tripped: not by a stop and a resume, nor by an outage."""
    chance, slots = world.chance, slots or width(world)
    world.fleet(slots, ranks=chance.choice([1, 1, 4]), cache_per_slot=chance.choice([60, 200]))
    world.serve(usual_model(chance))
    total = round(slots * chance.uniform(1.1, 1.6)) + chance.randint(200, 900)
    shapes = chance.choice([[{}], [{}], [{}, {"turns": 2}], [{}, {"samples": 3}, {}]])
    for number, shape in enumerate(shapes):
        world.prompts(f"d{number}", total // len(shapes) // max([1, *shape.values()]), **shape)
    world.project.set(gates=gates)
    for server in world.servers:
        server.fails = chance.choice([0, 0, 0.02])
    if chance.random() < 0.2:
        world.after(total // 2, lambda: world.servers[0].go_down(600))
    nights = []
    if chance.random() < 0.2:
        world.project.set(schedule={"max_duration": "300s"})
        nights.append(world.run())
        world.project.set(schedule=None)
    nights.append(world.run())
    tripped = {name for night in nights for name in night.tripped}
    if tripped:
        _assert_they_fail_when_left_to_finish(world, slots, tripped)
    else:
        assert not abandoned(world)
    assert not any("aside" in alert for night in nights for alert in night.alerts)
    accounts = nights[-1].run.state.accounts
    failed = [each for each in accounts.values() if each.failure]
    return {"slots": slots, "datasets failed": len(failed), "tripped": len(tripped), "": accounts}


def _assert_they_fail_when_left_to_finish(world, slots, tripped):
    untripped = World(world.project.folder / "untripped", world.seed)
    width(untripped)  # so that it draws what the first world drew
    accounts = healthy(untripped, slots, dict.fromkeys(LIMITS, "100%"))[""]
    untripped.close()
    for name in tripped:
        gates, total = accounts[name].gates, accounts[name].replies.total
        assert not all(passes(each.count, total, LIMITS[each.reason]) for each in gates), (
            f"{name} was tripped, and would have passed"
        )


def _turning_bad(world, share, after, slots):
    world.fleet(slots)
    model, onset = usual_model(world.chance), []
    world.serve(model)
    world.prompts("d", after + 4 * slots + 3000)

    def turn():
        onset.append(world.now)
        world.serve(turned(model, share))

    world.after(after, turn) if after else turn()
    night = world.run()
    assert (night.status, night.tripped, len(night.alerts)) == (1, ["d"], 1), night.summary.text
    return night, [each for each in night.delivered if each.delivered > onset[0]]


@scenario
def fifth_bad(world, slots=None):
    """20% bad against a 1% limit, from the start or from mid-run."""
    slots = slots or width(world)
    night, since = _turning_bad(world, 0.2, world.seed % 2 * (1000 + slots), slots)
    beyond = len(since) - most_in_flight(night)
    assert beyond <= 150, f"{beyond} replies beyond those in flight"
    return {"slots": slots, "replies": len(since), "replies beyond those in flight": beyond}


@scenario
def all_bad(world, slots=None):
    slots = slots or width(world)
    _, since = _turning_bad(world, 1, 0, slots)
    # Replies of one length that were sent together end in the same instant.
    last = max(each.delivered for each in since)
    before = sum(each.delivered < last - 0.01 for each in since)
    if len(world.servers) == 1:
        assert before < 32, before
        return {
            "slots": slots,
            "replies on one server": len(since),
            "before the last instant": before,
        }
    # The fastest server is only a suspect, until a second one has shown the same.
    assert len(since) <= 256, len(since)
    return {"slots": slots, "replies on several": len(since)}


@scenario
def bad_server(world, slots=None):
    """One of four, wholly or half bad, from the start or from mid-run."""
    chance, slots = world.chance, slots or 4 * width(world, 512)
    world.fleet(slots, servers=4)
    world.prompts("large", 3 * slots + 1000)
    world.prompts("small", 60)
    spoilt, onset = world.servers[chance.randrange(4)], []
    reason = chance.choice(["empty_reasoning", "stray_token", "error", "leaked_marker"])

    def turn():
        onset.append(world.now)
        spoilt.model = Model({reason: chance.choice([1, 0.5])})

    world.after(300, turn) if world.seed % 2 else turn()
    night = world.run()
    assert night.status == 0, night.summary.text
    assert len({each.prompt for each in published(world)}) == 3 * slots + 1060
    assert spoilt.url in night.summary.text
    its = [e for e in night.delivered if e.server == spoilt.url and e.sent >= onset[0]]
    # It is given another chance after ten minutes.
    at_first = [each for each in its if each.sent < its[0].sent + 600]
    replies = sum(bool(each.output_ids) for each in at_first)
    # Errors come back at once, so all of the first requests that fill its slots give one.
    assert replies <= 100 and len(at_first) <= 100 + slots / 3, (replies, len(at_first))
    return {"slots": slots, "its replies": replies, "with errors and later chances": len(its)}


@scenario
def bad_server_in_a_rerun(world, slots=None):
    world.fleet(slots := slots or 4 * width(world, 64), servers=4)
    world.serve(Model({"empty_reasoning": 0.3}))
    world.prompts("d", slots + 1000)
    world.project.set(gates={"empty_reasoning": "100%"})
    world.run()
    world.project.set(gates=None)
    world.serve(Model())
    world.servers[0].model = Model({"empty_reasoning": 1})
    night = world.run(only=["d"])
    assert night.status == 0, night.summary.text
    return {"slots": slots}


@scenario
def bad_refresh(world, slots=None):
    """A refresh night with 15% bad, or a very small one that is all bad; and then the rerun."""
    chance = world.chance
    world.fleet(slots := slots or width(world, 2048))
    world.prompts("d", 1500)
    on_fail = chance.choice(["publish_nothing", "publish_rest"])
    world.project.set(on_fail=on_fail)
    assert world.run().status == 0
    refresh, share = chance.choice([(0.2, 0.15), (0.05, 0.3), (1, 0.15), (0.008, 1)])
    world.serve(Model({"empty_reasoning": share}))
    night = world.run(refresh=refresh)
    assert (night.status, len(night.alerts)) == (1, 1), (night.alerts, night.summary.text)
    assert len(published(world)) == 1500
    assert night.run.state.accounts["d"].examples
    bad = {each.prompt for each in night.delivered if each.fate}
    unfinished = {each.prompt for each in abandoned(world)}  # if the tripwire stopped it
    world.serve(Model())
    rerun = world.run(only=["d"])
    assert rerun.status == 0, rerun.summary.text
    assert {each.prompt for each in rerun.made} == bad | unfinished
    return {"slots": slots, "bad replies": len(bad)}


@scenario
def hard_prompts_again(world, slots=None):
    """A rerun and a raised limit send only hard prompts, and most fail again."""
    world.fleet(slots := slots or width(world, 2048))
    world.serve(Model({"repetition": 0.03}, of_the_prompt=1))
    world.prompts("d", 2000)
    world.project.set(sampling={"max_tokens": 256})
    nights = [world.run(), world.run(only=["d"])]
    world.project.set(sampling={"max_tokens": 512})
    nights.append(world.run())
    assert [(each.status, len(each.made) > 32) for each in nights] == [(0, True)] * 3
    return {"slots": slots}


@scenario
def proxy_timeout_on_chat(world, slots=None):
    world.use_engine("chat")
    world.fleet(slots := slots or width(world, 2048))
    for server in world.servers:
        server.proxy_timeout = 120
    world.prompts("d", 2000)
    night = world.run()
    tries = latest(world.project).datasets["d"].replies.failed_tries
    assert tries == {"proxy_timeout": len(night.made) - len(night.delivered)}
    assert "--request-timeout-secs" in night.summary.text
    return {"slots": slots, "tries cut": tries["proxy_timeout"]}


@scenario
def changed_server(world, slots=None):
    """One of two gets other weights or another template in mid-run, and no connection drops."""
    world.fleet(slots := slots or 2 * width(world, 512), servers=2)
    world.prompts("d", total := 2 * slots + 600)
    changed = world.servers[0]
    change = world.chance.choice(
        [changed.change_template, lambda: setattr(changed, "model", Model(weights="second"))]
    )
    world.after(world.chance.randrange(1, total - slots), change)
    night = world.run()
    assert night.status == 0, night.summary.text
    assert {(each.weights, each.template) for each in published(world)} == {("first", "")}
    assert len(published(world)) == total
    return {"slots": slots, "replies made again": len(night.delivered) - total}


@scenario
def short_nights(world, slots=None):
    """A deadline ends each refresh, so the next begins with its loops and its long replies."""
    world.fleet(slots := slots or width(world, 2048))
    world.serve(Model({"repetition": 0.03, "empty_reasoning": 0.005}, of_the_prompt=0.5))
    world.prompts("d", 3 * slots + 1000)
    if world.run().status:
        return {"slots": slots, "failed on its first night": 1}
    world.project.set(refresh="50%", schedule={"max_duration": "150s"})
    for _ in range(4):
        night = world.run()
        assert not night.tripped, night.summary.text
    return {"slots": slots}


@scenario
def changed_before_the_deadline(world, slots=None):
    """A refresh that is stopped still publishes, seconds after its server got other weights."""
    world.fleet(slots := slots or 8 * width(world, 64), servers=1)
    world.prompts("d", 8 * slots + 200)
    world.run()
    world.project.set(schedule={"max_duration": "115s"})
    world.at(62, lambda: world.serve(Model(weights="second")))
    night = world.run(refresh=1)
    assert any(each.weights == "second" for each in night.delivered)
    assert {each.weights for each in published(world)} == {"first"}
    return {"slots": slots}


@scenario
def hard_prompt_many_samples(world, slots=None):
    """All its samples land on one server, which is not to blame for them."""
    world.fleet(slots := slots or 2 * width(world, 64), servers=2)
    world.serve(Model({"error": 0.006}, of_the_prompt=1))
    world.prompts("d", 200, samples=16)
    assert not world.run().run.results.notices
    return {"slots": slots}
