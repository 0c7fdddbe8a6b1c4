"""The experiment of docs/proof.md in small: a release, a draft trained on it, and real vLLM.

These are the only servers in CI that decode with a draft, so the counters are checked here too.
"""

import json
import re

import pytest

from bench.proof.__main__ import experiment_of, main
from bench.proof.settings import DRAFT_TOKENS, UNTRAINED, WORKLOADS
from draftset.families.tokenizer import ChatTokenizer
from draftset.records import Call, as_ids
from draftset.servers.chat import ChatEngine
from draftset.servers.connection import Connection
from draftset.servers.id_routes import CompletionsRoute, IdRequest
from tests.contract.test_generate import PROMPT
from tests.contract.wire import QUESTION, Wire, narrowed, shape
from tests.rig import TINY_KIMI, environments, needs

pytestmark = [pytest.mark.slow, pytest.mark.vllm, pytest.mark.timeout(1800)]

MODEL, TOKENS, HELD_OUT = str(TINY_KIMI), 1200, 12


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proof")
    questions = {"sums.jsonl": "What is {} plus one?", "days.jsonl": "Describe day {} of the trip."}
    for name, question in questions.items():
        rows = (json.dumps({"prompt": question.format(number)}) for number in range(80))
        (folder / name).write_text("\n".join(rows))
    words = [
        *(folder / name for name in questions),
        *("--folder", folder / "out", "--model", MODEL, "--layers", 0, 1, 2, "--arms", "aimed"),
        *("--tokens", TOKENS, "--held-out", HELD_OUT, "--draft-vocab", 128, "--seeds", 1),
        *("--step-tokens", 60, "--epochs", 5, "--learning-rate", 0.005),
        *("--vllm", needs.environment(environments.VLLM)),
        *("--trainer", needs.environment("trainers")),
    ]
    return list(map(str, words))


@pytest.fixture(scope="module")
def experiment(arguments):
    return experiment_of(arguments)[0]


@pytest.fixture(scope="module")
def urls(experiment):
    """The stages of `Experiment.run`, with the servers left up."""
    experiment.prepare()
    experiment.train(0)
    with experiment.served(0) as urls:
        experiment.evaluate(0, urls)
        yield urls


@pytest.fixture
def real(urls):
    return Wire(urls["aimed"], MODEL)


def steps_so_far(server):
    """The engine's own total, which is kept apart from the counts in its replies."""
    metrics = server.send("/metrics")[1]
    return float(re.search(r"^vllm:spec_decode_num_drafts_total\S* (.*)", metrics, re.M)[1])


def test_a_trained_draft_beats_an_untrained_one_on_prompts_that_it_never_saw(experiment, urls):
    result = json.loads(experiment.result_file(0).read_text())
    servers = dict(zip(urls, result["servers"], strict=True))
    assert {name: server["url"] for name, server in servers.items()} == urls
    assert result["comparisons"][0]["verdict"] == "worse"
    for name in WORKLOADS:
        trained, untrained = (servers[arm]["datasets"][name] for arm in ("aimed", UNTRAINED))
        assert trained["requests"] == HELD_OUT
        assert 1 <= untrained["after_first_token"] < 1.5
        assert 2 < trained["after_first_token"] <= DRAFT_TOKENS + 1


def test_a_draft_is_trained_on_exactly_the_tokens_asked_for(experiment, urls):
    training = json.loads(experiment.training_file("aimed", 0).read_text())
    assert training["supervised_tokens"] == TOKENS


def test_the_command_prints_a_finished_experiment_without_doing_any_of_it_again(
    arguments, experiment, urls, capsys
):
    def written():
        return {file: file.stat().st_mtime_ns for file in experiment.folder.rglob("*")}

    before = written()
    main(arguments)
    assert written() == before
    assert re.search(
        r"^\| untrained \| 0 \| 1\.\d\d .* \| -\d.*\* \|$", capsys.readouterr().out, re.M
    )
    with pytest.raises(SystemExit, match="was begun with epochs 5"):
        main([*arguments, "--epochs", "6"])


@pytest.mark.parametrize("streams", [True, False])
async def test_a_reply_in_ids_has_the_steps_that_the_engine_counted(real, streams):
    before, request = steps_so_far(real), IdRequest(as_ids(PROMPT), {"temperature": 0}, 100, [], 8)
    async with Connection(real.url) as connection:
        chunks = [
            each async for each in CompletionsRoute(connection, streams, MODEL).chunks(request)
        ]
    tokens = sum(len(chunk.ids) for chunk in chunks)
    assert 0 < chunks[-1].verify_steps == steps_so_far(real) - before < tokens - 1


async def test_a_chat_reply_has_the_steps_that_the_engine_counted(real):
    before, tokenizer = steps_so_far(real), ChatTokenizer(MODEL, "kimi_k2", False)
    async with Connection(real.url) as connection:
        engine = ChatEngine(connection, MODEL, tokenizer, 1024, None)
        reply = await engine.generate(Call(QUESTION, [], {"temperature": 0}, {}, True, 100))
    assert 0 < reply.verify_steps == steps_so_far(real) - before < len(reply.output_ids) - 1


def test_the_scripted_server_puts_its_counters_where_real_vllm_does(real, scripted):
    def counters(server):
        stream = {"stream": True, "stream_options": {"include_usage": True}}
        replies = [server.chat(), server.complete(PROMPT), server.complete(PROMPT, **stream)]
        chat, whole, chunks = (body for _, body in replies)
        assert not any(chunk.get("metrics") for chunk in chunks[:-1])
        return [reply["metrics"] for reply in (chat, whole, chunks[-1])]

    def gauges(server):
        return set(re.findall(r"^vllm:spec_decode\w*", server.send("/metrics")[1], re.M))

    twin = Wire(scripted(dialect="vllm", speculative=True).url, MODEL)
    for ours, theirs in zip(counters(twin), counters(real), strict=True):
        assert shape(ours) == shape(narrowed(theirs, ours))
    assert set() < gauges(twin) <= gauges(real)
