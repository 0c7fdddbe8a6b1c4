"""Servers that someone else scales, in the real flow."""

import asyncio
from contextlib import closing

import pytest

from tests.simulation.model import Model
from tests.simulation.world import World

pytestmark = pytest.mark.slow


@pytest.fixture
def world(tmp_path):
    with closing(World(tmp_path, 1)) as made:
        made.fleet(8, servers=2)
        made.serve(Model(median=100, sigma=0.1))
        made.prompts("d", 40)
        made.listed = tmp_path / "servers.txt"
        made.project.set(server={"urls": None, "urls_file": "servers.txt"})
        yield made


def write(world, *numbers):
    world.listed.write_text("".join(f"{world.servers[number].url}\n" for number in numbers))


@pytest.mark.parametrize("engine", ["auto", "chat"])
def test_an_empty_file_is_waited_on_and_a_server_that_leaves_it_loses_no_token(world, engine):
    world.use_engine(engine)
    write(world)
    world.at(600, lambda: write(world, 0))
    world.after(10, lambda: write(world, 1))
    night = world.run()
    assert night.status == 0 and len(world.project.rows()) == 40
    assert world.made_tokens == pytest.approx(sum(each.told for each in night.made), abs=1)
    assert sum(each.server == world.servers[1].url for each in night.made) >= 20


@pytest.mark.parametrize(("text", "seconds"), [("", 7), ("http://", 600)])
def test_a_file_that_is_caught_half_written_or_broken_changes_nothing(world, caplog, text, seconds):
    def spoil():
        world.listed.write_text(text)
        asyncio.get_running_loop().call_later(seconds, write, world, 0, 1)

    caplog.set_level("INFO", "draftset")
    write(world, 0, 1)
    world.after(10, spoil)
    assert world.run().status == 0
    assert "no longer listed" not in caplog.text and "away" not in caplog.text
    assert caplog.text.count("servers.txt, line 1") == bool(text)


def test_a_listed_server_that_fails_the_probes_ends_the_run_only_if_all_do(world):
    world.servers[0].name = "another model"
    write(world, 0)
    night = world.run()
    assert (night.status, night.made) == (1, []) and "Model probe failed" in night.summary.text
    write(world, 0, 1)
    assert world.run().status == 0
