"""Verifies from logprobs that a server rebalances. vLLM silently ignores arguments that nothing reads."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from evenhand.attention.arguments import KEY, Rebalancing, hash_token_ids
from evenhand.attention.groups import TokenGroup

# Token ids that every vocabulary has, so that no tokenizer or chat template is involved.
_PROMPT = list(range(200, 240))
_ANSWER_TOKEN = 250
_STEP_COUNT = 5
# One group changes nothing, but runs on our kernel: it measures the noise, and shows a kernel that is wrong.
_NEUTRAL = (TokenGroup(((0, 29),)),)
# Most heads of a trained model attend mainly to the first token. These weights remove that mass.
_SKEWED = (TokenGroup(((0, 21),), 1), TokenGroup(((21, 29),), 99))
_MIN_EFFECT = 1e-3
_MIN_EFFECT_TO_NOISE = 4


async def run_canary(send_request: Callable[[dict[str, Any]], Awaitable[Any]], model: str) -> bool:
    """Return whether spans change the logprobs. `send_request` posts to /v1/completions and parses the response."""

    async def fetch_logprobs(groups: tuple[TokenGroup, ...]) -> list[float]:
        body: dict[str, Any] = {
            "model": model,
            "prompt": _PROMPT,
            "max_tokens": _STEP_COUNT,
            "logprobs": 0,
            # The same answer in all three runs. vLLM reports logprobs from before this restriction.
            "allowed_token_ids": [_ANSWER_TOKEN],
            "temperature": 0,
            "ignore_eos": True,
        }
        if groups:
            # Starting after the prompt leaves only decoding steps, which are the ones that CUDA graphs replay.
            body["vllm_xargs"] = {KEY: Rebalancing(groups, len(_PROMPT), hash_token_ids(_PROMPT)).encode()}
        logprobs: list[float] = (await send_request(body))["choices"][0]["logprobs"]["token_logprobs"]
        return logprobs[1:]

    plain, neutral, skewed = await asyncio.gather(*map(fetch_logprobs, ((), _NEUTRAL, _SKEWED)))
    noise = _compute_distance(plain, neutral)
    return _compute_distance(plain, skewed) > max(_MIN_EFFECT, _MIN_EFFECT_TO_NOISE * noise)


def _compute_distance(first: list[float], second: list[float]) -> float:
    return sum(abs(a - b) for a, b in zip(first, second, strict=True)) / (_STEP_COUNT - 1)
