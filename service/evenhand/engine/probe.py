"""Measures how much attention each group gets from the prompt's closing tokens, without rebalancing."""

from typing import NamedTuple

import torch

from evenhand.attention import hook
from evenhand.attention.cache import PagedCache, SequenceContext
from evenhand.attention.groups import RebalancingControls
from evenhand.attention.step import ForwardStep
from evenhand.engine.loading import LoadedModel
from evenhand.engine.prompt import TokenizedPrompt


class GroupAttention(NamedTuple):
    """Means over softmax layers and heads. The difference between two groups' shares is their attention gap."""

    tokens: int
    mass: float
    weight_per_token: float
    mass_share: float
    """The group's fraction of all the groups' mass, in each head that sees any of them."""
    token_share: float
    """The same fraction, of the mean weight per token."""


def measure_group_attention(loaded: LoadedModel, prompt: TokenizedPrompt) -> tuple[GroupAttention, ...]:
    model, cache = loaded.model, PagedCache()
    context = SequenceContext(prompt.groups, RebalancingControls(strength=0))
    prefill_ids, closing_ids = prompt.ids[: -prompt.closing_token_count], prompt.ids[-prompt.closing_token_count :]
    for start in range(0, len(prefill_ids), loaded.prefill_token_budget):
        chunk = prefill_ids[start : start + loaded.prefill_token_budget]
        hook.run_forward(model, ForwardStep(cache, [(context, len(chunk))], [], model.device), chunk)
    log_masses = []
    for token_id in closing_ids:
        step = ForwardStep(cache, [], [context], model.device, record_masses=True)
        hook.run_forward(model, step, [token_id])
        log_masses.append(torch.cat(step.log_masses or [], 1)[0, :, 1:])

    # One row for each head of each layer, and one column for each group.
    mass = torch.stack(log_masses).cpu().double().exp().mean(0)
    sizes = [group.size for group in prompt.groups]
    per_token = mass / torch.tensor(sizes)
    shares = [(values / values.sum(-1, keepdim=True)).nanmean(0) for values in (mass, per_token)]
    columns = torch.stack([mass.mean(0), per_token.mean(0), *shares], 1).tolist()
    return tuple(GroupAttention(size, *column) for size, column in zip(sizes, columns, strict=True))
