"""What each dialect says about itself: the fields that a client has a use for, not all of them."""

from tests.rig.scripted.bodies import accept_length
from tests.rig.scripted.limits import RESERVED


def models(engine):
    settings = engine.settings
    model = {"id": settings.model, "object": "model", "owned_by": "local"}
    if settings.dialect not in ("router", "bare"):
        owner = "vllm" if settings.dialect == "vllm" else "sglang"
        model |= {"owned_by": owner, "created": 0, "root": settings.model, "parent": None}
        model["max_model_len"] = settings.context
    return {"object": "list", "data": [model]}


def server_info(engine):
    settings = engine.settings
    shown_key = settings.api_key if settings.old else settings.api_key and "<redacted>"
    state = {"effective_max_running_requests_per_dp": _claimed(settings), "api_key": shown_key}
    if settings.speculative:
        state["avg_spec_accept_length"] = accept_length(settings)
    return {
        **_parsers(settings),
        "version": settings.dialect,
        "status": "ready",
        "model_path": settings.model,
        "tokenizer_path": settings.model,
        "served_model_name": settings.model,
        "speculative_algorithm": "EAGLE3" if settings.speculative else None,
        "speculative_draft_model_path": settings.draft if settings.speculative else None,
        "speculative_accept_threshold_single": settings.accept_threshold,
        "speculative_accept_threshold_acc": 1.0,
        "context_length": None,
        "max_req_input_len": settings.context - RESERVED,
        "max_total_num_tokens": settings.cache_tokens,
        "max_queued_requests": settings.max_queue,
        "max_running_requests": None,
        "api_key": shown_key,
        "tp_size": 1,
        "dp_size": 1,
        "internal_states": [state],
    }


def model_info(engine):
    settings = engine.settings
    return {
        "model_path": settings.model,
        "tokenizer_path": settings.model,
        "is_generation": True,
        "weight_version": settings.weight_version,
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        **({} if settings.old else {"served_model_name": settings.model, **_parsers(settings)}),
    }


def loads(engine):
    load = {
        "num_running_reqs": len(engine.slots.running),
        "num_waiting_reqs": len(engine.slots.waiting),
        "num_used_tokens": _used_tokens(engine),
        "max_total_num_tokens": engine.settings.cache_tokens,
        "max_running_requests": _claimed(engine.settings),
        "token_usage": _cache_share(engine),
    }
    return {"version": engine.settings.dialect, "loads": [load]}


def old_load(engine):
    counts = {"num_reqs": engine.slots.in_flight, "num_waiting_reqs": len(engine.slots.waiting)}
    return [{"dp_rank": None, "num_tokens": _used_tokens(engine), **counts}]


def vllm_version(engine):
    return {"version": "0.32.0"}


def vllm_metrics(engine):
    gauges = {
        "num_requests_running": len(engine.slots.running),
        "num_requests_waiting": len(engine.slots.waiting),
        "kv_cache_usage_perc": _cache_share(engine),
    }
    if engine.settings.speculative:
        gauges["spec_decode_num_drafts_total"] = 0
    labels = f'{{engine="0",model_name="{engine.settings.model}"}}'
    return "".join(
        f"# TYPE vllm:{name} gauge\nvllm:{name}{labels} {float(value)}\n"
        for name, value in gauges.items()
    )


def router_info(engine):
    return {
        "router_manager": True,
        "routers_count": 1,
        "workers_count": len(engine.settings.workers),
    }


def workers(engine):
    alike = {"model_id": engine.settings.model, "worker_type": "regular", "is_healthy": True}
    listed = [
        {"id": f"worker-{number}", "url": url, "load": 0, **alike}
        for number, url in enumerate(engine.settings.workers)
    ]
    return {"workers": listed, "total": len(listed)}


def _parsers(settings):
    return {
        "reasoning_parser": settings.reasoning_parser,
        "tool_call_parser": settings.tool_call_parser,
    }


def _claimed(settings):
    return settings.reported_slots or settings.slots


def _used_tokens(engine):
    return sum(job.cache_tokens for job in engine.slots.running)


def _cache_share(engine):
    return min(1.0, _used_tokens(engine) / engine.settings.cache_tokens)


_SGLANG = {
    "/v1/models": models,
    "/server_info": server_info,
    "/get_server_info": server_info,
    "/model_info": model_info,
    "/get_model_info": model_info,
    "/v1/loads": loads,
}
PAGES = {
    "1.0.1": _SGLANG,
    "0.5.9": _SGLANG | {"/get_load": old_load},
    "vllm": {"/v1/models": models, "/metrics": vllm_metrics, "/version": vllm_version},
    "bare": {"/v1/models": models},
    "router": {
        "/v1/models": models,
        "/get_server_info": router_info,
        "/get_model_info": model_info,
        "/workers": workers,
    },
}
