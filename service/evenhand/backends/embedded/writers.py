"""Serializes the engine's output in each protocol's wire format, complete or as server-sent events."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from itertools import count
from typing import Any

from evenhand.engine.prompt import TokenizedPrompt
from evenhand.engine.request import ChatRequest
from evenhand.engine.sequence import DeltaQueue, TokenDelta
from evenhand.errors import ApiError
from evenhand.protocol.serialization import JsonObject
from evenhand.protocol.sse import DONE_EVENT, encode_event


class ResponseWriter(ABC):
    def __init__(self, model: str, request: ChatRequest, prompt: TokenizedPrompt) -> None:
        self.queue = DeltaQueue()
        self._model, self._request, self._prompt = model, request, prompt
        self._id, self._created_at = uuid.uuid4().hex, int(time.time())
        self._deltas: list[TokenDelta] = []

    async def collect_response(self) -> JsonObject:
        async for _ in self._iter_deltas():
            pass
        return self._build_response()

    @abstractmethod
    def iter_events(self) -> AsyncIterator[bytes]: ...

    @abstractmethod
    def _build_response(self) -> JsonObject:
        """Build the response from the deltas so far."""

    async def _iter_deltas(self) -> AsyncIterator[TokenDelta]:
        unfinished_count = self._request.n
        while unfinished_count:
            delta = await self.queue.get()
            if isinstance(delta, ApiError):
                raise delta
            self._deltas.append(delta)
            unfinished_count -= delta.finish_reason is not None
            yield delta

    def _merge_deltas(self) -> list[TokenDelta]:
        """Return one delta for each choice, with all of its text and logprobs."""
        by_choice = [[TokenDelta(index, self._prompt.response_prefix, [], None)] for index in range(self._request.n)]
        for delta in self._deltas:
            by_choice[delta.choice].append(delta)
        return [
            deltas[-1]._replace(
                text="".join(delta.text for delta in deltas),
                logprobs=[entry for delta in deltas for entry in delta.logprobs],
            )
            for deltas in by_choice
        ]


class ChatWriter(ResponseWriter):
    _id_prefix, _response_type, _event_type = "chatcmpl", "chat.completion", "chat.completion.chunk"

    async def iter_events(self) -> AsyncIterator[bytes]:
        for delta in self._merge_deltas():
            yield self._encode_chunk([self._build_choice(delta, "delta", role="assistant")])
        async for delta in self._iter_deltas():
            if delta.text or delta.logprobs or delta.finish_reason:
                yield self._encode_chunk([self._build_choice(delta, "delta")])
        if self._request.stream_options.include_usage:
            yield self._encode_chunk([], self._build_usage())
        yield DONE_EVENT

    def _build_response(self) -> JsonObject:
        choices = [self._build_choice(d, "message", role="assistant", refusal=None) for d in self._merge_deltas()]
        return self._build_payload(self._response_type, choices) | {"usage": self._build_usage()}

    def _build_choice(self, delta: TokenDelta, message_key: str, **message_fields: Any) -> JsonObject:
        return {
            "index": delta.choice,
            message_key: {**message_fields, "content": delta.text},
            "logprobs": {"content": delta.logprobs, "refusal": None} if self._request.logprobs else None,
            "finish_reason": delta.finish_reason,
        }

    def _build_payload(self, object_type: str, choices: list[JsonObject]) -> JsonObject:
        identity = {"id": f"{self._id_prefix}-{self._id}", "created": self._created_at, "model": self._model}
        return {**identity, "object": object_type, "choices": choices}

    def _encode_chunk(self, choices: list[JsonObject], usage: JsonObject | None = None) -> bytes:
        chunk = self._build_payload(self._event_type, choices)
        return encode_event(chunk | {"usage": usage} if self._request.stream_options.include_usage else chunk)

    def _build_usage(self) -> JsonObject:
        usage = {"prompt_tokens": len(self._prompt.ids), "completion_tokens": len(self._deltas)}
        return usage | {"total_tokens": sum(usage.values())}


class CompletionsWriter(ChatWriter):
    _id_prefix, _response_type, _event_type = "cmpl", "text_completion", "text_completion"

    def _build_choice(self, delta: TokenDelta, message_key: str, **message_fields: Any) -> JsonObject:
        logprobs = {
            "tokens": [entry["token"] for entry in delta.logprobs],
            "token_logprobs": [entry["logprob"] for entry in delta.logprobs],
            "top_logprobs": [{top["token"]: top["logprob"] for top in e["top_logprobs"]} for e in delta.logprobs],
        }
        choice = {"index": delta.choice, "text": delta.text, "finish_reason": delta.finish_reason}
        return choice | {"logprobs": logprobs if self._request.logprobs else None}


class ResponsesWriter(ResponseWriter):
    async def iter_events(self) -> AsyncIterator[bytes]:
        sequence_numbers = count()

        def encode_step(step: str, **fields: Any) -> bytes:
            name = f"response.{step}"
            return encode_event({"type": name, "sequence_number": next(sequence_numbers), **fields}, name)

        response = self._build_response()
        item = response["output"].pop()
        location = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        yield encode_step("created", response=response)
        yield encode_step("in_progress", response=response)
        yield encode_step("output_item.added", output_index=0, item=item | {"content": []})
        yield encode_step("content_part.added", **location, part=item["content"][0])
        async for delta in self._iter_deltas():
            if delta.text or delta.logprobs:
                yield encode_step("output_text.delta", **location, delta=delta.text, logprobs=delta.logprobs)
        response = self._build_response()
        item = response["output"][0]
        part = item["content"][0]
        yield encode_step("output_text.done", **location, text=part["text"], logprobs=part["logprobs"])
        yield encode_step("content_part.done", **location, part=part)
        yield encode_step("output_item.done", output_index=0, item=item)
        yield encode_step(response["status"], response=response)

    def _build_response(self) -> JsonObject:
        (answer,) = self._merge_deltas()
        status = {None: "in_progress", "length": "incomplete"}.get(answer.finish_reason, "completed")
        part = {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": answer.logprobs}
        item = {"id": f"msg_{self._id}", "type": "message", "role": "assistant", "status": status, "content": [part]}
        usage = {
            "input_tokens": len(self._prompt.ids),
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": len(self._deltas),
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": len(self._prompt.ids) + len(self._deltas),
        }
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created_at,
            "model": self._model,
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "output": [item],
            "parallel_tool_calls": False,
            "tool_choice": "none",
            "tools": [],
            "store": False,
            "usage": usage if answer.finish_reason else None,
        }


class MessagesWriter(ResponseWriter):
    async def iter_events(self) -> AsyncIterator[bytes]:
        def encode_step(name: str, **fields: Any) -> bytes:
            return encode_event({"type": name, **fields}, name)

        message = self._build_response()
        yield encode_step("message_start", message=message | {"content": []})
        yield encode_step("content_block_start", index=0, content_block=message["content"][0])
        async for delta in self._iter_deltas():
            if delta.text:
                yield encode_step("content_block_delta", index=0, delta={"type": "text_delta", "text": delta.text})
        message = self._build_response()
        yield encode_step("content_block_stop", index=0)
        stop_fields = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield encode_step("message_delta", delta=stop_fields, usage=message["usage"])
        yield encode_step("message_stop")

    def _build_response(self) -> JsonObject:
        (answer,) = self._merge_deltas()
        return {
            "id": f"msg_{self._id}",
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": [{"type": "text", "text": answer.text}],
            "stop_reason": {"stop": "end_turn", "length": "max_tokens"}.get(answer.finish_reason or ""),
            "stop_sequence": None,
            "usage": {"input_tokens": len(self._prompt.ids), "output_tokens": len(self._deltas)},
        }


WRITERS: dict[str, type[ResponseWriter]] = {
    "chat/completions": ChatWriter,
    "completions": CompletionsWriter,
    "responses": ResponsesWriter,
    "messages": MessagesWriter,
}
