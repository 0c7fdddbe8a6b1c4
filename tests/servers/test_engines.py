"""A call that starts from stored tokens."""

import pytest
from msgspec.structs import replace

from draftset.servers.checkup import Expected
from draftset.servers.endpoints import Endpoint

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("engine", ["native", "chat"])
async def test_a_begun_reply_ends_as_the_uncut_one_does(project, sglang, recorded, engine):
    proxy = recorded(sglang("1.0.1").url)
    project.set(server={"engine": engine}, sampling={"temperature": 0}).prompts("a", 1)
    run, endpoint = project.open(), Endpoint(proxy.url, "")
    checkup = await endpoint.probe(Expected.of(run.recipe, run.model, ["a"], needs_tools=False))
    generate = endpoint.engine(checkup, run.model.tokenizer, checkup.info.context).generate
    call = run.model.samplings["a"].call([{"role": "user", "content": "explain why"}], [])
    try:
        uncut, begun = await generate(call), await generate(replace(call, max_tokens=4))
        continued = await generate(call, begun)
    finally:
        await endpoint.close()
    assert (begun.finish_reason, continued.finish_reason) == ("length", "stop")
    assert continued.output_ids.tolist() == uncut.output_ids.tolist()
    assert continued.prompt_ids.tolist() == uncut.prompt_ids.tolist()
    assert continued.view == uncut.view
    if engine == "native":
        paid = proxy.exchanges("/generate")[-1].response["meta_info"]["completion_tokens"]
        assert paid == len(uncut.output_ids) - 4
