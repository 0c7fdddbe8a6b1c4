"""Alerts in mid-run, for what must not wait days for the run's end."""

from draftset.errors import DraftsetError
from draftset.pipeline.run import Run


class News:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._trips: dict[str, DraftsetError] = {}
        self._first_trip = 0.0
        self._has_told_a_trip = False
        self._notices_told = 0

    def add_trip(self, dataset: str, error: DraftsetError) -> None:
        if not self._trips:
            self._first_trip = self._run.clock.monotonic()
        self._trips[dataset] = error

    def tell_notices(self) -> None:
        notices = self._run.results.notices
        if untold := notices[self._notices_told :]:
            self._notices_told = len(notices)
            self._run.alert("a server was set aside", "\n".join(untold))

    def tell_trips(self) -> None:
        """Once, and only if the run goes on: a broken model trips every dataset, and then the
        run's own alert says it all."""
        run = self._run
        if not self._trips or self._has_told_a_trip:
            return
        live = [e for e in run.state.progress.values() if not e.tripped and e.done < e.total]
        is_overdue = run.clock.monotonic() - self._first_trip >= run.clock.alert_delay
        if any(is_overdue or (each.replies and not each.rejected) for each in live):
            self._has_told_a_trip = True
            causes = (f"{e}\n{run.commands.after_rejects(n)}" for n, e in self._trips.items())
            run.alert(f"the tripwire stopped {', '.join(self._trips)}", "\n".join(causes))
