"""What a run says before it spends."""

import re

import numpy as np
import pytest
from msgspec.structs import replace

from draftset.flows.pilot import pilot
from draftset.pipeline.speed import LastServers, Speed, measure_speed
from tests.rig.project import perform
from tests.rig.releases import fill_store, some_reply


def first_ones_fail(count):
    def say(conversation, turn):
        is_bad = int(conversation.messages[0]["content"].split()[-1]) < count
        return "</think>No thought." if is_bad else some_reply(conversation, turn)

    return say


def timed(project, spans, slots):
    """Gives the stored replies, of 100 tokens each, these (start, end) times."""
    project.prompts("a", len(spans))
    fill_store(project)
    store = project.store
    stored = list(store.newest_first())
    store.folder.remove("segments")
    store.segments.write(
        "timed.parquet",
        (
            replace(each, created=1e9 + end, seconds=end - start, output_tokens=100)
            for each, (start, end) in zip(stored, spans, strict=True)
        ),
    )
    store.write_note("servers", LastServers(servers=[{}], slots=[slots]))
    return measure_speed(store, None)


def test_the_plan_counts_conversations_alone_and_a_reject_is_not_reused(project):
    rows = [{"turns": [f"question {n}", "And then?"]} for n in range(30)]
    project.prompts("a", rows[:20])
    fill_store(project, first_ones_fail(2))
    project.prompts("a", rows)
    said = project.run("--dry-run").out
    assert "a: of 30 conversations, reuse 18, generate 10, leave 2 rejected." in said
    assert re.search(r"That is about [\d,]+ new tokens", said)
    assert "will fail" not in said


@pytest.mark.parametrize(("prompts", "is_doomed"), [(599, True), (600, False)])
def test_the_plan_says_that_a_gate_will_fail_unless_new_replies_can_save_it(
    project, prompts, is_doomed
):
    project.prompts("a", 20)
    fill_store(project, first_ones_fail(6))
    project.prompts("a", prompts)
    said = project.run("--dry-run").out
    assert ("will fail the empty_reasoning gate" in said) is is_doomed
    assert "will fail" not in project.run("--dry-run", "--only", "a").out


def test_a_lower_limit_is_said_to_keep_the_longer_replies(project):
    project.prompts("a", 3)
    fill_store(project)
    said = project.set(sampling={"max_tokens": 5}).run("--dry-run").out
    assert "Kept although longer than `max_tokens` (5): 3 conversations of a." in said


def test_a_full_refresh_and_a_new_dataset_get_tokens_and_hours_too(project):
    timed(project, [(0, 50)] * 10, slots=10)
    project.prompts("new", 2000)
    said = project.run("--dry-run", "--refresh", "100%").out
    assert "generate 10 (10 to refresh). That is about 1,000 new tokens." in said
    assert "about 201,000 tokens, in about 2 h 47 min on 10 slots." in said


def test_a_pilot_that_fills_few_slots_is_projected_onto_all_of_them(project):
    lines = timed(project, [(0, 2)] * 10, slots=256).describe(100 * 256 * 20)
    assert "in about 41 s on 256 slots" in lines[0]
    assert "measured with 10 in use" in lines[1]


@pytest.mark.parametrize(("replies", "is_said"), [(10, True), (200, False)])
def test_a_projection_from_a_few_varied_replies_gives_its_margin(replies, is_said):
    speed = Speed(0.01, [8], None, 8, np.array([100, 500] * (replies // 2)))
    assert ("may be 1.6 times more, or less" in " ".join(speed.describe(1e6))) is is_said


def test_time_in_the_servers_queue_or_in_an_outage_is_not_taken_for_slowness(project):
    waves = [(0, 2 * wave) for wave in (1, 2, 3) for _ in range(4)]
    assert timed(project, [*waves, (0, 1800)], slots=4).seconds_per_token == pytest.approx(0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("dialect", "slots"), [("1.0.1", 16), ("vllm", 16), ("bare", 0)])
async def test_a_pilot_finds_the_slots_of_a_server_that_does_not_tell_them(
    project, scripted, dialect, slots
):
    server = scripted(dialect=dialect, slots=16, ms_per_token=10)
    project.set(server={"urls": [server.url]}).prompts("a", 100)
    run = await perform(project.open(pilot=5), pilot)
    assert run.results.speed.slots == [slots]
    assert ("is taken to have 256" in run.state.message) is (not slots)
    assert len(server.requests(probes=False)) == 5
