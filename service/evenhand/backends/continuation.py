"""Makes a server continue a response prefix, and prepends the prefix to the text that it generates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from evenhand.backends.base import Reply
from evenhand.protocol.serialization import JsonObject, get_object, iter_objects


def build_continuation_body(body: Mapping[str, Any], response_prefix: str) -> JsonObject:
    # vLLM's `echo` would return the prefix too, but it also adds the prompt's logprobs to the response.
    messages = [*body["messages"], {"role": "assistant", "content": response_prefix}]
    return {**body, "messages": messages, "continue_final_message": True, "add_generation_prompt": False}


def prepend_response_prefix(reply: Reply, response_prefix: str) -> Reply:
    prefixed_indexes: list[object] = []

    def update_payload(payload: JsonObject) -> bool:
        previous_count = len(prefixed_indexes)
        for _, choice in iter_objects(payload.get("choices")):
            message = get_object(choice, "delta") or get_object(choice, "message")
            content = message.get("content") or ""
            if choice.get("index") in prefixed_indexes or not (content or choice.get("finish_reason")):
                continue
            # llama-server repeats the prefix itself.
            message["content"] = response_prefix + str(content).removeprefix(response_prefix)
            choice["message" if "message" in choice else "delta"] = message
            prefixed_indexes.append(choice.get("index"))
        return len(prefixed_indexes) > previous_count

    return replace(reply.update_payloads(update_payload), response_prefix=response_prefix)
