"""One run: what it was given, its hold on the output, and how it ends."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import cached_property

from draftset.access import Secrets, api_key_of, output_of
from draftset.clock import REAL_TIME, Clock
from draftset.errors import Bug, DraftsetError, StopCause, Stopped, StoppedEarly
from draftset.garbage import collect_seldom
from draftset.gates.last_rules import remember_rules
from draftset.gates.verdict import Rules
from draftset.generation.brake import Brake
from draftset.generation.progress import Phase
from draftset.model import Model
from draftset.pipeline.conductor import Conductor
from draftset.pipeline.import_recipe import import_recipe
from draftset.pipeline.log import keeping_a_log
from draftset.pipeline.moved_model import remember_folder, stored_model
from draftset.pipeline.order import Order
from draftset.pipeline.reports import write_failure_report
from draftset.pipeline.results import Results
from draftset.pipeline.state import RunState, read_state, sharing_state
from draftset.pipeline.summary import Summary, summarise
from draftset.recipe.model import ModelSettings
from draftset.recipe.recipe import Recipe
from draftset.servers.endpoints import Launch
from draftset.store.store import Store

Flow = Callable[["Run", Conductor], Awaitable[None]]


class Run:
    def __init__(
        self,
        order: Order,
        recipe: Recipe,
        secrets: Secrets,
        brake: Brake | None = None,
        clock: Clock = REAL_TIME,
    ) -> None:
        """It loads the tokenizer, so it takes a while."""
        self.order = order
        self.brake = brake or Brake()
        self.clock = clock
        self.store = Store(output_of(recipe, secrets))
        order.check(recipe, self.store.output)
        self.recipe = import_recipe(recipe, self.store, order.files) if order.files else recipe
        self.model = Model(self.recipe)
        self.commands = order.commands(self.store.output)
        self.lease = self.store.lease()
        self.state = RunState(token=self.lease.token, started=clock.now(), updated=clock.now())
        self.results = Results()
        self.alert: Callable[[str, str], None] = lambda what, cause: None
        self._secrets = secrets

    @cached_property
    def launch(self) -> Launch:
        key = api_key_of(self.recipe, self._secrets)
        return Launch(self.recipe, self.model.family, key, self.clock)

    @cached_property
    def rules(self) -> Rules:
        return Rules.of(self.model.tokenizer)

    @cached_property
    def stored_model(self) -> ModelSettings:
        return stored_model(self.recipe, self.store)

    @property
    def names(self) -> dict[str, str]:
        return {name: name for name in self.recipe.datasets}

    def check(self) -> None:
        """For a thread that writes to the store, and so outlives a stage that is stopped."""
        if self.brake.reason:
            raise self.brake.reason
        self.lease.check()

    async def perform(self, flow: Flow, tasks: Conductor) -> Summary:
        """However the flow ends, its replies are sealed and its state says how."""
        failure: DraftsetError | None = Stopped(StopCause.REQUEST)  # if this is cancelled
        is_holding = False
        collect_seldom()
        with ExitStack() as held:
            try:
                if self.order.writes_attempts:
                    await self._take_the_output(held)
                    is_holding = True
                elif self.order.action == "publish":
                    self.store.require()
                    await asyncio.to_thread(self.store.journal.copy_to_segments)
                if self.order.action != "check":
                    remember_rules(self.store, self.rules)
                self.state.phase = Phase.READING
                await flow(self, tasks)
                failure = None
            except Exception as error:
                failure = as_failure(error)
            finally:
                # Nothing here awaits, because a cancelled flow's awaits are cancelled too.
                if failure and is_holding:
                    self._save_what_there_is(failure)
                summary = self._conclude(failure)
        return summary

    async def _take_the_output(self, held: ExitStack) -> None:
        store, state = self.store, self.state
        store.create()
        last = read_state(store)
        is_resumed = bool(last and state.id and last.id == state.id)
        # The process that was suspended may still be waiting for its last replies.
        await self.brake.guard(self.lease.take(held, float("inf") if is_resumed else 0))
        state.open_rounds = last.open_rounds if last else {}
        state.runs_without_release = last.runs_without_release if last else 0
        is_kept = bool(self.order.files and last and last.recipe_was_changed)
        state.recipe_was_changed = is_kept or self.order.changes_recipe
        if last and is_resumed:
            state.refresh_until = last.refresh_until
        held.enter_context(sharing_state(state, store, self.lease, self.clock))
        held.enter_context(keeping_a_log(store))
        await asyncio.to_thread(store.journal.adopt)
        await asyncio.to_thread(lambda: remember_folder(self.recipe, self.stored_model, store))
        if not self.order.files:
            store.write_note("recipe", self.recipe.without_server())

    def _save_what_there_is(self, failure: DraftsetError) -> None:
        with suppress(DraftsetError):  # the journal keeps them for the next run
            self.store.journal.seal()
        if not isinstance(failure, StoppedEarly | Bug):
            with suppress(DraftsetError):
                self.results.failure_report = write_failure_report(
                    self.store.output, self.model, self.state.accounts, str(failure)
                )

    def _conclude(self, failure: DraftsetError | None) -> Summary:
        state = self.state
        if self.results.published:
            state.runs_without_release = 0
        elif self.order.action == "generate" and not self.order.pilot:
            is_asked_for = isinstance(failure, Stopped) and failure.cause.was_asked_for
            state.runs_without_release += not is_asked_for
        summary = summarise(self.order, state, self.results, self.commands, failure)
        state.phase, state.message = Phase.ENDED, summary.text
        state.exit_status = failure.exit_status if failure else 0
        summary.log()
        if failure and summary.rest:  # for a program that is given only the exception
            failure.add_note("\n".join(summary.rest))
        return summary


def as_failure(error: Exception) -> DraftsetError:
    if isinstance(error, DraftsetError):
        return error
    bug = Bug(f"{type(error).__name__}: {error}")
    bug.__cause__ = error
    return bug
