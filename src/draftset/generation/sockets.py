"""Each request in flight holds a socket, and a shell's usual limit is 1,024 open files."""

import resource
from contextlib import suppress

_WANTED = (1 << 20, 10_240)  # macOS refuses more than the second, whatever its hard limit says
_FOR_FILES = 128
_PER_SERVER = 4  # its load, its canary and its probes


def sockets_for_each(servers: int) -> int:
    """How many requests each server may have. Raises the process's limit as far as it may go."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED:
        with suppress(ValueError, OSError):
            wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            if wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    return max(1, (soft - _FOR_FILES) // servers - _PER_SERVER)
