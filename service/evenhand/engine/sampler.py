"""Samples one sequence's next token."""

import random

import torch
from torch import Tensor
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from evenhand.engine.request import ChatRequest

_MIN_TEMPERATURE = 1e-5


class TokenSampler:
    """Each choice has its own generator, so that a seed gives the same tokens in any batch."""

    def __init__(self, request: ChatRequest, prompt_ids: list[int], choice_index: int) -> None:
        self._request = request
        self._prompt_ids = prompt_ids
        self._answer_ids: list[int] = []
        seed = None if request.seed is None else f"{request.seed}/{choice_index}"
        self._generator = torch.Generator().manual_seed(random.Random(seed).getrandbits(63))
        self._filters = [
            *([TopKLogitsWarper(request.top_k)] if request.top_k > 0 else []),
            *([TopPLogitsWarper(request.top_p)] if request.top_p < 1 else []),
            *([MinPLogitsWarper(request.min_p)] if request.min_p > 0 else []),
        ]

    def sample_token(self, logits: Tensor) -> int:
        logits = self._apply_penalties(logits)
        if self._request.temperature < _MIN_TEMPERATURE:
            token = int(logits.argmax())
        else:
            scores = logits.unsqueeze(0) / self._request.temperature
            for filter_scores in self._filters:
                scores = filter_scores(None, scores)
            token = int(torch.multinomial(scores.softmax(-1), 1, generator=self._generator))
        self._answer_ids.append(token)
        return token

    def _apply_penalties(self, logits: Tensor) -> Tensor:
        request = self._request
        logits = logits.clone()
        if request.repetition_penalty != 1:
            seen = torch.tensor(self._prompt_ids + self._answer_ids)
            before = logits[seen]
            logits[seen] = torch.where(
                before > 0, before / request.repetition_penalty, before * request.repetition_penalty
            )
        if self._answer_ids and (request.presence_penalty or request.frequency_penalty):
            tokens, counts = torch.unique(torch.tensor(self._answer_ids), return_counts=True)
            logits[tokens] -= request.presence_penalty + request.frequency_penalty * counts
        if request.logit_bias:
            logits[list(request.logit_bias)] += torch.tensor(list(request.logit_bias.values()))
        return logits
