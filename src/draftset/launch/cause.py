"""Finds in a dead server's log why it died.

A log's end is often the parent's complaint that a child has gone, and its start may have harmless
tracebacks. So the cause is the first error of a kind that always ends the server.
"""

import re
from collections.abc import Iterable
from itertools import pairwise

from draftset.launch.backends import SGLANG, Backend
from draftset.launch.tail import readable

SEARCHED_LINES = 5000  # enough for the tracebacks and stack dumps of many ranks
TAIL_LINES = 30
ERROR_LINES = 12
LEAD_UP_LINES = 5
FRAMES = 3

_CHILD_FAILED = r"Process \w*Process-[\d:]+$"
_PYTHON_FATAL = (
    rf"^{_CHILD_FAILED}|^Fatal Python error: |^terminate called "
    # Only a traceback that nothing caught begins at the program's entry point.
    r'|^Traceback .*\n  File "(<frozen runpy>|<string>|.*/runpy\.py|.*/bin/[\w-]+)"'
)
_CHAINED = r"(?:During handling of the above exception|The above exception was the direct).*"
_NEXT_ENTRY = rf"\[(?!.*Exit code)|Traceback |{_CHILD_FAILED}|Killed$|.* exited(,| with status)"
_FRAMES = r"(?<=\(most recent call last\):\n)(?: .*\n)+"
# vLLM begins each line with its process and, in a log record, with the level, time and place.
_PROCESS = r"\([\w-]+ pid=\d+\) "
_STAMP = r"[A-Z]+ \d\d-\d\d [\d:.]+ \[[^]]*\] "
_KILLED = r"(?i)exit code:? -9\b|status[ =](137|9/KILL)\b"


def cause_of_death(log: str, secret: str, backend: Backend = SGLANG) -> str:
    """`log` is the end of what one start of the server wrote."""
    # The journal drops empty lines, so nothing here may rely on them.
    whole = readable(log, SEARCHED_LINES, secret)
    lines = _not_empty(re.sub(f"(?m)^{_PROCESS}(?!{_STAMP})", "", whole).split("\n"))
    text = "\n".join(lines)
    if fatal := re.search(f"{backend.fatal_line}|{_PYTHON_FATAL}", text, re.MULTILINE):
        start = text.count("\n", 0, fatal.start())
        told = _explain(entry := _entry_at(lines, start))
        if not re.search(_FRAMES, entry):  # the last words of a shell or a C library may say more
            told += _section("Just before that:", lines[:start][-LEAD_UP_LINES:])
    else:
        told = _section("Its log ends:", lines[-TAIL_LINES:]) or "Its log is empty.\n"
    if re.search(_KILLED, told):
        told += "A process was killed. If memory ran out, `dmesg` on its machine says so.\n"
    enough = (log.count("\n") // 100 + 2) * 100  # with room for what is logged meanwhile
    return f"{told}See more of the log with: draftset server logs RECIPE --lines {enough}"


def _entry_at(lines: list[str], start: int) -> str:
    """One error as it was logged, with the tracebacks that are chained to it."""
    if stamp := re.match(f"({_PROCESS})?{_STAMP}", lines[start]):  # other ranks' may lie between
        own = (line for line in lines[start:] if line.startswith(stamp[0]))
        return "\n".join(_not_empty(line[stamp.end() :] for line in own))
    while start and re.match(_CHAINED, lines[start - 1]):
        start = max((n for n in range(start) if "Traceback (" in lines[n]), default=0)
    entry = [lines[start]]
    for before, line in pairwise(lines[start:]):
        is_next = re.match(f"{_NEXT_ENTRY}|({_PROCESS})?{_STAMP}", line)
        if is_next and not re.match(f"{_CHAINED}|{_CHILD_FAILED}", before):
            break
        entry.append(line)
    return "\n".join(entry)


def _explain(entry: str) -> str:
    """Python prints the error last and its origins first. A reader wants the reverse."""
    *earlier, last = re.split(f"\n{_CHAINED}\n", entry)
    origins = [_error(each)[0] for each in reversed(earlier)]
    stack = re.search(_FRAMES, last)
    frames = re.findall(r"  (File .*)\n(?:  (  .*)\n)?", stack[0] if stack else "")[-FRAMES:]
    return (
        _section("Its log gives this cause:", _error(last)[:ERROR_LINES])
        + _section("It followed from:", origins)
        + _section("The last calls:", [line for frame in frames for line in frame if line])
    )


def _error(traceback: str) -> list[str]:
    return re.split(_FRAMES, traceback, maxsplit=1)[-1].split("\n")


def _not_empty(lines: Iterable[str]) -> list[str]:
    return [line for line in lines if line.strip()]


def _section(heading: str, lines: list[str]) -> str:
    return "\n  ".join([heading, *lines]) + "\n" if lines else ""
