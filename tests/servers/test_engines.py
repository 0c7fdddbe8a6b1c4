"""A call that starts from stored tokens."""

import pytest
from msgspec.structs import replace

from draftset.servers.checkup import Expected
from draftset.servers.endpoints import Endpoint

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("version", "engine", "sampling"),
    [
        ("1.0.1", "chat", {"temperature": 0}),
        ("0.5.9", "native", {"temperature": 0}),
        *(("1.0.1", "native", {"temperature": 1.5, "sampling_seed": seed}) for seed in range(3)),
    ],
    ids=str,
)
async def test_a_begun_reply_ends_as_the_uncut_one_does(
    project, sglang, recorded, version, engine, sampling
):
    proxy = recorded(sglang(version).url)
    project.set(server={"engine": engine}).prompts("a", 1)
    run, endpoint = project.open(), Endpoint(proxy.url, "")
    checkup = await endpoint.probe(Expected.of(run.recipe, run.model, ["a"], needs_tools=False))
    generate = endpoint.engine(checkup, run.model.tokenizer, checkup.info.context).generate
    call = run.model.samplings["a"].call([{"role": "user", "content": "explain why"}], [])
    call = replace(call, sampling=call.sampling | sampling)
    try:
        uncut, begun = await generate(call), await generate(replace(call, max_tokens=4))
        continued = await generate(call, begun)
    finally:
        await endpoint.close()
    assert (begun.finish_reason, continued.finish_reason) == ("length", uncut.finish_reason)
    assert continued.output_ids.tolist() == uncut.output_ids.tolist()
    assert continued.prompt_ids.tolist() == uncut.prompt_ids.tolist()
    assert continued.view == uncut.view
    if engine == "native":
        paid = proxy.exchanges("/generate")[-1].response["meta_info"]["completion_tokens"]
        assert paid == len(uncut.output_ids) - 4
