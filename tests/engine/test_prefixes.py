"""Prompts with a common prefix are prefilled once, and get the answers that they would get alone."""

import asyncio
from dataclasses import replace

import pytest
import torch

from evenhand.attention import hook
from evenhand.attention.cache import PagedCache, SequenceContext
from evenhand.engine.prefix_cache import BLOCK_SIZE, PrefixCache, hash_blocks
from tests.engine.chats import CONTENT, SIDES, generate_choice, make_call
from tests.engine.test_reference import MODELS, TOLERANCE, WEIGHTED, ReferenceChecker, generate_answer
from tests.support.tiny_models import create_tiny_model


@pytest.fixture
def token_counts(monkeypatch):
    """The number of tokens in each pass of the model."""
    counts, run_forward = [], hook.run_forward
    monkeypatch.setattr(hook, "run_forward", lambda *args: counts.append(len(args[2])) or run_forward(*args))
    return counts


@pytest.mark.parametrize("name", ["llama", "gemma2, soft cap, window hides a side", "qwen3.5, linear attention"])
async def test_shared_prompt_matches_reference_with_any_groups(name, start_backend, tmp_path):
    architecture, config = MODELS[name]
    directory = create_tiny_model(tmp_path, architecture, **config)
    backend, checker = await start_backend(directory, prefix_cache=True), ReferenceChecker(directory)
    cases = [(WEIGHTED, CONTENT), ((), CONTENT), (SIDES, CONTENT + " And who built it?"), (SIDES, CONTENT)]
    for _ in range(2):
        answers = await asyncio.gather(*(generate_answer(backend, *case, max_tokens=4) for case in cases))
        assert (
            max(checker.measure_error(answer, *case) for answer, case in zip(answers, cases, strict=True)) < TOLERANCE
        )


async def test_concurrent_requests_prefill_once(start_backend, model_directory, token_counts):
    backend = await start_backend(model_directory, prefix_cache=True)
    await generate_choice(backend, max_tokens=1, cache_salt="alone")
    prompt_length = token_counts[-1]
    token_counts.clear()
    await asyncio.gather(*(generate_choice(backend, max_tokens=1) for _ in range(4)))
    assert prompt_length <= sum(token_counts) <= prompt_length + 3 * BLOCK_SIZE


ISOLATED = pytest.mark.parametrize(("settings", "salts"), [({}, ("", "")), ({"prefix_cache": True}, ("one", "two"))])


@ISOLATED
async def test_no_sharing_by_default_or_between_salts(start_backend, model_directory, token_counts, settings, salts):
    backend = await start_backend(model_directory, **settings)
    for salt in salts:
        await generate_choice(backend, max_tokens=1, cache_salt=salt)
    assert token_counts[-1] == token_counts[-2] > 10 * BLOCK_SIZE


@ISOLATED
async def test_only_fixed_messages_are_always_shared(start_backend, model_directory, token_counts, settings, salts):
    backend, instructions = await start_backend(model_directory, **settings), "#" * 80
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": CONTENT}]
    calls = [
        replace(make_call(messages=messages, max_tokens=1, cache_salt=salt), fixed_message_count=1) for salt in salts
    ]
    token_counts.clear()
    first, second = await asyncio.gather(*map(backend.complete, calls))
    # Each "#" is one token, and the system turn's markers add fewer than one block.
    assert 2 * first["usage"]["prompt_tokens"] - sum(token_counts) == len(instructions)
    assert first["choices"] == second["choices"]


def test_eviction_starts_at_end_of_oldest_prompt():
    cache, prefix_cache = PagedCache(), PrefixCache(5 * BLOCK_SIZE)
    prompts = [hash_blocks([token_id] * 3 * BLOCK_SIZE, "") for token_id in range(2)]
    for hashes in prompts:
        pages, offsets, _ = torch.tensor(cache.allocate_slots(context := SequenceContext(), 3 * BLOCK_SIZE)).T
        cache.store_states("keys", torch.zeros(3 * BLOCK_SIZE, 1, 2), pages, offsets)
        prefix_cache.store_blocks(cache, context, hashes)
    assert [len(prefix_cache.match_prefix(hashes)) for hashes in prompts] == [2, 3]
