"""Which weights and chat template a server has. Its name does not say: both can change under it."""

import asyncio
import calendar
import math
import re
from pathlib import PurePosixPath
from statistics import fmean

from pydantic import BaseModel

from draftset.digest import digest
from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.records import Call
from draftset.servers.chat import Completion
from draftset.servers.connection import Connection
from draftset.servers.engine import Fault, Invalid
from draftset.servers.logprobs import continuations
from draftset.servers.probe_client import SECONDS, TALK
from draftset.servers.rendering import Rendering
from draftset.servers.requests import request_body

# Each can go on in many ways, so that two models seldom agree on the odds.
_OPENINGS = [
    "My favourite thing about winter is",
    "The committee finally decided to",
    "def parse(text):\n    return",
    "Question: why do cats purr?\nAnswer:",
    "To solve this equation, we",
    "I am an AI model, and my",
    "今天的天气",
    "Sorry, but I",
]
_CANDIDATES = 5  # the most that OpenAI's API, and proxies that imitate it, will give
_OTHER_WEIGHTS = 0.15  # docs/gates.md has the distances that were measured
_DATE = re.compile(rf"\d+|\b({'|'.join(calendar.month_abbr[1:])})[a-z]*\b")


class Identity(BaseModel, frozen=True):
    """Each part is empty where the server does not give it."""

    folder: str = ""  # the last part of the model's path
    version: str = ""  # SGLang's `weight_version`, which a trainer sets when it swaps weights in
    template: str = ""  # a digest of one rendered conversation
    odds: list[dict[str, float]] = []  # of the likeliest next tokens, for each opening
    name: str = ""  # given when it is first seen

    def difference(self, other: "Identity") -> str:
        """What it has that the other had not, or "". The same weights can lie in another folder."""
        if _differ(self.template, other.template):
            return "another chat template"
        if _differ(self.version, other.version):
            return f"other weights (version {self.version}, not {other.version})"
        if self.odds and other.odds:
            apart = self.distance(other)
            is_other = apart > _OTHER_WEIGHTS
            return f"other weights (their next-token odds differ by {apart:.0%})" * is_other
        is_other = _differ(self.folder, other.folder)
        return f"other weights ({self.folder}, not {other.folder})" * is_other

    def is_like(self, other: "Identity") -> bool:
        return not (self.difference(other) or _differ(self.folder, other.folder))

    def distance(self, other: "Identity") -> float:
        """From 0 for the same odds to 1 for no likely token in common."""
        return fmean(map(_distance, self.odds, other.odds))

    def completed_by(self, later: "Identity") -> "Identity":
        """With the parts that an earlier reading did not get."""
        return self.model_copy(
            update={part: value for part, value in later if not getattr(self, part)}
        )


def recognise(identity: Identity, known: list[Identity]) -> str:
    """Its name. Odds differ a little at each reading, so the first is kept in `known`."""
    for place, each in enumerate(known):
        if identity.is_like(each):
            known[place] = each.completed_by(identity)
            return each.name
    name = f"{identity.folder or 'model'}#{len(known) + 1}"
    known.append(identity.model_copy(update={"name": name}))
    return name


async def read_identity(
    connection: Connection, model: str, tokenizer: ChatTokenizer, rendering: Rendering | None = None
) -> Identity:
    """Raises a Fault if the server does not answer."""
    ask = connection.ask
    said, odds, prompt = await asyncio.gather(
        ask("/model_info"),
        _odds(connection, model),
        _prompt(connection, model, tokenizer, rendering or Rendering()),
    )
    said = said or await ask("/get_model_info")
    if not isinstance(said, dict):  # vLLM
        listed = await ask("/v1/models")
        models = listed.get("data") if isinstance(listed, dict) else None
        said = {"model_path": next((e.get("root") for e in models or () if e["id"] == model), "")}
    return Identity(
        folder=PurePosixPath(str(said.get("model_path") or "")).name.lower(),
        version=str(said.get("weight_version") or ""),
        template=prompt and digest(_DATE.sub("", prompt))[:12],
        odds=odds,
    )


async def _odds(connection: Connection, model: str) -> list[dict[str, float]]:
    options = {"max_tokens": 1, "temperature": 1, "logprobs": _CANDIDATES}
    texts = await continuations(connection, model, _OPENINGS, options, SECONDS)
    return [{t: round(math.exp(p), 6) for t, p in text[0].likeliest.items()} for text in texts]


async def _prompt(
    connection: Connection, model: str, tokenizer: ChatTokenizer, rendering: Rendering
) -> str:
    """The one that chat serves or, if it gives no ids, the one that we would send."""
    call = Call(TALK, [], {}, {}, thinking=False, max_tokens=1)
    try:
        async with asyncio.timeout(SECONDS):
            body = request_body(model, call)
            ids = (await connection.generate("/v1/chat/completions", body, Completion)).prompt_ids
            return tokenizer.decode(ids or await rendering.on(connection, model, tokenizer)(call))
    except (Invalid, TemplateError):
        return ""
    except TimeoutError:
        raise Fault(f"no reply after {SECONDS} s") from None


def _differ(ours: str, theirs: str) -> bool:
    return bool(ours and theirs) and ours != theirs


def _distance(ours: dict[str, float], theirs: dict[str, float]) -> float:
    """A token that one list lacks may have only just missed it."""
    our_floor, their_floor = min(ours.values()), min(theirs.values())
    pairs = [
        (
            ours.get(t, min(our_floor, theirs.get(t, 0))),
            theirs.get(t, min(their_floor, ours.get(t, 0))),
        )
        for t in ours.keys() | theirs.keys()
    ]
    return math.fsum(abs(a - b) for a, b in pairs) / (math.fsum(map(sum, pairs)) or 1)
