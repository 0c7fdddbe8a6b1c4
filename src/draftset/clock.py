"""The time, and how long a run waits for things. Tests and simulations hand in their own."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Clock:
    """Every wait goes through the event loop. So a loop with virtual time, and a clock that reads
    that loop, run a whole night in seconds. Lengths of time are in seconds."""

    now: Callable[[], float] = time.time
    monotonic: Callable[[], float] = time.monotonic

    tick: float = 0.5  # between looks at the deadline, the ceiling and the servers' load
    seal_on_s3: float = 20
    seal_in_folder: float = 300  # there a journal is as safe as a segment
    chunk: float = 12  # between two looks at a growing reply
    unstreamed_part: float = 40  # of a reply, asked for in one request
    token: float = 0.1  # what one takes, until a server's first reply has shown it
    save_beginnings: float = 15  # the journal is synced as often
    stall: float = 180  # a stream that is silent for this long has hung
    longest_retry_pause: float = 5
    health_answer: float = 30  # SGLang's /health generates a token, and gives up after 20 s
    load_answer: float = 5
    quiet: float = 60  # with no reply for this long, ask whether the server is still there
    hung: float = 300  # SGLang's own watchdog has had its turn by then
    recheck: float = 60  # between looks at a server's weights and template
    probation: float = 600  # before a server that was set aside gets another chance; it doubles
    look: float = 10  # the longest between two looks at the replicas, such as by `squeue`
    spare: float = 20  # a replica that the work cannot use for this long is given back
    alert_delay: float = 600  # a run that ends within this of a trip sends one alert, not two
    first_progress_line: float = 15  # later ones come further and further apart


REAL_TIME = Clock()
