"""Selecting by a prompt's language and length, and telling what that left out."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from draftset.errors import InputError
from draftset.families.tokenizer import ChatTokenizer
from draftset.prompts import language
from draftset.prompts.lengths import TokenCounter, most_tokens, prompt_texts, tokenizer_stamp
from draftset.prompts.skips import UNSELECTED, Skip
from draftset.recipe.dataset import DatasetSettings
from draftset.recipe.languages import UNKNOWN
from draftset.recipe.model import ModelSettings
from draftset.records import Conversation
from draftset.wording import counted

_KEYS = "languages", "min_prompt_tokens", "max_prompt_tokens"
_MEASURED = 1000  # prompts whose whole length is counted, to tell the user what is there
_WHOLE = 10**9
_LANGUAGES_NAMED = 8


class Criteria:
    """Each check raises Skip, with the prompt's language or length as its detail."""

    def __init__(self, settings: DatasetSettings, model: ModelSettings) -> None:
        self.keys = {key: value for key in _KEYS if (value := getattr(settings, key))}
        self._languages = settings.languages
        self._fewest, self._most = settings.min_prompt_tokens or 0, settings.max_prompt_tokens
        self._keeps_answers = settings.keeps_answers
        self._model = model
        self._counter: TokenCounter | None = None
        self._measured = 0

    def __bool__(self) -> bool:
        return bool(self.keys)

    def stamp(self) -> list[Any]:
        """Parts for a cache key. A dataset that selects nothing adds none."""
        parts: list[Any] = [self.keys] if self else []
        if self._languages:
            parts.append(language.version())
        if self._fewest or self._most:
            parts.append(tokenizer_stamp(self._tokenizer()))
        return parts

    def require_known_languages(self) -> None:
        if self._languages and (odd := set(self._languages) - {UNKNOWN, *language.known()}):
            raise InputError(
                f"No prompt can be recognised as {min(odd)!r}. Remove it from `languages`, or "
                f"select by a column with `keep_where`.\n  These can: {' '.join(language.known())}."
            )

    def check(self, conversation: Conversation) -> None:
        if self._fewest or self._most:
            keeps_answers = self._keeps_answers or bool(conversation.asked)
            self._check_texts(list(prompt_texts(conversation, keeps_answers)))
        self.check_language(m["content"] for m in conversation.messages if m["role"] == "user")

    def check_language(self, questions: Iterable[str]) -> None:
        if self._languages:
            code = language.language_of_questions(questions)
            if code not in self._languages:
                raise Skip("other_language", code)

    def check_length(self, tokens: int) -> None:
        if tokens < self._fewest:
            raise Skip("short_prompt", counted(tokens, "token"))
        if self._most and tokens > self._most:
            raise Skip("long_prompt", counted(tokens, "token"))

    def _check_texts(self, texts: list[str]) -> None:
        counter = self._counter = self._counter or TokenCounter(self._tokenizer())
        if self._measured < _MEASURED:
            self._measured += 1
            self.check_length(counter.count(texts, _WHOLE))
            return
        at_most = most_tokens(texts)
        if at_most < self._fewest:
            raise Skip("short_prompt", f"under {self._fewest:,} tokens")
        most = self._most if self._most and at_most > self._most else None
        if enough := most or self._fewest:
            tokens = counter.count(texts, enough)
            if most and tokens > most:
                raise Skip("long_prompt", f"over {most:,} tokens")
            self.check_length(tokens)

    def _tokenizer(self) -> ChatTokenizer:
        model = self._model
        return ChatTokenizer(model.tokenizer or model.id, model.family, model.trust_remote_code)


class Unselected:
    """The languages and lengths of the rows that were left out for them."""

    def __init__(self) -> None:
        self._details: dict[str, Counter[str]] = {reason: Counter() for reason in UNSELECTED}

    def count(self, reason: str, detail: str) -> None:
        if reason in self._details:
            self._details[reason][detail] += 1

    def lines(self) -> list[str]:
        lines = []
        if languages := self._details["other_language"].most_common():
            named = [f"{code} {rows:,}" for code, rows in languages[:_LANGUAGES_NAMED]]
            if others := sum(rows for _, rows in languages[_LANGUAGES_NAMED:]):
                named.append(f"others {others:,}")
            lines.append(f"Not in `languages`: {', '.join(named)}.")
        for reason, opening in (
            ("short_prompt", "Under `min_prompt_tokens`"),
            ("long_prompt", "Over `max_prompt_tokens`"),
        ):
            figures = (detail.split()[0].replace(",", "") for detail in self._details[reason])
            if lengths := sorted(int(each) for each in figures if each.isdigit()):
                span = f"{lengths[0]:,} to " * (len(lengths) > 1) + counted(lengths[-1], "token")
                lines.append(f"{opening}: those that were measured have {span}.")
        return lines
