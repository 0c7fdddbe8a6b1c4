"""`draftset evaluate`, against the scripted SGLang and vLLM."""

import asyncio
import json
import signal
from itertools import pairwise
from pathlib import Path

import pytest

from draftset.access import Secrets
from draftset.clock import Clock
from draftset.errors import StopCause, Stopped
from draftset.evaluation import text
from draftset.evaluation.evaluation import Evaluation
from draftset.flows.evaluate import evaluate as flow
from draftset.generation.brake import Brake
from draftset.pipeline.conductor import Conductor
from draftset.recipe.loading import load_recipe
from tests.evaluation.conftest import ENGLISH, GERMAN, evaluate, figures, source
from tests.flows.conftest import launched  # noqa: F401
from tests.generation.waiting import until
from tests.prompts.logs import payload, session
from tests.rig.project import wait_for
from tests.rig.releases import fill_store

pytestmark = pytest.mark.slow


def lengths(slices):
    return {name: each["acceptance_length"] for name, each in slices.items()}


def files(folder):
    found = (each for each in Path(folder).rglob("*") if "evaluations" not in each.parts)
    return {each: each.is_file() and (each.read_bytes(), each.stat().st_mtime_ns) for each in found}


def asked(server, words):
    return [each for each in server.requests() if words in each["user"]]


def test_by_default_it_sends_the_validation_prompts_and_changes_nothing(released, servers):
    old, new = servers
    new.rule("Bitte", speculative=1.5)
    with released.store.lease():  # it works beside a live run
        before = files(released.output)
        result = figures(released, old, new)
        assert files(released.output) == before

    rows = [row for batch in released.release().batches("validation") for row in batch.to_pylist()]
    prompts = {tuple(row["input_ids"][: row["loss_mask"].index(1)]) for row in rows}
    for server in servers:
        sent = asked(server, "Bitte") + asked(server, "Please")
        assert {tuple(each["prompt_ids"]) for each in sent} == prompts

    first, second = result["servers"]
    assert [first["url"], second["url"]] == [old.url, new.url]
    assert lengths(first["datasets"]) == {"chat": 2, "german": 2}
    assert lengths(second["datasets"]) == {"chat": 3, "german": 1.5}
    assert lengths(second["thinking"]) == {"on": 3, "off": 1.5}
    assert lengths(second["languages"]) == {"en": 3, "de": 1.5}
    short, long = second["context"].values()
    assert long["requests"] == sum(len(each) > 1024 for each in prompts)
    assert short["acceptance_length"] < long["acceptance_length"] == 3
    low, high = second["interval"]
    assert 1.5 < low < second["acceptance_length"] < high < 3
    assert second["acceptance_length"] < second["mean_per_request"]
    verdicts = {name: e["verdict"] for name, e in result["comparisons"][0]["datasets"].items()}
    assert verdicts == {"chat": "better", "german": "worse"}
    assert json.loads(Path(result["page"]).with_name("result.json").read_text()) == result
    assert Path(result["page"]).parent.parent == Path(released.output, "evaluations")


def test_the_table_tells_of_a_loss_and_ends_with_the_weakest_slices(released, servers):
    servers[1].rule("Bitte", speculative=1.5)
    done = evaluate(released, *servers)
    tokens = {"chat": 0, "german": 0}
    for row in released.rows():
        tokens[row["dataset"]] += sum(row["loss_mask"])
    share = f"{tokens['german'] / sum(tokens.values()):.1%}"
    assert "It is worse on dataset german" in done.out.splitlines()[0]
    heading, _, weakest, *_ = done.out.split("\n\n")[-1].splitlines()
    assert heading.startswith("Weakest slices of B")
    assert weakest.split() == ["dataset", "german", "1.50", "±0.00", share]


def test_a_benchmark_is_sliced_by_category_with_every_turn_and_its_gaps_counted(
    released, servers, tmp_path
):
    rows = [{"category": "stories", "turns": [ENGLISH.format(n), "Go on."]} for n in range(6)]
    rows += [{"category": "multilingual", "turns": [GERMAN.format(n)]} for n in range(6)]
    rows += [{"category": "qa", "turns": ["FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE"]}]
    servers[1].rule("Bitte", speculative=1.5)
    result = figures(released, *servers, sources=[source(tmp_path, rows)])
    second = result["servers"][1]
    assert lengths(second["categories"]) == {"multilingual": 1.5, "stories": 3}
    assert (second["conversations"], second["requests"]) == (12, 18)
    assert result["sources"]["bench"]["skipped"] == {"placeholder": 1}
    histories = [{tuple(e["prompt_ids"]) for e in asked(each, "Go on.")} for each in servers]
    assert histories[0] == histories[1] and len(histories[0]) == 6
    # The release has no such category, but it has the language.
    assert second["weakest"][0]["name"] == "de" and 0 < second["weakest"][0]["share_of_release"] < 1


def test_a_larger_limit_keeps_the_prompts_of_a_smaller_one(project, servers):
    path, taken = source(project.folder, map(ENGLISH.format, range(30))), []
    for limit in (3, 6):
        servers[0].forget()
        figures(project, servers[0], sources=[path], flags=["--limit", limit])
        taken.append({each["user"] for each in asked(servers[0], "Please")})
    assert [len(each) for each in taken] == [3, 6] and taken[0] < taken[1]
    assert [each.name for each in Path(project.output).iterdir()] == ["evaluations"]


@pytest.mark.parametrize("prompts", ["validation", "source"])
def test_each_variant_is_a_slice_and_is_sampled_its_own_way(project, servers, prompts):
    terse = {"name": "terse", "instruction": "Be brief.", "sampling": {"temperature": 0.25}}
    variants = [{"share": "50%"}, {"share": "50%", **terse}]
    path = project.prompts("chat", list(map(ENGLISH.format, range(40))), variants=variants)
    path = path.rename(path.with_stem(name := "file" if prompts == "source" else "chat"))
    project.set(datasets={"chat": {"source": str(path)}})
    fill_store(project.set(output={"validation": "50%"}))
    project.publish()
    servers[1].rule("Be brief.", speculative=1.5)
    done = evaluate(project, servers[1], sources=[path] * (prompts == "source"), flags=["--json"])
    (server,) = json.loads(done.out)["servers"]
    assert lengths(server["variants"]) == {f"{name}: plain": 3, f"{name}: terse": 1.5}
    sent = asked(servers[1], "Please")
    assert {("brief" in e["user"], e["params"]["temperature"]) for e in sent} == {
        (True, 0.25),
        (False, 1),
    }
    terse_tokens = sum(sum(e["loss_mask"]) for e in project.rows() if e["variant"] == "terse")
    share = terse_tokens / sum(sum(row["loss_mask"]) for row in project.rows())
    assert server["weakest"][0]["share_of_release"] == pytest.approx(share)
    assert ("was trained on it" in done.err) == (prompts == "source")


def test_a_recorded_log_keeps_its_filters_and_counts_a_session_once(project, servers):
    calls = [
        payload(messages, end_user=customer)
        for customer in ("acme", "gone")
        for messages in session(f"Please help {customer}", 3)
    ]
    path = source(project.folder, calls, "log")
    traffic = {"source": str(path), "replies": "recorded", "leave_where": {"end_user": "gone"}}
    project.set(datasets={"traffic": traffic})
    (server,) = figures(project, servers[1], sources=[path])["servers"]
    assert (server["conversations"], server["requests"]) == (1, 3)
    assert asked(servers[1], "acme") and not asked(servers[1], "gone")


def test_a_source_is_read_as_decontaminate_says_and_not_as_it_was_trained_on(project, servers):
    path = source(project.folder, [{"train": "Please train", "test": "Please test"}])
    trained, held_out = ({"source": str(path), "columns": {"prompt": e}} for e in ("train", "test"))
    project.set(datasets={"a": trained}, decontaminate=[held_out])
    figures(project, servers[1], sources=[path])
    assert {each["user"] for each in asked(servers[1], "Please")} == {"Please test"}


def test_other_weights_are_refused_with_no_advice_to_generate_again(project, servers, scripted):
    other = scripted(speculative=3, weights="second")
    done = evaluate(project, servers[1], other, sources=[source(project.folder, ["Hello there"])])
    assert done.status == 1 and "ignore_probes" in done.err and "model.version" not in done.err


@pytest.mark.parametrize("last", ["again", "Refuse"])
def test_loops_and_failures_are_told_and_count_for_no_server(project, servers, last):
    old, new = servers
    path = source(project.folder, [*map(ENGLISH.format, range(6)), "Say it again", "Refuse this"])
    new.rule("again", loops=True, speculative=8)
    old.rule("again", speculative=8, delay=0.5 * (last == "again"))
    new.rule("Refuse", status=400)
    old.rule("Refuse", speculative=8, delay=0.5 * (last == "Refuse"))
    done = evaluate(project, old, new, sources=[path])
    result = json.loads(next(Path(project.output).rglob("result.json")).read_text())
    assert [each["acceptance_length"] for each in result["servers"]] == [2, 3]
    assert [each["left_out"] for each in result["servers"]] == [{}, {"loop": 1, "failed": 1}]
    assert "2 of 8 requests" in done.out and "enough to bias" in done.out
    assert "On B, 1 looped" in done.out and "400" in done.out


def test_what_befell_every_server_alike_is_told_once(project, servers):
    for server in servers:
        server.rule("again", loops=True)
    path = source(project.folder, [*map(ENGLISH.format, range(6)), "Say it again"])
    done = evaluate(project, *servers, sources=[path])
    assert "On each server, 1 looped." in done.out and done.out.count("looped") == 1


def test_with_no_sound_reply_there_is_no_figure(project, servers):
    servers[1].rule("again", loops=True)
    done = evaluate(project, servers[1], sources=[source(project.folder, ["Say it again"])])
    assert done.status == 1 and "loop 1" in done.err and not done.out


def test_steps_in_which_vllms_draft_proposed_nothing_still_count(project, servers):
    servers[0].set(drafted_steps=0.5)
    result = figures(project, servers[0], sources=[source(project.folder, ["Hello there"])])
    assert result["servers"][0]["acceptance_length"] == 2


def test_speed_is_taken_with_one_request_in_flight(project, servers):
    path = source(project.folder, map(ENGLISH.format, range(12)))
    result = figures(project, *servers, sources=[path])
    timed = [each for server in servers for each in asked(server, "Please")[12:]]
    spans = sorted((each["received"], each["ended"]) for each in timed)
    assert len(spans) == 16 and all(a[1] <= b[0] for a, b in pairwise(spans))
    for server, found in zip(servers, result["servers"], strict=True):
        own = asked(server, "Please")[12:]
        seconds = sum(each["ended"] - each["received"] for each in own)
        assert 0 < found["tokens_per_second"] <= sum(e["output_tokens"] for e in own) / seconds


@pytest.mark.parametrize(
    ("which", "settings", "flag", "not_this"),
    [
        (1, {"speculative": 0}, "--speculative-algorithm", "--speculative-config"),
        (0, {"speculative": 0}, "--speculative-config", "--speculative-algorithm"),
        (0, {"draft_counters": False}, "--per-request-spec-decode-metrics", "--speculative-"),
    ],
)
def test_a_server_that_cannot_be_measured_is_refused_before_any_prompt(
    released, servers, which, settings, flag, not_this
):
    servers[which].set(**settings)
    done = evaluate(released, *servers)
    assert done.status == 1 and servers[which].url in done.err
    assert flag in done.err and not_this not in done.err
    assert not any(asked(each, "Please") for each in servers)


async def test_a_server_that_goes_away_ends_it_with_the_figures_so_far(project, scripted):
    server = scripted(speculative=3)
    server.rule("Please", after=5, fault="kill", down_for=60)
    project.set(server={"urls": [server.url], "outage_timeout": "1s", "concurrency": 1})
    path = source(project.folder, map(ENGLISH.format, range(20)))
    settings = load_recipe(project.recipe), Secrets(), [], [str(path)], None, project.folder
    result = await flow(Evaluation(*settings, Clock(longest_retry_pause=0)), Conductor(Brake()))
    assert (result.servers[0].requests, result.servers[0].left_out) == (5, {"failed": 1})
    assert "14 prompts could not be sent" in str(text.failure(result))


async def test_a_stop_saves_the_figures_so_far(project, servers):
    servers[1].rule("Please", after=5, fault="hang")
    project.set(server={"urls": [servers[1].url], "concurrency": 1})
    path, brake = source(project.folder, map(ENGLISH.format, range(20))), Brake()
    settings = load_recipe(project.recipe), Secrets(), [], [str(path)], None, project.folder
    running = asyncio.create_task(flow(Evaluation(*settings), Conductor(brake)))
    await until(lambda: len(asked(servers[1], "Please")) == 6)
    brake.pull(Stopped(StopCause.REQUEST))
    with pytest.raises(Stopped):
        await running
    saved = json.loads(next(Path(project.output).rglob("result.json")).read_text())
    assert (saved["servers"][0]["requests"], saved["prompts_unsent"]) == (5, 15)


def test_an_output_that_cannot_be_written_does_not_lose_the_figures(project, servers):
    Path(project.output).mkdir()
    Path(project.output, "evaluations").touch()
    done = evaluate(project, servers[0], sources=[source(project.folder, ["Hello there"])])
    assert done.status == 0 and "length is 2.00" in done.out and "not saved" in done.err


def test_bad_input_is_named_with_its_fix(project, released, servers):
    def refusal(project, *servers, **more):
        done = evaluate(project, *servers, **more)
        assert done.status == 2
        return done.err

    assert "give prompts with --dataset" in refusal(project, servers[0])
    assert "--url" in refusal(released)
    assert "missing.jsonl" in refusal(
        released, servers[0], sources=[project.folder / "missing.jsonl"]
    )
    project.prompts("chat", 2)
    fill_store(project.set(output={"validation": 0}))
    project.publish()
    assert "`output.validation`" in refusal(project, servers[0])


def test_a_launch_without_a_draft_is_refused_before_it_starts(project, launched):  # noqa: F811
    done = evaluate(project, sources=[source(project.folder, ["Hello there"])])
    assert done.status == 2 and "`server.args`:  --speculative-algorithm" in done.err
    assert not (project.folder / "server.pid").exists()


def test_a_server_that_it_launched_is_stopped_on_sigterm(project, launched):  # noqa: F811
    args = "--ms-per-token 50 --speculative-algorithm EAGLE3"
    project.set(server={"args": args, "env": {"SCRIPTED": "--speculative 3"}})
    path = source(project.folder, map(ENGLISH.format, range(500)))
    process = project.spawn("evaluate", project.recipe, "--dataset", path)
    assert any("Sending 500" in line for line in process.stdout) and launched.is_up
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 3
    wait_for(lambda: not launched.is_up)
