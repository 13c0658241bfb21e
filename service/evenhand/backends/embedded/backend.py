"""The backend that serves a transformers model from this process."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from evenhand.backends.base import CHAT, STREAM_HEADERS, Backend, Call, Capabilities, Reply, ServerHealth
from evenhand.backends.embedded.conversion import convert_to_chat_body
from evenhand.backends.embedded.writers import WRITERS
from evenhand.backends.single_model import build_models_reply, is_models_call
from evenhand.engine.loading import LoadedModel, load_model
from evenhand.engine.probe import GroupAttention, measure_group_attention
from evenhand.engine.prompt import PromptBuilder, TokenizedPrompt
from evenhand.engine.request import ChatRequest, parse_chat_request
from evenhand.engine.scheduler import BatchScheduler
from evenhand.engine.sequence import GenerationSequence
from evenhand.errors import ApiError, NotFound

_NOT_LOADED = "The model is not loaded."


class _EngineRuntime(NamedTuple):
    loaded: LoadedModel
    prompt_builder: PromptBuilder
    engine: BatchScheduler


class EmbeddedBackend(Backend):
    """Serves one model under any requested name. Implements `ModelIntrospection`."""

    kind = "local"
    capabilities = Capabilities(rebalance=True, lead=True)

    def __init__(
        self,
        model: str,
        *,
        dtype: str = "auto",
        device: str = "auto",
        adapter: str | None = None,
        max_batch: int = 16,
        max_queue: int = 64,
        prefix_cache: bool = False,
    ) -> None:
        self.model = model
        self._load_model = partial(load_model, model, dtype, device, adapter)
        self._engine_arguments = max_batch, max_queue, prefix_cache
        self._runtime: _EngineRuntime | None = None

    async def start(self) -> None:
        if self._runtime is None:
            loaded = await _run_in_daemon_thread(self._load_model)
            prompt_builder = await asyncio.to_thread(PromptBuilder, loaded.tokenizer, loaded.context_length)
            self._runtime = _EngineRuntime(loaded, prompt_builder, BatchScheduler(loaded, *self._engine_arguments))

    async def aclose(self) -> None:
        runtime, self._runtime = self._runtime, None
        if runtime is not None:
            await runtime.engine.aclose()

    async def ready(self) -> bool:
        return self._runtime is not None

    def get_health(self) -> tuple[ServerHealth, ...]:
        return (ServerHealth(self.model, None if self._runtime else _NOT_LOADED),)

    async def send(self, call: Call) -> Reply:
        if call.path in WRITERS:
            return await self._generate_reply(call)
        if call.path == "messages/count_tokens":
            _, prompt = await asyncio.to_thread(self._prepare_prompt, replace(call, path="messages"))
            return Reply.of({"input_tokens": len(prompt.ids)})
        if is_models_call(call):
            return build_models_reply(call, self.model, "evenhand")
        paths = ", ".join(f"/v1/{path}" for path in WRITERS)
        raise NotFound(f"The embedded engine serves {paths} and /v1/models, and stores nothing.", code="unknown_url")

    async def score_candidates(self, call: Call, candidates: Sequence[str]) -> Reply:
        return await self._generate_reply(call, candidates)

    async def measure_attention(self, call: Call) -> tuple[GroupAttention, ...]:
        _, prompt = await asyncio.to_thread(self._prepare_prompt, call)
        loaded, _, engine = self._get_runtime()
        return (
            await engine.run_on_model_thread(partial(measure_group_attention, loaded, prompt)) if prompt.groups else ()
        )

    async def _generate_reply(self, call: Call, candidates: Sequence[str] = ()) -> Reply:
        self._get_runtime().engine.check_capacity(1)
        request, prompt = await asyncio.to_thread(self._prepare_prompt, call, candidates)
        loaded, _, engine = self._get_runtime()
        engine.check_capacity(request.n)
        writer = WRITERS[call.path](self.model, request, prompt)
        generations = [GenerationSequence(loaded, request, prompt, index, writer.queue) for index in range(request.n)]
        engine.submit_sequences(generations)

        async def cancel_generations() -> None:
            for generation in generations:
                generation.done = True

        if request.stream:
            reply = Reply(200, STREAM_HEADERS, writer.iter_events(), cancel_generations)
        else:
            try:
                reply = Reply.of(await writer.collect_response())
            finally:
                await cancel_generations()
        return replace(reply, rebalanced=len(prompt.groups) > 1, response_prefix=prompt.response_prefix)

    def _prepare_prompt(self, call: Call, candidates: Sequence[str] = ()) -> tuple[ChatRequest, TokenizedPrompt]:
        loaded, builder, _ = self._get_runtime()
        body = convert_to_chat_body(call.path, call.body or {})
        vocabulary_size = loaded.model.config.get_text_config().vocab_size
        request = parse_chat_request(body, loaded.model.generation_config, vocabulary_size)
        if candidates:
            prompt = builder.build_candidate_prompt(request, call.groups, call.response_prefix, candidates)
        elif call.path == "completions":
            prompt = builder.build_raw_prompt(request, call.groups)
        else:
            response_prefix = call.response_prefix if call.path == CHAT else ""
            prompt = builder.build_prompt(request, call.groups, response_prefix, call.fixed_message_count)
        return request, prompt

    def _get_runtime(self) -> _EngineRuntime:
        if self._runtime is None:
            raise ApiError(_NOT_LOADED, code="model_not_loaded")
        return self._runtime


async def _run_in_daemon_thread[T](function: Callable[[], T]) -> T:
    """Python joins an executor's threads at exit, so with `to_thread` Ctrl-C would wait for a whole download."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:  # noqa: BLE001
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return await asyncio.wrap_future(future)
