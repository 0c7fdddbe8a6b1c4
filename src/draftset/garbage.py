"""How often Python looks for cyclic garbage."""

import atexit
import gc

_NEW_OBJECTS = 200_000  # between two collections; a request in flight holds about a hundred


def collect_seldom() -> None:
    """By default it walks the replies in flight, and all of Prefect and transformers, again and
    again. That costs a tenth of a run's CPU time, and no request is sent meanwhile."""
    new_objects, *older = gc.get_threshold()
    if 0 < new_objects < _NEW_OBJECTS:
        gc.set_threshold(_NEW_OBJECTS, *older)


def skip_the_last_collection() -> None:
    """Only for a process of our own. Python would spend a second on it as it exits."""
    atexit.register(gc.freeze)
