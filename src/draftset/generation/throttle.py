"""The ceiling that `draftset throttle` sets on a live run."""

from pydantic import BaseModel

from draftset.errors import InputError
from draftset.store.store import Store


class Throttle(BaseModel):
    run: str  # its lease's token, so that the next night starts unthrottled
    ceiling: int | None


def set_throttle(store: Store, ceiling: int | None) -> None:
    """None hands the ceiling back to the recipe."""
    holder = store.lease().holder()
    if holder is None:
        raise InputError(
            f"No run is live in {store.folder}, so there is nothing to throttle.\n"
            "  For later runs, set `server.concurrency` or `schedule.daytime` in the recipe."
        )
    store.write_note("throttle", Throttle(run=holder.token, ceiling=ceiling))


def read_throttle(store: Store, run: str) -> int | None:
    throttle = store.read_note("throttle", Throttle)
    return throttle.ceiling if throttle and throttle.run == run else None
