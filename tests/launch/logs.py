"""Pieces of a server's log, in SGLang's form and in vLLM's."""


def traceback(error, entry="/env/sglang/scheduler.py"):
    files = [entry, *(f"/env/sglang/step{n}.py" for n in range(1, 20))]
    frames = [f'  File "{file}", line 1, in run\n    call()\n    ^^^^^^\n' for file in files]
    return f"Traceback (most recent call last):\n{''.join(frames)}{error}\n"


def record(text, rank=0):
    return f"[2026-01-02 03:04:05 TP{rank}] {text}\n"


def rank_fails(error, rank=0):
    return record(f"Scheduler hit an exception: {traceback(error)}", rank)


def vllm_record(process, text):
    stamp = f"({process} pid=7) ERROR 01-02 03:04:05 [core.py:15] "
    return [f"{stamp}{line}\n" for line in text.splitlines()]


PARENT_COMPLAINS = (
    record("Rank 0 scheduler is dead. Please check if there are relevant logs.")
    + record("Exit code: 1")
    + traceback("EOFError", entry="<frozen runpy>")
    + "SGLang exited with status 1\n"
)
