import pytest

from tests.contract.wire import QUESTION, WEATHER, narrowed, shape

pytestmark = pytest.mark.slow

PAGES = [
    *("/health", "/v1/models", "/v1/loads", "/get_load", "/metrics", "/workers"),
    *("/server_info", "/get_server_info", "/model_info", "/get_model_info"),
]
CALL = (
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.get_weather:3"
    '<|tool_call_argument_begin|>{"city": "Lima"}<|tool_call_end|><|tool_calls_section_end|>'
)


def assert_alike(twins, path, body=None):
    (real_status, real), (status, scripted) = (server.send(path, body) for server in twins)
    assert status == real_status
    assert shape(scripted) == shape(narrowed(real, scripted))


@pytest.mark.parametrize("path", PAGES)
def test_every_field_of_an_information_page_is_real(twins, path):
    assert_alike(twins, path)


@pytest.mark.parametrize("path", PAGES)
def test_every_field_of_a_routers_page_is_real(routers, path):
    assert_alike(routers, path)


@pytest.mark.parametrize("path", ["/tokenize", "/abort_request", "/parse_function_call"])
def test_the_router_lacks_the_same_endpoints(routers, path):
    assert [server.send(path, {})[0] for server in routers] == [404, 404]


def test_the_router_lists_its_worker_and_no_context_length(routers):
    real, scripted = (server.send("/workers")[1]["workers"] for server in routers)
    assert [worker["url"] for worker in scripted] == [worker["url"] for worker in real]
    for path in ("/v1/models", "/get_server_info"):
        assert routers.scripted.send(path) == routers.real.send(path)


def test_the_version_parsers_model_and_limits_are_reported_alike(twins):
    real, scripted = (server.send("/server_info")[1] for server in twins)
    keys = ["version", "reasoning_parser", "tool_call_parser", "model_path", "max_req_input_len"]
    assert [scripted[key] for key in keys] == [real[key] for key in keys]
    real, scripted = (server.send("/v1/models")[1]["data"][0] for server in twins)
    assert scripted | {"created": 0} == real | {"created": 0}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/tokenize", {"prompt": "Hello <think>"}),
        ("/detokenize", {"tokens": [5, 505, 500]}),
        *(
            ("/separate_reasoning", {"text": text, "reasoning_parser": "kimi_k2"})
            for text in ["<think> a </think> b ", "a</think>b", "<think>a", f"<think>a{CALL}"]
        ),
        *(
            (
                "/parse_function_call",
                {"text": text, "tool_call_parser": "kimi_k2", "tools": WEATHER},
            )
            for text in [
                "no call",
                f"First. {CALL}",
                CALL.replace("get_weather", "get-weather"),
                CALL.replace("get_weather", "undeclared"),
                CALL.replace('"Lima"', "Lima"),
                CALL.replace('"Lima"}', ""),
                CALL.replace(": ", ":\n"),
                CALL[:80],
            ]
        ),
    ],
)
def test_tokenizing_and_parsing_give_the_same_answer(healthy, path, body):
    real, scripted = (server.send(path, body) for server in healthy)
    assert real[0] == 200
    assert scripted == real


def test_a_completion_gives_each_tokens_odds_alike(healthy):
    body = {"model": "tiny", "prompt": "Once upon", "max_tokens": 3, "logprobs": 5}
    for server in healthy:
        odds = server.send("/v1/completions", body | {"ignore_eos": True})[1]["choices"][0][
            "logprobs"
        ]
        assert len(odds["token_logprobs"]) == len(odds["top_logprobs"]) == 3
        for taken, likeliest in zip(odds["token_logprobs"], odds["top_logprobs"], strict=True):
            assert 1 < len(likeliest) <= 5 and taken <= max(likeliest.values()) <= 0.2


def test_tokenizing_messages_works_or_is_refused_alike(healthy):
    body = {"messages": QUESTION, "tools": WEATHER}
    real, scripted = (server.send("/tokenize", body) for server in healthy)
    assert (scripted[0], scripted[1].get("tokens")) == (real[0], real[1].get("tokens"))
