"""The embedded engine: transformers in this process, in left-padded batches."""

import asyncio
import threading
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from draftset.errors import InputError
from draftset.records import as_ids
from draftset.servers.engine import Fault
from draftset.servers.id_routes import Chunk, IdRequest

_GATHER_SECONDS = 0.05


@dataclass(eq=False)
class _Request:
    asked: IdRequest
    loop: asyncio.AbstractEventLoop
    chunks: asyncio.Queue[Chunk | Fault] = field(default_factory=asyncio.Queue)
    sent: int = 0
    is_over: bool = False  # it has ended, or its caller gave up

    def send(self, chunk: Chunk | Fault) -> None:
        """From the model's thread."""
        self.is_over |= isinstance(chunk, Fault) or bool(chunk.finish)
        with suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(self.chunks.put_nowait, chunk)


class EmbeddedModel:
    """A route for the native engine."""

    streams = True

    def __init__(self, model_id: str, trust_remote_code: bool) -> None:
        """Loads the weights, so it takes a while."""
        self._model = _load_model(model_id, trust_remote_code)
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

    async def chunks(self, request: IdRequest) -> AsyncGenerator[Chunk, None]:
        ours = _Request(request, asyncio.get_running_loop())
        with self._lock:
            self._waiting.append(ours)
        try:
            while not isinstance(chunk := await ours.chunks.get(), Fault):
                yield chunk
                if chunk.finish:
                    return
            raise chunk
        finally:
            ours.is_over = True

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
                    request.send(Fault(f"{type(error).__name__}: {error}"))

    def _next_batch(self) -> list[_Request]:
        """The oldest request, and those of its sampling that are nearest to it in length."""
        with self._lock:
            self._waiting = [request for request in self._waiting if not request.is_over]
            if not self._waiting:
                return []
            first = self._waiting[0]
            alike = [r for r in self._waiting if r.asked.sampling == first.asked.sampling]
            alike.sort(key=lambda request: abs(_width([request]) - _width([first])))
            batch = alike[: self.batch_size]
            while len(batch) > 1 and len(batch) * _width(batch) > self._batch_tokens:
                batch.pop()
            self._waiting = [request for request in self._waiting if request not in batch]
            return batch

    def _sample(self, batch: list[_Request]) -> None:
        import torch

        width, stop_ids = _width(batch), batch[0].asked.stop_ids
        inputs = torch.full((len(batch), width), stop_ids[0])
        attention = torch.zeros_like(inputs)
        for row, request in enumerate(batch):
            input_ids = request.asked.input_ids
            inputs[row, -len(input_ids) :] = torch.from_numpy(input_ids)
            attention[row, -len(input_ids) :] = 1

        def hand_over(ids: Any, scores: Any, **_: Any) -> Any:
            """Each reply is stored as it ends, not when the batch's longest does."""
            for row, (request, last) in enumerate(zip(batch, ids[:, -1].tolist(), strict=True)):
                made, asked = ids.shape[1] - width, request.asked
                finish = "length" if made >= asked.max_tokens else None
                finish = "stop" if last in stop_ids else finish
                if not request.is_over and (finish or made - request.sent >= asked.interval):
                    new = as_ids(ids[row, width + request.sent :].tolist())
                    request.send(Chunk(new, finish=finish))
                    request.sent = made
            done = [request.is_over or self._closed.is_set() for request in batch]
            return torch.tensor(done, device=ids.device)

        sampling = batch[0].asked.sampling

        def penalise_presence(ids: Any, scores: Any) -> Any:
            seen = torch.zeros_like(scores).scatter_(1, ids[:, width:], 1.0)
            return scores - sampling["presence_penalty"] * seen

        self._model.generate(
            input_ids=inputs.to(self.device),
            attention_mask=attention.to(self.device),
            max_new_tokens=max(request.asked.max_tokens for request in batch),
            eos_token_id=stop_ids,
            pad_token_id=stop_ids[0],
            stopping_criteria=[hand_over],
            logits_processor=[penalise_presence] if sampling["presence_penalty"] else [],
            **_generate_options(sampling),
        )


def _width(batch: list[_Request]) -> int:
    return max(len(request.asked.input_ids) for request in batch)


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
            "  Add a `server` section or --url, or install it:  pip install torch"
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
