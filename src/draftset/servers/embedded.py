"""The embedded engine: transformers in this process, in left-padded batches."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from draftset.errors import InputError
from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.records import CONTEXT_MARGIN, Call, Reply, TokenIds
from draftset.servers.engine import Fault, too_long

_GATHER_SECONDS = 0.05


@dataclass(eq=False)
class _Request:
    call: Call
    prompt_ids: TokenIds
    max_tokens: int
    output: Future[TokenIds] = field(default_factory=Future)


class EmbeddedEngine:
    def __init__(self, model_id: str, trust_remote_code: bool, tokenizer: ChatTokenizer) -> None:
        """Loads the weights, so it takes a while."""
        self._model = _load_model(model_id, trust_remote_code)
        self._tokenizer = tokenizer
        self.device = str(self._model.device)
        self.context = int(self._model.config.get_text_config().max_position_embeddings)
        on_cpu = self.device == "cpu"
        self.batch_size = 32 if on_cpu else 64
        self._batch_tokens = 16_384 if on_cpu else 65_536
        self._waiting: list[_Request] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._worker = threading.Thread(target=self._work, name="embedded-engine", daemon=True)
        self._worker.start()

    async def generate(self, call: Call, begun: Reply | None = None) -> Reply:
        try:
            prompt_ids = self._tokenizer.prompt_ids(call)
        except TemplateError as error:
            return Reply.failed("template_error", str(error))
        room = self.context - CONTEXT_MARGIN - len(prompt_ids)
        if room < 1:
            return too_long(len(prompt_ids), self.context)
        request = _Request(call, prompt_ids, min(call.max_tokens, room))
        with self._lock:
            self._waiting.append(request)
        output_ids = await asyncio.wrap_future(request.output)
        view = self._tokenizer.view(call, prompt_ids, output_ids)
        stopped = output_ids[-1] in self._tokenizer.stop_ids
        return Reply("stop" if stopped else "length", prompt_ids, output_ids, view)

    def close(self) -> None:
        self._closed.set()
        self._worker.join()

    def _work(self) -> None:
        while not self._closed.wait(_GATHER_SECONDS):
            batch = self._next_batch()
            try:
                if batch:
                    self._sample(batch)
            except Exception as error:  # out of memory, mostly; the callers try again
                self.batch_size = max(1, len(batch) // 2)
                for request in batch:
                    _settle(request.output.set_exception, Fault(f"{type(error).__name__}: {error}"))

    def _next_batch(self) -> list[_Request]:
        """The oldest request, and those of its sampling that are nearest to it in length."""
        with self._lock:
            self._waiting = [request for request in self._waiting if not request.output.done()]
            if not self._waiting:
                return []
            first = self._waiting[0]
            alike = [r for r in self._waiting if r.call.sampling == first.call.sampling]
            alike.sort(key=lambda request: abs(len(request.prompt_ids) - len(first.prompt_ids)))
            batch = alike[: self.batch_size]
            while len(batch) > 1 and len(batch) * _width(batch) > self._batch_tokens:
                batch.pop()
            self._waiting = [request for request in self._waiting if request not in batch]
            return batch

    def _sample(self, batch: list[_Request]) -> None:
        import torch

        width, stop_ids = _width(batch), self._tokenizer.stop_ids
        inputs = torch.full((len(batch), width), stop_ids[0])
        attention = torch.zeros_like(inputs)
        for row, request in enumerate(batch):
            inputs[row, -len(request.prompt_ids) :] = torch.from_numpy(request.prompt_ids)
            attention[row, -len(request.prompt_ids) :] = 1

        def hand_over_finished(ids: Any, scores: Any, **_: Any) -> Any:
            """Each reply is stored as it ends, not when the batch's longest does."""
            for row, (request, last) in enumerate(zip(batch, ids[:, -1].tolist(), strict=True)):
                if last in stop_ids or ids.shape[1] - width >= request.max_tokens:
                    _settle(request.output.set_result, ids[row, width:].int().cpu().numpy())
            done = [request.output.done() or self._closed.is_set() for request in batch]
            return torch.tensor(done, device=ids.device)

        sampling = batch[0].call.sampling

        def penalise_presence(ids: Any, scores: Any) -> Any:
            seen = torch.zeros_like(scores).scatter_(1, ids[:, width:], 1.0)
            return scores - sampling["presence_penalty"] * seen

        self._model.generate(
            input_ids=inputs.to(self.device),
            attention_mask=attention.to(self.device),
            max_new_tokens=max(request.max_tokens for request in batch),
            eos_token_id=stop_ids,
            pad_token_id=stop_ids[0],
            stopping_criteria=[hand_over_finished],
            logits_processor=[penalise_presence] if sampling["presence_penalty"] else [],
            **_generate_options(sampling),
        )


def _width(batch: list[_Request]) -> int:
    return max(len(request.prompt_ids) for request in batch)


def _settle(setter: Callable[[Any], None], value: Any) -> None:
    with suppress(InvalidStateError):  # already handed over, or its caller gave up
        setter(value)


def _generate_options(sampling: dict[str, float | int]) -> dict[str, Any]:
    penalty = {"repetition_penalty": sampling["repetition_penalty"]}
    if sampling["temperature"] == 0:
        return penalty | {"do_sample": False}
    shaping = {name: sampling[name] for name in ("temperature", "top_p", "min_p")}
    return penalty | shaping | {"do_sample": True, "top_k": max(0, sampling["top_k"])}


def _load_model(model_id: str, trust_remote_code: bool) -> Any:
    try:
        import torch
    except ImportError as error:
        raise InputError(
            "The recipe names no server, and the embedded engine needs torch.\n"
            "  Add a `server` section or --url, or install draftset's `embedded` extra."
        ) from error
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    device = torch.accelerator.current_accelerator(check_available=True)
    try:
        model = AutoModelForCausalLM.from_pretrained(
            model_id,
            trust_remote_code=trust_remote_code,
            dtype="auto" if device else torch.float32,  # bfloat16 is far slower on a CPU
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the weights of {model_id}: {str(error).splitlines()[0]}\n"
            "  If they are on a server, add a `server` section or --url."
        ) from error
    return model.to(device or "cpu").eval()
