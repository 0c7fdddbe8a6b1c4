"""The main job, through Prefect, against real SGLang of both versions."""

import json
import shutil
import signal
from collections import Counter

import pytest

from draftset.recipe.gates import GateSettings
from tests.ledger.talking import spans
from tests.rig import SKIP_THINKING, TINY_KIMI, needs
from tests.rig.processes import answers, free_port
from tests.rig.project import Project, block_on, command, wait_for
from tests.rig.scripted.prompts import tokenizer
from tests.rig.sglang import CPU_ARGS, VERSIONS

pytestmark = pytest.mark.slow

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}
TOOL_ROW = {
    "messages": [{"role": "user", "content": "How is the weather in Lima?"}],
    "tools": [WEATHER],
}


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def proxy(cli_project, sglang, recorded, version):
    proxy = recorded(sglang(version).url)
    cli_project.set(server={"urls": [proxy.url]})
    return proxy


def sampled(proxy):
    """(prompt ids, output ids, completion tokens) of each reply at the recipe's 200 tokens, which
    no probe asks for."""
    replies = []
    for each in proxy.exchanges("/generate"):
        request, response = each.request, each.response
        if each.status == 200 and request["sampling_params"]["max_new_tokens"] == 200:
            count = response["meta_info"]["completion_tokens"]
            replies.append((request["input_ids"], response["output_ids"], count))
    return replies


def test_real_files_give_a_release_of_exactly_the_servers_tokens(cli_project, proxy):
    from datasets import load_dataset

    files = {"mt_bench": "jsonl", "gsm8k_test": "jsonl", "sharegpt_dummy": "json"}
    flags = [f"--dataset={needs.shared(f'prompts/{name}.{kind}')}" for name, kind in files.items()]
    result = cli_project.run(*flags)
    assert result.status == 0, result.text

    release = cli_project.release()
    assert release.manifest.provenance.servers[0]["engine"] == "native"
    rows = [row for split in load_dataset(release.folder.url).values() for row in split]
    assert {row["dataset"] for row in rows} == set(files)
    assert len({row["id"] for row in rows}) == len(rows) >= 160 + 300 + 23
    truth = Counter(
        (tuple(prompt + output), (0,) * len(prompt) + (1,) * count)
        for prompt, output, count in sampled(proxy)
    )
    ours = Counter((tuple(row["input_ids"]), tuple(row["loss_mask"])) for row in rows)
    rejected = sum(sum(a.replies.rejected.values()) for a in release.manifest.datasets.values())
    assert ours <= truth
    assert (truth - ours).total() == rejected
    tokenizer = cli_project.model.tokenizer
    for row in rows:
        reply = tokenizer.decode(row["input_ids"][-sum(row["loss_mask"]) :])
        assert reply.index("</think>") > 0
        assert reply.endswith("<|im_end|>")

    before = len(proxy.exchanges())
    again = cli_project.run(*flags)
    assert (again.status, "Nothing new" in again.out) == (0, True)
    assert len(proxy.exchanges()) == before
    assert len(cli_project.releases()) == 1


def test_a_server_without_a_parser_is_refused_before_any_dataset_prompt(
    cli_project, sglang, recorded, version
):
    proxy = recorded(sglang(version, None, None).url)
    cli_project.set(server={"urls": [proxy.url]}).prompts("plain", 5)
    result = cli_project.run()
    assert result.status == 1
    assert "has no reasoning parser" in result.err
    assert "--reasoning-parser kimi_k2" in result.err
    assert "--tool-call-parser" not in result.err

    cli_project.set(sampling={"thinking": False}).prompts("tools", [TOOL_ROW])
    result = cli_project.run()
    assert result.status == 1
    assert "--tool-call-parser kimi_k2" in result.err
    assert "--reasoning-parser" not in result.err
    assert not sampled(proxy)
    assert cli_project.releases() == []


def test_a_launched_server_with_the_wrong_parser_is_refused_and_stopped(cli_project, tmp_path):
    projects = [Project(tmp_path / version, cli_project.env) for version in VERSIONS]
    runs = []
    for project, version in zip(projects, VERSIONS, strict=True):
        args = " ".join([*CPU_ARGS, "--reasoning-parser", "kimi"])
        project.set(server={"python": str(needs.environment(f"sglang-{version}")), "args": args})
        project.set(server={"port": free_port()}).prompts("tools", [TOOL_ROW])
        runs.append(project.spawn("run", project.recipe))
    try:
        for run, project in zip(runs, projects, strict=True):
            text = run.communicate()[0]
            assert run.returncode == 1, text
            assert "the wrong reasoning parser, kimi" in text
            assert "Restart it with:  --reasoning-parser kimi_k2" in text
            assert "tools passed" in text  # the family's tool-call parser was added
            assert "Stopped the server" in text
            assert not answers(f"http://127.0.0.1:{project.settings['server']['port']}/v1/models")
            assert project.plans()["tools"].reused == 0
    finally:
        for project in projects:
            project.close()
            project.open().launch.site.down(asked=True)


def test_a_model_with_no_template_is_rendered_by_its_server(project, sglang, tmp_path):
    """With this parser, SGLang writes the prompts with its own code for DeepSeek-V3.2."""
    folder = shutil.copytree(TINY_KIMI, tmp_path / "tiny_kimi")
    (folder / "chat_template.jinja").unlink()
    server = sglang("1.0.1", "kimi_k2", "deepseekv32", ("--model-path", str(folder)))
    try:
        project.set(model={"id": str(folder), "family": "kimi_k2"})
        project.set(sampling={"temperature": 0})
        project.prompts("chat", [{"turns": [f"what is {n}", "why"]} for n in range(6)])
        rows = {}
        ways = {"native": server, "chat": server, "auto": sglang.router(server.url)}
        for engine, each in ways.items():
            project.set(server={"urls": [each.url], "engine": engine})
            block_on(project.set(output={"path": str(tmp_path / engine)}).run_flow())
            rows[engine] = project.rows()
    finally:
        server.kill()
    assert len(rows["native"]) == 12
    assert rows["native"] == rows["auto"] == rows["chat"]  # whose ids are those that it served
    assert all("Assistant" in tokenizer.decode(row["input_ids"]) for row in rows["native"])


def test_a_router_that_lists_each_rank_is_read_and_used(project, sglang):
    worker = sglang("1.0.1")
    router = sglang.router(worker.url, args=("--dp-aware",))
    project.set(server={"urls": [router.url]}).prompts("chat", 4)
    assert block_on(project.generate()) == {}
    (checkup,) = project.live_run.results.checkups
    assert checkup.info.workers == [worker.url] and checkup.info.slots
    assert len(project.publish().manifest.datasets) == 1


def test_variants_think_and_do_not_on_one_server(project, sglang):
    instant = {"share": "50%", "sampling": {"thinking": False}, "instruction": "be brief"}
    project.set(server={"urls": [sglang("1.0.1").url]})
    project.prompts("chat", 8, variants=[{"share": "50%"}, instant])
    block_on(project.run_flow())
    ways = set()
    for row in project.rows():
        prompt, reply = (tokenizer.decode(ids, skip_special_tokens=False) for _, ids in spans(row))
        ways.add((row["variant"], "be brief" in prompt, "</think>" in reply))
    assert ways == {("plain", False, True), ("thinking=false be brief", True, False)}


def test_a_dataset_with_no_reasoning_trips_and_a_rerun_publishes(cli_project, proxy):
    def rows(system):
        opening = [{"role": "system", "content": system}]
        return [
            {"messages": [*opening, {"role": "user", "content": f"what is {n}"}]}
            for n in range(120)
        ]

    cli_project.set(server={"concurrency": 8}).prompts("healthy", 60)
    cli_project.prompts("lazy", rows(SKIP_THINKING))
    result = cli_project.run()
    assert result.status == 1
    assert "lazy was stopped by the tripwire" in result.err
    assert "empty_reasoning" in result.err
    assert f"draftset run {cli_project.recipe} --only lazy" in result.err
    assert cli_project.releases() == []
    accounts = json.loads(command("status", cli_project.output, "--json").out)["datasets"]
    assert accounts["healthy"]["kept"] == 60
    assert 5 <= accounts["lazy"]["rejected"]["empty_reasoning"] <= 32 + 8

    cli_project.prompts("lazy", rows("you are helpful"))
    before = len(sampled(proxy))
    assert cli_project.run("--only", "lazy").status == 0
    assert len(sampled(proxy)) - before == 120
    assert Counter(row["dataset"] for row in cli_project.rows()) == {"healthy": 60, "lazy": 120}


def test_after_a_kill_only_what_was_in_flight_is_repeated(cli_project, proxy):
    turns = [{"turns": [f"what is {n}", "explain why"]} for n in range(60)]
    cli_project.set(server={"concurrency": 4}).prompts("chat", turns)
    run = cli_project.spawn("run", cli_project.recipe)
    wait_for(lambda: len(sampled(proxy)) >= 30)
    run.send_signal(signal.SIGKILL)
    run.wait()
    assert len(sampled(proxy)) < 120
    assert "died" in command("status", cli_project.output).out

    assert cli_project.run().status == 0
    assert 120 <= len(sampled(proxy)) <= 120 + 4
    calls = Counter((row["sample_id"], row["turn"]) for row in cli_project.rows())
    assert (len(calls), set(calls.values())) == (120, {1})


def test_every_readable_shared_file_is_accounted_for_in_one_run(cli_project, sglang):
    files = [p for p in needs.shared("prompts").iterdir() if p.is_file() and p.suffix != ".md"]
    datasets = {path.name: {"source": str(path), "max_turns": 2} for path in files}
    datasets["mgsm_te.tsv"] |= {"header": False, "columns": {"prompt": 1}}
    off = dict.fromkeys(GateSettings().model_dump(exclude_none=True), "100%")
    cli_project.set(
        server={"urls": [sglang(version).url for version in VERSIONS]},
        sampling={"max_tokens": 64},
        datasets=datasets,
        gates=off,
        on_fail="publish_rest",
    )
    cli_project.run()

    accounts = json.loads(command("status", cli_project.output, "--json").out)["datasets"]
    manifest, rows = cli_project.release().manifest, cli_project.rows()
    assert len(accounts) == 22
    for name, each in accounts.items():
        rejected, skipped = (sum(each[key].values()) for key in ("rejected", "skipped"))
        assert each["read"] == skipped + each["kept"] + rejected > 0
        assert each["kept"] == len({row["id"][:32] for row in rows if row["dataset"] == name})
        assert "error" not in each["replies"]["rejected"], each["examples"]
    # Only these outgrow the tiny model's 2,048 tokens in every row.
    assert set(manifest.left_out) == {"openai_tools_retail.jsonl", "swe_agent_nebius.json"}
