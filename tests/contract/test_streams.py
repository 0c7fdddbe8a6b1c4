import pytest

from tests.contract.conftest import TINY_CONTEXT
from tests.contract.test_generate import PROMPT, echo_the_real_tokens
from tests.contract.wire import narrowed, shape

pytestmark = pytest.mark.slow


def assert_chunks_alike(twins):
    """A real server that is behind leaves chunks out, so its own are some of the scripted ones."""
    ids = echo_the_real_tokens(twins)
    real, scripted = (s.generate(PROMPT, stream=True, stream_interval=4)[1] for s in twins)
    by_length = {len(chunk["output_ids"]): chunk for chunk in scripted}
    assert len(real) > 1 and real[-1]["output_ids"] == ids
    for chunk in real:
        ours = by_length[len(chunk["output_ids"])]
        assert ours["output_ids"] == chunk["output_ids"]
        for key in "finish_reason", "prompt_tokens", "completion_tokens":
            assert ours["meta_info"][key] == chunk["meta_info"][key]


def test_a_chunk_comes_at_the_interval_and_holds_all_ids_so_far(healthy):
    assert_chunks_alike(healthy)


def test_the_router_drops_the_interval(routers):
    assert_chunks_alike(routers)
    real, scripted = (s.generate(PROMPT, stream=True, stream_interval=999)[1] for s in routers)
    assert min(len(real), len(scripted)) > 2


def test_a_prompt_with_a_replys_first_ids_gives_the_rest(healthy):
    ids = echo_the_real_tokens(healthy)
    real, scripted = (server.generate(PROMPT + ids[:5])[1]["output_ids"] for server in healthy)
    assert real == scripted == ids[5:]


def test_a_stream_is_refused_alike(healthy):
    real, scripted = (server.generate([5] * TINY_CONTEXT, stream=True) for server in healthy)
    assert scripted[0] == real[0], real
    assert shape(scripted[1]) == shape(narrowed(real[1], scripted[1])), real
