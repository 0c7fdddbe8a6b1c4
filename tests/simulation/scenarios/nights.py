"""Refreshes, deadlines and the store, night after night."""

from tests.simulation.model import Model
from tests.simulation.rules import published
from tests.simulation.scenarios.common import scenario, turned, width


@scenario
def too_much_to_refresh(world, slots=None):
    """No night is long enough for the refresh. Each publishes, with that day's new prompts."""
    world.fleet(slots := slots or width(world, 512))
    world.prompts("old", 12 * slots + 200)
    world.prompts("growing", 4 * slots)
    world.run()
    world.project.set(
        refresh="100%", schedule={"max_duration": "1000s"}, sampling={"max_tokens": 200}
    )
    for number in range(1, 5):
        world.prompts("growing", 4 * slots + 5 * number)
        night = world.run()
        assert night.run.results.published and not night.alerts, night.summary.text
        assert len(night.delivered) < len(published(world)) == 16 * slots + 200 + 5 * number
    return {"slots": slots}


@scenario
def refreshed_conversations(world, slots=None):
    """Rejects and deadlines fall between the turns, and no conversation is the shorter for it."""
    world.fleet(slots := slots or width(world, 256))
    world.prompts("d", count := 2 * slots + 100, turns=4)
    world.run()
    rows, first = _turns_published(world), {id(each) for each in world.made}
    assert len(rows) >= 3.9 * count
    world.serve(Model({"repetition": 0.03}))
    world.project.set(
        refresh="100%", schedule={"max_duration": "400s"}, gates={"repetition": "50%"}
    )
    for _ in range(4):
        night = world.run()
        assert night.run.results.published, night.summary.text
        before, rows = rows, _turns_published(world)
        assert rows >= before  # more, where a cut reply had ended a conversation
    renewed = sum(id(each) not in first for each in published(world))
    assert renewed
    return {"slots": slots, "share renewed": round(renewed / len(rows), 2)}


def _turns_published(world):
    return {each.prompt for each in published(world)}


@scenario
def sixty_nights(world, slots=None, nights=60):
    """A fifth is refreshed each night, some prompts are new, and one night the model is broken."""
    chance = world.chance
    world.fleet(slots := slots or width(world, 512))
    model = Model({"repetition": 0.02, "empty_reasoning": 0.002}, of_the_prompt=0.5)
    drops = world.seed % 2 == 0
    world.project.set(refresh="20%", output={"drop_unused": drops, "keep_releases": 2})
    broken = chance.randrange(2, nights - 1)
    for number in range(nights):
        world.prompts("d", 1000 + 5 * number)
        world.serve(turned(model, 1) if number == broken else model)
        night = world.run()
        assert night.status == (number == broken), (number, night.summary.text)
        assert len(night.alerts) == night.status
        if number == broken:
            world.serve(model)
            assert world.run(only=["d"]).status == 0
    stored = sum(1 for _ in world.project.store.newest_first())
    assert stored < 1.5 * len(published(world)) or not drops
    return {"slots": slots, "replies": len(world.made), "stored": stored}
