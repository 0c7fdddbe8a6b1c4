"""Beginning just enough conversations to fill a dataset's `token_budget`."""

import asyncio

from draftset.clock import Clock

_SLACK = 0.01  # of the budget. A large one is then never held back, and its GPUs never wait.


class Budget:
    """Short replies finish first, so their mean alone would begin far too many. The time that the
    others have run counts too."""

    def __init__(self, tokens: float, longest_reply: int, clock: Clock) -> None:
        self._tokens = tokens
        self._guess = longest_reply  # it weighs as much as one finished conversation
        self._clock = clock
        self._done = self._made = self._in_flight = 0
        self._done_seconds = self._starts = 0.0
        self._changed = asyncio.Event()

    def begin(self) -> float:
        self._in_flight += 1
        self._starts += (now := self._clock.monotonic())
        return now

    def end(self, started: float, tokens: int) -> None:
        self._in_flight -= 1
        self._starts -= started
        self._done += 1
        self._made += tokens
        self._done_seconds += self._clock.monotonic() - started
        self._changed.set()

    async def has_room(self, stored_tokens: int) -> bool:
        """Waits while the conversations in flight are likely to fill it by themselves."""
        while (room := self._tokens - stored_tokens - self._made) > 0:
            if self._under_way + self._in_flight * self._typical < room + self._tokens * _SLACK:
                return True
            self._changed.clear()
            await self._changed.wait()
        return False

    def conversations_left(self, stored_tokens: int) -> int | None:
        """With those in flight. None while too few have finished to tell."""
        if self._done < 20 or not self._made or self._tokens == float("inf"):
            return None
        room = self._tokens - stored_tokens - self._made
        return int(room * self._done / (self._made + self._under_way)) + 1

    @property
    def _under_way(self) -> float:
        """The tokens that those in flight will have by now."""
        seconds = self._in_flight * self._clock.monotonic() - self._starts
        is_known = self._in_flight and self._done_seconds
        return seconds * self._made / self._done_seconds if is_known else 0

    @property
    def _typical(self) -> float:
        return (self._guess + self._made + self._under_way) / (self._done + 1)
