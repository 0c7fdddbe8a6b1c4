"""What became of one dataset's conversations. This is the manifest's `datasets.<name>`."""

from collections import Counter
from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel

# Upper bounds, in tokens, of the bins in every histogram of lengths. The last bin is open.
POSITIONS = (2048, 8192)  # the default lengths of SpecForge and speculators
LENGTH_BINS = [2**power for power in range(4, 18)]


class Example(BaseModel):
    """A rejected reply, its texts shortened."""

    reason: str
    sample_id: str
    turn: int
    prompt: str
    reasoning: str
    content: str
    error: str = ""


class Gate(BaseModel):
    """It counts each call's newest attempt."""

    reason: str
    count: int
    share: float
    first_attempt_share: float
    limit: float
    passed: bool
    round_count: int = 0  # the same count in the round that failed, or else in the latest
    round_total: int = 0


class CutOff(BaseModel):
    """Calls that lost a try in the middle of a long reply, and were sampled again."""

    replies: int
    seconds: float  # that such a try had run, as a median
    cause: str  # the commonest


class Acceptance(BaseModel):
    """Replies decoded with a draft. Acceptance length is tokens / verify_steps."""

    draft: str = ""  # its name, if the server says
    since: datetime | None = None  # the first run that used it
    context_up_to: int | None  # a bin of prompt plus reply tokens; None is the open last one
    replies: int
    tokens: int
    verify_steps: int


class Replies(BaseModel):
    """Counts over the current attempt of each call."""

    total: int = 0
    kept: int = 0
    rejected: dict[str, int] = {}
    rejected_refreshes: dict[str, int] = {}  # of `kept`: a newer attempt was rejected
    failed_tries: dict[str, int] = {}  # by cause
    cut_off: CutOff | None = None
    identities: dict[str, int] = {}  # kept replies, by the weights and template that made them
    missing: int = 0  # calls known to be needed; later turns may follow from them
    too_long: int = 0  # later turns that outgrew the context; their earlier turns stay
    template_error: int = 0  # later turns that the chat template refused
    truncated: int = 0
    inexact: int = 0
    supervised_tokens: int = 0
    reasoning_tokens: int = 0
    supervised_past: dict[int, int] = {}  # supervised tokens beyond positions 2048 and 8192
    reply_lengths: list[int] = []  # kept replies by LENGTH_BINS
    reasoning_lengths: list[int] = []  # the same, for their reasoning
    reasoning_shares: list[int] = []  # kept replies by tenths of reasoning
    acceptance: list[Acceptance] = []  # the draft that was used last comes last

    @property
    def newest_rejects(self) -> dict[str, int]:
        return dict(Counter(self.rejected) + Counter(self.rejected_refreshes))


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNFINISHED = "unfinished"


class VariantAccount(BaseModel):
    """One variant's part of an account. The gates judge it by itself too."""

    share: float  # of the conversations, as the recipe asks
    conversation_share: float  # of those kept, as it came out
    token_share: float  # of the supervised tokens
    selected: int
    kept: int
    rows: int
    replies: Replies
    gates: list[Gate]
    sampling: dict[str, object]  # with its `instruction`, if it has one


class Account(BaseModel):
    """read = skipped + selected, and selected = kept + rejected + pending, in conversations."""

    read: int
    skipped: dict[str, int]
    selected: int
    kept: int
    rejected: dict[str, int]
    pending: int
    replies: Replies
    rows: int
    tokens: int  # of all rows, prompts included
    gates: list[Gate]
    examples: list[Example]
    failure: str  # why the dataset failed, with the fix; empty if it did not
    rows_pass: bool = False  # whether its gates pass when only the calls without a row are counted
    source: dict[str, str]  # source, and where known config, split, revision and license
    sampling: dict[str, object]
    rows_digest: str
    variants: dict[str, VariantAccount] = {}  # by name

    @property
    def complete(self) -> bool:
        return self.replies.missing == 0

    @property
    def outcome(self) -> Outcome:
        if self.failure:
            return Outcome.FAILED
        return Outcome.PASSED if self.complete else Outcome.UNFINISHED
