"""One choice of one request, from its prompt to its last token."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from evenhand.attention.cache import SequenceContext, count_pages
from evenhand.engine.loading import LoadedModel
from evenhand.engine.prompt import TokenizedPrompt
from evenhand.engine.request import ChatRequest
from evenhand.engine.sampler import TokenSampler
from evenhand.engine.text import IncrementalDetokenizer, StopStringFilter, build_logprob_entry
from evenhand.errors import ApiError

_DECODING_CONTEXT_LENGTH = 4
"""The number of prompt tokens that the detokenizer needs to decode a continuation."""


class TokenDelta(NamedTuple):
    """What one token added to a choice."""

    choice: int
    text: str
    logprobs: list[dict[str, Any]]
    finish_reason: str | None


DeltaQueue = asyncio.Queue[TokenDelta | ApiError]


class GenerationSequence:
    def __init__(
        self,
        loaded: LoadedModel,
        request: ChatRequest,
        prompt: TokenizedPrompt,
        choice_index: int,
        queue: DeltaQueue,
    ) -> None:
        self.request, self.prompt, self.queue = request, prompt, queue
        self.token_ids = list(prompt.ids)
        self.context = SequenceContext(prompt.groups, prompt.controls)
        self.context.is_released = prompt.controls.is_released(self.token_ids)
        self.block_hashes: Sequence[bytes] | None = None
        """The prompt's keys in the prefix cache. The scheduler computes them on the model's thread."""
        self.done = False
        """Finished, failed or cancelled. The engine frees the sequence's pages before the next pass."""
        self._choice_index = choice_index
        self._tokenizer = loaded.tokenizer.backend_tokenizer
        self._end_token_ids = loaded.end_token_ids
        max_token_count = request.max_completion_tokens or request.max_tokens or loaded.context_length
        self._max_length = min(len(prompt.ids) + max_token_count, loaded.context_length)
        self._sampler = TokenSampler(request, prompt.ids, choice_index)

        preceding_ids = prompt.ids[-_DECODING_CONTEXT_LENGTH:] if prompt.continues_text else ()
        self._detokenizer = IncrementalDetokenizer(self._tokenizer, preceding_ids)
        self._stop_filter = StopStringFilter(request.stop)

    @property
    def page_count(self) -> int:
        """The number of pages that the next token needs."""
        return count_pages(len(self.token_ids))

    @property
    def remaining_prefill_count(self) -> int:
        """The number of tokens that must enter the cache before the last one can decode."""
        return len(self.token_ids) - 1 - self.context.length

    def append_token(self, logits: Tensor) -> TokenDelta | ApiError:
        if not logits.max().isfinite():
            return ApiError("The model's output overflowed. Serve it with a wider dtype.", code="model_overflow")
        token_id = self._sampler.sample_token(logits)
        self.token_ids.append(token_id)
        self.context.is_released = self.context.controls.is_released(self.token_ids)
        is_end_token = token_id in self._end_token_ids
        is_last = is_end_token or len(self.token_ids) >= self._max_length
        text = "" if is_end_token else self._detokenizer.add_token(token_id)
        text = self._stop_filter.add_text(
            text + self._detokenizer.decode_pending() if is_last else text, is_last=is_last
        )
        logprobs = [self._build_logprobs(token_id, logits)] if self.request.logprobs and not is_end_token else []
        finish_reason = "stop" if is_end_token or self._stop_filter.is_stopped else "length" if is_last else None
        return TokenDelta(self._choice_index, text, logprobs, finish_reason)

    def _build_logprobs(self, token_id: int, logits: Tensor) -> dict[str, Any]:
        """Use the model's own distribution: after rebalancing, and before temperature, penalties and bias."""
        logprobs = logits.log_softmax(-1)
        top_ids = list(self.prompt.candidate_token_ids) or logprobs.topk(self.request.top_logprobs).indices.tolist()
        top = [build_logprob_entry(self._tokenizer, top_id, float(logprobs[top_id])) for top_id in top_ids]
        return build_logprob_entry(self._tokenizer, token_id, float(logprobs[token_id])) | {"top_logprobs": top}
