"""Sends the detector's prompts to a backend."""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from evenhand.backends.base import Backend, Call, Headers
from evenhand.detection.model.completion import FieldCompletion
from evenhand.detection.model.prompts import Prompt

_DEFAULT_PARAMETERS = {"temperature": 0, "logprobs": True, "top_logprobs": 8}


@dataclass(frozen=True, slots=True)
class PromptClient:
    backend: Backend
    model: str
    parameters: Mapping[str, Any]
    headers: Headers
    affinity_key: str

    async def complete_prompt(self, prompt: Prompt, content: str) -> FieldCompletion:
        messages = prompt.build_messages(content)
        body = {**_DEFAULT_PARAMETERS, "max_tokens": prompt.max_tokens, **self.parameters}
        call = Call(
            {**body, "model": self.model, "messages": messages},
            headers=self.headers,
            affinity_key=self.affinity_key,
            fixed_message_count=len(messages) - 1,
        )
        return FieldCompletion.from_response(await self.backend.complete_internal(call))


async def gather_calls[T](awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but the first failure cancels the other calls."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def gather_pair[A, B](first: Awaitable[A], second: Awaitable[B]) -> tuple[A, B]:
    """`gather_calls` for two results of different types."""
    awaitables: list[Awaitable[Any]] = [first, second]
    first_result, second_result = await gather_calls(awaitables)
    return first_result, second_result
