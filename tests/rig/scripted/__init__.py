"""A scripted inference server, for the faults and the load that a real one cannot give on cue.

It uses the tiny model's tokenizer and template, and tests/contract/ holds it to real SGLang
and vLLM.

    server = scripted(dialect="0.5.9", slots=8, ms_per_token=5)    # the pytest fixture
    with Scripted(reply_tokens=300, sigma=0.6, cap=900) as server:  # anywhere else
    python -m tests.rig.scripted --port 8000 --slots 256 --rule '{"match": "x", "fault": "hang"}'

`Settings` and `Rule`, in settings.py, list every option.

    server.url
    server.set(reasoning_parser=None, faults={"500": 0.1, "reset": 0.02})

    server.rule("poem", skip_reasoning=True)         # where the last user message holds "poem"
    server.rule(status=429, times=3, after=10)       # no match: all but "What is 2+2?"
    server.rule("loop", text="hm</think>la la la")   # what the model says, parsed as usual
    server.rule("call", reasoning="hm", tool_calls=[("nope", "{")])    # the same, from parts
    server.rule("view", message={"reasoning_content": None})           # sound tokens, wrong fields
    server.rule("tail", after_stop="and more")       # ids past the stop token
    server.rule("stuck", fault="hang")               # or stall (halfway), abort, nan, reset, half
    server.rule("again", loops=True)
    server.rule("poison", fault="kill", down_for=2)  # without down_for, the process exits
    server.clear_rules()

    server.outage(30, reasoning_parser=None)         # returns after 30 s, without its parser
    server.outage(); server.restore()

    server.requests()     # dicts: endpoint, rid, params, user, probe, prompt_ids, output_ids,
                          # begun_tokens, streamed_tokens, output_tokens, received, started,
                          # ended, outcome
    server.stats()        # requests, replies, outcomes, aborted, in_flight, peak_in_flight,
                          # peak_waiting, output_tokens, made_tokens (unfinished replies' too),
                          # seconds, busy_slot_seconds, share_in_use
    server.forget()       # empty both

An outcome is stop, length, abort, nan, reset, half, kill, disconnect, an HTTP status such as
"503", or None while the request is in flight.

Left to itself it thinks and answers in random words, the same for the same prompt. With tools it
calls the first one declared, and answers once a result is in. Given a prompt's ids and the
first ids of its reply, it says the rest. /generate streams, and so does vllm's /v1/completions.
"""

from tests.rig.scripted.handle import Scripted
from tests.rig.scripted.settings import PROBE_QUESTION

__all__ = ["PROBE_QUESTION", "Scripted"]
