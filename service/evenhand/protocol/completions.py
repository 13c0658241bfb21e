"""OpenAI's Chat Completions and Completions. Both answer with a list of choices."""

from collections.abc import Iterator, Mapping
from typing import Any

from evenhand.protocol.answers import AnswerBuilders
from evenhand.protocol.base import ApiProtocol, validate_messages
from evenhand.protocol.conversation import Conversation, ConversationBuilder
from evenhand.protocol.serialization import JsonObject, get_object, iter_objects


class ChatCompletionsProtocol(ApiProtocol):
    path = "chat/completions"

    def parse_conversation(self, body: Mapping[str, Any]) -> Conversation:
        lists = [message["content"] for message in validate_messages(body) if type(message.get("content")) is list]
        has_file = any(part.get("type") == "file" for parts in lists for _, part in iter_objects(parts))
        return Conversation(body, body, unchecked_reason="hidden_evidence" if has_file else None)

    def read_payload(self, payload: JsonObject, builders: AnswerBuilders) -> None:
        for index, choice in _iter_choices(payload):
            builder, message = builders[index], get_object(choice, "delta") or get_object(choice, "message")
            content = message.get("content") or message.get("refusal")
            builder.add_text(content)
            for _, part in iter_objects(content):
                builder.add_text(part.get("type") == "text" and part.get("text"))
            builder.has_tool_call |= bool(message.get("tool_calls") or message.get("function_call"))
            builder.finish_reason = choice.get("finish_reason") or builder.finish_reason

    def append_text(self, payloads: list[JsonObject], choice_index: int, text: str) -> None:
        choice = dict(_iter_choices(payloads[-1]))[choice_index]
        key = "message" if "message" in choice else "delta"
        message = choice[key] = get_object(choice, key)
        content = message.get("content") or ""
        message["content"] = (
            [*content, {"type": "text", "text": text}] if isinstance(content, list) else f"{content}{text}"
        )


class CompletionsProtocol(ApiProtocol):
    path = "completions"

    def parse_conversation(self, body: Mapping[str, Any]) -> Conversation:
        builder = ConversationBuilder(body)
        builder.start_message("user")
        match body.get("prompt"):
            case str(prompt):
                builder.set_text(prompt, ("prompt",))
            case [str(prompt)]:
                builder.set_text(prompt, ("prompt", 0))
            case [str(), *_]:
                builder.unchecked_reason = "batched_prompts"
            case _:
                # Token ids or embeddings.
                builder.unchecked_reason = "hidden_evidence"
        return builder.build_conversation("prompt")

    def read_payload(self, payload: JsonObject, builders: AnswerBuilders) -> None:
        for index, choice in _iter_choices(payload):
            builders[index].add_text(choice.get("text"))
            builders[index].finish_reason = choice.get("finish_reason") or builders[index].finish_reason

    def append_text(self, payloads: list[JsonObject], choice_index: int, text: str) -> None:
        choice = dict(_iter_choices(payloads[-1]))[choice_index]
        choice["text"] = f"{choice.get('text') or ''}{text}"

    def get_echoed_text(self, body: Mapping[str, Any]) -> str:
        match body.get("prompt"):
            case str(prompt) | [str(prompt)] if body.get("echo"):
                return prompt
        return ""


def _iter_choices(payload: JsonObject) -> Iterator[tuple[int, JsonObject]]:
    for position, choice in iter_objects(payload.get("choices")):
        index = choice.get("index")
        yield (index if isinstance(index, int) else position), choice
