"""Everything that a test can tell the scripted server."""

from dataclasses import dataclass, field

from tests.rig import TINY_KIMI

PROBE_QUESTION = "What is 2+2?"
DIALECTS = ("1.0.1", "0.5.9", "vllm", "router", "bare")
FAULTS = ("hang", "stall", "abort", "nan", "reset", "half", "kill")


@dataclass(frozen=True)
class Settings:
    dialect: str = "1.0.1"  # "bare" is 1.0.1's chat with no information or load endpoints
    model: str = str(TINY_KIMI)
    reasoning_parser: str | None = "kimi_k2"  # any other name parses nothing, as "kimi" does
    tool_call_parser: str | None = "kimi_k2"
    api_key: str | None = None
    context: int = 32768
    auto_truncate: bool = False  # a prompt that is too long is shortened, not refused
    healthy: bool = True  # false: /health is 503, as while a model loads
    workers: list[str] = field(default_factory=list)  # what a router lists; it answers by itself
    speculative: float = 0  # tokens per verify step; true means 2.5
    draft: str = "/models/eagle3-draft"
    draft_counters: bool = True  # vLLM's --per-request-spec-decode-metrics
    drafted_steps: float = 1.0  # the share that had draft tokens, which alone vLLM counts
    accept_threshold: float = 1.0
    greedy: bool = False  # whatever the temperature
    weights: str = "first"  # others give other odds, under the same name
    weight_version: str = "default"
    preamble: str = ""  # as if the chat template began with this
    uncounted_tokens: int = 0  # of a chat prompt, as SGLang leaves out for Kimi-K3
    tokenize_status: int | None = None  # with which /tokenize refuses everything
    tokenize_delay: float = 0
    streams: bool = True  # false: a request for a stream is refused
    incremental: bool = False  # a chunk of /generate has only the new ids
    ids_ahead: int = 0  # of a chunk's count, as when a busy SGLang 1.0 is slow to send it
    own_limit: int | None = None  # on a request's tokens, whatever it asks for
    proxy_timeout: float | None = None  # a request is cut after so many seconds

    slots: int = 8
    reported_slots: int | None = None  # real servers often claim more than their cache can hold
    max_queue: int | None = None  # past it, 503
    cache_tokens: int = 10_000_000  # token_usage is the running requests' share of this
    ms_per_token: float = 0

    reply_tokens: int = 24  # the stop token included; with sigma, the median of a log-normal
    sigma: float = 0
    cap: int | None = None
    seed: int = 0
    vary: bool = False  # true: asking again gives other words, at the same length

    # The chance of an HTTP status ("500") or a fault ("reset"), for all but the probe question.
    faults: dict[str, float] = field(default_factory=dict)
    record_ids: bool = True

    def __post_init__(self):
        if self.dialect not in DIALECTS:
            raise ValueError(f"dialect must be one of {DIALECTS}")
        if not all(name.isdigit() or name in FAULTS for name in self.faults):
            raise ValueError(f"faults must be HTTP statuses or among {FAULTS}")

    @property
    def old(self):
        return self.dialect == "0.5.9"

    @property
    def vllm(self):
        return self.dialect == "vllm"


@dataclass
class Rule:
    """The first rule that applies to a request decides it."""

    match: str | None = None  # in the last user message; None is all but the probe question
    after: int = 0  # this many matching requests are answered as usual first
    times: int | None = None

    text: str | None = None  # all that follows the prompt's "<think>", without the stop token
    ids: list[int] | None = None  # the same, as tokens
    after_stop: str | None = None  # said past the stop token, as speculation can leave it
    reasoning: str | None = None
    content: str | None = None
    tool_calls: list[tuple[str, str | dict]] | None = None  # (name, arguments)
    skip_reasoning: bool = False
    reply_tokens: int | None = None
    speculative: float | None = None  # tokens per verify step, if not the server's
    loops: bool = False  # where it would stop thinking, it repeats its last sentence for ever
    message: dict | None = None  # laid over the parsed chat message; the tokens stay as they are

    delay: float = 0  # seconds in the slot before the first token
    status: int | None = None
    headers: dict[str, str] | None = None  # sent with the status
    fault: str | None = None
    down_for: float | None = None  # turns "kill" into an outage of this many seconds

    seen: int = field(default=0, init=False)

    def __post_init__(self):
        if self.fault not in (None, *FAULTS):
            raise ValueError(f"fault must be one of {FAULTS}")

    def takes(self, user_text):
        matches = PROBE_QUESTION not in user_text if self.match is None else self.match in user_text
        if not matches:
            return False
        self.seen += 1
        return self.seen > self.after and (
            self.times is None or self.seen <= self.after + self.times
        )
