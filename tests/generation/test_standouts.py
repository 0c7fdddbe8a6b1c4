"""Whether one server's rejects are its fault, or luck."""

import pytest

from draftset.generation.standouts import Standouts


@pytest.mark.parametrize(("rejects", "is_blamed"), [(12, False), (16, True)])
def test_in_a_wide_fleet_a_run_of_bad_luck_blames_no_server(rejects, is_blamed):
    """A quarter of all calls are rejected, as in a rerun of hard prompts."""
    standouts, others = Standouts(), [f"gpu-{n}" for n in range(40)]
    unlucky = set(range(16)) - set([3, 6, 9, 12][: 16 - rejects])
    for place in range(32):
        for server in "odd", *others:
            standouts.end(server, standouts.send(server), 100)
            if place in unlucky if server == "odd" else place % 4 == 0:
                standouts.reject(server, place, "repetition", 0.05)
    assert bool(standouts.review("odd", others)) == is_blamed
