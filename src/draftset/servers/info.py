"""What a server says of itself. All of it is optional, and none of it replaces a probe."""

import asyncio
import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel

from draftset.records import CONTEXT_MARGIN
from draftset.servers.connection import Connection

_DRAFT_SIZES = ("num_steps", "eagle_topk", "num_draft_tokens")


class ServerInfo(BaseModel, frozen=True):
    """An allow-list: SGLang 0.5.9 returns its API key among the rest."""

    backend: Literal["sglang", "vllm"] | None = None
    version: str = ""
    models: list[str] = []  # the names that it serves under, first the one to ask for
    model_path: str = ""
    context: int = 0  # prompt and reply together
    slots: int = 0
    # None where the server does not say; "" where it says that it has none.
    reasoning_parser: str | None = None
    tool_call_parser: str | None = None
    speculative_algorithm: str = ""
    draft: str = ""  # the last part of its path, and how it is run; vLLM does not say
    lossy_flags: str = ""  # that make it accept more of a draft than the model would
    workers: list[str] = []  # behind a router

    @property
    def skips_chunks(self) -> bool:
        """With a draft, SGLang before 1.0 streams only when a step ends right on the interval."""
        is_old_sglang = self.backend == "sglang" and self.version.startswith("0.")
        return is_old_sglang and bool(self.speculative_algorithm)


class Load(NamedTuple):
    running: int
    waiting: int
    cache_use: float  # of the emptiest rank
    queues: int = 1  # ranks and workers, each of which has its own


async def read_info(connection: Connection) -> ServerInfo:
    info = await _own_info(connection)
    workers = {} if info.version else await _workers_info(connection)
    if not workers:
        return info
    slots = sum(worker.slots for worker in workers.values())
    smallest = min(workers.values(), key=lambda worker: worker.context)
    lossy_flags = max(worker.lossy_flags for worker in workers.values())
    return smallest.model_copy(
        update={"models": info.models or smallest.models, "slots": slots, "workers": list(workers)}
        | {"lossy_flags": lossy_flags}
    )


async def read_load(connection: Connection, info: ServerInfo, timeout: float) -> Load | None:
    if not info.workers:
        read = _load_in_metrics if info.backend == "vllm" else _own_load
        return await read(connection, timeout)
    loads = await asyncio.gather(*(_own_load(connection.to(url), timeout) for url in info.workers))
    known = [load for load in loads if load]
    if not known:
        return None
    running, waiting, cache_use, queues = zip(*known, strict=True)
    # The router chooses the worker, so there is room for as long as any of them has some.
    return Load(sum(running), min(waiting) * len(known), min(cache_use), sum(queues))


async def _own_info(connection: Connection) -> ServerInfo:
    listed = _dicts(_dict(await connection.ask("/v1/models")).get("data"))
    said = _dict(await connection.ask("/server_info") or await connection.ask("/get_server_info"))
    if said.get("router_manager"):
        said = {}
    limits = [model.get("max_model_len") for model in listed[:1]]
    if said.get("max_req_input_len"):  # a small KV cache lowers it below the model's context
        limits.append(said["max_req_input_len"] + CONTEXT_MARGIN)
    context = min(filter(None, limits), default=0)
    states = _dicts(said.get("internal_states"))
    parsers: dict[str, Any] = {
        k: said[k] or "" for k in ("reasoning_parser", "tool_call_parser") if k in said
    }
    is_vllm = any(model.get("owned_by") == "vllm" for model in listed)
    version = (_dict(await connection.ask("/version")) if is_vllm else said).get("version")
    return ServerInfo(
        backend="vllm" if is_vllm else "sglang" if version else None,
        version=str(version or ""),
        models=[str(model["id"]) for model in listed if model.get("id")],
        model_path=str(said.get("model_path") or (listed[0].get("root") if listed else "") or ""),
        context=context and context - _reserved_for_draft(said),
        slots=sum(state.get("effective_max_running_requests_per_dp") or 0 for state in states),
        speculative_algorithm=str(said.get("speculative_algorithm") or ""),
        draft=_draft(said),
        lossy_flags=_lossy_flags(said),
        **parsers,
    )


def _draft(said: dict[str, Any]) -> str:
    """As `kimi-eagle3 (EAGLE3 3/1/4)`, with its steps, top-k and tokens: each moves acceptance."""
    if not (algorithm := said.get("speculative_algorithm")):
        return ""
    sizes = (said.get(f"speculative_{name}") for name in _DRAFT_SIZES)
    how = f"{algorithm} {'/'.join(str(size) for size in sizes if size)}".strip()
    folder = PurePosixPath(str(said.get("speculative_draft_model_path") or "")).name
    return f"{folder} ({how})" if folder else how


def _lossy_flags(said: dict[str, Any]) -> str:
    names = (f"speculative_accept_threshold_{kind}" for kind in ("single", "acc"))
    low = [name for name in names if said.get(name) is not None and said[name] < 1]
    flags = (f"--{name.replace('_', '-')} {said[name]}" for name in low)
    return " ".join(flags) if said.get("speculative_algorithm") else ""


def _reserved_for_draft(said: dict[str, Any]) -> int:
    steps, top_k, tokens = (int(said.get(f"speculative_{name}") or 0) for name in _DRAFT_SIZES)
    return max(top_k * steps, tokens) if said.get("speculative_algorithm") else 0


async def _workers_info(connection: Connection) -> dict[str, ServerInfo]:
    listed = _dicts(_dict(await connection.ask("/workers")).get("workers"))
    # With --dp-aware, each rank of a worker is listed, as URL@RANK.
    urls = list(dict.fromkeys(re.sub(r"/*(@\d+)?$", "", str(each.get("url"))) for each in listed))
    # A remote router's 127.0.0.1 is not ours.
    urls = [url for url in urls if _is_loopback(connection.url) or not _is_loopback(url)]
    infos = await asyncio.gather(*(_own_info(connection.to(url)) for url in urls))
    return {url: info for url, info in zip(urls, infos, strict=True) if info.version}


async def _own_load(connection: Connection, timeout: float) -> Load | None:
    if ranks := _dicts(_dict(await connection.ask("/v1/loads", timeout=timeout)).get("loads")):
        with suppress(KeyError, TypeError):
            return Load(
                sum(rank["num_running_reqs"] for rank in ranks),
                sum(rank["num_waiting_reqs"] for rank in ranks),
                min(rank["token_usage"] for rank in ranks),
                len(ranks),
            )
        return None
    return await _load_in_metrics(connection, timeout)


async def _load_in_metrics(connection: Connection, timeout: float) -> Load | None:
    metrics = str(await connection.ask("/metrics", timeout=timeout))
    with suppress(ValueError):
        running = _gauges(metrics, "sglang:num_running_reqs|vllm:num_requests_running")
        waiting = _gauges(metrics, "sglang:num_queue_reqs|vllm:num_requests_waiting")
        cache_use = _gauges(metrics, "sglang:token_usage|vllm:kv_cache_usage_perc")
        if running and waiting:
            return Load(
                int(sum(running)), int(sum(waiting)), min(cache_use, default=0), len(running)
            )
    return None


def _gauges(metrics: str, names: str) -> list[float]:
    return [
        float(n) for n in re.findall(rf"^(?:{names})(?:\{{.*\}})? (\S+)", metrics, re.MULTILINE)
    ]


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return host in ("localhost", "::1", "0.0.0.0") or host.startswith("127.")


def _dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _dicts(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
