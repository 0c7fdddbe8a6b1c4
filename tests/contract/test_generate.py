import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.contract.conftest import TINY_CONTEXT
from tests.contract.wire import QUESTION, narrowed, shape
from tests.rig.scripted.prompts import Prompt
from tests.rig.scripted.settings import Settings

pytestmark = pytest.mark.slow

PROMPT = Prompt.from_chat({"messages": QUESTION}, Settings()).ids
VARYING = {"e2e_latency": 0, "cached_tokens": 0}


def assert_alike(twins, **sampling):
    (_, real), (_, scripted) = (s.generate(PROMPT, rid="contract", **sampling) for s in twins)
    for reply in (real, scripted):
        reply["meta_info"] |= VARYING
    assert scripted == narrowed(real, scripted)
    assert scripted["meta_info"]["finish_reason"] == real["meta_info"]["finish_reason"]


def echo_the_real_tokens(twins):
    ids = twins.real.generate(PROMPT)[1]["output_ids"]
    twins.script.rule(ids=ids[:-1])
    return ids


@pytest.mark.parametrize(
    "sampling",
    [
        {},
        {"max_new_tokens": 3},
        {"max_new_tokens": None},
        {"skip_special_tokens": False},
        {"skip_special_tokens": False, "no_stop_trim": True},
    ],
    ids=str,
)
def test_the_same_tokens_give_the_same_raw_reply(twins, sampling):
    echo_the_real_tokens(twins)
    assert_alike(twins, **sampling)


def test_a_stop_token_exactly_at_the_limit_finishes_alike(healthy):
    assert_alike(healthy, max_new_tokens=len(echo_the_real_tokens(healthy)))


def test_the_router_passes_ids_both_ways(routers):
    echo_the_real_tokens(routers)
    assert_alike(routers, seed=1)


def test_with_no_limit_given_a_reply_stops_at_128_tokens(healthy):
    healthy.script.rule(reply_tokens=500)
    lengths = [len(server.generate(PROMPT, ignore_eos=True)[1]["output_ids"]) for server in healthy]
    assert lengths == [128, 128]


@pytest.mark.parametrize(
    ("room", "max_new_tokens"),
    [(0, 1), (5, 1), (6, 1), (7, 1), (10, 9), (10, 10), (10, 11), (10, None)],
)
def test_the_edge_of_the_context_is_in_the_same_place(healthy, room, max_new_tokens):
    prompt = [5] * (TINY_CONTEXT - room)
    real, scripted = (
        server.generate(prompt, max_new_tokens=max_new_tokens, ignore_eos=True)
        for server in healthy
    )
    assert scripted[0] == real[0]
    assert scripted[1].get("error") == real[1].get("error")
    assert len(scripted[1].get("output_ids", [])) == len(real[1].get("output_ids", []))


def test_an_unknown_sampling_key_is_refused_alike(healthy):
    real, scripted = (server.generate(PROMPT, seed=1) for server in healthy)
    assert scripted[0] == real[0] != 200
    assert shape(scripted[1]) == shape(real[1])


def abort_the_first(server, *rids):
    endless = {"max_new_tokens": 2000, "ignore_eos": True}
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(server.generate, PROMPT, rid, **endless) for rid in rids]
        while running(server) < len(rids) and not replies[0].done():
            time.sleep(0.02)
        assert server.send("/abort_request", {"rid": rids[0]}) == (200, "")
        return [reply.result() for reply in replies]


def running(server):
    return server.send("/v1/loads")[1]["loads"][0]["num_running_reqs"]


def test_an_abort_comes_back_as_http_200_and_takes_longer_ids_with_it(healthy):
    healthy.script.rule(fault="hang")
    replies = [abort_the_first(server, "row-1", "row-10") for server in healthy]
    for (real_status, real), (status, scripted) in zip(*replies, strict=True):
        assert status == real_status == 200
        assert real["meta_info"]["finish_reason"]["type"] == "abort"
        assert scripted["meta_info"]["finish_reason"] == real["meta_info"]["finish_reason"]
        assert shape(scripted) == shape(narrowed(real, scripted))


def test_an_abort_that_comes_early_is_held_for_its_request_or_forgotten_alike(healthy):
    for server in healthy:
        server.send("/abort_request", {"rid": "early raw"})
        server.send("/abort_request", {"rid": "early chat"})
    real, scripted = (server.generate(PROMPT, "early raw")[1] for server in healthy)
    assert scripted["meta_info"]["finish_reason"] == real["meta_info"]["finish_reason"]
    assert shape(scripted) == shape(narrowed(real, scripted))
    real, scripted = (server.chat(rid="early chat")[1] for server in healthy)
    assert scripted["choices"][0]["finish_reason"] == real["choices"][0]["finish_reason"]
    assert scripted["usage"]["prompt_tokens"] == real["usage"]["prompt_tokens"]
