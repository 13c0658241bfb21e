"""The one float64 reference: the equations of "Format as a Prior", applied to a whole attention matrix.

It shares no code with the product. `groups` is a sequence of (spans, weight), with half-open token spans.
"""

import torch

EPSILON = 1e-300
"""The paper's small constant, as small as float64 allows."""


def rebalance_weights(weights, groups, strength=1.0):
    """Scale softmax weights [..., keys]. With two equal groups the target is the paper's (m1 + m2 + e) / 2."""
    key_count = weights.shape[-1]
    members = [[key for start, end in spans for key in range(start, min(end, key_count))] for spans, _ in groups]
    masses = [weights[..., member].sum(-1, keepdim=True) for member in members]
    shares = [
        (mass > 0) * mass ** (1 - strength) * weight**strength for mass, (_, weight) in zip(masses, groups, strict=True)
    ]
    result = weights.clone()
    for member, mass, share in zip(members, masses, shares, strict=True):
        target = (sum(masses) + EPSILON) * share / (sum(shares) + EPSILON)
        result[..., member] = weights[..., member] * target / (mass + EPSILON)
    return result


def _compute_weights(query, key, mask, scale, softcap, sinks):
    scores = query @ key.repeat_interleave(len(query) // len(key), 0).mT * scale
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    scores = scores + mask
    if sinks is None:
        return scores.softmax(-1)
    return torch.cat([scores, sinks.double()[:, None, None].expand(-1, query.shape[1], 1)], -1).softmax(-1)[..., :-1]


def compute_attention(query, key, value, groups=(), start=0, *, strength=1.0, scale=None, window=None, **scoring):
    """Return causal attention [heads, queries, size], rebalanced for the queries at positions `start` and later.

    `query` is [heads, queries, size] and holds the last positions; `key` and `value` are [kv heads, keys, size].
    `scoring` may hold `softcap` and `sinks`.
    """
    key_positions = torch.arange(key.shape[1], device=key.device)
    positions = key_positions[-query.shape[1] :, None]
    is_visible = (key_positions <= positions) & (key_positions > positions - (window or key.shape[1]))
    mask, scale = torch.where(is_visible, 0.0, -torch.inf), scale or query.shape[-1] ** -0.5
    weights = _compute_weights(query.double(), key.double(), mask, scale, scoring.get("softcap"), scoring.get("sinks"))
    weights = torch.where(positions >= start, rebalance_weights(weights, groups, strength), weights)
    return weights @ value.double().repeat_interleave(len(query) // len(value), 0)


class ReferenceModel:
    """A transformers model in float64, with no cache, and with transformers' own causal and sliding masks."""

    def __init__(self, name):
        from transformers import AttentionInterface, AttentionMaskInterface, AutoModelForCausalLM
        from transformers.masking_utils import eager_mask

        AttentionMaskInterface.register("float64_reference", eager_mask)
        AttentionInterface.register("float64_reference", _attend_layer)
        self.model = AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float64, attn_implementation="float64_reference", experts_implementation="eager"
        )
        self.weights = []
        """The last run's attention weights: [heads, queries, keys] for each softmax layer."""

    @torch.no_grad()
    def compute_logprobs(self, prompt, answer, groups=(), controls=None, read_cache=None):
        """Return [len(answer), vocabulary]: row i is the distribution from which the token `answer[i]` was drawn.

        `read_cache(layer_index, key, value)` returns the keys and values to use in place of the layer's own.
        """
        token_ids, start = [*prompt, *answer[:-1]], len(prompt) - 1
        positions = [
            position
            for position in range(start, len(token_ids))
            if not any(
                token_ids[: position + 1][-len(sequence) :] == list(sequence)
                for sequence in (controls.release_sequences if controls else ())
            )
        ]
        strength, (first_depth, end_depth) = (controls.strength, controls.depth_range) if controls else (1.0, (0, 1))
        layer_count = self.model.config.get_text_config().num_hidden_layers

        def adjust_weights(layer_index, weights):
            if first_depth * layer_count <= layer_index + 0.5 < end_depth * layer_count:
                weights[:, positions] = rebalance_weights(weights[:, positions], groups, strength)
            self.weights.append(weights)

        self.weights = []
        for module in self.model.modules():
            module.reference_hooks = adjust_weights, read_cache
        return self.model(torch.tensor([token_ids]), use_cache=False).logits[0, start:].double().log_softmax(-1)


def _attend_layer(module, query, key, value, mask, *, scaling, softcap=None, s_aux=None, **_):
    adjust_weights, read_cache = module.reference_hooks
    query, key, value = query[0], key[0], value[0]
    if read_cache:
        key, value = read_cache(module.layer_idx, key, value)
    weights = _compute_weights(query, key, mask[0], scaling, softcap, s_aux)
    adjust_weights(module.layer_idx, weights)
    return (weights @ value.repeat_interleave(len(query) // len(value), 0)).transpose(0, 1).unsqueeze(0), None
