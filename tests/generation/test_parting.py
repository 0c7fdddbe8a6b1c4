import asyncio
from contextlib import closing

import pytest

from draftset.launch.site import End
from tests.simulation.cluster import Cluster
from tests.simulation.model import Model
from tests.simulation.world import World


@pytest.mark.slow
def test_replies_go_on_though_their_server_parts_while_it_is_asked_whether_it_works(tmp_path):
    def vanish():
        site.jobs[0].server.answer = lambda *_: asyncio.sleep(3600)
        site.end(site.jobs[0], End.TAKEN, "pre-empted")

    with closing(World(tmp_path, 1)) as world:
        world.prompts("d", 12)
        site = Cluster(world, 1, 4, Model())
        world.after(4, vanish)
        assert world.run().status == 0 and len(world.project.rows()) == 12
