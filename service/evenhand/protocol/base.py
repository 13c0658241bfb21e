"""The interface of a generation API's wire format."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar

from evenhand.errors import ApiError, BadRequest
from evenhand.protocol.answers import Answer, AnswerBuilder, AnswerBuilders
from evenhand.protocol.conversation import Conversation
from evenhand.protocol.serialization import JsonObject, decode_object
from evenhand.protocol.sse import encode_event, parse_events


class ApiProtocol(ABC):
    """A payload is the JSON object of a whole response, or of one event of a stream."""

    path: ClassVar[str]
    """The route below `/v1/`."""

    @abstractmethod
    def parse_conversation(self, body: Mapping[str, Any]) -> Conversation:
        """Raise `BadRequest` only for what the pipeline relies on. The upstream validates the rest."""

    @abstractmethod
    def read_payload(self, payload: JsonObject, builders: AnswerBuilders) -> None:
        """Add the payload's text, tool calls and finish reasons to `builders`. Ignore what is malformed."""

    @abstractmethod
    def append_text(self, payloads: list[JsonObject], choice_index: int, text: str) -> None:
        """Mutate `payloads` so that the answer ends in `text`.

        `payloads` is a whole response, or a stream's closing payloads and then the one with the finish reason.
        """

    def is_closing_payload(self, payload: JsonObject) -> bool:
        """Whether this event closes a text, so that `append_text` has to precede or change it."""
        return False

    def get_echoed_text(self, body: Mapping[str, Any]) -> str:
        """Return the part of the request that the response repeats before the answer."""
        return ""

    def format_error(self, error: ApiError) -> JsonObject:
        return error.to_dict()

    def encode_error_event(self, error: ApiError) -> bytes:
        return encode_event(self.format_error(error))

    def parse_answers(
        self, content: bytes, *, is_streamed: bool, is_complete: bool = True, response_prefix: str = ""
    ) -> list[Answer]:
        """Return one answer for each choice, and none if `content` is not a response of this protocol."""
        builders: AnswerBuilders = defaultdict(AnswerBuilder)
        payloads = [event.parse_json() for event in parse_events(content)] if is_streamed else [decode_object(content)]
        for payload in filter(None, payloads):
            self.read_payload(payload, builders)
            if payload.get("error") or payload.get("type") == "error":
                is_complete = False
        return [builder.build_answer(response_prefix, is_complete=is_complete) for builder in builders.values()]


def validate_messages(body: Mapping[str, Any]) -> list[JsonObject]:
    messages = body.get("messages")
    if not isinstance(messages, list) or not messages:
        raise BadRequest("`messages` must be a list of at least one message.", param="messages")
    for index, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise BadRequest(f"`messages[{index}]` must be an object with a `role`.", param="messages")
    return messages
