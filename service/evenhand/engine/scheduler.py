"""Continuous batching. The event loop selects each pass's sequences, and one thread runs the model."""

import asyncio
import logging
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from evenhand.attention import hook
from evenhand.attention.cache import PAGE_SIZE, PagedCache
from evenhand.attention.step import ForwardStep
from evenhand.engine.loading import LoadedModel
from evenhand.engine.prefix_cache import PrefixCache, hash_blocks
from evenhand.engine.sequence import GenerationSequence, TokenDelta
from evenhand.errors import ApiError, BadRequest, Overloaded

logger = logging.getLogger(__name__)

_PassResults = list[tuple[GenerationSequence, TokenDelta | ApiError]]


class BatchScheduler:
    """Without `prefix_cache`, only a prompt's first `fixed_token_count` tokens, which hold no user text, are shared."""

    def __init__(self, loaded: LoadedModel, max_batch: int, max_queue: int, prefix_cache: bool = False) -> None:
        self._loaded = loaded
        self._max_batch = max_batch
        self._capacity = max_batch + max_queue
        self._shares_user_text = prefix_cache
        self._waiting: deque[GenerationSequence] = deque()
        self._running: list[GenerationSequence] = []
        self._executor = ThreadPoolExecutor(1, "evenhand-model")
        self._loop_task: asyncio.Task[None] | None = None
        self._reset_caches()

    def check_capacity(self, choice_count: int) -> None:
        if choice_count > self._capacity:
            raise BadRequest(f"`n` may be at most {self._capacity}.", param="n")
        if choice_count + sum(not sequence.done for sequence in (*self._running, *self._waiting)) > self._capacity:
            raise Overloaded("The model's queue is full. Try again shortly.", code="queue_full")

    def submit_sequences(self, sequences: Sequence[GenerationSequence]) -> None:
        """Each sequence's deltas arrive in its queue. To cancel one, set its `done`."""
        self.check_capacity(len(sequences))
        self._waiting.extend(sequences)
        if self._loop_task is None or self._loop_task.done():
            self._loop_task = asyncio.create_task(self._run_loop())

    async def run_on_model_thread[T](self, function: Callable[[], T]) -> T:
        """Run `function` between passes."""
        return await asyncio.get_running_loop().run_in_executor(self._executor, torch.inference_mode()(function))

    async def aclose(self) -> None:
        for sequence in (*self._running, *self._waiting):
            _deliver_result(sequence, ApiError("The server is shutting down.", code="shutting_down"))
        if self._loop_task is not None and not self._loop_task.done():
            await self._loop_task
        self._executor.shutdown(wait=False)

    def _reset_caches(self) -> None:
        self._cache = PagedCache()
        self._prefix_cache = PrefixCache(self._loaded.max_page_count * PAGE_SIZE // 4)

    async def _run_loop(self) -> None:
        while self._running or self._waiting:
            finished = self._update_batch()
            try:
                results = await self.run_on_model_thread(partial(self._run_pass, finished, self._running))
            except Exception as error:  # noqa: BLE001
                # The message could quote a prompt, so only the type and the stack are logged.
                stack = "".join(traceback.format_tb(error.__traceback__))
                logger.error("A pass of the model failed with %s.\n%s", type(error).__name__, stack)
                message = f"The model failed ({type(error).__name__})."
                results = [(sequence, ApiError(message, code="model_failed")) for sequence in self._running]
                self._running = []
                self._reset_caches()
            for sequence, result in results:
                _deliver_result(sequence, result)

    def _update_batch(self) -> list[GenerationSequence]:
        """Admit waiting sequences in order of arrival. Returns the sequences that left the batch."""
        batch = [sequence for sequence in self._running if not sequence.done]
        page_count = sum(sequence.page_count for sequence in batch)
        while page_count > self._loaded.max_page_count:
            page_count -= batch[-1].page_count
            _deliver_result(batch.pop(), Overloaded("The model ran out of memory for this answer.", code="cache_full"))
        finished = [sequence for sequence in self._running if sequence.done]

        self._waiting = deque(sequence for sequence in self._waiting if not sequence.done)
        while self._waiting and len(batch) < self._max_batch:
            page_count += self._waiting[0].page_count
            # A quarter of the cache is reserved for the growth of running answers.
            if batch and page_count > self._loaded.max_page_count * 3 // 4:
                break
            batch.append(self._waiting.popleft())
        self._running = batch
        return finished

    def _run_pass(self, finished: Sequence[GenerationSequence], batch: Sequence[GenerationSequence]) -> _PassResults:
        for sequence in finished:
            self._cache.free_context(sequence.context)
        if not batch:
            return []
        prefill_chunks, decoding = self._plan_pass(batch)
        token_ids = [token_id for chunk in prefill_chunks.values() for token_id in chunk]
        token_ids += [sequence.token_ids[-1] for sequence in decoding]
        step = ForwardStep(
            self._cache,
            [(sequence.context, len(chunk)) for sequence, chunk in prefill_chunks.items()],
            [sequence.context for sequence in decoding],
            self._loaded.model.device,
            kernel_decoder=self._loaded.kernel_decoder,
        )
        logits = hook.run_forward(self._loaded.model, step, token_ids).float().cpu()
        for sequence in prefill_chunks:
            self._prefix_cache.store_blocks(self._cache, sequence.context, sequence.block_hashes or ())
        return [(sequence, sequence.append_token(row)) for sequence, row in zip(decoding, logits, strict=True)]

    def _plan_pass(
        self, batch: Sequence[GenerationSequence]
    ) -> tuple[dict[GenerationSequence, list[int]], list[GenerationSequence]]:
        """Return the token ids to prefill for each sequence, and the sequences that decode."""
        token_budget = self._loaded.prefill_token_budget
        chunks: dict[GenerationSequence, list[int]] = {}
        decoding = []
        for sequence in batch:
            if not sequence.context.length and not (token_budget and self._restore_prefix(sequence, chunks)):
                continue
            if count := min(sequence.remaining_prefill_count, token_budget):
                chunks[sequence] = sequence.token_ids[sequence.context.length : sequence.context.length + count]
                token_budget -= count
            if count == sequence.remaining_prefill_count:
                decoding.append(sequence)
        return chunks, decoding

    def _restore_prefix(self, sequence: GenerationSequence, prefilling: Iterable[GenerationSequence]) -> bool:
        """Copy the prompt's cached blocks. Returns False, and copies none, if this pass will cache the next one."""
        if sequence.block_hashes is None:
            sequence.block_hashes = self._hash_prompt(sequence)
        cached_hashes = self._prefix_cache.match_prefix(sequence.block_hashes)
        next_block = slice(len(cached_hashes), len(cached_hashes) + 1)
        next_hashes = sequence.block_hashes[next_block]
        if next_hashes and any((other.block_hashes or [])[next_block] == next_hashes for other in prefilling):
            return False
        self._prefix_cache.restore_blocks(self._cache, sequence.context, cached_hashes)
        return True

    def _hash_prompt(self, sequence: GenerationSequence) -> list[bytes]:
        # The prefix cache holds no recurrent state, so a hybrid model prefills every prompt whole.
        if self._loaded.has_recurrent_layers:
            return []
        fixed_count, token_ids = sequence.prompt.fixed_token_count, sequence.token_ids[:-1]
        shared_ids = token_ids if self._shares_user_text else token_ids[:fixed_count]
        return hash_blocks(shared_ids, sequence.request.cache_salt, fixed_count)


def _deliver_result(sequence: GenerationSequence, result: TokenDelta | ApiError) -> None:
    if not sequence.done:
        sequence.done = isinstance(result, ApiError) or result.finish_reason is not None
        sequence.queue.put_nowait(result)
