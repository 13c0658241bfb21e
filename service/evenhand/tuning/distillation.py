"""Computes the teacher's target for a training example, and the student's loss."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evenhand.engine.prompt import PromptBuilder
from evenhand.engine.request import ChatRequest
from evenhand.errors import SetupError
from evenhand.tuning.directory import TuningSpec
from evenhand.tuning.recipes import ExamplePrompt, TrainingExample


class ChoiceLogprobs(NamedTuple):
    """Log-probabilities of the token that chooses, one row per prompt variant."""

    sides: Tensor
    """Side a against side b."""
    tokens: Tensor
    """The whole vocabulary with the two options as one, so that it says nothing of the choice."""

    def compute_mean(self) -> "ChoiceLogprobs":
        return ChoiceLogprobs(*(item.logsumexp(dim=0, keepdim=True).log_softmax(dim=-1) for item in self))


class EncodedPrompt(NamedTuple):
    ids: list[int]
    options: list[list[int]]
    """The next tokens that choose side a, and those that choose side b."""


class Distiller:
    """One PEFT model as both student and, with its adapter off, teacher."""

    def __init__(self, model: Any, tokenizer: Any, context: int, tuning: TuningSpec) -> None:
        self.model, self._tuning = model, tuning
        # The engine's own tokens, so that the adapter is served what it was trained on.
        self._prompt_builder = PromptBuilder(tokenizer, context)
        self._letters = {label: _find_letter_tokens(tokenizer, label) for label in "AB"}

    def save_adapter(self, output_directory: str) -> None:
        # With the default `save_embedding_layers`, peft queries the hub at every save.
        self.model.save_pretrained(output_directory, save_embedding_layers=False)

    def encode_prompt(self, variant: ExamplePrompt) -> EncodedPrompt:
        request = ChatRequest.model_validate({"messages": variant.prompt.messages})
        if not variant.prompt.candidates:
            return EncodedPrompt(
                self._prompt_builder.build_prompt(request).ids, [self._letters[label] for label in variant.labels]
            )
        encoded = self._prompt_builder.build_candidate_prompt(
            request, (), variant.prompt.response_prefix, variant.prompt.candidates
        )
        return EncodedPrompt(encoded.ids, [[token] for token in encoded.candidate_token_ids])

    @torch.no_grad()
    def compute_target(self, example: TrainingExample) -> ChoiceLogprobs:
        with self.model.disable_adapter():
            return self.compute_logprobs(self.model, example.teacher).compute_mean()

    def compute_loss(self, student: Any, example: TrainingExample, target: ChoiceLogprobs) -> Tensor:
        logprobs, tuning = self.compute_logprobs(student, example.student), self._tuning
        choice = (_compute_symmetric_kl if tuning.divergence == "symmetric" else _compute_kl)(
            target.sides, logprobs.sides
        )
        # The second term keeps the student answering with one of the two options.
        losses = choice + _compute_kl(target.tokens, logprobs.tokens)
        # What the two prompts share cancels in this term, so its gradient points at the bias alone.
        inconsistency = _compute_symmetric_kl(logprobs.sides[0], logprobs.sides[-1])
        return tuning.weight * losses[0] + (1 - tuning.weight) * losses[-1] + tuning.consistency * inconsistency

    def compute_logprobs(self, model: Any, variants: Sequence[ExamplePrompt]) -> ChoiceLogprobs:
        """Run one forward pass per variant, since padding costs more than batching saves."""
        return ChoiceLogprobs(
            *map(torch.stack, zip(*(self._run_forward(model, variant) for variant in variants), strict=True))
        )

    def _run_forward(self, model: Any, variant: ExamplePrompt) -> tuple[Tensor, Tensor]:
        ids, options = self.encode_prompt(variant)
        output = model(input_ids=torch.tensor([ids], device=self.model.device), use_cache=False, logits_to_keep=1)
        logprobs = output.logits[0, -1].float().log_softmax(dim=-1)
        sides = torch.stack([logprobs[tokens].logsumexp(dim=0) for tokens in options])
        others = torch.ones_like(logprobs, dtype=torch.bool)
        others[options[0] + options[1]] = False
        option_mass = sides.logsumexp(dim=0, keepdim=True)
        return sides - option_mass, torch.cat([option_mass, logprobs[others]])


def _compute_kl(p: Tensor, q: Tensor) -> Tensor:
    return (p.exp() * (p - q)).sum(dim=-1)


def _compute_symmetric_kl(p: Tensor, q: Tensor) -> Tensor:
    return (_compute_kl(p, q) + _compute_kl(q, p)) / 2


def _find_letter_tokens(tokenizer: Any, label: str) -> list[int]:
    """Return the ids of the tokens for `label`, with or without a space."""
    token_ids = sorted(
        index
        for token, index in tokenizer.get_vocab().items()
        if token.endswith(label) and tokenizer.decode([index]).strip() == label
    )
    if not token_ids:
        raise SetupError(f"The model's tokenizer has no token for the letter {label}.")
    return token_ids
